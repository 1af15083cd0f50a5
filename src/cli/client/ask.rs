//! `cli-bridge ask`: starts a run, prints its answer, and cancels it at Ctrl-C.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::daemon::{Common, Daemon};
use super::follow::Follower;
use super::runs;
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::http::MAX_BODY_MIB;

/// How long a failed cancel is retried. The daemon may still be accepting the request that is to be cancelled.
const CANCEL_RETRY_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// Such as claude/sonnet or echo/slow
    model: String,
    /// What standard input holds follows it, unless that is a terminal
    prompt: Vec<String>,
    /// The conversation to continue, or to begin
    #[arg(long, value_name = "NAME", value_parser = super::daemon::parse_path_segment)]
    session: Option<String>,
    /// Names the run, so that the same command attaches to it and runs nothing twice
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// Where the agent works [default: an empty scratch directory]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// A deadline shorter than the harness's own, such as 90s or 20m
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(options: Options) -> Result<()> {
    let run_id = options.run_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let cwd = options.cwd.map(std::path::absolute).transpose().context("--cwd")?;
    // Drops a final slash, which would change the request's digest.
    let cwd = cwd.map(|dir| PathBuf::from_iter(dir.components()));
    let body = json!({
        "model": options.model,
        "messages": [{ "role": "user", "content": prompt(&options.prompt)? }],
        "stream": true,
        "run_id": run_id,
        "session_id": options.session,
        // A mode or a session id asks for an agent. A session keeps the mode that it has.
        "mode": options.session.is_none().then(crate::model::Mode::default),
        "cwd": cwd.as_ref().map(|dir| dir.to_str().context("--cwd is not UTF-8")).transpose()?,
        "execution": options.timeout.map(|time| json!({ "timeoutMs": crate::model::clock::millis(time).max(1) })),
    });
    let (daemon, body) = (Daemon::find(&options.common)?, body.to_string());
    let mut ctrl_c = signal(SignalKind::interrupt())?;
    let mut follower = Follower::new(&daemon, &run_id, options.common.json);
    tokio::select! {
        ended = follower.follow(|| daemon.post_json(&["v1", "chat", "completions"], body.clone())) => return ended,
        _ = ctrl_c.recv() => {}
    }
    let _ = follower.end_line();
    let cancelled = tokio::select! {
        cancelled = cancel(&daemon, &run_id, follower.is_accepted) => cancelled,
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

fn prompt(words: &[String]) -> Result<String> {
    const MAX_BYTES: usize = MAX_BODY_MIB << 20;
    let given = if words == ["-"] { String::new() } else { words.join(" ") };
    let (stdin, mut piped) = (io::stdin(), Vec::new());
    if stdin.is_terminal() && given.is_empty() {
        output::note("type the prompt, then Ctrl-D");
    }
    if given.is_empty() || !stdin.is_terminal() {
        let read = stdin.take(MAX_BYTES as u64 + 1).read_to_end(&mut piped);
        read.context("cannot read standard input")?;
    }
    if piped.len() > MAX_BYTES {
        let problem = format!("standard input is larger than the limit of {MAX_BODY_MIB} MiB");
        return Err(Exit::Refused.with(problem));
    }
    let piped =
        String::from_utf8(piped).map_err(|_| Exit::Refused.with("standard input is not UTF-8 text"))?;
    let parts = [given.as_str(), piped.trim_start_matches('\u{feff}')];
    let prompt = Vec::from_iter(parts.into_iter().filter(|part| !part.trim().is_empty())).join("\n\n");
    if prompt.is_empty() {
        return Err(Exit::Refused.with("there is no prompt; give one as an argument, or on standard input"));
    }
    Ok(prompt)
}

/// A bare number is seconds, as for timeout(1).
fn parse_timeout(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)
        .or_else(|error| humantime::parse_duration(&format!("{text}s")).or(Err(error)))?;
    anyhow::ensure!(!time.is_zero(), "it must be more than 0");
    Ok(time)
}
