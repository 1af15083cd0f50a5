//! Looks at the files below a directory, and follows no link on the way to any. Everything here blocks.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::os::no_follow;

const LINK_MODE: u32 = 0o120_000;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub struct Tree {
    root: PathBuf,
    /// The directory of the last file, which the next one often shares.
    last_dir: Option<(PathBuf, OwnedFd)>,
}

/// What tells, without reading a file or a link, that it has not changed. Times are in nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// As git records it.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified: i64,
    pub changed: i64,
}

impl Tree {
    /// `root` must have no link in it either.
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), last_dir: None }
    }

    /// `None` unless there is a regular file or a link.
    pub fn stamp(&mut self, path: &Path) -> Option<Stamp> {
        let (dir, name) = self.locate(path).ok()?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let found = File::from(rustix::fs::openat(dir, name, flags, Mode::empty()).ok()?).metadata().ok()?;
        let mode = match found.is_file() {
            true if found.mode() & 0o100 != 0 => 0o100_755,
            true => 0o100_644,
            false => found.is_symlink().then_some(LINK_MODE)?,
        };
        let nanos = |seconds: i64, rest| seconds.saturating_mul(NANOS_PER_SECOND).saturating_add(rest);
        Some(Stamp {
            mode,
            size: found.size(),
            inode: found.ino(),
            modified: nanos(found.mtime(), found.mtime_nsec()),
            changed: nanos(found.ctime(), found.ctime_nsec()),
        })
    }

    /// A file's bytes, or the text of a link. `None` if it has more than `max_bytes`, or cannot be read.
    pub fn read(&mut self, path: &Path, stamp: Stamp, max_bytes: u64) -> Option<Vec<u8>> {
        let (dir, name) = self.locate(path).ok().filter(|_| stamp.size <= max_bytes)?;
        if stamp.mode == LINK_MODE {
            return Some(rustix::fs::readlinkat(dir, name, Vec::new()).ok()?.into_bytes());
        }
        let mut bytes = Vec::with_capacity(stamp.size.try_into().ok()?);
        no_follow::open_regular(dir, name, OFlags::RDONLY)
            .ok()?
            .take(max_bytes + 1)
            .read_to_end(&mut bytes)
            .ok()?;
        (bytes.len() as u64 <= max_bytes).then_some(bytes)
    }

    fn locate<'a>(&mut self, path: &'a Path) -> io::Result<(&OwnedFd, &'a OsStr)> {
        let split = path.parent().zip(path.file_name()).filter(|_| path.is_relative());
        let (parent, name) = split.ok_or(io::ErrorKind::InvalidInput)?;
        let open = match self.last_dir.take().filter(|(last, _)| last.as_os_str() == parent.as_os_str()) {
            Some(open) => open,
            None => (parent.into(), no_follow::handle(Path::new("/"), &self.root.join(parent))?),
        };
        Ok((&self.last_dir.insert(open).1, name))
    }
}

impl Stamp {
    /// Whether the file changed after `time`, or so soon before it that a later change could leave the same stamp.
    pub fn is_recent_at(&self, time: i64) -> bool {
        // The kernel's clock for files moves in ticks, and some file systems keep only every other second.
        let tick =
            if self.changed % NANOS_PER_SECOND == 0 { 2 * NANOS_PER_SECOND } else { NANOS_PER_SECOND / 50 };
        self.changed.saturating_add(tick) >= time
    }
}
