//! Which images go when their disk fills up.

use serde_json::json;

use crate::harness::*;

const MIB: usize = 1 << 20;

#[test]
fn only_unused_images_that_podward_pulled_are_removed_oldest_first_down_to_the_low_mark() {
    on_bare_node(|node| {
        let disk = format!("{}/containerd/root", paths::SCRATCH);
        mount("tmpfs", &disk, "size=200m");
        node.start_containerd(PodNetwork::Ipv4);
        let registry = Registry::start();
        // Each takes a twentieth of the disk: as a layer, and unpacked.
        let names = ["imported", "running", "oldest", "older", "newest", "replaced"];
        let images = names.map(|name| {
            Image::named(&Registry::reference(&format!("{name}:1")))
                .with_file("bulk", name.repeat(5 * MIB / name.len()))
        });
        images.iter().for_each(|image| registry.push(image));
        node.ask(&format!("image import {}", paths::write("image.tar", Image::docker_tar(&images[..1]))));
        let policy =
            json!({"imageGCHighThresholdPercent": 90, "imageGCLowThresholdPercent": 85, "imageMinimumGCAge": "1ms"});
        let mut agent = node.agent_with(policy);
        for (name, image) in names.iter().zip(&images) {
            let pod = agent.start(manifest(name).app(workload("app").image(&image.name).pull("Always")));
            if *name != "running" {
                pod.delete_and_wait();
            }
        }
        node.containerd().import(&[images[5].clone().with_file("built", "here")]);
        let present = |node: &mut Node| {
            let listing = node.containerd().ctr(&["images", "list", "--quiet"]);
            assert_contains(&listing, &["pause", WORKLOAD_IMAGE]);
            names.into_iter().filter(|name| listing.contains(&format!("/{name}:1"))).collect::<Vec<_>>()
        };
        let fill_to = |percent: u64| {
            let space = nix::sys::statvfs::statvfs(disk.as_str()).unwrap();
            let blocks = space.blocks_available() - space.blocks() * (100 - percent) / 100;
            std::fs::write(format!("{disk}/ballast-{percent}"), vec![1; (blocks * space.fragment_size()) as usize])
                .unwrap();
        };

        // Each start of the agent brings a look at the disk.
        fill_to(88);
        agent.restart();
        holds_for(2.0, "nothing goes between the two marks", || present(node).len() == 6);
        fill_to(93);
        agent.restart();
        wait_until("two removals", || agent.events("image_removed").len() == 2);
        holds_for(1.0, "that is enough", || present(node) == ["imported", "running", "newest", "replaced"]);
        fill_to(98);
        agent.restart();
        assert_contains(agent.wait_for_event("disk_full"), &["over 90% full"]);
        assert_eq!(present(node), ["imported", "running", "replaced"]);
    });
}
