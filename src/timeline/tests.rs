use super::*;
use crate::simulation::pod::Script;
use crate::simulation::pod::tests::{Run, deaf, exits, lingers, simulate, takes};
use crate::text::Palette;

fn timeline(run: &Run) -> Timeline {
    let stamp = |(_, event): &(_, Event)| PodEvent {
        event: event.clone(),
        namespace: "default".into(),
        pod: "p".into(),
        uid: "u".into(),
        owner: None,
    };
    let history: Vec<PodEvent> = run.events.iter().map(stamp).collect();
    Timeline::of(&history, None, history.last().unwrap().event.timestamp).unwrap()
}

const SPEC: &str = "terminationGracePeriodSeconds: 10, initContainers: [{@proxy, SIDECAR, lifecycle: {preStop: {EXEC}}}], \
                    containers: [{@web, lifecycle: {preStop: {EXEC}}}, {@cache}]";

#[test]
fn the_account_follows_the_chain_of_waits() {
    let scripts = [
        ("web", Script { pre_stop: takes(2.0), ..lingers(3.0) }),
        ("cache", lingers(4.0)),
        ("proxy", Script { pre_stop: takes(6.0), ..lingers(1.0) }),
    ];
    assert_eq!(
        timeline(simulate(SPEC, &scripts).delete().until(200.0)).account().unwrap(),
        "7s of the 10s grace period was used: web spent 2s on its preStop hook; web spent 3s on exiting after SIGTERM; \
         proxy spent 1s on its preStop hook; proxy spent 1s on exiting after SIGTERM."
    );
}

#[test]
fn an_ignored_signal_is_named_and_the_chart_fits_80_columns() {
    let timeline = timeline(simulate(SPEC, &[("web", deaf()), ("proxy", lingers(1.0))]).delete().until(200.0));
    assert!(
        timeline
            .account()
            .unwrap()
            .starts_with("The 10s grace period ran out: web spent 10s on ignoring SIGTERM until it was killed;")
    );
    let text = timeline.to_text(80, Palette::PLAIN);
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(text.contains("web    ▼╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌K     0s preStop done, 0s SIGTERM,"), "{text}");
}

#[test]
fn a_long_crash_loop_shows_its_start_and_its_latest_stretches() {
    let timeline = timeline(simulate("containers: [{@a}]", &[("a", exits(1.0, &[1]))]).until(5000.0));
    let scenes = timeline.scenes();
    assert_eq!((scenes.len(), scenes[1].skipped), (4, 17));
}

#[test]
fn a_containers_words_stay_text_in_the_picture_and_on_the_terminal() {
    let mut timeline = timeline(simulate(SPEC, &[]).until(1.0));
    timeline.rows[1].marks.push(Mark { kind: MarkKind::Bad, at_ms: 0, label: "</text><script>&\x1b[2J".into() });
    assert!(timeline.to_svg().contains("&lt;/text&gt;&lt;script&gt;&amp;\\u{1b}[2J"));
    assert!(!timeline.to_text(80, Palette::PLAIN).contains('\x1b'));
}

#[test]
fn a_probes_kill_has_its_own_deadline_and_account() {
    let spec =
        "restartPolicy: Never, containers: [{@b}, {@a, livenessProbe: {HTTP, terminationGracePeriodSeconds: 4}}]";
    let sick = Script { probe: std::rc::Rc::new(|_, _| crate::simulation::pod::Response::FAIL), ..deaf() };
    let text = timeline(simulate(spec, &[("a", sick)]).until(60.0)).to_text(120, Palette::PLAIN);
    assert!(text.contains("Stop of a at 08:00:30 UTC, because its liveness probe failed"), "{text}");
    assert!(
        text.contains("The 4s grace period ran out: a spent 4s on ignoring SIGTERM until it was killed."),
        "{text}"
    );
}

#[test]
fn the_account_is_right_when_the_start_has_dropped_out_of_the_history() {
    let mut run = simulate(SPEC, &[("web", lingers(3.0))]);
    run.until(50.0).events.clear();
    assert!(timeline(run.delete().until(200.0)).account().unwrap().contains("web spent 3s on exiting after SIGTERM"));
}
