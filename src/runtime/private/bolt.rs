//! Tells whether one of containerd's bbolt databases is damaged. containerd itself only crashes on it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

const MAGIC: u64 = 0xED0C_DAED;
const VERSION: u64 = 2;
const PAGE_SIZES: [u64; 4] = [4096, 8192, 16384, 65536];
/// Of a page's header, and of each entry in the table that follows it.
const STRIDE: u64 = 16;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const FREE_LIST: u64 = 0x10;

/// False too if it cannot be told: the file is missing, empty, unreadable, in use, or of another format.
pub fn is_damaged(path: &Path) -> bool {
    let Ok(file) = File::open(path) else { return false };
    let can_tell = file.try_lock_shared().is_ok() && file.metadata().is_ok_and(|found| found.len() > 0);
    can_tell && Database(file).is_whole().map_or_else(|error| error.kind() == ErrorKind::UnexpectedEof, |whole| !whole)
}

struct Database(File);

/// The first two pages each hold one, and the later of the valid ones counts.
struct Meta {
    version: u64,
    page_size: u64,
    root: u64,
    free_list: u64,
    pages: u64,
    transaction: u64,
}

impl Database {
    fn number(&self, at: u64, size: usize) -> io::Result<u64> {
        let mut bytes = [0; 8];
        let part = if cfg!(target_endian = "big") { 8 - size..8 } else { 0..size };
        self.0.read_exact_at(&mut bytes[part], at).map(|()| u64::from_ne_bytes(bytes))
    }

    fn meta(&self, page: u64) -> io::Result<Option<Meta>> {
        let (at, mut summed) = (page + STRIDE, [0; 56]);
        self.0.read_exact_at(&mut summed, at)?;
        let fnv = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let is_valid =
            self.number(at, 4)? == MAGIC && self.number(at + 56, 8)? == summed.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        let meta = Meta {
            version: self.number(at + 4, 4)?,
            page_size: self.number(at + 8, 4)?,
            root: self.number(at + 16, 8)?,
            free_list: self.number(at + 32, 8)?,
            pages: self.number(at + 40, 8)?,
            transaction: self.number(at + 48, 8)?,
        };
        Ok(is_valid.then_some(meta))
    }

    /// Whether every page that is in use says what it is, and that it is that page.
    fn is_whole(&self) -> io::Result<bool> {
        let first = self.meta(0)?;
        let sizes = first.as_ref().map_or(PAGE_SIZES.to_vec(), |meta| vec![meta.page_size]);
        let second = sizes.into_iter().find_map(|size| self.meta(size).ok()?);
        let Some(meta) = first.into_iter().chain(second).max_by_key(|meta| meta.transaction) else { return Ok(false) };
        if meta.version != VERSION {
            return Ok(true);
        }
        let mut unvisited = vec![meta.root];
        unvisited.extend((meta.free_list != u64::MAX).then_some(meta.free_list));
        // More visits than pages would be a loop.
        for _ in 0..=meta.pages {
            let Some(page) = unvisited.pop() else { return Ok(true) };
            if page >= meta.pages || !self.visit(page, &meta, &mut unvisited)? {
                break;
            }
        }
        Ok(false)
    }

    fn visit(&self, page: u64, meta: &Meta, unvisited: &mut Vec<u64>) -> io::Result<bool> {
        let at = page.saturating_mul(meta.page_size);
        let (id, kind, count) = (self.number(at, 8)?, self.number(at + 8, 2)?, self.number(at + 10, 2)?);
        if id != page || page == meta.free_list || ![BRANCH, LEAF].contains(&kind) {
            return Ok(id == page && page == meta.free_list && kind == FREE_LIST);
        }
        for entry in (1..=count).map(|index| at + index * STRIDE) {
            if kind == BRANCH {
                unvisited.push(self.number(entry + 8, 8)?);
            } else if self.number(entry, 4)? & 1 == 1 {
                // A bucket's value begins with its root, which is 0 if it has no page of its own.
                let root = self.number(entry + self.number(entry + 4, 4)? + self.number(entry + 8, 4)?, 8)?;
                unvisited.extend((root != 0).then_some(root));
            }
        }
        Ok(true)
    }
}
