//! File operations for directories that an agent can write to. They follow no symbolic link, since the agent could
//! point one at a file outside its jail. Everything here blocks.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const LOOK_UP: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A handle on `root/path`, which gives no access to its contents. Links in `root` itself are followed.
pub fn handle(root: &Path, path: &Path) -> io::Result<OwnedFd> {
    walk(root, path, |_, _| Ok(()))
}

/// Like [`handle`] from `/`, in one system call. It needs Linux 5.6, which the trial of a jail checks.
pub fn handle_at(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Opens a regular file below `root` for reading.
pub fn open(root: &Path, path: &Path) -> io::Result<File> {
    let (dir, name) = split(path)?;
    open_regular(&handle(root, dir)?, name, OFlags::RDONLY)
}

/// Makes an empty file below `root`, with its directories, in place of whatever file or link was there.
pub fn create(root: &Path, path: &Path) -> io::Result<File> {
    let (dir, name) = clear(root, path)?;
    open_regular(&dir, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
}

/// Makes the directory of `root/path`, and removes any file or link of that name. Returns the directory and the name.
pub fn clear<'a>(root: &Path, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (dir, name) = split(path)?;
    let dir = make_dirs(root, dir)?;
    match rustix::fs::unlinkat(&dir, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok((dir, name)),
        Err(error) => Err(error.into()),
    }
}

/// Makes each directory of `path` below `root`, in place of any file or link that is in the way.
pub fn make_dirs(root: &Path, path: &Path) -> io::Result<OwnedFd> {
    walk(root, path, |dir, name| {
        match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) if FileType::from_raw_mode(found.st_mode).is_dir() => return Ok(()),
            Ok(_) => rustix::fs::unlinkat(dir, name, AtFlags::empty())?,
            Err(_) => {}
        }
        rustix::fs::mkdirat(dir, name, Mode::RWXU).or_else(|error| match error {
            Errno::EXIST => Ok(()),
            error => Err(error),
        })
    })
}

/// Makes the missing directories of `path` below `root`, and replaces nothing. Each gets the mode of the one above it,
/// since the daemon's umask would shut out a group that shares the directory.
pub fn add_dirs(root: &Path, path: &Path) -> io::Result<OwnedFd> {
    let existing = handle(Path::new("/"), root)?;
    walk_from(existing, path, |dir, name| {
        let mode = Mode::from_raw_mode(rustix::fs::fstat(dir)?.st_mode);
        match rustix::fs::mkdirat(dir, name, mode) {
            Err(Errno::EXIST) => Ok(()),
            made => {
                let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                rustix::fs::fchmod(made.and_then(|()| rustix::fs::openat(dir, name, flags, mode))?, mode)
            }
        }
    })
}

fn walk(
    root: &Path,
    path: &Path,
    prepare: impl Fn(&OwnedFd, &OsStr) -> Result<(), Errno>,
) -> io::Result<OwnedFd> {
    walk_from(rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path, prepare)
}

fn walk_from(
    mut current: OwnedFd,
    path: &Path,
    prepare: impl Fn(&OwnedFd, &OsStr) -> Result<(), Errno>,
) -> io::Result<OwnedFd> {
    for part in path.components().filter(|part| !matches!(part, Component::RootDir | Component::CurDir)) {
        let Component::Normal(name) = part else { return Err(Errno::XDEV.into()) };
        prepare(&current, name)?;
        current = rustix::fs::openat(&current, name, LOOK_UP, Mode::empty())?;
        if FileType::from_raw_mode(rustix::fs::fstat(&current)?.st_mode).is_symlink() {
            return Err(Errno::LOOP.into());
        }
    }
    Ok(current)
}

/// Opens `name` in `dir` if it is a regular file.
pub fn open_regular(dir: &OwnedFd, name: &OsStr, access: OFlags) -> io::Result<File> {
    // Without NONBLOCK, opening a FIFO would wait for its other end.
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    Ok(path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?)
}

#[cfg(test)]
#[test]
fn a_link_leads_nowhere() {
    let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let secret = outside.path().join("secret");
    std::fs::write(&secret, "kept").unwrap();
    std::os::unix::fs::symlink(outside.path(), root.path().join("dir")).unwrap();
    std::os::unix::fs::symlink(&secret, root.path().join("file")).unwrap();
    for path in ["dir/secret", "file"].map(Path::new) {
        assert!(open(root.path(), path).is_err() && handle_at(&root.path().join(path)).is_err());
        create(root.path(), path).unwrap();
        assert!(open(root.path(), path).is_ok());
    }
    assert!(create(&root.path().join("dir"), Path::new("../file")).is_err());
    assert_eq!(std::fs::read_to_string(secret).unwrap(), "kept");
}
