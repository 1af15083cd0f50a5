//! The tools. Each is the type of its arguments, whose doc comments are published in its schema.
//!
//! A tool goes through the same functions as the HTTP route for the job, so that it has that route's checks.

use std::time::Duration;

use axum::http::HeaderMap;
use rmcp::schemars::{self, JsonSchema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::bounds::{MAX_ROWS, page};
use super::run_state::RunState;
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result, require};
use crate::http::resources::input::{self, InputBody};
use crate::http::resources::workdirs::diff::DiffBody;
use crate::http::resources::{models, run_ids, start};
use crate::model::BackendKind;
use crate::runs::ReadMode;

/// Below the minute after which most MCP clients give up on a call.
const USUAL_WAIT_SECONDS: u64 = 50;
/// Below the five minutes after which Node's fetch gives up waiting for headers.
const MAX_WAIT_SECONDS: u64 = 240;
const CANCEL_WAIT: Duration = Duration::from_secs(10);

pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const DESCRIPTION: &'static str;
    const IS_READ_ONLY: bool;

    fn call(self, caller: &Caller) -> impl Future<Output = Result<Value>> + Send;
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("properties" = {}))]
pub struct ListModels {}

impl Tool for ListModels {
    const NAME: &'static str = "list_models";
    const DESCRIPTION: &'static str = "Lists the ids that start_run takes as its model.";
    const IS_READ_ONLY: bool = true;

    async fn call(self, caller: &Caller) -> Result<Value> {
        let mut ids = models::main_ids(caller).await;
        ids.truncate(MAX_ROWS);
        Ok(json!({ "models": ids }))
    }
}

/// The fields of `POST /v1/runs`, which checks their values.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartRun {
    /// An id from list_models, or the name of a CLI alone, such as `claude` or `codex`.
    model: String,
    /// The whole task. The other agent sees nothing of your conversation.
    prompt: String,
    /// More instructions for the other agent.
    system: Option<String>,
    /// The absolute path of the directory to work in. Without it, the agent gets an empty one.
    cwd: Option<String>,
    /// Works in a new git worktree and branch of the repository at `cwd`, and leaves `cwd` itself alone.
    worktree: Option<bool>,
    /// Limits the agent: `read-only`, `none`, or `ask` to have a person approve each command and edit.
    permissions: Option<String>,
    /// How hard the model reasons: `low`, `medium`, `high` or `max`.
    effort: Option<String>,
    /// Continues the session of this name, or begins it. Without it, the session is named after the run.
    session_id: Option<String>,
    /// An id of your choice, which makes the call safe to repeat.
    run_id: Option<String>,
    /// The id of a session whose messages and directory this one starts with.
    fork_from: Option<String>,
    /// At a subscription's limit: `wait` until it lifts, which is the default, or `fail`.
    on_limit: Option<String>,
}

impl Tool for StartRun {
    const NAME: &'static str = "start_run";
    const DESCRIPTION: &'static str =
        "Starts another coding agent on a task, and returns its run_id at once. Then call wait_for_run.";
    const IS_READ_ONLY: bool = false;

    async fn call(self, caller: &Caller) -> Result<Value> {
        let mut fields: Map<String, Value> =
            serde_json::from_value(json!(self)).map_err(ApiError::internal)?;
        fields.retain(|_, value| !value.is_null());
        // An MCP client sends the same headers with every call, so they cannot name a run or a session.
        let run = start::submit(caller, &HeaderMap::new(), fields).await?;
        Ok(json!(RunState::of(caller, &run)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitForRun {
    run_id: String,
    /// How long to wait, 50 unless it is set. With 0, it only looks.
    #[schemars(range(max = MAX_WAIT_SECONDS))]
    timeout_seconds: Option<u64>,
    /// Keeps waiting while the run waits for a person or a limit. Set it once you have told the user.
    until_ended: Option<bool>,
}

impl Tool for WaitForRun {
    const NAME: &'static str = "wait_for_run";
    const DESCRIPTION: &'static str = "Waits until a run has ended, or waits for something, or the time is up. If its \
        status is still `running`, call this again. If `waiting_for` is `approval` or `question`, tell the user, who \
        answers on cli-bridge's page or command line.";
    const IS_READ_ONLY: bool = true;

    async fn call(self, caller: &Caller) -> Result<Value> {
        let seconds = self.timeout_seconds.unwrap_or(USUAL_WAIT_SECONDS);
        require(
            seconds <= MAX_WAIT_SECONDS,
            "timeout_seconds",
            format_args!("is at most {MAX_WAIT_SECONDS}"),
        )?;
        let (limit, run) = (Duration::from_secs(seconds), run_ids::require(caller, &self.run_id).await?);
        match self.until_ended {
            Some(true) => drop(run.ended_within(limit).await),
            _ => drop(timeout(limit, run.ended_or_waiting()).await),
        }
        Ok(json!(RunState::of(caller, &run)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadResult {
    run_id: String,
    /// The `next_offset` of the last call, to read on.
    offset: Option<usize>,
}

impl Tool for ReadResult {
    const NAME: &'static str = "read_result";
    const DESCRIPTION: &'static str = "Reads the answer of a run that has ended. A long one comes in parts.";
    const IS_READ_ONLY: bool = true;

    async fn call(self, caller: &Caller) -> Result<Value> {
        let run = run_ids::require(caller, &self.run_id).await?;
        let snapshot = run.snapshot();
        let end = snapshot
            .state
            .end
            .ok_or_else(|| ApiError::invalid("the run has not ended; call wait_for_run"))?;
        ApiError::of_outcome(&end.outcome).map_or(Ok(()), Err)?;
        let problem = "a provider answered this run, and only /v1/runs/{id}/result has its reply";
        require(snapshot.info.backend != BackendKind::Provider, "run_id", problem)?;
        let answer = caller.api.runs.attach(run, ReadMode::Answer)?.answer().await?;
        let (text, next_offset) = page(&answer.text, self.offset.unwrap_or(0))?;
        Ok(json!({ "text": text, "next_offset": next_offset }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadDiff {
    run_id: String,
    /// The `next_offset` of the last call, to read on.
    offset: Option<usize>,
}

impl Tool for ReadDiff {
    const NAME: &'static str = "read_diff";
    const DESCRIPTION: &'static str = "Reads what a run has changed in its directory, as a unified diff. A long one \
        comes in parts. Until `is_final`, it may change between two calls.";
    const IS_READ_ONLY: bool = true;

    async fn call(self, caller: &Caller) -> Result<Value> {
        let run = run_ids::require(caller, &self.run_id).await?;
        let DiffBody { diff, files, truncated, branch, is_final, .. } = DiffBody::read(caller, &run).await?;
        let offset = self.offset.unwrap_or(0);
        let (diff, next_offset) = page(&diff, offset)?;
        Ok(json!({
            "diff": diff,
            "next_offset": next_offset,
            "files": (offset == 0).then(|| &files[..files.len().min(MAX_ROWS)]),
            "file_count": files.len(),
            "branch": branch,
            "is_final": is_final,
            "truncated": truncated,
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendInput {
    run_id: String,
    text: String,
    /// An id of your choice, which makes the call safe to repeat.
    id: Option<String>,
}

impl Tool for SendInput {
    const NAME: &'static str = "send_input";
    const DESCRIPTION: &'static str = "Tells a run's agent more. A running turn takes the text if it can, and \
        otherwise it is the session's next turn. Wait for the run_id that this returns. It approves nothing.";
    const IS_READ_ONLY: bool = false;

    async fn call(self, caller: &Caller) -> Result<Value> {
        let run = run_ids::require(caller, &self.run_id).await?;
        Ok(json!(input::deliver(caller, &run, InputBody { text: self.text, id: self.id }).await?))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelRun {
    run_id: String,
}

impl Tool for CancelRun {
    const NAME: &'static str = "cancel_run";
    const DESCRIPTION: &'static str = "Stops a run, and all that it has started. Its changes to files stay.";
    const IS_READ_ONLY: bool = false;

    async fn call(self, caller: &Caller) -> Result<Value> {
        let run = run_ids::require(caller, &self.run_id).await?;
        caller.api.runs.cancel(&run).await?;
        run.ended_within(CANCEL_WAIT).await;
        Ok(json!(RunState::of(caller, &run)))
    }
}
