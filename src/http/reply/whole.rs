//! A run as one JSON reply.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use tokio::time::{Instant, timeout_at};

use super::{Voice, with_action};
use crate::http::error::{ApiError, Result};
use crate::runs::Reader;
use crate::store::Answer;
use crate::turn::Outcome;

/// All that a run has said.
pub struct Whole {
    pub answer: Answer,
    /// `None` until it has ended.
    pub outcome: Option<Outcome>,
    pub is_queued: bool,
    has_acted: bool,
}

impl Whole {
    pub async fn so_far(reader: &Reader) -> Self {
        // Taken first, so that an outcome never comes with less than all of the answer.
        let run = reader.run.snapshot();
        let is_queued = run.head.is_waiting(&run.progress);
        let (answer, outcome) = match reader.answer().await {
            Ok(answer) => (answer, run.progress.end.map(|end| end.outcome)),
            Err(error) => (Answer::default(), Some(Outcome::Failed(error.into()))),
        };
        Self { answer, outcome, is_queued, has_acted: run.progress.has_acted }
    }

    /// The text before a failure goes in the error, where no client takes it for the answer.
    pub fn error(&self) -> Option<ApiError> {
        let error = ApiError::of_outcome(self.outcome.as_ref()?)?;
        Some(with_action(error, self.has_acted).with("partial_content", self.answer.text.as_str()))
    }
}

/// Waits for the run to end. From `pad_from` on the status is 200, and newlines keep the connection alive.
pub async fn reply(
    reader: Reader,
    mut voice: impl Voice,
    pad_from: Instant,
    heartbeat: Duration,
) -> Result<Response> {
    if timeout_at(pad_from, reader.run.ended()).await.is_ok() {
        let whole = Whole::so_far(&reader).await;
        return match whole.error() {
            Some(error) => Err(error),
            None => Ok(as_json(voice.whole(whole))),
        };
    }
    let pieces = stream::unfold(Some((reader, voice, Duration::ZERO)), move |state| async move {
        let (reader, mut voice, patience) = state?;
        if !reader.run.ended_within(patience).await {
            return Some((Ok("\n".to_owned()), Some((reader, voice, heartbeat))));
        }
        Some((Ok::<_, Infallible>(voice.whole(Whole::so_far(&reader).await)), None))
    });
    Ok(as_json(Body::from_stream(pieces)))
}

pub fn as_json(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}
