//! A run's state as JSON, and as headers.

use axum::http::HeaderMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::run_ids;
use crate::http::api::Caller;
use crate::http::dialects::chat::UsageBody;
use crate::http::dialects::reply::{header_map, identity_headers};
use crate::http::error::{ApiError, ErrorBody};
use crate::model::clock::to_system_time;
use crate::model::{Outcome, Status};
use crate::runs::{RunSnapshot, WaitingFor};

/// Times are milliseconds since the Unix epoch.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Run)]
pub struct RunBody {
    /// For the owner, a key's run is `<id>@<key>`.
    pub id: String,
    /// The name of the run's key, or `owner`.
    key: String,
    request_digest: String,
    harness: String,
    model: String,
    /// The alias that the client asked for, if that led to a harness. `model` is then the target that has the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    alias: Option<String>,
    /// The alias's targets that did not answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    passed_targets: Vec<PassedTargetBody>,
    session_id: Option<String>,
    session_resumed: Option<bool>,
    /// Its first 200 characters. `/record` has the rest.
    prompt: Option<String>,
    /// Where the CLI works: the request's `cwd`, a worktree or a scratch directory. `null` until the run has started.
    cwd: Option<String>,
    slot: Option<usize>,
    status: Status,
    /// `running`, `detached`, `waiting`, `cancelling` or `terminal`.
    state: &'static str,
    waiting_for: Option<WaitingFor>,
    /// While it waits for the end of a limit: when it goes on, and what the limit is.
    resumes_at: Option<i64>,
    limit_message: Option<String>,
    terminal: bool,
    queued: bool,
    attached_readers: usize,
    cancel_requested_at: Option<i64>,
    last_seq: u64,
    replay: Replay,
    error: Option<Box<ErrorBody>>,
    usage: Option<UsageBody>,
    started_at: i64,
    ended_at: Option<i64>,
    /// `null` before the run has ended, and once its answer has expired.
    result_expires_at: Option<i64>,
    identity_expires_at: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Replay {
    first_available_seq: u64,
    last_seq: u64,
    retained_deltas: u64,
    max_retained_deltas: u64,
    expires_at: Option<i64>,
    expired: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = PassedTarget)]
struct PassedTargetBody {
    model: String,
    error: Box<ErrorBody>,
}

impl RunBody {
    pub fn new(caller: &Caller, run: &RunSnapshot) -> Self {
        let RunSnapshot { info, state, .. } = run;
        let (end, parking) = (state.end.as_ref(), info.parked(state));
        Self {
            id: run_ids::shown(caller, info),
            key: info.key_name.clone(),
            request_digest: info.digest.clone(),
            harness: info.harness.clone(),
            model: info.model.clone(),
            alias: info.route.as_ref().map(|route| route.alias.clone()),
            passed_targets: (info.route.iter().flat_map(|route| route.passed.clone()))
                .map(|it| PassedTargetBody { model: it.model, error: ApiError::from(it.failure).body })
                .collect(),
            session_id: info.session_name.clone(),
            session_resumed: state.resumed,
            prompt: state.prompt_start.clone().filter(|_| !run.result_expired()),
            cwd: state.cwd.clone().filter(|_| !run.result_expired()),
            slot: state.slot,
            status: run.status(),
            state: state_name(run),
            waiting_for: run.waiting_for(),
            resumes_at: parking.map(|parking| parking.until),
            limit_message: parking.map(|parking| parking.limit.message.clone()),
            terminal: end.is_some(),
            queued: end.is_none() && parking.is_none() && info.is_queued(state),
            attached_readers: run.readers,
            cancel_requested_at: state.cancel_requested_at,
            last_seq: run.last_seq(),
            replay: Replay {
                first_available_seq: run.first_available_seq(),
                last_seq: run.last_seq(),
                retained_deltas: (run.last_seq() + 1).saturating_sub(run.first_available_seq()),
                max_retained_deltas: run.max_replay,
                expires_at: end.map(|end| to_system_time(end.replay_expires_at)),
                expired: run.replay_expired(),
            },
            error: end.and_then(|end| ApiError::of_outcome(&end.outcome)).map(|error| error.body),
            usage: end.and_then(|end| match &end.outcome {
                Outcome::Done { usage, .. } => Some(usage.into()),
                Outcome::Failed(_) | Outcome::Cancelled => None,
            }),
            started_at: info.started_at,
            ended_at: end.map(|end| end.at),
            result_expires_at: end
                .filter(|_| !run.result_expired())
                .map(|end| to_system_time(end.result_expires_at)),
            identity_expires_at: end.map(|end| to_system_time(end.identity_expires_at)),
        }
    }
}

pub fn state_headers(run: &RunSnapshot) -> HeaderMap {
    let end = run.state.end.as_ref();
    let mut headers = identity_headers(run);
    headers.extend(header_map([
        ("x-run-status", Some(run.status().into_str().into())),
        ("x-run-state", Some(state_name(run).into())),
        ("x-run-terminal", Some(end.is_some().to_string())),
        ("x-last-event-id", Some(run.last_seq().to_string())),
        ("x-run-replay-expires-at", end.map(|end| to_system_time(end.replay_expires_at).to_string())),
    ]));
    headers
}

/// The run's `state`, as the API names it.
fn state_name(run: &RunSnapshot) -> &'static str {
    match (&run.state.end, run.state.cancel_requested_at, run.readers) {
        (Some(_), ..) => "terminal",
        (None, Some(_), _) => "cancelling",
        (None, None, _) if run.waiting_for().is_some() => "waiting",
        (None, None, 0) => "detached",
        (None, None, _) => "running",
    }
}
