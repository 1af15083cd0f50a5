//! Writes and removes the installed files. A file is replaced by a rename, so a running program keeps the old one.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};

pub fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    replace(path, |dir| {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file.into_temp_path())
    })
}

pub fn link(path: &Path, target: &Path) -> Result<()> {
    replace(path, |dir| {
        Ok(tempfile::Builder::new().make_in(dir, |new| symlink(target, new))?.into_temp_path())
    })
}

/// Makes a directory that every user can read, whatever the umask.
pub fn make_public_dir(dir: &Path) -> Result<()> {
    let made = fs::create_dir_all(dir).and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755)));
    made.with_context(|| format!("cannot make {}", dir.display()))
}

/// Takes away all access but that of the file's owner and group.
pub fn hide_from_others(path: &Path) -> Result<()> {
    let hidden = fs::metadata(path).and_then(|file| match file.permissions().mode() {
        mode if mode & 0o007 == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !0o007)),
    });
    hidden.with_context(|| format!("every user can read {}, and that cannot be changed", path.display()))
}

/// A missing file is no error.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

fn replace(path: &Path, make_in: impl FnOnce(&Path) -> io::Result<tempfile::TempPath>) -> Result<()> {
    let dir = path.parent().unwrap_or(Path::new("/"));
    let replaced = fs::create_dir_all(dir).and_then(|()| Ok(make_in(dir)?.persist(path)?));
    replaced.with_context(|| format!("cannot write {}", path.display()))
}
