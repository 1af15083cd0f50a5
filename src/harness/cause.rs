//! Finds why a provider turned a call down, for CLIs that pass on only its words.

use super::shared::errors::contains_any;
use crate::model::{Cause, Failure, FailureKind};

// Each phrase is in lower case, with spaces for underscores.
const TOO_LONG: &[&str] = &[
    "context length exceeded",
    "context window exceeded",
    "context window exceeds",
    "exceed context limit",
    "exceeded model token limit",
    "exceeds the available context",
    "exceeds the context window",
    "exceeds the maximum number of tokens",
    "input exceeds the maximum length",
    "input is too long",
    "maximum context length",
    "maximum prompt length",
    "prompt is too long",
    "prompt too long",
    "reduce the length of the messages",
    "than the context length",
    "than the model's context length",
];

const BILLING: &[&str] = &[
    "check your plan and billing",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credit",
    "insufficient quota",
    "out of credits",
    "payment required",
    "requires billing",
];

/// Google words a spent rate limit as OpenAI words an empty account. These tell the two apart.
const RATE_LIMIT: &[&str] = &["rate-limits", "resource exhausted"];

const ACCOUNT: &[&str] = &[
    "account deactivated",
    "account is not active",
    "disabled organization",
    "has been deactivated",
    "has been suspended",
    "organization has been disabled",
    "organization must be verified",
];

const OVERLOADED: &[&str] = &["experiencing high demand", "is at capacity", "overloaded"];

/// Sets the `cause` of a provider's error from its message, unless it has a cause or a time at which it lifts.
pub fn with_cause(failure: Failure) -> Failure {
    use FailureKind::{InvalidRequest, NotLoggedIn, Provider, RateLimited};

    if failure.cause.is_some() || failure.retry_at.is_some() {
        return failure;
    }
    let words = failure.message.to_lowercase().replace('_', " ");
    let says = |phrases| contains_any(&words, phrases);
    let cause = match failure.kind {
        Provider | InvalidRequest if says(TOO_LONG) => Cause::PromptTooLong,
        Provider | NotLoggedIn | RateLimited if says(BILLING) && !says(RATE_LIMIT) => Cause::Billing,
        Provider | NotLoggedIn | RateLimited if says(ACCOUNT) => Cause::Account,
        Provider if says(OVERLOADED) => Cause::Overloaded,
        _ => return failure,
    };
    Failure::caused_by(cause, failure.message)
}

#[cfg(test)]
#[test]
fn a_cause_is_read_only_from_a_providers_words() {
    use FailureKind::{Crashed, InvalidRequest, NotLoggedIn, Provider, RateLimited};

    let quota = "You exceeded your current quota, please check your plan and billing details.";
    for (kind, message, cause) in [
        (Provider, "This model's maximum context length is 8192 tokens", Some(Cause::PromptTooLong)),
        (Provider, r#"{"code":"context_length_exceeded"}"#, Some(Cause::PromptTooLong)),
        (
            InvalidRequest,
            "Input exceeds the maximum length of 1048576 characters.",
            Some(Cause::PromptTooLong),
        ),
        (RateLimited, quota, Some(Cause::Billing)),
        (RateLimited, &format!("{quota} See https://ai.google.dev/gemini-api/docs/rate-limits."), None),
        (RateLimited, "You've hit your usage limit. Upgrade, or purchase more credits", None),
        (NotLoggedIn, "401 The account has been deactivated.", Some(Cause::Account)),
        (Provider, "overloaded_error", Some(Cause::Overloaded)),
        (Crashed, "TypeError in an overloaded function", None),
    ] {
        assert_eq!(with_cause(Failure::new(kind, message)).cause, cause, "{message}");
    }
}
