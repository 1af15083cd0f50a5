//! Reads a local file for a request, and saves a reply as one.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reqwest::Response;
use serde_json::json;
use tempfile::NamedTempFile;

use super::daemon::Daemon;
use crate::cli::exit::Exit;
use crate::cli::output;

/// A file that is replaced only once its new content is whole.
pub struct Download<'a> {
    /// As the user wrote it.
    file: &'a Path,
    path: PathBuf,
    copy: NamedTempFile,
}

impl<'a> Download<'a> {
    /// The umask narrows `mode`.
    pub fn to(file: &'a Path, mode: u32) -> Result<Self> {
        let path = std::path::absolute(file).with_context(|| cannot_write(file))?;
        if file == Path::new("-") || path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Exit::Refused.with(format!("{} is not a regular file", file.display())));
        }
        let dir = path.parent().unwrap_or(&path);
        let copy = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(dir);
        Ok(Self { file, copy: copy.with_context(|| cannot_write(file))?, path })
    }

    /// Saves the reply's body, and prints how much that was.
    pub async fn finish(self, daemon: &Daemon, mut response: Response, as_json: bool) -> Result<()> {
        let (Self { file, path, mut copy }, mut bytes) = (self, 0);
        while let Some(piece) = response.chunk().await.map_err(|error| daemon.connection_error(error))? {
            copy.write_all(&piece).with_context(|| cannot_write(file))?;
            bytes += piece.len();
        }
        let persist = || {
            copy.as_file().sync_all()?;
            copy.persist(&path)?;
            File::open(path.parent().unwrap_or(&path))?.sync_all()
        };
        persist().with_context(|| cannot_write(file))?;
        Ok(match as_json {
            true => output::json(&json!({ "file": path.to_string_lossy(), "bytes": bytes })),
            false => output::line(format!("wrote {bytes} bytes to {}", path.display())),
        }?)
    }
}

/// The whole of a file, or of standard input for `-`. Too much is refused before any of it is sent.
pub fn read_input(file: &Path, max_mib: usize) -> Result<Vec<u8>> {
    let max_bytes = max_mib << 20;
    let (is_stdin, mut bytes) = (file == Path::new("-"), Vec::new());
    let name = if is_stdin { "standard input".into() } else { file.display().to_string() };
    let mut read = || {
        let source: Box<dyn Read> =
            if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
        source.take(max_bytes as u64 + 1).read_to_end(&mut bytes)
    };
    if read().with_context(|| format!("cannot read {name}"))? > max_bytes {
        return Err(Exit::Refused.with(format!("{name} is larger than the limit of {max_mib} MiB")));
    }
    Ok(bytes)
}

fn cannot_write(file: &Path) -> String {
    format!("cannot write {}", file.display())
}
