//! Stand-ins for protected files that do not exist. A mount needs something to cover, and without one the agent could
//! create the file.
//!
//! Removing a placeholder would detach the mounts on it in every jail. So each worker holds a shared lock on the
//! directory, and the last one to leave removes them. They are known by their time, which any edit changes.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::os::no_follow;

/// An arbitrary second in 1999.
const MARK_SECONDS: u32 = 919_191_919;
/// Another worker holds the lock only while it removes a few files.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placeholder {
    /// git ignores an empty directory.
    Dir,
    /// The text must mean the same to the file's readers as no file.
    File(&'static str),
}

/// The directories in which this process has protected something, each open and locked.
#[derive(Default)]
pub struct Placeholders(BTreeMap<PathBuf, File>);

pub fn is_placeholder(found: &Metadata) -> bool {
    found.mtime() == i64::from(MARK_SECONDS)
}

impl Placeholders {
    /// Makes sure that `path` exists until [`release`](Self::release). It must have no link in it.
    pub fn hold(&mut self, path: &Path, placeholder: Placeholder) -> io::Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let dir = self.lock(parent)?;
        let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let made = match placeholder {
            Placeholder::Dir => rustix::fs::mkdirat(dir, name, Mode::from(0o755))
                .and_then(|()| rustix::fs::openat(dir, name, flags | OFlags::DIRECTORY, Mode::empty())),
            Placeholder::File(_) => {
                let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                rustix::fs::openat(dir, name, flags, Mode::from(0o600))
            }
        };
        let mut file = match made {
            Err(rustix::io::Errno::EXIST) => return Ok(()),
            made => File::from(made?),
        };
        if let Placeholder::File(text) = placeholder {
            file.write_all(text.as_bytes())?;
            // git fails for whoever shares the repository, if they cannot read its `commondir`.
            if dir.metadata()?.mode() & 0o020 != 0 {
                rustix::fs::fchmod(&file, Mode::from(0o644))?;
            }
        }
        file.set_modified(UNIX_EPOCH + Duration::from_secs(MARK_SECONDS.into()))
    }

    /// Call once nothing runs in this process's jails. Also removes what a killed worker left.
    pub fn release(&mut self) {
        for (path, dir) in std::mem::take(&mut self.0) {
            // Two workers that leave together must not each see the other's shared lock.
            if dir.unlock().is_err() || dir.try_lock().is_err() {
                continue;
            }
            for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
                if let Some(found) = entry.metadata().ok().filter(is_placeholder) {
                    let flags = if found.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                    let _ = rustix::fs::unlinkat(&dir, entry.file_name(), flags);
                }
            }
        }
    }

    fn lock(&mut self, path: &Path) -> io::Result<&File> {
        let identity = |found: io::Result<Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        let held = self.0.get(path).and_then(|dir| identity(dir.metadata()));
        if held.is_some() && held == identity(path.symlink_metadata()) {
            return Ok(&self.0[path]);
        }
        let root = Path::new("/");
        let handle = match no_follow::handle(root, path) {
            Err(error) if error.kind() == ErrorKind::NotFound => no_follow::make_dirs(root, path)?,
            found => found?,
        };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let dir = File::from(rustix::fs::openat(handle, ".", flags, Mode::empty())?);
        let deadline = Instant::now() + LOCK_TIMEOUT;
        // Where locks do not work, no process gets the exclusive one either, and the placeholders stay.
        while matches!(dir.try_lock_shared(), Err(fs::TryLockError::WouldBlock)) {
            if Instant::now() > deadline {
                return Err(io::Error::other(format!("another program has locked {}", path.display())));
            }
            thread::sleep(Duration::from_millis(1));
        }
        self.0.insert(path.to_owned(), dir);
        Ok(&self.0[path])
    }
}

#[cfg(test)]
#[test]
fn the_last_holder_removes_the_placeholders_that_nobody_has_edited() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().canonicalize().unwrap().join(name);
    let left = || ["dir", "file", "edited", "own"].map(|name| path(name).exists());
    fs::write(path("own"), "{}").unwrap();
    let mut holders = [Placeholders::default(), Placeholders::default()];
    for holder in &mut holders {
        holder.hold(&path("dir"), Placeholder::Dir).unwrap();
        for name in ["file", "edited", "own"] {
            holder.hold(&path(name), Placeholder::File("{}")).unwrap();
        }
    }
    fs::write(path("edited"), "{}").unwrap();
    holders[0].release();
    assert_eq!(left(), [true; 4]);
    holders[1].release();
    assert_eq!(left(), [false, false, true, true]);
}
