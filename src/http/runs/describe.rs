//! A run's state, as JSON and as headers.

use axum::http::{HeaderMap, HeaderValue};
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::chat::UsageBody;
use crate::http::error::{ApiError, ErrorBody};
use crate::runs::Snapshot;
use crate::turn::clock::for_people;
use crate::turn::{Outcome, Status};

/// Times are milliseconds since the Unix epoch.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Run)]
pub struct RunBody {
    id: String,
    request_digest: String,
    harness: String,
    model: String,
    session_id: Option<String>,
    session_resumed: Option<bool>,
    slot: Option<usize>,
    status: Status,
    /// `running`, `detached`, `cancelling` or `terminal`.
    state: &'static str,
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

impl From<&Snapshot> for RunBody {
    fn from(run: &Snapshot) -> Self {
        let Snapshot { head, progress, .. } = run;
        let end = progress.end.as_ref();
        Self {
            id: head.id.clone(),
            request_digest: head.digest.clone(),
            harness: head.harness.clone(),
            model: head.model.clone(),
            session_id: head.session_name.clone(),
            session_resumed: progress.resumed,
            slot: progress.slot,
            status: run.status(),
            state: state(run),
            terminal: end.is_some(),
            queued: end.is_none() && head.is_waiting(progress),
            attached_readers: run.readers,
            cancel_requested_at: progress.cancel_requested_at,
            last_seq: run.last_seq(),
            replay: Replay {
                first_available_seq: run.first_available_seq(),
                last_seq: run.last_seq(),
                retained_deltas: (run.last_seq() + 1).saturating_sub(run.first_available_seq()),
                max_retained_deltas: run.max_replay,
                expires_at: end.map(|end| for_people(end.replay_expires_at)),
                expired: run.replay_expired(),
            },
            error: end.and_then(|end| ApiError::of_outcome(&end.outcome)).map(|error| error.body),
            usage: end.and_then(|end| match &end.outcome {
                Outcome::Done { usage, .. } => Some(usage.into()),
                Outcome::Failed(_) | Outcome::Cancelled => None,
            }),
            started_at: head.started_at,
            ended_at: end.map(|end| end.at),
            result_expires_at: end
                .filter(|_| !run.result_expired())
                .map(|end| for_people(end.result_expires_at)),
            identity_expires_at: end.map(|end| for_people(end.identity_expires_at)),
        }
    }
}

fn state(run: &Snapshot) -> &'static str {
    match (&run.progress.end, run.progress.cancel_requested_at, run.readers) {
        (Some(_), ..) => "terminal",
        (None, Some(_), _) => "cancelling",
        (None, None, 0) => "detached",
        (None, None, _) => "running",
    }
}

pub fn identity_headers(run: &Snapshot) -> HeaderMap {
    present([
        ("x-run-id", Some(run.head.id.clone())),
        ("x-run-request-digest", Some(run.head.digest.clone())),
        ("x-session-resumed", run.progress.resumed.map(|resumed| resumed.to_string())),
    ])
}

pub fn state_headers(run: &Snapshot) -> HeaderMap {
    let end = run.progress.end.as_ref();
    let mut headers = identity_headers(run);
    headers.extend(present([
        ("x-run-status", Some(run.status().as_str().into())),
        ("x-run-state", Some(state(run).into())),
        ("x-run-terminal", Some(end.is_some().to_string())),
        ("x-last-event-id", Some(run.last_seq().to_string())),
        ("x-run-replay-expires-at", end.map(|end| for_people(end.replay_expires_at).to_string())),
    ]));
    headers
}

fn present<const N: usize>(values: [(&'static str, Option<String>); N]) -> HeaderMap {
    let header = |(name, value): (&str, Option<String>)| {
        Some((name.parse().ok()?, HeaderValue::try_from(value?).ok()?))
    };
    values.into_iter().filter_map(header).collect()
}
