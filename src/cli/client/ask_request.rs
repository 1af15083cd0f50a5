//! The request that `ask` sends, made from its flags and standard input.
//!
//! A run id is bound to its request's digest. So a flag that is not given must add nothing, in any version.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::daemon::parse_path_segment;
use super::transfer::read_input;
use crate::cli::exit::Exit;
use crate::cli::output;
use crate::http::MAX_BODY_MIB;
use crate::model::{Mode, clock};

#[derive(clap::Args)]
pub struct Request {
    /// Such as claude/sonnet or echo/slow
    model: String,
    /// What standard input holds follows it, unless that is a terminal
    prompt: Vec<String>,
    /// The conversation to continue, or to begin
    #[arg(long, value_name = "NAME", value_parser = parse_path_segment)]
    pub session: Option<String>,
    /// Begin with the messages and the directory of this session, which may be on any harness
    #[arg(long, value_name = "NAME", value_parser = parse_path_segment)]
    pub fork_from: Option<String>,
    /// The harness of the session to fork from [default: the one that used it last]
    #[arg(long, value_name = "NAME", requires = "fork_from")]
    fork_harness: Option<String>,
    /// Where the agent works [default: an empty scratch directory]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Work in a git worktree and on a branch of the session's own, made from the repository of --cwd
    #[arg(long)]
    worktree: bool,
    /// The most that the agent may do. With `ask`, you approve each command, edit and use of the web
    #[arg(long, value_name = "LEVEL", value_parser = ["none", "read-only", "ask", "full"])]
    permissions: Option<String>,
    /// The same as --permissions read-only
    #[arg(long, conflicts_with = "permissions")]
    read_only: bool,
    /// How hard the model should reason
    #[arg(long, value_name = "LEVEL", value_parser = ["none", "minimal", "low", "medium", "high", "xhigh", "max"])]
    effort: Option<String>,
    /// A system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// What to do when the subscription's limit is reached [default: fail, but wait with --detach or --daily]
    #[arg(long, value_name = "WHAT", value_parser = ["wait", "fail"])]
    on_limit: Option<String>,
    /// A deadline shorter than the harness's own, such as 90s or 20m
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
}

impl Request {
    /// The body for `/v1/chat/completions`.
    pub fn as_chat(&self, run_id: &str, prompt: &str) -> Result<String> {
        let message = |role, text| json!({ "role": role, "content": text });
        let system = self.system.as_deref().map(|text| message("system", text));
        let messages = Vec::from_iter(system.into_iter().chain([message("user", prompt)]));
        // A mode or a session id asks for an agent. A session keeps the mode that it has.
        let mode = self.session.is_none().then(Mode::default);
        self.body(run_id, [("messages", messages.into()), ("stream", true.into()), ("mode", json!(mode))])
    }

    /// The body for `/v1/runs`.
    pub fn as_background_run(&self, run_id: &str, prompt: &str) -> Result<String> {
        self.body(run_id, [("prompt", prompt.into()), ("system", json!(self.system))])
    }

    pub fn read_prompt(&self) -> Result<String> {
        read_text(&self.prompt)
    }

    fn body<const N: usize>(&self, run_id: &str, own: [(&str, Value); N]) -> Result<String> {
        let cwd = self.cwd.as_ref().map(std::path::absolute).transpose().context("--cwd")?;
        // Drops a final slash, which would change the request's digest.
        let cwd = cwd.map(|dir| PathBuf::from_iter(dir.components()));
        let cwd = cwd.as_ref().map(|dir| dir.to_str().context("--cwd is not UTF-8")).transpose()?;
        let fork_from = match &self.fork_harness {
            Some(harness) => json!({ "session_id": self.fork_from, "harness": harness }),
            None => json!(self.fork_from),
        };
        let common = [
            ("model", json!(self.model)),
            ("run_id", json!(run_id)),
            ("session_id", json!(self.session)),
            ("fork_from", fork_from),
            ("cwd", json!(cwd)),
            ("worktree", json!(self.worktree.then_some(true))),
            ("permissions", json!(self.permissions.as_deref().or(self.read_only.then_some("read-only")))),
            ("effort", json!(self.effort)),
            ("on_limit", json!(self.on_limit)),
            ("execution", json!(self.timeout.map(|time| json!({ "timeoutMs": clock::millis(time).max(1) })))),
        ];
        let fields = common.into_iter().chain(own).filter(|(_, value)| !value.is_null());
        Ok(Value::from(Map::from_iter(fields.map(|(name, value)| (name.into(), value)))).to_string())
    }
}

/// The words, and then what standard input holds.
pub fn read_text(words: &[String]) -> Result<String> {
    let given = if words == ["-"] { String::new() } else { words.join(" ") };
    let is_typed = io::stdin().is_terminal();
    if is_typed && given.is_empty() {
        output::note("type the prompt, then Ctrl-D");
    }
    let piped =
        if given.is_empty() || !is_typed { read_input(Path::new("-"), MAX_BODY_MIB)? } else { Vec::new() };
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
