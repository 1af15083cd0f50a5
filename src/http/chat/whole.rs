//! A run as one JSON reply.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::{Heading, UsageBody, finish_reason};
use crate::http::error::{ApiError, Envelope, ErrorBody, Result};
use crate::runs::Reader;
use crate::store::Answer;
use crate::turn::Outcome;

/// All that a run said, and how it ended.
pub struct Whole {
    heading: Heading,
    answer: Answer,
    outcome: Outcome,
}

#[derive(Serialize)]
struct Completion {
    #[serde(flatten)]
    heading: Heading,
    choices: [Choice; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<UsageBody>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Box<ErrorBody>>,
}

#[derive(Serialize)]
struct Choice {
    index: u8,
    message: Message,
    finish_reason: &'static str,
}

#[derive(Serialize)]
struct Message {
    role: &'static str,
    content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
}

/// Waits for the run to end. From `pad_from` on the status is 200, and newlines keep the connection alive.
pub async fn reply(reader: Reader, pad_from: Instant, heartbeat: Duration) -> Result<Response> {
    if timeout_at(pad_from, reader.run.ended()).await.is_ok() {
        let whole = Whole::read(&reader).await?;
        return Ok(match ApiError::of_outcome(&whole.outcome) {
            Some(error) if whole.answer.text.is_empty() => return Err(error),
            _ => Json(whole.completion()).into_response(),
        });
    }
    let pieces = stream::unfold(Some((reader, Duration::ZERO)), move |state| async move {
        let (reader, patience) = state?;
        if !reader.run.ended_within(patience).await {
            return Some((Ok(b"\n".to_vec()), Some((reader, heartbeat))));
        }
        let json = match Whole::read(&reader).await {
            Ok(whole) => serde_json::to_vec(&whole.completion()),
            Err(error) => serde_json::to_vec(&Envelope { error: &error.body }),
        };
        Some((json, None))
    });
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(pieces)).into_response())
}

impl Whole {
    /// Waits for the run to end.
    pub async fn read(reader: &Reader) -> Result<Self> {
        let outcome = reader.run.ended().await;
        Ok(Self {
            heading: Heading::new(&reader.run.head, "chat.completion"),
            answer: reader.answer().await?,
            outcome,
        })
    }

    /// A failure is an error status even after some output, which then rides in the error.
    pub fn with_true_status(self) -> Response {
        match ApiError::of_outcome(&self.outcome) {
            Some(error) => error.with("partial_content", self.answer.text).into_response(),
            None => Json(self.completion()).into_response(),
        }
    }

    fn completion(self) -> Completion {
        let (finish_reason, usage) = match &self.outcome {
            Outcome::Done { finish, usage } => (finish_reason(*finish), Some(usage.into())),
            Outcome::Failed(_) | Outcome::Cancelled => ("error", None),
        };
        let message = Message {
            role: "assistant",
            content: self.answer.text,
            reasoning_content: self.answer.reasoning,
        };
        let error = ApiError::of_outcome(&self.outcome).map(|error| error.body);
        Completion {
            heading: self.heading,
            choices: [Choice { index: 0, message, finish_reason }],
            usage,
            error,
        }
    }
}
