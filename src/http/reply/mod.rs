//! From a submission to the reply that tells of its run. Each dialect only gives it a [`Voice`].

mod stream;
mod whole;

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use tokio::time::{Instant, timeout};

pub use stream::{Frames, stream};
pub use whole::{Whole, as_json};

use super::Api;
use super::ask::Ask;
use super::error::{ApiError, Result};
use super::runs::identity_headers;
use crate::runs::{Reader, Reading, Snapshot};
use crate::store::RunHead;
use crate::turn::{Event, Failure, FailureKind, Outcome, Route};

/// How long a stream's headers wait for the CLI to take the turn, so that a refusal can be a status.
const HEADER_WAIT: Duration = Duration::from_secs(10);

/// Tells one run in one dialect. What it writes depends only on what is stored, so a replay has the same bytes.
pub trait Voice: Send + 'static {
    fn open(&mut self, frames: &mut Frames);

    fn event(&mut self, seq: u64, event: &Event, frames: &mut Frames);

    /// A comment would crash openai-python, and would not reset LangChain's timer.
    fn keep_alive(&mut self, frames: &mut Frames);

    /// `seq` is `None` if the reader already has the end.
    fn end(&mut self, seq: Option<u64>, outcome: &Outcome, frames: &mut Frames);

    /// Comes before the end of a failed run that a client must not start again. Vercel's AI SDK retries a
    /// stream whose error comes before any output, so a dialect in which it does that gives it some.
    fn prevent_retry(&mut self, _seq: Option<u64>, _: &mut Frames) {}

    /// As JSON. For a run that failed, this is the body of a padded reply, so it has the error and no answer.
    fn whole(&mut self, whole: Whole) -> String;

    /// As JSON, for a client that asks how the run stands and so reads its status.
    fn so_far(&mut self, whole: Whole) -> String {
        self.whole(whole)
    }
}

/// `arrival` is when the request came.
pub async fn run<V: Voice>(
    api: &Api,
    ask: Ask,
    arrival: Instant,
    voice: impl FnOnce(&RunHead) -> V,
) -> Result<Response> {
    let Ask { submission, reading, mode, ignores_should_retry } = ask;
    let (has_run_id, is_background) = (submission.run_id.is_some(), submission.is_background);
    let reader = api.runs.submit(submission, reading).await?;
    let run = Arc::clone(&reader.run);
    let (mut voice, heartbeat) = (voice(&run.head), api.settings.heartbeat.get());
    let reply = match reading {
        Reading::Answer if is_background => Ok(as_json(voice.so_far(Whole::so_far(&reader).await))),
        Reading::Answer => {
            whole::reply(reader, voice, arrival + api.settings.pad_json_after.get(), heartbeat).await
        }
        Reading::EventsAfter(cursor) => {
            wait_for_refusal(api, &reader, cursor).await.map(|()| stream(reader, voice, heartbeat))
        }
    };
    let run = run.snapshot();
    let reply = reply.map_err(|mut error| {
        let failure = run.progress.end.as_ref().and_then(|end| end.outcome.failure());
        let lifts_late = failure.is_some_and(Failure::lifts_late);
        if run.progress.has_acted || lifts_late && ignores_should_retry {
            return error.with_final_status();
        }
        // A provider's call has no side effects, so there the SDK's own judgement stands.
        let is_harmless = run.head.route == Route::Provider
            || turned_away(&run).is_some_and(|why| why.kind == FailureKind::RateLimited);
        // With a run id, a retry would only read this same failure again. Anthropic's SDKs sleep for any Retry-After.
        error.may_retry = is_harmless && !has_run_id && !lifts_late;
        error
    });
    let mode = run.head.mode.unwrap_or(mode);
    Ok((identity_headers(&run), [("x-bridge-mode", mode.as_str())], reply).into_response())
}

async fn wait_for_refusal(api: &Api, reader: &Reader, cursor: u64) -> Result<()> {
    // An upstream's status is its own to give, and a local one may first have to load its model.
    let wait = if reader.run.head.route == Route::Cli {
        HEADER_WAIT.min(api.settings.heartbeat.get())
    } else {
        api.settings.pad_json_after.get()
    };
    let _ = timeout(wait, reader.run.under_way()).await;
    let run = reader.run.snapshot();
    match turned_away(&run) {
        Some(failure) if cursor == 0 => Err(with_action(failure.clone().into(), run.progress.has_acted)),
        _ => Ok(()),
    }
}

fn with_action(error: ApiError, has_acted: bool) -> ApiError {
    if has_acted { error.with("agent_acted", true) } else { error }
}

/// The failure of a run that was refused before any output.
fn turned_away(run: &Snapshot) -> Option<&Failure> {
    use FailureKind::{CliMissing, InvalidRequest, McpServer, NotLoggedIn, RateLimited, UnknownModel};

    let Outcome::Failed(failure) = &run.progress.end.as_ref()?.outcome else { return None };
    let is_refusal = matches!(
        failure.kind,
        CliMissing | InvalidRequest | McpServer | NotLoggedIn | RateLimited | UnknownModel
    );
    ((is_refusal || run.head.route != Route::Cli) && run.progress.events == 0).then_some(failure)
}
