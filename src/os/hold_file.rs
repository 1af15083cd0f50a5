//! The file through which the daemon hands a person's process a command, and sees when that process has gone.
//!
//! The daemon writes the file. The process locks it, reads it and empties it. The locks are POSIX record locks, which
//! belong to one process: they end with it however it dies, outlive the daemon, and are not passed on to what it leaves
//! running. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::{Errno, FdFlags};
use rustix::process::Signal;

const FILE_NAME: &str = "launch";
const MAX_BYTES: u64 = 16 << 20;

/// A claimed file. Dropping it ends this process's lock.
pub struct HoldFile(Arc<File>);

impl HoldFile {
    pub fn create(dir: &Path, contents: &[u8]) -> io::Result<()> {
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(dir.join(FILE_NAME))?
            .write_all(contents)
    }

    /// Deletes the file if nobody has a lock on it, and returns whether it is gone. With `awaits_claim`, a file that has
    /// never been claimed stays.
    pub fn remove_if_free(dir: &Path, awaits_claim: bool) -> io::Result<bool> {
        let path = dir.join(FILE_NAME);
        let file = match File::options().write(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
            file => file?,
        };
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => return Ok(false),
            locked => locked?,
        }
        if awaits_claim && file.metadata()?.len() > 0 {
            return Ok(false);
        }
        fs::remove_file(path).map(|()| true)
    }

    /// Locks the file, and takes what `parse` makes of its contents. Only this account can have written them.
    pub fn claim<T>(dir: &Path, parse: impl FnOnce(&[u8]) -> io::Result<T>) -> io::Result<(Self, T)> {
        let file = File::options().read(true).write(true).open(dir.join(FILE_NAME))?;
        fcntl_lock(&file, FlockOperation::LockShared)?;
        let found = file.metadata()?;
        if found.nlink() == 0 {
            return Err(ErrorKind::NotFound.into());
        }
        if !found.is_file() || found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o077 != 0
        {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "it is another account's"));
        }
        let mut contents = Vec::new();
        (&file).take(MAX_BYTES).read_to_end(&mut contents)?;
        let parsed = parse(&contents)?;
        file.set_len(0).map(|()| (Self(Arc::new(file)), parsed))
    }

    /// Gives the child a lock of its own, and SIGTERM when the spawning thread dies.
    pub fn share_with(&self, command: &mut Command) {
        // The descriptor is not duplicated, since closing any copy of it ends a process's lock.
        let file = Arc::clone(&self.0);
        let lock = move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
            fcntl_lock(&file, FlockOperation::LockShared)?;
            Ok(rustix::io::fcntl_setfd(&file, FdFlags::empty())?)
        };
        // SAFETY: the closure makes three system calls; it neither allocates nor takes a lock in memory.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(lock);
        }
    }
}
