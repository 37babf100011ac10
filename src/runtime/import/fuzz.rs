//! Generated archives, whole, damaged and past the limits.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use super::archive::{Archive, Content};
use crate::fuzz::{damage, fuzz, pick};
use crate::host::architecture;
use crate::text::fingerprint;

type Files = Vec<(String, Vec<u8>)>;

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", fingerprint(bytes, 64))
}

/// Returns its path and its descriptor.
fn add(files: &mut Files, bytes: Vec<u8>) -> (String, Value) {
    let (path, descriptor) = (format!("blobs/{}", digest(&bytes).replace(':', "/")), json!({"digest": digest(&bytes)}));
    files.push((path.clone(), bytes));
    (path, descriptor)
}

/// In Docker's or OCI's layout, with each image's configuration and layers.
fn generate(rng: &mut Rng) -> (Files, Vec<Vec<Vec<u8>>>) {
    let shared: Vec<Vec<u8>> = (0..4).map(|_| (0..rng.usize(..1500)).map(|_| rng.u8(..)).collect()).collect();
    let (mut files, mut images, mut listed, is_oci) = (Files::new(), Vec::new(), Vec::new(), rng.bool());
    for number in 0..rng.u8(1..4) {
        let layers: Vec<_> = (0..rng.u8(..4)).map(|_| shared[rng.usize(..4)].clone()).collect();
        let rootfs = json!({"diff_ids": Vec::from_iter(layers.iter().map(|layer| digest(layer)))});
        let config = json!({"os": "linux", "architecture": architecture(), "number": number, "rootfs": rootfs});
        let config = config.to_string().into_bytes();
        images.push([config].into_iter().chain(layers).collect::<Vec<_>>());
        let (paths, parts): (Vec<_>, Vec<_>) =
            images[usize::from(number)].iter().map(|it| add(&mut files, it.clone())).unzip();
        let name = format!("example.test/app:{number}");
        let mut root = add(&mut files, json!({"config": parts[0], "layers": parts[1..]}).to_string().into()).1;
        for _ in 0..rng.u8(..3) {
            let foreign = json!({"digest": "sha256:absent", "platform": {"os": "windows", "architecture": "amd64"}});
            root = add(&mut files, json!({"manifests": [foreign, root]}).to_string().into()).1;
        }
        root["annotations"] = json!({"io.containerd.image.name": name});
        listed.push(if is_oci { root } else { json!({"Config": paths[0], "Layers": paths[1..], "RepoTags": [name]}) });
    }
    let (name, top) =
        if is_oci { ("index.json", json!({"manifests": listed})) } else { ("manifest.json", json!(listed)) };
    files.push((name.into(), top.to_string().into()));
    rng.shuffle(&mut files);
    (files, images)
}

/// Some files lie elsewhere, behind a link.
fn pack(files: &Files, rng: &mut Rng) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (number, (path, bytes)) in files.iter().enumerate() {
        let (mut header, mut place) = (tar::Header::new_gnu(), path.clone());
        header.set_size(0);
        if rng.u8(..4) == 0 {
            place = format!("{}/{number}", "long".repeat(rng.usize(1..40)));
            let (kind, up) =
                pick(rng, &[(tar::EntryType::Link, 0), (tar::EntryType::Symlink, path.matches('/').count())]);
            header.set_entry_type(kind);
            tar.append_link(&mut header, path, "../".repeat(up) + &place).unwrap();
        }
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, place, &bytes[..]).unwrap();
    }
    tar.into_inner().unwrap()
}

fn saved(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// For an image, its names, and each blob's digest and content.
type Found = (Vec<String>, Vec<(String, Vec<u8>)>);

fn read(file: File) -> Result<Vec<Found>> {
    let archive = Archive::open(file)?;
    let found = archive.images(None)?.into_iter().map(|image| {
        let blobs = image.blobs.into_iter().map(|blob| match blob.content {
            Content::Bytes(bytes) => (blob.digest, bytes),
            Content::InArchive { start } => {
                let mut bytes = vec![0; blob.size as usize];
                archive.file.read_exact_at(&mut bytes, start).expect("a blob lies within the archive");
                (blob.digest, bytes)
            }
        });
        (image.names, blobs.collect())
    });
    Ok(found.collect())
}

#[test]
fn fuzz_an_archive_gives_back_the_images_that_went_in() {
    fuzz(300, |rng| {
        let (files, images) = generate(rng);
        let found = read(saved(&pack(&files, rng))).unwrap();
        assert_eq!(found.len(), images.len());
        for (number, ((names, blobs), parts)) in found.iter().zip(&images).enumerate() {
            assert_eq!(names, &[format!("example.test/app:{number}")]);
            assert!(blobs.iter().map(|blob| &blob.1).take(parts.len()).eq(parts));
            assert!(blobs.len() > parts.len() && blobs.iter().all(|(named, bytes)| *named == digest(bytes)));
        }
    });
}

#[test]
fn fuzz_a_damaged_archive_is_refused_with_a_reason_or_gives_named_images_that_lie_within_it() {
    fuzz(1000, |rng| {
        let (mut files, _) = generate(rng);
        let (hit, is_inside) = (rng.usize(..files.len()), rng.bool());
        if is_inside {
            damage(rng, &mut files[hit].1);
        }
        let mut bytes = pack(&files, rng);
        if !is_inside {
            damage(rng, &mut bytes);
        }
        match read(saved(&bytes)) {
            Ok(images) => {
                assert!(!images.is_empty() && images.iter().all(|(names, it)| !names.is_empty() && it.len() > 1))
            }
            Err(error) => assert!((10..1000).contains(&format!("{error:#}").len()), "{error:#}"),
        }
    });
}

#[test]
fn an_archive_past_a_limit_is_refused() {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::GNULongName);
    header.set_size(40 << 30);
    header.set_cksum();
    let long_name = saved(header.as_bytes());
    long_name.set_len(41 << 30).unwrap();
    assert!(read(long_name).unwrap_err().to_string().contains("its list of files is larger than 32 MiB"));

    let index = ("index.json".into(), format!(r#"{{"manifests": [{}{{}}]}}"#, "{},".repeat(1 << 20)).into());
    let crowded = saved(&pack(&vec![index], &mut Rng::with_seed(0)));
    assert!(read(crowded).unwrap_err().to_string().contains("its descriptions of images are too large"));
}
