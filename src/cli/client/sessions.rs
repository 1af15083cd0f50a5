//! `cli-bridge sessions`: lists, deletes and imports sessions.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::daemon::{Common, Daemon};
use super::replies::List;
use crate::cli::exit::Exit;
use crate::cli::output::{self, ago, or_dash};
use crate::http::MAX_BODY_MIB;
use crate::model::Timestamp;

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
    /// Forget a session, and delete its scratch directory
    Delete {
        /// The session's name
        #[arg(value_parser = super::daemon::parse_path_segment)]
        name: String,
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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    external_id: String,
    harness: String,
    turns: u64,
    last_used_at: Timestamp,
    cwd: Option<String>,
}

#[derive(Deserialize)]
struct Deletion {
    deleted: usize,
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
        Action::Delete { name, harness, key, common } => delete(&name, harness, key, &common).await,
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

async fn delete(name: &str, harness: Option<String>, key: Option<String>, common: &Common) -> Result<()> {
    let place = harness.as_ref().map(|harness| format!(" on a harness {harness:?}")).unwrap_or_default();
    let daemon = Daemon::find(common)?;
    let request =
        daemon.request(Method::DELETE, &["v1", "sessions", name], &[("backend", harness), ("key", key)]);
    let reply = daemon.fetch::<Deletion>(request).await?;
    if reply.body.deleted == 0 {
        return Err(Exit::Refused.with(format!("there is no such session as {name:?}{place}")));
    }
    Ok(reply.print(common.json, |it| output::line(format!("deleted {}", it.deleted)))?)
}

async fn import(file: &Path, common: &Common) -> Result<()> {
    let (daemon, mut export) = (Daemon::find(common)?, Vec::new());
    let mut read = || {
        let source: Box<dyn Read> =
            if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
        // One byte over the limit is enough for the daemon to refuse the request.
        source.take((MAX_BODY_MIB << 20) as u64 + 1).read_to_end(&mut export)
    };
    read().with_context(|| format!("cannot read {}", file.display()))?;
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
