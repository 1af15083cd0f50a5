//! How a run ends: its outcome, token usage and kinds of failure.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{RelayedError, Timestamp, now};

/// Neither a CLI nor a client should wait for a rate limit that lasts longer than this.
const MAX_RATE_LIMIT_WAIT_MS: Timestamp = 60_000;

/// How a turn ended. Every run gets exactly one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done { finish: Finish, usage: Usage },
    Failed(Failure),
    Cancelled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop,
    /// The answer reached the stop sequence with this index.
    Sequence(usize),
    /// The model called the client's functions, and the CLI waits for their results.
    Calls,
    Length,
    Refusal,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Includes the tokens that were read from the cache or written to it.
    pub input_tokens: u64,
    /// Read from the cache.
    pub cached_tokens: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// Includes the reasoning tokens.
    pub output_tokens: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reasoning_tokens: u64,
    /// The input of the last model call, where the other counts are sums over all calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    /// The CLI reported nothing, so the bridge counted four characters as a token.
    pub estimated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// When a rate limit ends, if the CLI reported that.
    pub retry_at: Option<Timestamp>,
    /// An upstream's own error response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relayed: Option<Box<RelayedError>>,
    /// With `CliMissing`: the CLI is installed, but too old. This is a flag because a new `FailureKind` would make the
    /// run unreadable after a rollback.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_too_old: bool,
    /// Narrows `kind`. Like `is_too_old`, it is a field so that an older release can still read the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

/// Why a provider turned a call down, where a client can act on the reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The prompt does not fit the model's context window.
    PromptTooLong,
    /// The account is out of credit, or at its spending limit.
    Billing,
    /// The account is disabled, or needs its owner's attention.
    Account,
    Overloaded,
    /// The subscription is spent, and the bridge stopped the turn from using paid overage.
    Overage,
    /// A cause that a later release has stored.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The CLI cannot do what was asked.
    InvalidRequest,
    /// The caller's key does not allow it.
    NotAllowed,
    UnknownModel,
    CliMissing,
    NotLoggedIn,
    RateLimited,
    /// The model's provider answered with an error.
    Provider,
    /// One of the request's MCP servers did not start.
    McpServer,
    /// The answer is not the JSON that was asked for.
    FormatNotMet,
    /// The model made no call, though one was required.
    CallNotMade,
    /// The CLI exited, or broke its protocol.
    Crashed,
    TimedOut,
    OutputTooLarge,
    /// The worker went away: a reboot, or a kill.
    Interrupted,
    /// The bridge itself could not do its part.
    Internal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[schema(as = RunStatus)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum Status {
    Running,
    Done,
    Error,
    Cancelled,
}

impl Outcome {
    pub fn failed(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(kind, message))
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Done { .. } => Status::Done,
            Self::Failed(_) => Status::Error,
            Self::Cancelled => Status::Cancelled,
        }
    }

    pub fn awaits_results(&self) -> bool {
        matches!(self, Self::Done { finish: Finish::Calls, .. })
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            Self::Done { .. } | Self::Cancelled => None,
        }
    }

    pub fn failure_kind(&self) -> Option<FailureKind> {
        self.failure().map(|failure| failure.kind)
    }
}

impl Usage {
    pub const CHARS_PER_TOKEN: usize = 4;

    /// The usage of one model call. Most providers count cached tokens separately from the rest of the input.
    pub fn of_call(uncached: u64, cached: u64, output: u64) -> Self {
        let input_tokens = uncached.saturating_add(cached);
        Self { input_tokens, cached_tokens: cached, output_tokens: output, ..Self::default() }
    }

    /// Marks `tokens` of the uncached input as written to the cache.
    pub fn with_cache_writes(self, tokens: u64) -> Self {
        Self { cache_write_tokens: tokens, ..self }.consistent()
    }

    /// Marks `tokens` of the output as reasoning.
    pub fn with_reasoning(self, tokens: u64) -> Self {
        Self { reasoning_tokens: tokens, ..self }.consistent()
    }

    /// For a CLI that reports the input of its last call apart from its totals.
    pub fn of_context(tokens: u64) -> Self {
        Self { context_tokens: Some(tokens), ..Self::default() }
    }

    pub fn with_input(self, input_tokens: u64) -> Self {
        Self { input_tokens, ..self }.consistent()
    }

    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Keeps each part within its whole, since clients subtract one from the other.
    fn consistent(self) -> Self {
        let cached_tokens = self.cached_tokens.min(self.input_tokens);
        Self {
            cached_tokens,
            cache_write_tokens: self.cache_write_tokens.min(self.input_tokens - cached_tokens),
            reasoning_tokens: self.reasoning_tokens.min(self.output_tokens),
            ..self
        }
    }

    pub fn estimate(input_chars: usize, output_chars: usize) -> Self {
        let [input_tokens, output_tokens] =
            [input_chars, output_chars].map(|chars| chars.div_ceil(Self::CHARS_PER_TOKEN) as u64);
        Self { input_tokens, output_tokens, estimated: true, ..Self::default() }
    }

    /// Subtracts the usage that a turn's earlier runs have already `reported`.
    pub fn minus(self, reported: &Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(reported.input_tokens),
            cached_tokens: self.cached_tokens.saturating_sub(reported.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(reported.cache_write_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_sub(reported.reasoning_tokens),
            output_tokens: self.output_tokens.saturating_sub(reported.output_tokens),
            cost_usd: self.cost_usd.map(|cost| (cost - reported.cost_usd.unwrap_or_default()).max(0.0)),
            ..self
        }
        .consistent()
    }

    /// Raises this estimate to what was `reported`. A report from before a turn's end can lack the last call.
    pub fn at_least(self, reported: Option<Self>) -> Self {
        let Some(reported) = reported else { return self };
        let is_raised =
            self.input_tokens > reported.input_tokens || self.output_tokens > reported.output_tokens;
        Self {
            input_tokens: self.input_tokens.max(reported.input_tokens),
            output_tokens: self.output_tokens.max(reported.output_tokens),
            estimated: is_raised || reported.estimated,
            ..reported
        }
    }

    /// Adds one more call of the model.
    pub fn add(&mut self, call: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(call.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(call.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(call.output_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(call.cache_write_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(call.reasoning_tokens);
        // A call that failed counts nothing, and says nothing of the context.
        self.context_tokens = Some(call.input_tokens).filter(|tokens| *tokens > 0).or(self.context_tokens);
        let costs = self.cost_usd.into_iter().chain(call.cost_usd);
        self.cost_usd = costs.reduce(|sum, cost| sum + cost).filter(|sum| sum.is_finite());
    }
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_at: None, relayed: None, is_too_old: false, cause: None }
    }

    pub fn caused_by(cause: Cause, message: impl Into<String>) -> Self {
        let kind =
            if cause == Cause::PromptTooLong { FailureKind::InvalidRequest } else { FailureKind::Provider };
        Self { cause: Some(cause), ..Self::new(kind, message) }
    }

    /// Its `error.code`, in the HTTP API and in notifications.
    pub fn code(&self) -> &'static str {
        match (self.cause, self.kind) {
            (Some(Cause::PromptTooLong), _) => "context_length_exceeded",
            (Some(Cause::Billing), _) => "insufficient_quota",
            (Some(Cause::Account), _) => "account_error",
            (Some(Cause::Overloaded), _) => "overloaded_error",
            (_, FailureKind::InvalidRequest) => "invalid_request_error",
            (_, FailureKind::NotAllowed) => "permission_error",
            (_, FailureKind::UnknownModel) => "not_found_error",
            (_, FailureKind::CliMissing) => "cli_missing",
            (_, FailureKind::NotLoggedIn) => "not_logged_in",
            (_, FailureKind::RateLimited) => "rate_limit_error",
            (
                _,
                FailureKind::Provider
                | FailureKind::Crashed
                | FailureKind::McpServer
                | FailureKind::CallNotMade
                | FailureKind::FormatNotMet,
            ) => "upstream",
            (_, FailureKind::TimedOut) => "timeout",
            (_, FailureKind::OutputTooLarge) => "output_too_large",
            (_, FailureKind::Interrupted) => "run_interrupted",
            (_, FailureKind::Internal) => "server_error",
        }
    }

    pub fn is_prompt_too_long(&self) -> bool {
        self.cause == Some(Cause::PromptTooLong)
    }

    /// Whether the turn was turned down, and did not break. Before any output, a stream gives this as an HTTP status.
    pub fn is_refusal(&self) -> bool {
        use FailureKind::{
            CliMissing, InvalidRequest, McpServer, NotAllowed, NotLoggedIn, RateLimited, UnknownModel,
        };

        self.cause.is_some()
            || matches!(
                self.kind,
                CliMissing
                    | InvalidRequest
                    | McpServer
                    | NotAllowed
                    | NotLoggedIn
                    | RateLimited
                    | UnknownModel
            )
    }

    /// Whether the same request may succeed after a wait.
    pub fn is_temporary(&self) -> bool {
        self.kind == FailureKind::RateLimited || self.cause == Some(Cause::Overloaded)
    }

    /// Whether this is a rate limit that ends too late to wait for.
    pub fn is_long_rate_limit(&self) -> bool {
        self.retry_at.is_some_and(|at| at.saturating_sub(now()) > MAX_RATE_LIMIT_WAIT_MS)
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
