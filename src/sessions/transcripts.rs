//! Deletes a CLI's own record of sessions that only the bridge knew of.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::harness::{Catalog, Harness, Probe, ProbeResult, ProbeStep, Version, is_unique_session_id};
use crate::model::is_key;
use crate::os::{self, blocking};
use crate::readiness::probe::{self, ProbeError};
use crate::worker::find_command;

const DELETE_TIMEOUT: Duration = Duration::from_secs(120);
/// Enough for `<year>/<month>/<day>/<session>`.
const MAX_DEPTH: usize = 4;

/// Deletes the transcripts of all sessions that ran in the scratch directories of these names.
pub async fn delete_of_dirs(catalog: &Catalog, mut names: Vec<String>) {
    names.retain(|name| is_key(name));
    for harness in catalog.all() {
        os::remove_matching(harness.transcript_dirs(), names.clone(), 1).await;
    }
}

/// Deletes sessions by the CLI's ids. Returns `false` if the CLI could not be run, as in the middle of its upgrade.
pub async fn delete_sessions(harness: &Arc<Harness>, mut ids: Vec<String>) -> bool {
    ids.retain(|id| is_unique_session_id(id));
    let transcripts = &harness.description.transcripts;
    if !transcripts.delete_args.is_empty()
        && !ids.is_empty()
        && harness.settings.pool.is_none()
        && let Err(error) = run_delete_command(harness, &ids).await
    {
        tracing::warn!("cannot ask {} to delete its sessions: {error}", harness.name());
        return false;
    }
    let name_parts = ids.iter().map(|id| (transcripts.mark)(id)).collect();
    os::remove_matching(harness.transcript_dirs(), name_parts, MAX_DEPTH).await;
    true
}

/// For a CLI that keeps its sessions in a database.
async fn run_delete_command(harness: &Arc<Harness>, ids: &[String]) -> Result<(), ProbeError> {
    let (finder, transcripts) = (Arc::clone(harness), &harness.description.transcripts);
    let words = blocking(move || find_command(&finder).map_err(io::Error::other)).await?;
    let command = || {
        let mut command = os::command(&words);
        command.envs(harness.description.with_default_env(harness.settings.env.clone())).current_dir("/");
        command
    };
    if let Some(since) = transcripts.delete_since {
        let printed = ignore_exit_status(probe::version(command(), "", DELETE_TIMEOUT).await)?;
        if since.is_after(printed.as_deref().and_then(Version::find_in)) {
            return Ok(());
        }
    }
    for id in ids {
        let (mut command, just_wait) = (command(), Probe::command(&[], |_, _| ProbeStep::Continue));
        command.args(transcripts.delete_args).arg(id);
        // The command fails for a session that the CLI never saved.
        ignore_exit_status(
            probe::run(command, "", &just_wait, &mut ProbeResult::default(), DELETE_TIMEOUT).await,
        )?;
    }
    Ok(())
}

fn ignore_exit_status<T: Default>(result: Result<T, ProbeError>) -> Result<T, ProbeError> {
    if let Err(ProbeError::Failed { .. }) = result { Ok(T::default()) } else { result }
}
