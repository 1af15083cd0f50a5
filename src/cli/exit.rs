//! Exit codes. `docs/command-line.md` lists them.

use std::io;
use std::process::ExitCode;

use super::output;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    /// The request was refused. clap uses the same code for a mistake in the arguments.
    Refused = 2,
    Interrupted = 3,
    RateLimited = 4,
    /// The same command may work later.
    Unavailable = 5,
    TimedOut = 124,
    Cancelled = 130,
}

/// An error with an exit code of its own.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ExitError {
    exit: Exit,
    message: String,
}

const BROKEN_PIPE: u8 = 141;

impl Exit {
    pub fn with(self, message: impl Into<String>) -> anyhow::Error {
        ExitError { exit: self, message: message.into() }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<ExitError>().map_or(Self::Failed, |error| error.exit)
    }
}

/// Prints the error, and returns its exit code.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // The reader of standard output has closed it, as `head` does. That needs no message.
    let is_bare = error.chain().count() == 1;
    if is_bare && error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) {
        return BROKEN_PIPE.into();
    }
    output::note(format_args!("{error:#}"));
    (Exit::of(error) as u8).into()
}
