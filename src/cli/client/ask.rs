//! `cli-bridge ask`: starts a run, prints its answer, and cancels it at Ctrl-C.

use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use super::ask_request::Request;
use super::daemon::{Common, Daemon, FIRST_CONNECT_TIMEOUT, RECONNECT_TIMEOUT, retry_while_away};
use super::daily::{self, Plan};
use super::earlier::Earlier;
use super::follow::Follower;
use super::replies::{Reply, Run};
use super::{ids, runs};
use crate::cli::exit::Exit;
use crate::cli::output;

/// How long a failed cancel is retried. The daemon may still be accepting the request that is to be cancelled.
const CANCEL_RETRY_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    request: Request,
    /// Names the run, so that the same command attaches to it and runs nothing twice
    #[arg(long, value_name = "ID", value_parser = super::daemon::parse_path_segment)]
    run_id: Option<String>,
    /// Print the run's id and return, leaving the run to the daemon
    #[arg(long)]
    detach: bool,
    /// Do the job of this name once today, however often the command is repeated
    #[arg(long, value_name = "NAME", conflicts_with = "run_id", value_parser = daily::parse_name)]
    daily: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Options { mut request, run_id, detach, daily, common }: Options) -> Result<()> {
    let (prompt, daemon) = (request.read_prompt()?, Daemon::find(&common)?);
    // Nobody is there to repeat a daily job that finds the daemon away.
    let patience = if daily.is_some() { RECONNECT_TIMEOUT } else { FIRST_CONNECT_TIMEOUT };
    let session = request.session.as_deref().filter(|_| request.fork_from.is_none());
    let earlier =
        retry_while_away(patience, || Earlier::look_up(&daemon, run_id.as_deref(), session)).await?;
    if let Some(start) = &request.fork_from {
        request.fork_from = Some(retry_while_away(patience, || ids::session(&daemon, start, None)).await?);
    }
    let mut run_id = run_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let mut is_started = false;
    if let Some(name) = &daily {
        match retry_while_away(patience, || daily::plan(&daemon, name)).await? {
            Plan::Attach(id) => (run_id, is_started) = (id, true),
            Plan::Start { run_id: id, session } => {
                run_id = id;
                request.session.get_or_insert(session);
            }
        }
    }
    output::note(format_args!("run {run_id}"));

    if !detach && daily.is_none() {
        let body = request.as_chat(&run_id, &prompt)?;
        let open = || daemon.post_json(&["v1", "chat", "completions"], body.clone());
        return earlier.comment_during(&daemon, &run_id, follow(&daemon, &run_id, common.json, open)).await;
    }
    let body = request.as_background_run(&run_id, &prompt)?;
    let start = || match is_started {
        true => daemon.request(Method::GET, &["v1", "runs", &run_id], &[]),
        false => daemon.post_json(&["v1", "runs"], body.clone()),
    };
    let Reply { body: run, mut json } = retry_while_away(patience, || daemon.fetch::<Run>(start())).await?;
    earlier.comment_on(&run);
    if !detach {
        let open = || daemon.request(Method::GET, &["v1", "runs", &run_id, "events"], &[]);
        return follow(&daemon, &run_id, common.json, open).await;
    }
    json.as_object_mut().map(|fields| fields.insert("run_id".into(), Value::from(&*run.id)));
    if common.json { output::json(&json) } else { output::line(&run.id) }?;
    run.error.map_or(Ok(()), |error| Err(error.into_error(None)))
}

async fn follow(
    daemon: &Daemon,
    run_id: &str,
    as_json: bool,
    open: impl Fn() -> reqwest::RequestBuilder,
) -> Result<()> {
    let mut ctrl_c = signal(SignalKind::interrupt())?;
    let mut follower = Follower::new(daemon, run_id, as_json);
    tokio::select! {
        ended = follower.follow(open) => return ended,
        _ = ctrl_c.recv() => {}
    }
    let _ = output::end_line();
    let cancelled = tokio::select! {
        cancelled = cancel(daemon, run_id, follower.is_accepted) => cancelled,
        _ = ctrl_c.recv() => Err(Exit::Cancelled.with("left before it had stopped")),
    };
    Err(cancelled.unwrap_or_else(|error| {
        error.context(format!("the run may go on; try `cli-bridge runs cancel {run_id}`"))
    }))
}

/// Cancels the run, and returns the error to exit with.
async fn cancel(daemon: &Daemon, run_id: &str, is_accepted: bool) -> Result<anyhow::Error> {
    let deadline = Instant::now() + CANCEL_RETRY_TIME;
    let message = loop {
        match runs::cancel(daemon, run_id).await {
            Ok(reply) if reply.body.cancelled => break "the run was cancelled".into(),
            Ok(_) => break format!("the run had ended; see `cli-bridge runs show {run_id}`"),
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(error) if Exit::of(&error) == Exit::Refused && !is_accepted => {
                break "nothing was started".into();
            }
            Err(error) => return Err(error),
        }
    };
    Ok(Exit::Cancelled.with(message))
}
