//! Reads files as a jailed command sees them, so that a path that it names cannot lead outside its jail.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::process::Pid;

use crate::os;

pub struct View {
    root: OwnedFd,
    /// The id that the command knows itself by.
    pub pid: u32,
}

impl View {
    /// `None` until `bubblewrap` has finished the jail, and started its command.
    pub fn of(bubblewrap: Pid) -> Option<Self> {
        let command = os::wrapped_command(bubblewrap);
        let pid = *os::nested_pids(command).last().filter(|pid| command != bubblewrap && **pid != 1)?;
        let root = format!("/proc/{}/root", command.as_raw_nonzero());
        Some(Self { root: rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?, pid })
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let file = File::from(rustix::fs::openat2(&self.root, path, flags, Mode::empty(), within)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
    }
}
