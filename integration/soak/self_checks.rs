//! Shows on made-up runs that the judge and the growth check can fail. Every soak begins with this.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::excuses::{Kill, Outages};
use crate::growth::{self, Sample};
use crate::journal::Journal;
use crate::life::{Life, Plot};
use crate::records::Records;
use crate::rules;
use crate::shape::{Member, Role, Shape};

pub fn run() {
    order_is_judged();
    only_a_hook_that_was_cut_off_may_repeat();
    only_a_start_or_signal_that_was_cut_off_may_repeat();
    growth_is_told_from_noise();
}

/// A faultless life of a sidecar and an app with both hooks.
const GOOD: &str = "1 side start, 10 app start, 10.1 app hook up, 10.2 app hook-done up, 30 app hook down, \
    30.2 app hook-done down, 31 app signal, 39 app exit 0, 40 side signal, 41 side exit 0";

#[track_caller]
fn assert_verdict(entries: &str, outages: Outages, expected: &[&str]) {
    let member = |name: &str, role| {
        let (name, hooked) = (name.to_owned(), role == Role::App);
        Member {
            name,
            role,
            crashes: 0,
            completes: false,
            has_post_start: hooked,
            has_pre_stop: hooked,
            has_probes: false,
        }
    };
    let members = vec![member("side", Role::Sidecar), member("app", Role::App)];
    let shapes = vec![Shape { members, has_memory_volume: false }];
    let life = Life { name: "p".into(), plot: Plot::DeletedWhenReady, shapes };
    let lines: Vec<String> = entries.split(", ").map(|entry| entry.replacen(' ', " p ", 1)).collect();
    let verdict = rules::judge(&life, Some(29.0), Journal::of("p", &lines.join("\n")), &outages);
    assert_eq!(verdict.violations, expected.iter().map(|text| format!("p: {text}")).collect::<Vec<_>>());
}

/// A kill of containerd that left the app on record with this `running` state.
fn kill(at: f64, running: &Value) -> Outages {
    let pod = json!({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "app"}]}});
    let record = json!({"pod": pod, "state": {"containers": [{"live": {"running": running}, "ended": null}]}});
    Outages {
        kills: vec![Kill { is_of_containerd: true, during: at..at + 0.01, records: Records::of([record]) }],
        freezes: Vec::new(),
    }
}

fn order_is_judged() {
    let check = |from, to, expected| assert_verdict(&GOOD.replace(from, to), Outages::default(), &[expected]);
    assert_verdict(GOOD, Outages::default(), &[]);
    check("40 side signal", "35 side signal", "side was signalled while app ran");
    check("30.2 app hook-done", "32 app hook-done", "app was signalled before preStop");
    check("39 app exit 0, ", "", "app was killed");
}

fn only_a_hook_that_was_cut_off_may_repeat() {
    let [begun, done] = [json!({"begun": 0}), json!("done")].map(|hook| json!({"postStart": hook, "stopping": null}));
    let (twice, repeated) = (format!("{GOOD}, 20 app hook up"), &["the postStart of app was repeated"]);
    assert_verdict(&twice, kill(10.15, &begun), &[]);
    assert_verdict(&twice, kill(10.0, &begun), &[]);
    assert_verdict(&twice, Outages::default(), repeated);
    assert_verdict(&twice, kill(10.3, &done), repeated);
    // Before the call was made, and after the repeat.
    assert_verdict(&twice, kill(9.0, &Value::Null), repeated);
    assert_verdict(&format!("{GOOD}, 10.5 app hook up"), kill(11.0, &begun), repeated);
    // One kill cuts off one run.
    assert_verdict(&format!("{twice}, 11 app hook up"), kill(10.15, &begun), repeated);
    // A hook can be quicker than its container's own process.
    assert_verdict(&format!("{GOOD}, 9.9 app hook up"), Outages::default(), repeated);
    // The record may lag for as long as containerd holds the answer back, and no longer.
    assert_verdict(&twice, kill(16.3, &begun), repeated);
    let mut after_freeze = kill(16.3, &begun);
    after_freeze.freezes.push(10.15..16.15);
    assert_verdict(&twice, after_freeze, &[]);

    let stopping = |hook| json!({"postStart": "done", "stopping": {"preStop": hook, "signalled": null}});
    let twice = format!("{GOOD}, 30.7 app hook down");
    assert_verdict(&twice, kill(30.3, &stopping(json!({"begun": 0}))), &[]);
    assert_verdict(&twice, kill(30.3, &stopping(json!("done"))), &["the preStop of app was repeated"]);
}

fn only_a_start_or_signal_that_was_cut_off_may_repeat() {
    let stopping = |signalled| json!({"postStart": "done", "stopping": {"preStop": "done", "signalled": signalled}});
    let twice = format!("{GOOD}, 32 app signal");
    assert_verdict(&twice, kill(31.1, &stopping(Value::Null)), &[]);
    assert_verdict(&twice, kill(31.1, &stopping(json!(1))), &["the signal of app was repeated"]);

    let twice = format!("{GOOD}, 8 app start");
    assert_verdict(&twice, kill(8.1, &Value::Null), &[]);
    let mut of_the_agent = kill(8.1, &Value::Null);
    of_the_agent.kills[0].is_of_containerd = false;
    assert_verdict(&twice, of_the_agent, &["app was run again"]);
    assert_verdict(&twice, kill(8.1, &json!({"postStart": "due", "stopping": null})), &["app was run again"]);
}

fn growth_is_told_from_noise() {
    for seed in 0..100 {
        // A warm-up of 2 MiB, and samples that swing by 700 KiB.
        let findings = |leak_kib: usize, descriptors: fn(usize) -> usize| {
            let mut rng = Rng::with_seed(seed);
            let sample = |lives: usize| {
                let heap = 5000 + 8 * lives.min(250) + leak_kib * lives + rng.usize(..700);
                Sample { lives, heap_kib: heap as u64, descriptors: descriptors(lives) }
            };
            growth::judge(&(25..=1000).step_by(25).map(sample).collect::<Vec<_>>(), drop).join(", ")
        };
        assert_eq!(findings(0, |_| 17), "");
        assert!(findings(2, |_| 17).ends_with("KiB more heap"));
        assert_eq!(findings(0, |lives| 17 + lives / 900), "1 more descriptors");
    }
}
