//! `top`.

use serde_json::json;

use crate::harness::*;

/// The lines of a table, in words.
fn words(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect()).collect()
}

#[track_caller]
fn amount(cell: &str, unit: &str) -> u64 {
    cell.strip_suffix(unit).and_then(|number| number.parse().ok()).unwrap_or_else(|| panic!("{cell} is not in {unit}"))
}

fn labelled(name: &str) -> Manifest {
    manifest(name).metadata(json!({"labels": {"app": name}}))
}

#[test]
fn cpu_is_a_rate_and_memory_is_what_is_held() {
    on_node(|node| {
        let agent = node.agent();
        let spinner = shell("app", "while :; do :; done").with(json!({"resources": {"limits": {"cpu": "200m"}}}));
        let idle = |name, mib| workload(name).option("--quiet", true).option("--allocate", mib);
        let spinning = agent.add(labelled("spin").app(spinner));
        agent.add(manifest("other").metadata(json!({"namespace": "far"})).app(never_starting("app")));
        agent.start(labelled("big").app(idle("less", 20)).app(idle("more", 40)));
        spinning.wait_until_ready();

        // On a busy machine, one window may be off.
        let shown = wait_for("one pod near its limit, and one at rest with its memory", || {
            let shown = node.ask("top --sort-by cpu");
            let [.., spin, big] = &words(&shown)[..] else { panic!("{shown}") };
            let is_at_rest = big[1] == "0m" && amount(big[2], "Mi") >= 60;
            (is_at_rest && (10..400).contains(&amount(spin[1], "m"))).then_some(shown)
        });
        let [machine_head, machine, _, head, spin, big] = &words(&shown)[..] else { panic!("{shown}") };
        assert_eq!(machine_head, &["NAME", "CPU(cores)", "CPU%", "MEMORY(bytes)", "MEMORY%", "DISK", "DISK%"]);
        assert_eq!(head, &["NAME", "CPU(cores)", "MEMORY(bytes)", "DISK"]);
        assert_eq!([machine[0], spin[0], big[0]], ["node", "spin", "big"]);
        assert!(amount(big[2], "Mi") < 80, "{shown}");
        assert!(amount(machine[1], "m") > 0 && amount(machine[3], "Mi") > 60, "{shown}");
        assert!(shown.lines().all(|line| line.len() <= 80), "{shown}");

        let commands = ["pod -l app=big --containers --sort-by memory", "pods -A", "pod/spin", "node", "pod -l x"];
        let running = commands.map(|it| node.podward(&format!("top {it}").split(' ').collect::<Vec<_>>()));
        let [containers, all, one, alone, none] = running.map(|mut it| it.finish().assert_code(0));
        let names = |output: &Output, count| -> Vec<_> {
            words(&output.stdout).iter().map(|row| row[..count].join(" ")).collect()
        };
        assert_eq!(names(&containers, 2), ["POD NAME", "big more", "big less"]);
        assert_eq!(names(&all, 2), ["NAMESPACE NAME", "default big", "default spin", "far other"]);
        assert_eq!([names(&one, 1), names(&alone, 1)], [["NAME", "spin"], ["NAME", "node"]]);
        assert_eq!((&*none.stdout, &*none.stderr), ("", "No pods with those labels in namespace default.\n"));
        assert_contains(node.refused("top pod absent"), &["absent"]);
        assert_contains(node.podward(&["top", "spin"]).finish().assert_code(2).stderr, &["pod NAME"]);
    });
}

#[test]
fn disk_is_the_writable_layer_the_logs_and_the_empty_dirs() {
    on_node(|node| {
        let agent = node.agent();
        let script = "fill() { head -c $(($1 << 20)) /dev/urandom > $2; }
            fill 8 /layer; fill 4 /disk/file; fill 16 /memory/file; fill 16 /shared/file
            ln -s /run/node/shared /disk/link; mkdir /disk/mounted
            head -c 2200000 /dev/zero | tr '\\0' x
            exec /workload run";
        let volumes = manifest("web")
            .volume("disk", json!({"emptyDir": {}}))
            .volume("memory", json!({"emptyDir": {"medium": "Memory"}}));
        let pod = agent.add(volumes.app(shell("app", script).mounting(&["disk", "memory"])));
        pod.wait_for("app start");
        let volume = format!("{}/pods/default_web_{}/files/volumes/disk", paths::ROOT_DIR, pod.status().uid());
        bind(paths::SHARED, format!("{volume}/mounted"));

        let last_cell = |command| node.ask(command).split_whitespace().last().unwrap().to_owned();
        // containerd measures layers every 10 s.
        wait_until("the layer and the log", || last_cell("top pod web --containers") == "10Mi");
        assert_eq!(last_cell("top pod web"), "14Mi");
        pod.inside("app", &format!("mkdir -p /disk/{}", "d/".repeat(40)));
        assert_eq!(last_cell("top pod web"), ">14Mi");
    });
}
