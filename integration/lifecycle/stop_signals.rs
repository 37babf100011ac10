//! Which signal asks a container to stop.

use serde_json::json;

use crate::harness::*;

#[test]
fn the_manifests_signal_beats_the_images_which_beats_sigterm() {
    on_node(|node| {
        let by_name = Image::named("podward.test/by-name:1").with(json!({"StopSignal": "SIGQUIT"}));
        let by_number = Image::named("podward.test/by-number:1").with(json!({"StopSignal": "2"}));
        let pod = manifest("signals")
            .with(json!({"os": {"name": "linux"}}))
            .app(workload("default"))
            .app(workload("named").image(&by_name.name))
            .app(workload("numbered").image(&by_number.name))
            .app(workload("chosen").image(&by_name.name).with(json!({"lifecycle": {"stopSignal": "SIGUSR1"}})));
        node.containerd().import(&[by_name, by_number]);
        let pod = node.agent().start(pod);
        pod.delete_and_wait();

        assert_eq!(pod.details("default signal"), ["SIGTERM"]);
        assert_eq!(pod.details("named signal"), ["SIGQUIT"]);
        assert_eq!(pod.details("numbered signal"), ["SIGINT"]);
        assert_eq!(pod.details("chosen signal"), ["SIGUSR1"]);
    });
}

#[test]
fn an_ignored_custom_signal_is_followed_by_sigkill_alone() {
    on_node(|node| {
        let app = workload("app").ignores_signals().with(json!({"lifecycle": {"stopSignal": "SIGHUP"}}));
        let pod = node.agent().start(manifest("deaf").with(json!({"os": {"name": "linux"}})).grace(3).app(app));
        let deleted = pod.delete_and_wait();
        assert_between("the whole stop", now() - deleted, 3.0..25.0);
        assert_eq!(pod.details("app signal"), ["SIGHUP"]);
    });
}
