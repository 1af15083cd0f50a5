//! `cli-bridge runs`: lists, shows, follows and cancels runs.

use std::io;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde::Deserialize;

use super::daemon::{Common, Daemon};
use super::follow::Follower;
use super::replies::{List, Reply, Run, RunResult, Usage};
use crate::cli::output::{self, ago, duration, or_dash};
use crate::harness::canonical_name;
use crate::http::MAX_WAIT_MS;
use crate::model::{Status, now};

#[derive(Subcommand)]
pub enum Action {
    /// List runs, newest first
    List(Filter),
    /// Show a run, with its answer if it has ended
    Show(OneRun),
    /// Print a run's answer as it comes, and exit as `ask` does; Ctrl-C leaves it running
    Follow(OneRun),
    /// Cancel a run, and wait until all that it started is dead
    Cancel(OneRun),
}

#[derive(Args)]
pub struct Filter {
    /// Only those with this status
    #[arg(long, value_parser = ["running", "done", "error", "cancelled"])]
    status: Option<String>,
    /// Only those of this harness
    #[arg(long, value_name = "NAME")]
    harness: Option<String>,
    /// Only those of this session
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Only those of this key, or of `owner`
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Only those older than this run
    #[arg(long, value_name = "ID")]
    after: Option<String>,
    /// How many
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=500))]
    limit: u16,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct OneRun {
    /// The run's id, which for a key's run is ID@KEY
    #[arg(value_parser = super::daemon::parse_path_segment)]
    id: String,
    #[command(flatten)]
    common: Common,
}

#[derive(Deserialize)]
pub struct Cancellation {
    pub cancelled: bool,
    run: Run,
}

#[derive(Deserialize)]
struct Index {
    backends: Vec<String>,
}

pub async fn run(action: Action) -> Result<()> {
    match action {
        Action::List(filter) => list(filter).await,
        Action::Show(OneRun { id, common }) => show(&id, &common).await,
        Action::Follow(OneRun { id, common }) => {
            let daemon = Daemon::find(&common)?;
            let open = || daemon.request(Method::GET, &["v1", "runs", &id, "events"], &[]);
            Follower::new(&daemon, &id, common.json).follow(open).await
        }
        Action::Cancel(OneRun { id, common }) => {
            let reply = cancel(&Daemon::find(&common)?, &id).await?;
            reply.print(common.json, |it| match it.run.status {
                Status::Done | Status::Error => {
                    output::line(format!("it had ended: {}", it.run.status_label()))
                }
                Status::Running | Status::Cancelled => output::line(it.run.status_label()),
            })?;
            ensure!(reply.body.run.status != Status::Running, "it has yet to stop");
            Ok(())
        }
    }
}

pub async fn cancel(daemon: &Daemon, id: &str) -> Result<Reply<Cancellation>> {
    let wait = [("wait_ms", Some(MAX_WAIT_MS.to_string()))];
    daemon.fetch(daemon.request(Method::POST, &["v1", "runs", id, "cancel"], &wait)).await
}

pub fn table(runs: &[Run]) -> io::Result<()> {
    let row = |run: &Run| {
        let tokens = run.usage.as_ref().map(|it| it.prompt_tokens.saturating_add(it.completion_tokens));
        let error = run.error.as_ref().filter(|_| run.status == Status::Error);
        [
            run.id.clone(),
            run.status_label().into(),
            run.model.clone(),
            or_dash(run.session_id.as_ref()),
            ago(run.started_at),
            elapsed(run),
            or_dash(tokens),
            error.map(|error| shortened(&error.message)).unwrap_or_default(),
        ]
    };
    output::table(
        ["RUN", "STATUS", "MODEL", "SESSION", "STARTED", "TOOK", "TOKENS", "ERROR"],
        runs.iter().map(row),
    )
}

async fn list(filter: Filter) -> Result<()> {
    let query = [
        ("status", filter.status),
        ("harness", filter.harness.clone()),
        ("session_id", filter.session),
        ("key", filter.key),
        ("after", filter.after),
        ("limit", Some(filter.limit.to_string())),
    ];
    let daemon = Daemon::find(&filter.common)?;
    let page = daemon.get::<List<Run>>(&["v1", "runs"], &query).await?;
    // An unknown harness is no error, since runs outlast the harness that they ran on.
    if let Some(asked) = filter.harness.filter(|_| page.body.data.is_empty()) {
        let served = daemon.get::<Index>(&[], &[]).await?.body.backends;
        let served = Vec::from_iter(served.iter().map(|name| canonical_name(name)));
        if !served.contains(&canonical_name(&asked)) {
            output::note(format_args!("no harness is named {asked}; there are {}", served.join(", ")));
        }
    }
    Ok(page.print(filter.common.json, |page| {
        table(&page.data)?;
        if let Some(last) = page.data.last().filter(|_| page.has_more) {
            output::note(format_args!("there are more; add --after {}", last.id));
        }
        Ok(())
    })?)
}

async fn show(id: &str, common: &Common) -> Result<()> {
    let daemon = Daemon::find(common)?;
    let Reply { body: run, mut json } = daemon.get::<Run>(&["v1", "runs", id], &[]).await?;
    let answer = if run.status == Status::Running { None } else { answer(&daemon, id).await? };
    if common.json {
        json.as_object_mut().map(|fields| fields.insert("answer".into(), answer.into()));
        return Ok(output::line(json)?);
    }
    let facts = [
        ("run", Some(run.id.clone())),
        ("status", Some(run.status_label().into())),
        ("model", Some(run.model.clone())),
        ("session", run.session_id.clone()),
        ("started", Some(format!("{} ({})", crate::http::iso_time(run.started_at), ago(run.started_at)))),
        ("took", Some(elapsed(&run))),
        ("tokens", run.usage.as_ref().map(tokens)),
        (
            "error",
            run.error.as_ref().map(|it| format!("{}: {}", it.code.as_str().unwrap_or_default(), it.message)),
        ),
    ];
    output::table([""; 2], facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?])))?;
    if let Some(answer) = answer.filter(|answer| !answer.is_empty()) {
        output::model_text(&format!("\n{}\n", answer.trim_end_matches('\n')))?;
    }
    Ok(())
}

async fn answer(daemon: &Daemon, id: &str) -> Result<Option<String>> {
    let response = daemon.send(daemon.request(Method::GET, &["v1", "runs", id, "result"], &[])).await?;
    if response.status() == reqwest::StatusCode::GONE {
        output::note("its output has expired");
        return Ok(None);
    }
    // A provider's error can have any shape.
    Ok(daemon.read::<RunResult>(response).await.ok().map(|result| result.body.text().into()))
}

fn elapsed(run: &Run) -> String {
    duration(run.ended_at.unwrap_or(now()).saturating_sub(run.started_at))
}

fn tokens(usage: &Usage) -> String {
    let cost = usage.cost.map(|cost| format!(", ${cost:.4}")).unwrap_or_default();
    let estimated = if usage.estimated { " (estimated)" } else { "" };
    format!("{} in, {} out{estimated}{cost}", usage.prompt_tokens, usage.completion_tokens)
}

/// For the table. `runs show` prints the whole message.
fn shortened(message: &str) -> String {
    const MAX_CHARS: usize = 100;
    if message.chars().count() > MAX_CHARS { format!("{message:.MAX_CHARS$}…") } else { message.into() }
}
