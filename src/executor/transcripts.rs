//! Deleting what a CLI has kept of sessions that only the bridge knew of.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use super::launch::find_command;
use crate::harness::{Findings, Harness, Next, Probe};
use crate::process::{self, blocking};
use crate::turn::is_key;

const DELETE_PATIENCE: Duration = Duration::from_secs(120);
/// Such as `<year>/<month>/<day>/<session>`.
const DEEPEST: usize = 4;

/// All that it keeps for these scratch directories.
pub async fn delete_of_dirs(harness: &Arc<Harness>, mut names: Vec<String>) {
    names.retain(|name| is_key(name));
    delete_files(harness, names, 1).await;
}

/// `false` if the CLI could not be asked, as in the middle of its upgrade.
pub async fn delete_sessions(harness: &Arc<Harness>, mut ids: Vec<String>) -> bool {
    // Each is the CLI's own word. A short one would match other names, and an odd one could be taken for a flag.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    ids.retain(|id| id.len() >= 24 && !id.starts_with('-') && id.bytes().all(is_plain));
    let transcripts = &harness.description.transcripts;
    if !transcripts.delete_args.is_empty()
        && !ids.is_empty()
        && harness.settings.pool.is_none()
        && let Err(error) = ask_to_delete(harness, &ids).await
    {
        tracing::warn!("cannot ask {} to delete its sessions: {error}", harness.name());
        return false;
    }
    delete_files(harness, ids.iter().map(|id| (transcripts.mark)(id)).collect(), DEEPEST).await;
    true
}

async fn ask_to_delete(harness: &Arc<Harness>, ids: &[String]) -> io::Result<()> {
    let (finder, transcripts) = (Arc::clone(harness), &harness.description.transcripts);
    let words = blocking(move || find_command(&finder).map_err(io::Error::other)).await?;
    let command = || {
        let mut command = process::command(&words);
        command.envs(harness.description.with_default_env(harness.settings.env.clone())).current_dir("/");
        command
    };
    let mut findings = Findings::default();
    if let Some(since) = transcripts.delete_since {
        process::ask(command(), "", &Probe::VERSION, &mut findings, DELETE_PATIENCE).await?;
        if since.is_after(findings.version_number()) {
            return Ok(());
        }
    }
    for id in ids {
        let (mut command, just_wait) = (command(), Probe::command(&[], |_, _| Next::More));
        command.args(transcripts.delete_args).arg(id);
        // It may well fail for a session that it never saved.
        process::ask(command, "", &just_wait, &mut findings, DELETE_PATIENCE).await?;
    }
    Ok(())
}

async fn delete_files(harness: &Harness, marks: Vec<String>, depth: usize) {
    let (state_dirs, dirs) =
        (harness.description.state_dirs_in(&harness.settings.env), harness.description.transcripts.dirs);
    if marks.is_empty() || dirs.is_empty() {
        return;
    }
    let delete = move || {
        for state_dir in state_dirs {
            dirs.iter().for_each(|dir| delete_marked(&state_dir.join(dir), &marks, depth));
        }
    };
    let _ = tokio::task::spawn_blocking(delete).await;
}

/// Follows no link.
fn delete_marked(dir: &Path, marks: &[String], depth: usize) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let (path, is_dir) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
        if marks.iter().any(|mark| entry.file_name().to_string_lossy().contains(mark)) {
            let deleted = if is_dir { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            if let Err(error) = deleted.or_else(|error| if path.exists() { Err(error) } else { Ok(()) }) {
                tracing::warn!("cannot delete {}: {error}", path.display());
            }
        } else if is_dir && depth > 1 {
            delete_marked(&path, marks, depth - 1);
        }
    }
}
