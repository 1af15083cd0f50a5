//! Interprets the errors that CLIs print.

use crate::harness::{Exit, Step};
use crate::model::{Cause, Failure, FailureKind};

/// A provider's error, by its HTTP status.
pub fn failure_of_status(status: Option<u16>, message: impl Into<String>) -> Failure {
    match status {
        Some(401) => Failure::new(FailureKind::NotLoggedIn, message),
        Some(402) => Failure::caused_by(Cause::Billing, message),
        Some(413) => Failure::caused_by(Cause::PromptTooLong, message),
        Some(429) => Failure::new(FailureKind::RateLimited, message),
        Some(529) => Failure::caused_by(Cause::Overloaded, message),
        _ => Failure::new(FailureKind::Provider, message),
    }
}

/// The status at the start of a message such as `429: slow down`.
pub fn leading_status(message: &str) -> Option<u16> {
    message.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// Whether `status` stands as a word anywhere in a message.
pub fn mentions_status(message: &str, status: u16) -> bool {
    message.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == status.to_string())
}

pub fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Restarts a CLI that lost a race at start-up. After an install or upgrade, only one of two processes that start
/// together can set up the CLI's database, and the other exits.
#[derive(Default)]
pub struct StartRetry {
    pub args: &'static [&'static str],
    /// What the losing process prints on standard error.
    pub errors: &'static [&'static str],
    pub tries_left: u8,
}

impl StartRetry {
    pub fn after(&mut self, exit: &Exit) -> Option<Step> {
        self.tries_left =
            self.tries_left.checked_sub(1).filter(|_| contains_any(&exit.stderr_tail, self.errors))?;
        Some(Step::Restart(self.args.iter().map(ToString::to_string).collect()))
    }
}
