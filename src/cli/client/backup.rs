//! `cli-bridge backup`: saves the daemon's copy of its database, and replaces the file only once that is complete.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::json;
use tempfile::NamedTempFile;

use super::daemon::{Common, Daemon};
use crate::cli::exit::Exit;
use crate::cli::output;

pub async fn run(file: &Path, common: &Common) -> Result<()> {
    let cannot_write = || format!("cannot write {}", file.display());
    let path = std::path::absolute(file).with_context(cannot_write)?;
    let refuse = |why| Err(Exit::Refused.with(format!("{} {why}", file.display())));
    if file == Path::new("-") || path.metadata().is_ok_and(|found| !found.is_file()) {
        return refuse("is not a regular file");
    }
    if Path::new(&format!("{}-wal", path.display())).exists() {
        return refuse("is a database in use, since it has a -wal file");
    }
    let (daemon, dir) = (Daemon::find(common)?, path.parent().unwrap_or(&path));
    let mut copy = NamedTempFile::new_in(dir).with_context(cannot_write)?;
    let mut response =
        daemon.check(daemon.send(daemon.request(Method::POST, &["v1", "backup"], &[])).await?).await?;
    let mut bytes = 0;
    while let Some(piece) = response.chunk().await.map_err(|error| daemon.connection_error(error))? {
        copy.write_all(&piece).with_context(cannot_write)?;
        bytes += piece.len();
    }
    let persist = || {
        copy.as_file().sync_all()?;
        copy.persist(&path)?;
        File::open(dir)?.sync_all()
    };
    persist().with_context(cannot_write)?;
    Ok(match common.json {
        true => output::line(json!({ "file": path.to_string_lossy(), "bytes": bytes })),
        false => output::line(format!("wrote {bytes} bytes to {}", path.display())),
    }?)
}
