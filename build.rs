//! Generates the clients and messages of `proto/`, and builds the pause program of the private containerd.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-changed=pause");
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        // These hold passwords and the values of Secrets.
        .skip_debug([".runtime.v1.AuthConfig", ".runtime.v1.KeyValue"])
        .compile_protos(
            &["proto/cri.proto", "proto/shim.proto", "proto/device_plugin.proto", "proto/pod_resources.proto"],
            &["proto"],
        )?;
    build_csi()?;
    pack_relocations()?;
    order_code()?;
    build_pause()
}

/// The servers are for the tests' driver.
fn build_csi() -> Result<(), Box<dyn Error>> {
    let protos = ["proto/csi.proto", "proto/plugin_registration.proto"];
    let with_secrets = ["Stage", "Publish", "Expand"].map(|verb| format!(".csi.v1.Node{verb}VolumeRequest"));
    let clients = tonic_prost_build::configure().build_server(false).build_transport(false);
    clients.skip_debug(with_secrets).compile_protos(&protos, &["proto"])?;
    let servers = PathBuf::from(env::var("OUT_DIR")?).join("csi-servers");
    fs::create_dir_all(&servers)?;
    Ok(tonic_prost_build::configure().build_client(false).out_dir(servers).compile_protos(&protos, &["proto"])?)
}

/// Unpacked, they are half a MiB of the agent's resident memory. The loader understands it from glibc 2.36 on.
fn pack_relocations() -> Result<(), Box<dyn Error>> {
    let getconf = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok();
    let minor = || str::from_utf8(&getconf.as_ref()?.stdout).ok()?.trim().strip_prefix("glibc 2.")?.parse::<u32>().ok();
    if env::var("HOST")? == env::var("TARGET")? && minor() >= Some(36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

/// The kernel maps code 64 KiB at a time, so the functions that an agent uses are put side by side.
fn order_code() -> Result<(), Box<dyn Error>> {
    // gold and mold do not take the script, and no variable says which linker was chosen.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    if env::var("PROFILE")? != "release" || flags.contains("link") || env::var_os("RUSTC_LINKER").is_some() {
        return Ok(());
    }
    println!("cargo::rerun-if-changed=link");
    let lists = fs::read_to_string("link/alone.txt")? + &fs::read_to_string("link/node.txt")?;
    // A hash tells the instances of a generic function apart, but changes with any version in the build.
    let (mut used, mut namesakes) = (String::new(), String::new());
    for line in lists.lines() {
        let Some((name, hashes)) = line.split_once(' ') else {
            used += &format!("*(.text.{line}*)\n");
            continue;
        };
        used.extend(hashes.split(' ').map(|hash| format!("*(.text.{name}*{hash}E*)\n")));
        namesakes += &format!("*(.text.{name}*)\n");
    }
    // What the compiler takes for rare is little, and much of it runs once at the start.
    let sections = format!(".text.used : {{\n*(.text.unlikely.*)\n{used}}}\n.text.namesakes : {{\n{namesakes}}}");
    let script = PathBuf::from(env::var("OUT_DIR")?).join("order.ld");
    fs::write(&script, format!("SECTIONS {{ {sections} }} INSERT BEFORE .text;\n"))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}

/// Leaves an empty file on an architecture that `pause/main.rs` does not cover.
fn build_pause() -> Result<(), Box<dyn Error>> {
    let output = PathBuf::from(env::var("OUT_DIR")?).join("pause");
    if !matches!(env::var("CARGO_CFG_TARGET_ARCH")?.as_str(), "x86_64" | "aarch64") {
        return Ok(fs::write(output, [])?);
    }
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["pause/main.rs", "--edition=2024", "--target", &env::var("TARGET")?, "-o"]).arg(output);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Crelocation-model=static"]);
    rustc.arg("-Clink-args=-nostartfiles -nostdlib -static");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if rustc.status()?.success() { Ok(()) } else { Err("cannot build pause/main.rs".into()) }
}
