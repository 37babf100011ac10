//! A real file system that fills, goes read-only, hangs or loses power.

mod images;
mod power_cuts;
mod private_containerd;
mod root_dir;

use std::path::PathBuf;

use crate::harness::*;

fn private(file: &str) -> PathBuf {
    format!("{}/containerd/{file}", paths::ROOT_DIR).into()
}

fn start_import(node: &Node, image: &Image) -> Process {
    node.podward(&["image", "import", &paths::write("image.tar", Image::docker_tar(std::slice::from_ref(image)))])
}

#[track_caller]
fn import(node: &Node, image: &Image) {
    start_import(node, image).finish().assert_code(0);
}

#[track_caller]
fn wait_for_log(agent: &Agent, event: &str, text: &str) {
    let has_text = |entry: &serde_json::Value| entry.to_string().contains(text);
    wait_until(&format!("{event} with {text:?}"), || agent.events(event).iter().any(has_text));
}
