//! `cli-bridge ask`.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::daemon::Daemon;
use super::follow::Follower;
use super::{Common, block_on, runs};
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::http::MAX_BODY_MIB;

/// For the daemon to finish accepting a request whose client has just left.
const ACCEPTANCE_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// Such as claude/sonnet or echo/slow
    model: String,
    /// What standard input holds follows it, unless that is a terminal
    prompt: Vec<String>,
    /// The conversation to continue, or to begin
    #[arg(long, value_name = "NAME", value_parser = super::daemon::parse_name)]
    session: Option<String>,
    /// Names the run, so that the same command attaches to it and runs nothing twice
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// Where the agent works [default: an empty scratch directory]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// A deadline shorter than the harness's own, such as 90s or 20m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
}

pub fn run(options: Options, common: &Common) -> Result<()> {
    let run_id = options.run_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let cwd = options.cwd.map(std::path::absolute).transpose().context("--cwd")?;
    // A final slash would make it another request.
    let cwd = cwd.map(|dir| PathBuf::from_iter(dir.components()));
    let body = json!({
        "model": options.model,
        "messages": [{ "role": "user", "content": prompt(&options.prompt)? }],
        "stream": true,
        "run_id": run_id,
        "session_id": options.session,
        // Either of the two asks for an agent. A session keeps the mode that it has.
        "mode": options.session.is_none().then(crate::turn::Mode::default),
        "cwd": cwd.as_ref().map(|dir| dir.to_str().context("--cwd is not UTF-8")).transpose()?,
        "execution": options.timeout.map(|time| json!({ "timeoutMs": crate::turn::clock::millis(time).max(1) })),
    });
    let (daemon, body) = (common.daemon()?, body.to_string());
    block_on(async {
        let mut ctrl_c = signal(SignalKind::interrupt())?;
        let mut follower = Follower::new(&daemon, &run_id, common.json);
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
    })
}

/// What to exit with.
async fn cancel(daemon: &Daemon, run_id: &str, is_accepted: bool) -> Result<anyhow::Error> {
    let give_up = Instant::now() + ACCEPTANCE_TIME;
    loop {
        match runs::cancel(daemon, run_id).await {
            Ok(reply) if reply.body.cancelled => return Ok(Exit::Cancelled.with("the run was cancelled")),
            Ok(_) => {
                return Ok(
                    Exit::Cancelled.with(format!("the run had ended; see `cli-bridge runs show {run_id}`"))
                );
            }
            Err(_) if Instant::now() < give_up => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(error) if Exit::of(&error) == Exit::Refused && !is_accepted => {
                return Ok(Exit::Cancelled.with("nothing was started"));
            }
            Err(error) => return Err(error),
        }
    }
}

fn prompt(words: &[String]) -> Result<String> {
    let given = if words == ["-"] { String::new() } else { words.join(" ") };
    let (stdin, mut piped) = (io::stdin(), Vec::new());
    if stdin.is_terminal() && given.is_empty() {
        output::note("type the prompt, then Ctrl-D");
    }
    if given.is_empty() || !stdin.is_terminal() {
        stdin
            .take((MAX_BODY_MIB << 20) as u64 + 1)
            .read_to_end(&mut piped)
            .context("cannot read standard input")?;
    }
    if piped.len() > MAX_BODY_MIB << 20 {
        return Err(
            Exit::Refused.with(format!("standard input is larger than the limit of {MAX_BODY_MIB} MiB"))
        );
    }
    let piped =
        String::from_utf8(piped).map_err(|_| Exit::Refused.with("standard input is not UTF-8 text"))?;
    let parts = [given.as_str(), piped.trim_start_matches('\u{feff}')]
        .into_iter()
        .filter(|part| !part.trim().is_empty());
    let prompt = Vec::from_iter(parts).join("\n\n");
    if prompt.is_empty() {
        return Err(Exit::Refused.with("there is no prompt; give one as an argument, or on standard input"));
    }
    Ok(prompt)
}

/// A bare number is seconds, as for `timeout`.
fn parse_time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)
        .or_else(|error| humantime::parse_duration(&format!("{text}s")).or(Err(error)))?;
    anyhow::ensure!(!time.is_zero(), "it must be more than 0");
    Ok(time)
}
