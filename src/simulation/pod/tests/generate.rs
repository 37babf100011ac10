//! Random pods, and random behaviour for their containers.

use fastrand::Rng;

use super::*;

fn one_of<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn sometimes(random: &mut Rng, field: impl FnOnce(&mut Rng) -> String) -> String {
    if random.u8(..4) == 0 { format!(", {}", field(random)) } else { String::new() }
}

fn probe(random: &mut Rng, kind: &str) -> String {
    let (handler, delay, period, threshold) =
        (one_of(random, &["EXEC", "EXEC", "HTTP"]), random.u8(..3), random.u8(2..6), random.u8(1..4));
    let grace = if kind != "readiness" && random.bool() {
        format!(", terminationGracePeriodSeconds: {}", random.u8(1..20))
    } else {
        String::new()
    };
    format!(
        "{kind}Probe: {{{handler}, initialDelaySeconds: {delay}, periodSeconds: {period}, failureThreshold: {threshold}{grace}}}"
    )
}

fn policy(random: &mut Rng, policies: &[&str]) -> String {
    let rules =
        one_of(random, &["", ", restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [1]}}]"]);
    format!("restartPolicy: {}{rules}", one_of(random, policies))
}

fn lasting_fields(random: &mut Rng, grace: u8) -> String {
    let mut hook = |kind: &str| match random.u8(..5) {
        0 | 1 => format!("{kind}: {{EXEC}}, "),
        2 => format!("{kind}: {{sleep: {{seconds: {}}}}}, ", random.u8(..=grace.min(4))),
        _ => String::new(),
    };
    let hooks = format!(", lifecycle: {{{}{}}}", hook("postStart"), hook("preStop"));
    hooks + &["startup", "liveness", "readiness"].map(|kind| sometimes(random, |random| probe(random, kind))).concat()
}

pub fn spec(random: &mut Rng) -> String {
    let grace = [0, 1, 3, 10, 30, 30][random.usize(..6)];
    let inits = (0..random.u8(..5)).map(|number| match random.u8(..3) {
        0 => {
            let policy = sometimes(random, |random| policy(random, &["Never", "OnFailure"]));
            format!("{{@init{number}{policy}{}}}", sometimes(random, |random| probe(random, "startup")))
        }
        _ => format!("{{@sidecar{number}, SIDECAR{}}}", lasting_fields(random, grace)),
    });
    let inits = inits.collect::<Vec<_>>().join(", ");
    let apps = (0..random.u8(1..4)).map(|number| {
        let policy = sometimes(random, |random| policy(random, &["Never", "OnFailure", "Always"]));
        format!("{{@app{number}{policy}{}}}", lasting_fields(random, grace))
    });
    let apps = apps.collect::<Vec<_>>().join(", ");
    let policy = one_of(random, &["Always", "Always", "OnFailure", "Never"]);
    let deadline =
        if random.u8(..10) == 0 { format!(", activeDeadlineSeconds: {}", random.u8(1..40)) } else { String::new() };
    format!(
        "restartPolicy: {policy}, terminationGracePeriodSeconds: {grace}{deadline}, initContainers: [{inits}], containers: [{apps}]"
    )
}

fn span(random: &mut Rng, longest_seconds: u64) -> Duration {
    Duration::from_millis(if random.u8(..4) == 0 { random.u64(..30) } else { random.u64(..longest_seconds * 1000) })
}

fn response(random: &mut Rng) -> Response {
    match random.u8(..16) {
        0 => Response::HANG,
        1 => Response(Verdict::Failed, span(random, 2)),
        _ => Response(Verdict::Passed, span(random, 2)),
    }
}

pub fn script(random: &mut Rng, is_init: bool) -> Script {
    let exit = |random: &mut Rng| match (is_init, random.u8(..8)) {
        (true, 0) => Some((span(random, 2), 1)),
        (true, _) => Some((span(random, 2), 0)),
        (false, 0..3) => Some((span(random, 20), random.i32(0..3))),
        (false, _) => None,
    };
    let (up, down, sickness) = (span(random, 3), span(random, 80), [Response::FAIL, Response::HANG][random.usize(..2)]);
    Script {
        exits: (0..random.u8(1..4)).map(|_| exit(random)).collect(),
        on_signal: (random.u8(..4) > 0).then(|| (span(random, 4), [0, 143][random.usize(..2)])),
        post_start: response(random),
        pre_stop: response(random),
        probe: Rc::new(move |_, age| if (up..down).contains(&age) { Response::PASS } else { sickness }),
        has_image: random.u8(..8) > 0,
        pull: response(random),
        image_signal: None,
        can_start: random.u8(..30) > 0,
    }
}
