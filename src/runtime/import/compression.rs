//! Turns a pipe or a compressed archive into a plain file, since a tar's index may lie at its end.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{DEFAULT_MAX_WINDOW_SIZE, StreamingDecoder};

use crate::disk::is_disk_failure;
use crate::host::nameless_file;

const BUFFER_BYTES: usize = 128 << 10;
/// What `zstd -19` uses.
const USUAL_WINDOW_BYTES: u64 = 8 << 20;

/// `file` itself if it can be read in place, or else a nameless copy in `scratch`.
pub fn plain_file(file: File, scratch: &Path, progress: &ProgressBar) -> Result<File> {
    let mut magic = Vec::new();
    (&file).take(6).read_to_end(&mut magic)?;
    let copy: fn(&mut dyn BufRead, &mut dyn Write) -> Result<()> = match magic[..] {
        [0x1f, 0x8b, ..] => |input, output| pour(flate2::bufread::MultiGzDecoder::new(input), output),
        // The second is a frame to skip, with which `pzstd` begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => copy_zstd,
        [0xfd, b'7', b'z', b'X', b'Z', ..] => return unsupported("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A'] => return unsupported("bzip2"),
        _ if file.read_at(&mut [0], 0).is_ok() => return Ok(file),
        _ => |input, output| pour(input, output),
    };
    progress.set_message("reading");
    if let length @ 1.. = file.metadata()?.len() {
        progress.set_length(length);
    }
    let mut input = BufReader::with_capacity(BUFFER_BYTES, progress.wrap_read(magic.chain(&file)));
    let no_room = || format!("cannot keep a plain copy of it in {}", scratch.display());
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, nameless_file(scratch).with_context(no_room)?);
    match copy(&mut input, &mut output).and_then(|()| Ok(output.flush()?)) {
        Err(error) if is_disk_failure(&error) => Err(error.context(no_room())),
        copied => copied.map(|()| output.into_parts().0),
    }
}

fn unsupported(tool: &str) -> Result<File> {
    bail!(
        "it is compressed with {tool}; use gzip or zstd, or pipe it through `{tool} -dc` into `podward image import -`"
    )
}

const DAMAGED: &str = "it is cut short or damaged; copy or save it again";

fn pour(mut input: impl Read, output: &mut dyn Write) -> Result<()> {
    match io::copy(&mut input, output) {
        Ok(_) => Ok(()),
        Err(error) if error.raw_os_error().is_some() => Err(error.into()),
        // A decoder's own message tells a user nothing.
        Err(_) => bail!(DAMAGED),
    }
}

fn copy_zstd(input: &mut dyn BufRead, output: &mut dyn Write) -> Result<()> {
    let window = (crate::heap::quota() as u64).clamp(USUAL_WINDOW_BYTES, DEFAULT_MAX_WINDOW_SIZE);
    while !input.fill_buf()?.is_empty() {
        match StreamingDecoder::new_with_max_window_size(&mut *input, window) {
            Ok(mut frame) => {
                pour(&mut frame, output)?;
                let stated = frame.decoder.get_checksum_from_data();
                ensure!(stated.is_none() || stated == frame.decoder.get_calculated_checksum(), DAMAGED);
            }
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                let length = u64::from(length);
                ensure!(io::copy(&mut Read::take(&mut *input, length), &mut io::sink())? == length, DAMAGED);
            }
            Err(FrameDecoderError::WindowSizeTooBig { requested, max }) => bail!(
                "its zstd window of {} MiB is over the limit of {} MiB; compress it without --long or --ultra",
                requested >> 20,
                max >> 20
            ),
            Err(_) => bail!(DAMAGED),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;
    use crate::fuzz::{damage, fuzz};

    fn plain(bytes: &[u8]) -> Result<Vec<u8>> {
        let (mut file, mut read) = (tempfile::tempfile()?, Vec::new());
        file.write_all(bytes).and_then(|()| file.rewind())?;
        let mut file = plain_file(file, &std::env::temp_dir(), &ProgressBar::hidden())?;
        file.rewind().and_then(|()| file.read_to_end(&mut read))?;
        Ok(read)
    }

    fn zstd(text: &str) -> Vec<u8> {
        compress_to_vec(text.as_bytes(), CompressionLevel::Fastest)
    }

    #[test]
    fn every_frame_of_zstd_is_read_or_skipped() {
        let skipped = b"\x50\x2a\x4d\x18\x02\0\0\0xy".to_vec();
        assert_eq!(plain(&[skipped.clone(), zstd("one "), skipped, zstd("two")].concat()).unwrap(), b"one two");
    }

    #[test]
    fn zstd_that_is_cut_short_altered_or_needs_too_much_memory_is_refused() {
        let whole = zstd("some text");
        let mut altered = whole.clone();
        altered[whole.len() - 6] ^= 1;
        for bytes in (4..whole.len()).map(|length| &whole[..length]).chain([&altered[..]]) {
            assert_eq!(plain(bytes).unwrap_err().to_string(), DAMAGED);
        }
        let refusal = plain(b"\x28\xb5\x2f\xfd\x00\xa0\x01\0\0").unwrap_err().to_string();
        assert!(refusal.contains("window of 1024 MiB"), "{refusal}");
    }

    #[test]
    fn fuzz_damaged_zstd_is_refused_with_a_fix_or_read() {
        fuzz(300, |rng| {
            let text: String = (0..rng.usize(..3000)).map(|_| rng.char('a'..='d')).collect();
            let mut bytes = zstd(&text);
            assert_eq!(plain(&bytes).unwrap(), text.as_bytes());
            damage(rng, &mut bytes);
            assert!(plain(&bytes).err().is_none_or(|error| error.to_string().contains("; ")));
        });
    }
}
