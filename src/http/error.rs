//! Every error the API gives, in OpenAI's shape.

use std::time::{Duration, UNIX_EPOCH};

use axum::body::Body;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::task::JoinError;
use utoipa::ToSchema;

use super::json::raw;
use crate::keys::LimitReached;
use crate::model::{self, Cause, Failure, FailureKind, Outcome, Timestamp, now};
use crate::runs::{Load, Occupancy, Overload, RunError, RunSnapshot};
use crate::store;

/// OpenAI's SDKs obey this header. Without it they repeat a request on 409, 429 and 5xx, side effects and all.
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
const OVERLOAD_RETRY_MS: Timestamp = 5000;
/// Anthropic's status for a provider with no capacity. It has no name in HTTP.
const OVERLOADED: u16 = 529;

pub const CONTEXT_LENGTH_EXCEEDED: &str = "context_length_exceeded";
/// How the message of that error begins. Clients that read no code look for one of these two phrases of OpenAI's.
pub const TOO_LONG_WORDS: &str =
    "This model's maximum context length is too small: your input exceeds the context window";

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Fails with a 400 about `param` unless `is_valid`.
pub fn require(is_valid: bool, param: &str, problem: impl ToString) -> Result<()> {
    if is_valid { Ok(()) } else { Err(ApiError::invalid_param(param, problem)) }
}

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub body: Box<ErrorBody>,
    retry_at: Option<Timestamp>,
    /// An upstream's own error reply, which is sent instead of `body` wherever possible.
    relayed: Option<Box<model::RelayedError>>,
    /// Whether sending the request again cannot repeat anything an agent did, and may succeed.
    pub may_retry: bool,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct ErrorBody {
    pub message: String,
    #[serde(rename = "type")]
    kind: &'static str,
    param: Option<String>,
    pub code: &'static str,
    #[schema(value_type = HashMap<String, Value>)]
    #[serde(flatten)]
    details: Map<String, Value>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ErrorResponse<'a> {
    error: &'a ErrorBody,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let body = ErrorBody { message: message.into(), kind: code, param: None, code, details: Map::new() };
        Self { status, body: Box::new(body), retry_at: None, relayed: None, may_retry: false }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request_error", message)
    }

    /// A 400 about one field, header or query parameter.
    pub fn invalid_param(param: impl Into<String>, problem: impl ToString) -> Self {
        let (param, problem) = (param.into(), problem.to_string());
        let field = param.split(['.', '[']).next().unwrap_or_default();
        let details = json!({ "formErrors": [], "fieldErrors": { field: [problem] } });
        Self::invalid(format!("{param}: {problem}")).with("details", details).with_param(&param)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "permission_error", message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found_error", message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Failure::new(FailureKind::Internal, message.to_string()).into()
    }

    /// For a request that may be sent again in a moment.
    pub fn busy(reason: &str, problem: &str) -> Self {
        let message = format!("{problem}; nothing was started");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "admission_rejected", message)
            .with("reason", reason)
            .with_retry_soon()
    }

    /// `None` for a run that succeeded.
    pub fn of_outcome(outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Done { .. } => None,
            Outcome::Failed(failure) => Some(failure.clone().into()),
            Outcome::Cancelled => {
                Some(Self::new(StatusCode::CONFLICT, "run_cancelled", "the run was cancelled"))
            }
        }
    }

    pub fn with_param(mut self, param: &str) -> Self {
        self.body.param = Some(param.to_owned());
        self
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Replaces 408, 409, 429 and 5xx with 424, which no client retries. Some clients, such as Vercel's AI SDK, retry
    /// the others whatever the headers say.
    pub fn with_unretryable_status(self) -> Self {
        match self.status.as_u16() {
            408 | 409 | 429 | 500.. => {
                Self { status: StatusCode::FAILED_DEPENDENCY, relayed: None, may_retry: false, ..self }
            }
            _ => self,
        }
    }

    pub fn with_code(mut self, code: &'static str) -> Self {
        self.body.code = code;
        self
    }

    pub fn with_agent_acted(self, has_acted: bool) -> Self {
        if has_acted { self.with("agent_acted", true) } else { self }
    }

    /// The error as one line of JSON, for a reply whose status has already been sent.
    pub fn to_json(&self) -> Box<RawValue> {
        let relayed = self.relayed.as_ref().and_then(|reply| serde_json::from_str::<Value>(&reply.body).ok());
        match relayed.filter(|body| !body["error"].is_null()) {
            Some(body) => raw(&body),
            None => raw(&ErrorResponse { error: &self.body }),
        }
    }

    /// Adds a field to the error object.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.body.details.insert(key.to_owned(), value.into());
        self
    }

    /// `None` for a cause that has no error of its own.
    fn of_cause(cause: Cause, message: &str) -> Option<Self> {
        Some(match cause {
            Cause::PromptTooLong => Self::invalid(format!("{TOO_LONG_WORDS} ({message})")),
            Cause::Billing => Self::new(StatusCode::PAYMENT_REQUIRED, "billing_error", message),
            Cause::Account => Self::new(StatusCode::FORBIDDEN, "account_error", message),
            Cause::Overloaded => {
                Self::new(StatusCode::from_u16(OVERLOADED).ok()?, "overloaded_error", message)
            }
            Cause::Overage | Cause::Unknown => return None,
        })
    }

    /// For a request that the bridge was too busy to start.
    fn with_retry_soon(self) -> Self {
        Self { retry_at: Some(now() + OVERLOAD_RETRY_MS), may_retry: true, ..self }
    }

    /// Says when a limit lifts, in the message and as a field.
    fn with_reset_time(mut self) -> Self {
        // A CLI may claim any time, and RFC 3339 ends with the year 9999.
        const LAST_SECOND: u64 = 253_402_300_799;
        let Some(at) = self.retry_at else { return self };
        let seconds = at.max(0).cast_unsigned().div_ceil(1000).min(LAST_SECOND);
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
        self.body.message += &format!(" (the limit lifts at {time})");
        self.with("resets_at", seconds)
    }

    fn with_cursor_range(self, run: &RunSnapshot) -> Self {
        self.with("run_id", run.info.id.as_str())
            .with("last_event_id", run.last_seq())
            .with("first_available_event_id", run.first_available_seq())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let seconds_until = |at: Timestamp| at.saturating_sub(now()).max(1).cast_unsigned().div_ceil(1000);
        let retry_after = self.retry_at.map(|at| [(RETRY_AFTER, seconds_until(at))]);
        let no_retry = (!self.may_retry).then_some([(SHOULD_RETRY, "false")]);
        if let Some(reply) = self.relayed {
            return (no_retry, relay(reply.status, &reply.headers, reply.body)).into_response();
        }
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let json = Json(ErrorResponse { error: &self.body });
        // Middleware that rewrites an error reads it from the extension.
        (self.status, retry_after, no_retry, challenge, Extension(self.body.clone()), json).into_response()
    }
}

/// Passes on an upstream's own reply.
pub fn relay(status: u16, headers: &[(String, String)], body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let header = |(name, value): &(String, String)| {
        name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok())
    };
    response.headers_mut().extend(headers.iter().filter_map(header));
    response
}

impl From<JoinError> for ApiError {
    fn from(error: JoinError) -> Self {
        Self::internal(error)
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::internal(error)
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let code = failure.code();
        let Failure { kind, message, retry_at, relayed, is_too_old, cause } = failure;
        if let Some(error) = cause.and_then(|cause| Self::of_cause(cause, &message)) {
            return Self { relayed, ..error.with_code(code) };
        }
        let upstream = |reason| (StatusCode::BAD_GATEWAY, Some(reason));
        let (status, reason) = match kind {
            FailureKind::InvalidRequest => (StatusCode::BAD_REQUEST, None),
            FailureKind::NotAllowed => (StatusCode::FORBIDDEN, None),
            FailureKind::UnknownModel => (StatusCode::NOT_FOUND, None),
            FailureKind::CliMissing => (StatusCode::SERVICE_UNAVAILABLE, is_too_old.then_some("too_old")),
            // Not 401, which would tell the client that its own key is wrong.
            FailureKind::NotLoggedIn => (StatusCode::BAD_GATEWAY, None),
            FailureKind::RateLimited => {
                let reason = (cause == Some(Cause::Overage)).then_some("overage");
                (StatusCode::TOO_MANY_REQUESTS, reason)
            }
            FailureKind::Provider => upstream("provider_error"),
            FailureKind::Crashed => upstream("cli_crashed"),
            FailureKind::McpServer => upstream("mcp_server"),
            FailureKind::CallNotMade => upstream("tool_choice_not_met"),
            FailureKind::FormatNotMet => upstream("format_not_met"),
            FailureKind::TimedOut => (StatusCode::GATEWAY_TIMEOUT, None),
            FailureKind::OutputTooLarge => (StatusCode::BAD_GATEWAY, None),
            FailureKind::Interrupted => (StatusCode::BAD_GATEWAY, None),
            FailureKind::Internal => (StatusCode::INTERNAL_SERVER_ERROR, None),
        };
        let error = Self { retry_at, relayed, ..Self::new(status, code, message) }.with_reset_time();
        if let Some(reason) = reason { error.with("reason", reason) } else { error }
    }
}

impl From<store::Error> for ApiError {
    fn from(error: store::Error) -> Self {
        Failure::from(error).into()
    }
}

impl From<LimitReached> for ApiError {
    fn from(limit: LimitReached) -> Self {
        let error = Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_error", limit.to_string());
        let error = error.with(
            "reason",
            match limit {
                LimitReached::Requests { .. } => "requests_per_day",
                LimitReached::Tokens { .. } | LimitReached::TokensHeld => "tokens_per_day",
                LimitReached::Turns(_) => "turns_at_once",
            },
        );
        match limit.resets_at() {
            Some(at) => Self { retry_at: Some(at), ..error }.with_reset_time(),
            None => error.with_retry_soon(),
        }
    }
}

impl From<RunError> for ApiError {
    fn from(error: RunError) -> Self {
        let bad_cursor = |message| Self::new(StatusCode::CONFLICT, "invalid_replay_cursor", message);
        match error {
            RunError::Conflict { run_id, bound, received } => {
                let message = "this run id belongs to a different request";
                Self::new(StatusCode::CONFLICT, "run_identity_conflict", message)
                    .with("run_id", run_id)
                    .with("expected_request_digest", bound)
                    .with("received_request_digest", received)
            }
            RunError::CursorAhead(Some(run)) => {
                bad_cursor("the cursor is past the run's last event").with_cursor_range(&run)
            }
            RunError::CursorAhead(None) => {
                bad_cursor("the request has a cursor, but there is no run with its id")
            }
            RunError::Expired(run) => {
                let message = match run.result_expired() {
                    _ if run.state.is_deleted => "the run was deleted, and its id cannot be used again yet",
                    true => "the run's output has expired",
                    false => "those events are no longer kept; the run's /result has the whole answer",
                };
                Self::new(StatusCode::GONE, "expired_replay_cursor", message).with_cursor_range(&run)
            }
            RunError::Overloaded(overload) => overloaded(overload),
            RunError::KeyLimit(limit) => limit.into(),
            RunError::Failure(failure) => failure.into(),
        }
    }
}

fn overloaded(overload: Overload) -> ApiError {
    let (load, reason, message) = match overload {
        Overload::Pool(pool) => return saturated(pool),
        Overload::QueueFull(load) => (load, "queue_full", "the bridge is busy and its queue is full"),
        Overload::QueueTimeout(load) => (load, "queue_timeout", "the bridge stayed busy for too long"),
    };
    ApiError::busy(reason, message).with("admission", json!(Admission::from(load)))
}

fn saturated(pool: Occupancy) -> ApiError {
    let message = "this harness's pool has no free slot for the turn; nothing was started";
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "executor_saturated", message)
        .with("capacity", true)
        .with("provider_dispatch", "not_started")
        .with("status", StatusCode::TOO_MANY_REQUESTS.as_u16())
        .with("executor", pool.executor.into_str())
        .with("in_flight", pool.busy)
        .with("max", pool.size)
        .with("queued", pool.queued)
        .with("deadline_ms", json!(pool.deadline.unwrap_or_default().as_millis()))
        .with("retry_after_ms", OVERLOAD_RETRY_MS)
        .with_retry_soon()
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    active: u32,
    queued: u32,
    max_active: u32,
    max_queue: u32,
}

impl From<Load> for Admission {
    fn from(Load { active, queued, max_active, max_queue }: Load) -> Self {
        Self { active, queued, max_active, max_queue }
    }
}
