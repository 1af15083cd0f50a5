//! Tells a file from one that has replaced it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    device: u64,
    inode: u64,
    /// ext4 gives a deleted file's inode to the next new file. `None` on a file system that keeps no such time.
    created: Option<Duration>,
}

impl FileId {
    pub fn of(file: &Metadata) -> Self {
        let created = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self { device: file.dev(), inode: file.ino(), created }
    }
}
