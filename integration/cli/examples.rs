//! The manifests in `examples/`, on the image and the private containerd that `scripts/demo` uses.

use nix::sys::signal::Signal;

use crate::harness::*;

fn import_demo_image(node: &Node) {
    let tar = format!("{}/demo.tar", paths::SCRATCH);
    output_of("bash", &[&paths::repository("examples/demo-image"), &tar]);
    node.podward(&["image", "import", &tar]).finish().assert_code(0);
}

#[test]
fn sidecars_shows_the_apps_stopping_and_then_the_sidecars_backwards() {
    on_bare_node(|node| {
        import_demo_image(node);
        let example = paths::repository("examples/sidecars.yaml");
        let output = node.podward(&["run", "--stop-after", "2s", &example]).finish().assert_code(0);

        let mut stop: Vec<&str> = output.stdout.lines().filter(|line| line.contains("stop")).collect();
        stop[..4].sort();
        let in_order = ["redis", "web", "otel-agent", "log-agent", "mesh-proxy"];
        let expected = in_order.map(|name| [format!("[{name}] stopping"), format!("[{name}] stopped")]);
        let mut expected = expected.concat();
        // The apps stop together, so their lines come in any order.
        expected[..4].sort();
        assert_eq!(stop, expected);
        node.assert_nothing_left();
    });
}

#[test]
fn slow_starter_may_start_slowly_and_is_restarted_after_it_hangs() {
    on_bare_node(|node| {
        import_demo_image(node);
        let mut run = node.podward(&["run", &paths::repository("examples/slow-starter.yaml")]);
        run.wait_for_event("pod_ready");
        run.wait_for_stdout("hanging");
        let hung = now();
        run.wait_for_stdout("stopping");
        assert_between("the time to notice the hang", now() - hung, ..20.0);
        run.wait_for_stdout("[server] serving\n[server] hanging\n[server] stopping\n[server] warming up\n");

        run.signal(Signal::SIGINT);
        assert_eq!(run.finish().assert_code(0).stdout.matches("warming up").count(), 2);
    });
}
