//! The directory of one render.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::process::{blocking, keys_in, make_private_dir};
use crate::turn::new_key;

pub const SOURCE_FILE: &str = "model.scad";

pub struct Scratch {
    pub dir: PathBuf,
}

impl Scratch {
    pub fn name_in(renders_dir: &Path) -> Self {
        Self { dir: renders_dir.join(new_key()) }
    }

    pub async fn create(&self, source: String) -> io::Result<()> {
        let dir = self.dir.clone();
        blocking(move || make_private_dir(&dir).and_then(|()| fs::write(dir.join(SOURCE_FILE), source))).await
    }

    /// `None` if the file is larger than `max_bytes`.
    pub async fn read(&self, name: &str, max_bytes: usize) -> io::Result<Option<Vec<u8>>> {
        let path = self.dir.join(name);
        blocking(move || {
            // The sandbox can write here: a link must not lead out of it, nor a pipe hold this thread.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
            let mut bytes = Vec::new();
            file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
            Ok((bytes.len() <= max_bytes).then_some(bytes))
        })
        .await
    }

    pub async fn remove(&self) {
        remove(&self.dir).await;
    }
}

/// No render may be under way.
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

async fn remove(dir: &Path) {
    if let Err(error) = tokio::fs::remove_dir_all(dir).await
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(dir = %dir.display(), "cannot remove a render's files: {error}");
    }
}
