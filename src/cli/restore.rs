//! `cli-bridge restore`: puts a backup in the database's place, and stops the service meanwhile.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::exit::Exit;
use super::install::Service;
use super::output;
use crate::config::{OWN_SOCKET, Settings, Sources};
use crate::harness::KINDS;
use crate::{daemon, os};

#[derive(clap::Args)]
pub struct Options {
    /// What `cli-bridge backup` wrote, or a database that was set aside
    file: PathBuf,
    /// Print JSON, for a script
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
}

pub fn run(Options { file, json, sources }: Options) -> Result<()> {
    let dir = state_dir(&Settings::load_for_a_client(&sources.into(), &KINDS)?)?;
    let mut service = None;
    let restored = daemon::restore_backup(&dir, &file, || {
        let Some(connection) = connect(&dir) else { return Ok(()) };
        let found = Service::behind(&connection).with_context(|| {
            format!(
                "nothing was changed. The backup is sound, but a daemon that is not your systemd service is using {}. \
                 Stop it, and run this again",
                dir.display()
            )
        })?;
        service.insert(found).stop()
    });
    // The service comes back even if the restore has failed.
    let started = service.as_ref().map_or(Ok(()), Service::start);
    let old = restored?;
    if json {
        let (dir, old) = (dir.to_string_lossy(), old.as_deref().map(Path::to_string_lossy));
        output::json(
            &json!({ "state_dir": dir, "old_database": old, "restarted": service.is_some() && started.is_ok() }),
        )?;
        return started;
    }
    output::line(format!("restored {} to {}", file.display(), dir.display()))?;
    if let Some(old) = old {
        output::line(format!("the old database is {}, which expires unless you move it", old.display()))?;
    }
    if service.is_none() {
        output::line("no daemon was running; the next one uses the backup")?;
    }
    started
}

/// The directory of the running daemon, or else the only one that exists.
fn state_dir(settings: &Settings) -> Result<PathBuf> {
    let existing = Vec::from_iter(settings.likely_state_dirs().filter(|dir| dir.exists()));
    match (existing.iter().find(|dir| connect(dir).is_some()), &existing[..]) {
        (Some(dir), _) | (None, [dir]) => Ok(dir.into()),
        (None, []) => Ok(settings.state_dir.clone()),
        (None, [one, other, ..]) => {
            Err(Exit::Refused.with(format!("name {} or {} with --state-dir", one.display(), other.display())))
        }
    }
}

fn connect(state_dir: &Path) -> Option<UnixStream> {
    os::with_short_path(&state_dir.join(OWN_SOCKET), UnixStream::connect).ok()
}
