//! Exit codes. `docs/command-line.md` lists them.

use std::process::ExitCode;
use std::{fmt, io};

use super::output;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    /// The same as clap's, for a mistake in the arguments.
    Refused = 2,
    Interrupted = 3,
    RateLimited = 4,
    /// The same command may work later.
    Unavailable = 5,
    TimedOut = 124,
    Cancelled = 130,
}

/// An error with an exit code of its own.
#[derive(Debug)]
pub struct Stop {
    pub exit: Exit,
    message: String,
}

const BROKEN_PIPE: u8 = 141;

impl Exit {
    pub fn with(self, message: impl Into<String>) -> anyhow::Error {
        Stop { exit: self, message: message.into() }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Stop>().map_or(Self::Failed, |stop| stop.exit)
    }
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    // Whoever read the output has had enough, as `head` does.
    let is_bare = error.chain().count() == 1;
    if is_bare && error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) {
        return BROKEN_PIPE.into();
    }
    output::note(format_args!("{error:#}"));
    (Exit::of(error) as u8).into()
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Stop {}
