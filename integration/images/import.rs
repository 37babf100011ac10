//! `podward image import`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::json;

use crate::harness::*;

/// An image that can be told from any other by its file `/marker`.
pub fn marked(name: &str, marker: &str) -> Image {
    Image::named(name).with_file("marker", marker)
}

#[track_caller]
pub fn import(node: &Node, tar: &[u8]) -> Output {
    node.podward(&["image", "import", &paths::write("image.tar", tar)]).finish()
}

#[track_caller]
pub fn assert_runs_with_marker(node: &Node, image: &str, marker: &str) {
    let pod = manifest("imported").restart("Never").app(shell("app", "cat /marker").image(image).pull("Never"));
    assert_eq!(node.run(pod).finish().assert_code(0).stdout, format!("[app] {marker}\n"));
}

#[test]
fn a_docker_tar_with_several_images_and_short_names() {
    on_node(|node| {
        let images = [marked("podward.test/long:1", "long"), marked("short:1", "short")];
        assert_contains(import(node, &Image::docker_tar(&images)).assert_code(0).stdout, &["long:1", "short:1"]);
        assert_runs_with_marker(node, "podward.test/long:1", "long");
        assert_runs_with_marker(node, "short:1", "short");
    });
}

#[test]
fn an_oci_tar() {
    on_node(|node| {
        import(node, &marked("podward.test/oci:1", "oci").oci_tar()).assert_code(0);
        assert_runs_with_marker(node, "podward.test/oci:1", "oci");
    });
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(bytes).and_then(|()| gzip.finish()).unwrap()
}

#[test]
fn a_gzipped_tar_with_gzipped_layers() {
    on_node(|node| {
        import(node, &gzip(&marked("podward.test/zipped:1", "zipped").docker_tar_with_layers(gzip))).assert_code(0);
        assert_runs_with_marker(node, "podward.test/zipped:1", "zipped");
    });
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    compress_to_vec(bytes, CompressionLevel::Uncompressed)
}

#[test]
fn a_zstd_tar_of_two_frames_is_unpacked_by_the_import_and_not_again_by_its_first_container() {
    on_node(|node| {
        let tar = marked("podward.test/zstd:1", "zstd").oci_tar();
        import(node, &[zstd(&tar[..1000]), zstd(&tar[1000..])].concat()).assert_code(0);
        let mut unpacked = paths::descendants(format!("{}/containerd/root", paths::SCRATCH));
        unpacked.retain(|path| path.ends_with("fs/marker"));
        assert_eq!(unpacked.len(), 1, "{unpacked:?}");
        std::fs::write(&unpacked[0], "as unpacked").unwrap();
        // The import's lease is gone, so only the image keeps its layers through a collection.
        node.containerd().ctr(&["leases", "create", "--id", "collection"]);
        node.containerd().ctr(&["leases", "delete", "--sync", "collection"]);
        assert_runs_with_marker(node, "podward.test/zstd:1", "as unpacked");
    });
}

#[test]
fn an_archive_with_an_altered_layer_replaces_nothing() {
    on_node(|node| {
        let name = "podward.test/altered:1";
        import(node, &Image::docker_tar(&[marked(name, "good")])).assert_code(0);
        let mut tar = Image::docker_tar(&[marked(name, "to be altered")]);
        let at = tar.windows(13).position(|bytes| bytes == b"to be altered").unwrap();
        tar[at] = b'x';
        assert_contains(import(node, &tar).assert_code(1).stderr, &["layer 3", "damaged"]);
        assert_runs_with_marker(node, name, "good");
    });
}

#[test]
fn a_second_import_moves_the_name() {
    on_node(|node| {
        for marker in ["old", "new"] {
            import(node, &Image::docker_tar(&[marked("podward.test/moving:1", marker)])).assert_code(0);
            assert_runs_with_marker(node, "podward.test/moving:1", marker);
        }
    });
}

#[test]
fn a_file_that_is_no_whole_image_is_refused_by_name() {
    on_node(|node| {
        let whole = marked("podward.test/cut:1", "cut").oci_tar();
        for tar in [&b"not a tar"[..], &whole[..whole.len() / 2]] {
            assert_contains(import(node, tar).assert_code(1).stderr, &["image.tar"]);
        }
        assert!(!node.containerd().ctr(&["images", "list", "--quiet"]).contains("cut"));
    });
}

#[test]
fn an_import_goes_to_the_containerd_of_the_running_agent() {
    on_bare_node(|node| {
        // Left to choose, podward would pass over a containerd without a pod network.
        node.start_containerd(PodNetwork::Absent);
        let _agent = node.agent();
        let tar = paths::write("image.tar", Image::docker_tar(&[Image::named("podward.test/new:1")]));
        output_of(&paths::podward().to_string_lossy(), &["--root-dir", paths::ROOT_DIR, "image", "import", &tar]);
        assert_contains(node.containerd().ctr(&["images", "list", "--quiet"]), &["podward.test/new:1"]);
    });
}

#[test]
fn attestations_and_other_machines_images_are_passed_over() {
    on_node(|node| {
        let image = marked("podward.test/attested:1", "attested");
        let unknown = json!({"os": "unknown", "architecture": "unknown"});
        let others = [
            (unknown.clone(), json!({"io.containerd.manifest.subject": image.digest()})),
            (json!({}), json!({"vnd.docker.reference.type": "attestation-manifest"})),
            (unknown, json!(null)),
            (json!({"os": "linux", "architecture": "s390x"}), json!({"io.containerd.image.name": "a.test/other:1"})),
        ];
        assert_eq!(import(node, &image.oci_tar_beside(&others)).assert_code(0).stdout, "podward.test/attested:1\n");
        assert_runs_with_marker(node, "podward.test/attested:1", "attested");
    });
}

#[test]
fn an_image_runs_by_any_name_that_it_has() {
    on_node(|node| {
        let image = marked("podward.test/named:1", "named");
        import(node, &image.oci_tar()).assert_code(0);
        node.containerd().ctr(&["images", "tag", &image.name, "docker.io/library/short:7"]);
        let (id, pinned) = (image.id(), format!("podward.test/named:1@{}", image.digest()));
        let by = |name, image: &str| checking(name, &[("cat /marker", "named")]).image(image);
        let containers = [
            by("id", &id),
            by("id-always", &id).pull("Always"),
            by("short-id", &id[..19]).pull("Never"),
            by("digest", &pinned).pull("Never"),
            by("as-tagged", "short:7").pull("Never"),
        ];
        let pod = containers.into_iter().fold(manifest("names").restart("Never"), Manifest::app);
        node.assert_all_succeed(&[pod.object()]);

        let absent = workload("app").image(&format!("sha256:{}", "0".repeat(64)));
        let status = node.agent().add(manifest("absent").app(absent)).wait_for_state("app", "waiting ImagePullBackOff");
        assert_contains(status.container("app").waiting_message(), &["by its id", "podward image import"]);
    });
}
