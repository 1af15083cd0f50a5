//! Finds the process that holds a socket, by reading `/proc`. Everything here blocks.

use std::ffi::CStr;
use std::fs;
use std::path::PathBuf;

/// Every process, the newest first.
pub fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())).into_iter().rev()
}

pub fn holds(pid: u32, inode: u32) -> bool {
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| target == socket))
}

/// The process, its parent, and so on up.
pub fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    /// An id that is used again while this reads could close a circle.
    const MAX_DEPTH: usize = 4096;
    let parent = |pid: &u32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    std::iter::successors(Some(pid), parent).take(MAX_DEPTH)
}

pub fn is_named(pid: u32, name: &CStr) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim_ascii_end() == name.to_bytes())
}

/// The value that a variable had when the process started.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    let all = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value =
        |entry: &[u8]| Some(str::from_utf8(entry).ok()?.strip_prefix(name)?.strip_prefix('=')?.into());
    all.split(|byte| *byte == 0).find_map(value)
}
