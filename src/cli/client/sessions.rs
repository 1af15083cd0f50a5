//! `cli-bridge sessions`: lists, deletes and imports sessions.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::daemon::{Common, Daemon};
use super::replies::{List, Reply, Session};
use super::transfer::read_input;
use super::{conversation, ids};
use crate::cli::exit::Exit;
use crate::cli::output::{self, ago, or_dash};
use crate::http::MAX_BODY_MIB;
use crate::model::clock;

#[derive(Subcommand)]
pub enum Action {
    /// List sessions, latest used first
    List {
        /// Go on from where an earlier list ended
        #[arg(long, value_name = "CURSOR")]
        after: Option<String>,
        /// How many
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=500))]
        limit: u16,
        /// Those of this key [default: your own]
        #[arg(long, value_name = "NAME")]
        key: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Show a session's latest turns, each with its prompt, tool calls and answer
    Show(conversation::Options),
    /// Forget a session, or all the old ones, and delete their scratch directories
    Delete {
        /// The session's whole name
        #[arg(value_parser = super::daemon::parse_path_segment, required_unless_present = "older_than")]
        name: Option<String>,
        /// Every session that has gone unused for this long, such as 30d, unless it has an unfinished run
        #[arg(long, value_name = "TIME", conflicts_with = "name", value_parser = parse_age)]
        older_than: Option<Duration>,
        /// Only on this harness [default: on every one]
        #[arg(long, value_name = "NAME")]
        harness: Option<String>,
        /// That of this key [default: your own]
        #[arg(long, value_name = "NAME")]
        key: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    #[command(flatten)]
    ByHand(super::by_hand::Action),
    /// Take over another bridge's sessions, from its reply to `GET /v1/sessions?limit=500`
    Import {
        /// A file with that JSON, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        #[command(flatten)]
        common: Common,
    },
}

/// Whose sessions are meant, and on which harness.
struct Scope {
    harness: Option<String>,
    key: Option<String>,
}

#[derive(Deserialize)]
struct Deletion {
    deleted: usize,
    #[serde(default)]
    kept_worktrees: Vec<KeptWorktree>,
}

#[derive(Deserialize)]
struct KeptWorktree {
    path: String,
    branch: String,
    kept_because: Option<String>,
}

#[derive(Deserialize)]
struct Import {
    imported: usize,
    existing: usize,
    skipped: Vec<Skipped>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Skipped {
    external_id: String,
    backend: String,
    reason: String,
}

pub async fn run(action: Action) -> Result<()> {
    match action {
        Action::List { after, limit, key, common } => list(after, limit, key, &common).await,
        Action::Show(options) => conversation::show(options).await,
        Action::Delete { name, older_than, harness, key, common } => {
            let (daemon, scope) = (Daemon::find(&common)?, Scope { harness, key });
            let reply = match name {
                Some(name) => delete(&daemon, &name, scope).await?,
                None => delete_old(&daemon, older_than, scope).await?,
            };
            Ok(reply.print(common.json, print_deletion)?)
        }
        Action::ByHand(action) => super::by_hand::run(action).await,
        Action::Import { file, common } => import(&file, &common).await,
    }
}

async fn list(after: Option<String>, limit: u16, key: Option<String>, common: &Common) -> Result<()> {
    let query = [("after", after), ("limit", Some(limit.to_string())), ("key", key)];
    let sessions = Daemon::find(common)?.get::<List<Session>>(&["v1", "sessions"], &query).await?;
    let row = |it: &Session| {
        [
            it.external_id.clone(),
            it.harness.clone(),
            it.turns.to_string(),
            ago(it.last_used_at),
            or_dash(it.cwd.as_ref()),
        ]
    };
    sessions.print(common.json, |list| {
        output::table(["SESSION", "HARNESS", "TURNS", "USED", "CWD"], list.data.iter().map(row))
    })?;
    if let List { has_more: true, last_id: Some(cursor), .. } = &sessions.body {
        output::note(format_args!("there are more; add --after {cursor}"));
    }
    Ok(())
}

async fn delete(daemon: &Daemon, given: &str, Scope { harness, key }: Scope) -> Result<Reply<Deletion>> {
    let name = ids::session(daemon, given, key.clone()).await?;
    ids::check_for_deletion(given, &name)?;
    let place = harness.as_ref().map(|harness| format!(" on a harness {harness:?}")).unwrap_or_default();
    let request =
        daemon.request(Method::DELETE, &["v1", "sessions", &name], &[("backend", harness), ("key", key)]);
    let reply = daemon.fetch::<Deletion>(request).await?;
    if reply.body.deleted == 0 {
        return Err(Exit::Refused.with(format!("there is no such session as {name:?}{place}")));
    }
    Ok(reply)
}

async fn delete_old(daemon: &Daemon, age: Option<Duration>, scope: Scope) -> Result<Reply<Deletion>> {
    let age = age.map(|age| clock::millis(age).to_string());
    let query = [("older_than_ms", age), ("harness", scope.harness), ("key", scope.key)];
    daemon.fetch(daemon.request(Method::DELETE, &["v1", "sessions"], &query)).await
}

fn print_deletion(Deletion { deleted, kept_worktrees }: &Deletion) -> io::Result<()> {
    output::line(format!("deleted {deleted}"))?;
    kept_worktrees.iter().try_for_each(|KeptWorktree { path, branch, kept_because }| {
        let why = kept_because.as_deref().unwrap_or_default();
        output::line(output::escaped(&format!("kept the worktree {path}, on the branch {branch}: {why}")))
    })
}

/// A bare number is refused, since 30 days taken for 30 seconds would delete everything.
fn parse_age(text: &str) -> Result<Duration> {
    ensure!(text.trim_end().ends_with(char::is_alphabetic), "it needs a unit, as in 30d or 12h");
    Ok(humantime::parse_duration(text)?)
}

async fn import(file: &Path, common: &Common) -> Result<()> {
    let (daemon, export) = (Daemon::find(common)?, read_input(file, MAX_BODY_MIB)?);
    if export.trim_ascii().is_empty() {
        return Err(Exit::Refused
            .with("the input is empty; it should be the other bridge's reply to GET /v1/sessions"));
    }
    if let Ok(List::<IgnoredAny> { has_more: true, last_id: Some(cursor), .. }) =
        serde_json::from_slice(&export)
    {
        output::note(format_args!(
            "this is one page of that bridge's sessions; import the next from ?after={cursor}"
        ));
    }
    let reply = daemon.fetch::<Import>(daemon.post_json(&["v1", "sessions"], export)).await?;
    reply.print(common.json, |Import { imported, existing, skipped }| {
        output::line(format!("imported {imported}; {existing} were here already"))?;
        let row =
            |it: &Skipped| ["skipped".into(), it.external_id.clone(), it.backend.clone(), it.reason.clone()];
        output::table([""; 4], skipped.iter().map(row))
    })?;
    ensure!(reply.body.skipped.is_empty(), "{} could not be imported", reply.body.skipped.len());
    Ok(())
}
