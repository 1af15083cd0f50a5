//! The temporary directory that holds one render's source and output.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::os::{blocking, keys_in, make_private_dir};

pub const SOURCE_FILE: &str = "model.scad";

pub async fn create(dir: PathBuf, source: String) -> io::Result<()> {
    blocking(move || make_private_dir(&dir).and_then(|()| fs::write(dir.join(SOURCE_FILE), source))).await
}

/// Reads a file that OpenSCAD wrote. `None` if it is larger than `max_bytes`.
pub async fn read(path: PathBuf, max_bytes: usize) -> io::Result<Option<Vec<u8>>> {
    blocking(move || {
        // The sandbox can write here: do not follow a link out of it, or block on a pipe.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let mut bytes = Vec::new();
        file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
        Ok((bytes.len() <= max_bytes).then_some(bytes))
    })
    .await
}

/// Removes the directories that an earlier daemon left. No render may be under way.
pub async fn clear_leftovers(renders_dir: &Path) {
    match keys_in(renders_dir).await {
        Ok(keys) => {
            for key in keys {
                remove(&renders_dir.join(key)).await;
            }
        }
        Err(error) => tracing::warn!(dir = %renders_dir.display(), "cannot list old renders: {error}"),
    }
}

pub async fn remove(dir: &Path) {
    if let Err(error) = tokio::fs::remove_dir_all(dir).await
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(dir = %dir.display(), "cannot remove a render's files: {error}");
    }
}
