//! `cli-bridge backup`: saves the daemon's copy of its database, and replaces the file only once that is complete.

use std::path::Path;

use anyhow::Result;
use reqwest::Method;

use super::daemon::{Common, Daemon};
use super::transfer::Download;
use crate::cli::exit::Exit;

pub async fn run(file: &Path, common: &Common) -> Result<()> {
    if Path::new(&format!("{}-wal", file.display())).exists() {
        let problem = format!("{} is a database in use, since it has a -wal file", file.display());
        return Err(Exit::Refused.with(problem));
    }
    let (download, daemon) = (Download::to(file, 0o600)?, Daemon::find(common)?);
    let response =
        daemon.check(daemon.send(daemon.request(Method::POST, &["v1", "backup"], &[])).await?).await?;
    download.finish(&daemon, response, common.json).await
}
