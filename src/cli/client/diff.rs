//! `cli-bridge runs diff`: prints what a run changed, as a patch for `git apply`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::daemon::Daemon;
use crate::cli::output::{self, escaped, or_dash};

#[derive(Deserialize)]
struct Diff {
    diff: String,
    files: Vec<ChangedFile>,
    truncated: bool,
    branch: Option<String>,
    is_final: bool,
}

#[derive(Deserialize)]
struct ChangedFile {
    path: String,
    status: String,
    old_path: Option<String>,
    additions: u64,
    deletions: u64,
    is_binary: bool,
}

pub async fn print(daemon: &Daemon, run_id: &str, only_files: bool, as_json: bool) -> Result<()> {
    let reply = daemon.get::<Diff>(&["v1", "runs", run_id, "diff"], &[]).await?;
    if as_json {
        return Ok(output::json(&reply.json)?);
    }
    let Diff { diff, files, truncated, branch, is_final } = reply.body;
    if only_files {
        let row = |it: &ChangedFile| {
            let count = |lines| or_dash((!it.is_binary).then_some(lines));
            let from = it.old_path.as_ref().map(|old| format!("{old} -> ")).unwrap_or_default();
            [it.status.clone(), count(it.additions), count(it.deletions), escaped(&(from + &it.path))]
        };
        output::table(["CHANGE", "ADDED", "REMOVED", "FILE"], files.iter().map(row))?;
    } else if io::stdout().is_terminal() {
        output::model_text(&output::quoted("", &diff))?;
    } else if !truncated {
        // A pipe gets no part of a patch, since `git apply` might take it for the whole.
        io::stdout().write_all(diff.as_bytes())?;
    }
    if let Some(branch) = branch {
        output::note(format_args!("the run's worktree is on the branch {branch}"));
    }
    if !is_final {
        output::note("the run has not ended, so these are its changes so far");
    }
    ensure!(!truncated || only_files, "the diff is too large to be given whole; --stat lists its files");
    let left_out =
        Vec::from_iter(files.iter().filter(|it| it.is_binary).map(|it| escaped(&it.path))).join(", ");
    ensure!(
        left_out.is_empty() || only_files || io::stdout().is_terminal(),
        "the patch lacks the content of {left_out}; leave that out with `git apply --exclude`, and fetch it with `cli-bridge files get`"
    );
    Ok(())
}
