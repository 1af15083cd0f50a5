//! `cli-bridge runs`: lists, shows, follows, steers, cancels and deletes runs.

use std::io;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::ask_request::read_text;
use super::daemon::{Common, Daemon, FIRST_CONNECT_TIMEOUT, retry_while_away};
use super::follow::Follower;
use super::record::Record;
use super::replies::{List, Reply, Run, RunResult, Usage};
use super::{diff, ids};
use crate::cli::output::{self, ago, duration, or_dash, shortened};
use crate::harness::canonical_name;
use crate::http::MAX_WAIT_MS;
use crate::model::{Status, now};

#[derive(Subcommand)]
pub enum Action {
    /// List runs, newest first
    List(Filter),
    /// Show a run, with its prompt, its tool calls and its answer
    Show(OneRun),
    /// Print a run's answer as it comes, and exit as `ask` does; Ctrl-C leaves it running
    Follow(OneRun),
    /// Cancel a run, and wait until all that it started is dead
    Cancel(OneRun),
    /// Give a run more text; if it cannot take that now, the text is its session's next turn
    Steer {
        #[command(flatten)]
        run: OneRun,
        /// What standard input holds follows it, unless that is a terminal
        text: Vec<String>,
        /// Names this text, so that the same command sends it only once
        #[arg(long, value_name = "ID")]
        input_id: Option<String>,
    },
    /// Print what a run changed, as a patch for `git apply`
    Diff {
        #[command(flatten)]
        run: OneRun,
        /// Only list the files
        #[arg(long)]
        stat: bool,
    },
    /// Delete a run that has ended; its id cannot be used again until it would have expired
    Delete(OneRun),
}

#[derive(Args)]
pub struct Filter {
    /// Only those with this status
    #[arg(long, value_parser = ["running", "waiting", "done", "error", "cancelled"])]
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
    /// The run's id, or its start. A key's run is ID@KEY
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
struct Delivery {
    delivery: String,
    run_id: String,
}

#[derive(Deserialize)]
struct Deletion {
    id: String,
}

#[derive(Deserialize)]
struct Index {
    backends: Vec<String>,
}

impl OneRun {
    /// The daemon, and the run's whole id.
    async fn find(&self) -> Result<(Daemon, String)> {
        let daemon = Daemon::find(&self.common)?;
        let id = retry_while_away(FIRST_CONNECT_TIMEOUT, || ids::run(&daemon, &self.id)).await?;
        Ok((daemon, id))
    }
}

pub async fn run(action: Action) -> Result<()> {
    match action {
        Action::List(filter) => list(filter).await,
        Action::Show(run) => show(&run).await,
        Action::Follow(run) => {
            let (daemon, id) = run.find().await?;
            let open = || daemon.request(Method::GET, &["v1", "runs", &id, "events"], &[]);
            Follower::new(&daemon, &id, run.common.json).follow(open).await
        }
        Action::Steer { run, text, input_id } => steer(&run, read_text(&text)?, input_id).await,
        Action::Diff { run, stat } => {
            let (daemon, id) = run.find().await?;
            diff::print(&daemon, &id, stat, run.common.json).await
        }
        Action::Delete(run) => {
            let (daemon, id) = run.find().await?;
            ids::check_for_deletion(&run.id, &id)?;
            let reply =
                daemon.fetch::<Deletion>(daemon.request(Method::DELETE, &["v1", "runs", &id], &[])).await?;
            Ok(reply.print(run.common.json, |it| output::line(format!("deleted {}", it.id)))?)
        }
        Action::Cancel(run) => {
            let (daemon, id) = run.find().await?;
            let reply = cancel(&daemon, &id).await?;
            reply.print(run.common.json, |it| match it.run.status {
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
        let detail = error.map(|error| error.message.clone()).or(run.waiting_reason()).or(run.prompt.clone());
        [
            run.id.clone(),
            run.status_label().into(),
            run.model.clone(),
            or_dash(run.session_id.as_ref()),
            ago(run.started_at),
            elapsed(run),
            or_dash(tokens),
            shortened(&detail.unwrap_or_default()),
        ]
    };
    output::table(
        ["RUN", "STATUS", "MODEL", "SESSION", "STARTED", "TOOK", "TOKENS", "DETAIL"],
        runs.iter().map(row),
    )
}

async fn list(filter: Filter) -> Result<()> {
    let daemon = Daemon::find(&filter.common)?;
    // Waiting is a state of a run whose status is `running`.
    let status = if filter.status.as_deref() == Some("waiting") { "state" } else { "status" };
    let mut query =
        vec![(status, filter.status), ("harness", filter.harness.clone()), ("key", filter.key.clone())];
    query.push(("limit", Some(filter.limit.to_string())));
    if let Some(start) = &filter.session {
        query.push(("session_id", Some(ids::session(&daemon, start, filter.key).await?)));
    }
    if let Some(start) = &filter.after {
        query.push(("after", Some(ids::run(&daemon, start).await?)));
    }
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

async fn steer(run: &OneRun, text: String, input_id: Option<String>) -> Result<()> {
    let (daemon, id) = run.find().await?;
    let input_id = input_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let body = json!({ "text": text, "id": input_id }).to_string();
    let send = || daemon.fetch::<Delivery>(daemon.post_json(&["v1", "runs", &id, "input"], body.clone()));
    let reply = retry_while_away(FIRST_CONNECT_TIMEOUT, send).await?;
    Ok(reply.print(run.common.json, |Delivery { delivery, run_id }| match delivery.as_str() {
        "steered" => output::line(format!("steered {run_id}")),
        _ => output::line(format!("sent as the session's next turn, which is the run {run_id}")),
    })?)
}

async fn show(asked: &OneRun) -> Result<()> {
    let (daemon, id) = asked.find().await?;
    let Reply { body: record, json } = daemon.get::<Record>(&["v1", "runs", &id, "record"], &[]).await?;
    let answer = if record.run.status == Status::Running { None } else { answer(&daemon, &id).await? };
    if asked.common.json {
        let mut fields = json["run"].as_object().cloned().unwrap_or_default();
        fields.extend(["prompt", "items", "truncated"].map(|name| (name.into(), json[name].clone())));
        fields.insert("answer".into(), answer.into());
        return Ok(output::json(&json!(fields))?);
    }
    print_facts(&record.run)?;
    Ok(record.print(answer.as_deref())?)
}

fn print_facts(run: &Run) -> io::Result<()> {
    let facts = [
        ("run", Some(run.id.clone())),
        ("status", Some(run.waiting_reason().unwrap_or(run.status_label().into()))),
        ("limit", run.limit_message.clone()),
        ("model", Some(run.model.clone())),
        ("session", run.session_id.clone()),
        ("cwd", run.cwd.clone()),
        ("started", Some(format!("{} ({})", crate::http::iso_time(run.started_at), ago(run.started_at)))),
        ("took", Some(elapsed(run))),
        ("tokens", run.usage.as_ref().map(tokens)),
        (
            "error",
            run.error.as_ref().map(|it| format!("{}: {}", it.code.as_str().unwrap_or_default(), it.message)),
        ),
    ];
    output::facts(facts)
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
