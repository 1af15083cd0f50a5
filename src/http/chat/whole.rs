//! A run as one JSON reply.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{Heading, UsageBody, finish_reason};
use crate::http::error::{ApiError, ErrorBody, Result};
use crate::http::extract::raw;
use crate::runs::Reader;
use crate::store::Answer;
use crate::turn::{Outcome, Route};

/// All that a run said, and how it ended.
pub struct Whole {
    heading: Heading,
    route: Route,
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
            Some(error) if whole.answer.text.is_empty() || whole.route == Route::Provider => {
                return Err(error);
            }
            _ => as_json(whole.into_json()),
        });
    }
    let pieces = stream::unfold(Some((reader, Duration::ZERO)), move |state| async move {
        let (reader, patience) = state?;
        if !reader.run.ended_within(patience).await {
            return Some((Ok("\n".to_owned()), Some((reader, heartbeat))));
        }
        let json = match Whole::read(&reader).await {
            Ok(whole) => whole.into_json(),
            Err(error) => error.to_json().to_string(),
        };
        Some((Ok::<_, Infallible>(json), None))
    });
    Ok(as_json(Body::from_stream(pieces)))
}

fn as_json(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

impl Whole {
    /// Waits for the run to end.
    pub async fn read(reader: &Reader) -> Result<Self> {
        let outcome = reader.run.ended().await;
        Ok(Self {
            heading: Heading::new(&reader.run.head, "chat.completion"),
            route: reader.run.head.route,
            answer: reader.answer().await?,
            outcome,
        })
    }

    /// A failure is an error status even after some output, which then rides in the error.
    pub fn with_true_status(self) -> Response {
        match ApiError::of_outcome(&self.outcome) {
            Some(error) => error.with("partial_content", self.answer.text).into_response(),
            None => as_json(self.into_json()),
        }
    }

    fn into_json(self) -> String {
        match (self.route, &self.outcome, &self.answer.completion) {
            (Route::Provider, Outcome::Done { .. }, Some(completion)) => completion.clone(),
            (Route::Provider, Outcome::Done { usage, .. }, None) => {
                let mut completion = self.answer.chunks.into_completion();
                if usage.estimated {
                    completion.insert("usage".into(), json!(UsageBody::from(usage)));
                }
                raw(&completion).to_string()
            }
            (Route::Provider, outcome, _) => {
                ApiError::of_outcome(outcome).map(|error| error.to_json()).unwrap_or_default().to_string()
            }
            _ => raw(&self.completion()).to_string(),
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
