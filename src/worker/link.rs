//! What the daemon and a worker say to each other: one JSON object a line.
//!
//! After an upgrade an old worker meets a new daemon, so this is a released format. A new field needs
//! `#[serde(default)]`; anything an older worker would misread needs a new [`VERSION`], and the daemon
//! must go on speaking the older ones.
//!
//! The daemon opens a new worker's first link with [`Settle`]. On every link the worker then says
//! [`Hello`], takes [`Command`]s, and answers `Start` or `Follow` with the run's [`Report`]s from the
//! first one on. It keeps them until the next `Start` or `Quit`, which is how the daemon acknowledges
//! that the run is committed.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::harness::Launch;
use crate::process::container::Container;
use crate::turn::{Calling, Cutoff, Event, Format, Message, Outcome, Turn, Usage};

pub const VERSION: u32 = 1;

/// In the environment of a worker and all it starts, with the worker's name as its value, so that they
/// can be found when the worker itself has been killed.
pub const MARK: &str = "CLI_BRIDGE_WORKER";

#[derive(Serialize, Deserialize)]
pub struct Settle {
    /// The worker's own directory, for its socket and spool.
    pub dir: PathBuf,
    /// How long to wait for a daemon with nothing to do.
    pub orphan_time: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub pid: i32,
    /// The key of the last run it was given.
    pub run: Option<String>,
    /// As in the last [`Report::Ended`].
    pub left_running: bool,
    /// Whether its CLI is waiting for the results of functions.
    pub awaits_results: bool,
    /// Whether it suits a CLI's arguments to [`Launch::version`].
    #[serde(default)]
    pub heeds_versions: bool,
    /// The name of the last job's.
    pub container: Option<String>,
}

/// Each can be repeated without harm. A run is named by its key.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Prepare(Box<Spare>),
    Start {
        run: String,
        job: Box<Job>,
    },
    Follow {
        run: String,
    },
    /// After a run that ended in calls of functions, it ends the turn that waits for their results.
    Cancel {
        run: String,
    },
    Quit,
}

/// A CLI to start ahead of any turn. A job that it does not suit starts another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spare {
    pub launch: Launch,
    /// As in [`Job`]. Without it the directory is a project's, and no CLI is started.
    pub make_cwd: bool,
    /// With no messages.
    pub turn: Turn,
}

/// All that a worker needs to finish a turn with no daemon.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub launch: Launch,
    /// Where the CLI runs, if not beside the worker. The paths in `launch` are then paths in there.
    pub container: Option<Container>,
    /// Whether `launch.cwd` is a scratch directory, to be made if it is missing.
    pub make_cwd: bool,
    /// The CLI's session to continue.
    pub resume: Option<String>,
    /// What came before `turn`. Sent to the CLI only when it starts a session afresh.
    pub history: Vec<Message>,
    pub turn: Turn,
    /// The new messages, if all are results of functions. A CLI that waits for just these gets them in place of `turn`.
    pub results: Vec<Message>,
    pub calling: Calling,
    /// How long the CLI is kept waiting for results.
    pub result_wait: Duration,
    pub cutoff: Cutoff,
    /// Then no text is shown until it is known to fit.
    pub format: Option<Format>,
    /// Whether the CLI's tools are also told as reasoning.
    pub narrates_tools: bool,
    pub timeout: Option<Duration>,
    pub max_output_bytes: u64,
    /// For logs and error messages.
    pub run_id: String,
    pub harness: String,
    pub login_fix: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// Always first, so that a spool file explains itself.
    Began {
        version: u32,
        run: String,
    },
    Session {
        id: String,
        resumed: bool,
        /// The report comes again with this, once the CLI has an id by which it can take the prompt back.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prompt: Option<String>,
    },
    Accepted,
    /// Numbered from 1.
    Event(u64, Event),
    /// The answer was cut off, so the CLI's session holds more of it than the client has.
    Cut,
    Ended {
        outcome: Outcome,
        /// Whether the conversation has processes going on, such as a development server.
        left_running: bool,
        /// What a run that did not succeed is known to have used.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        spent: Option<Usage>,
    },
}

/// Under systemd, a daemon that has yet to be restarted starts workers of the new version.
#[cfg(test)]
#[test]
fn a_worker_understands_every_released_daemon() {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    #[expect(dead_code)]
    enum Line {
        Daemon(Command),
        Worker(serde::de::IgnoredAny),
    }

    for release in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/formats")).unwrap()
    {
        for line in std::fs::read_to_string(release.unwrap().path().join("link.jsonl")).unwrap().lines() {
            serde_json::from_str::<Line>(line).unwrap();
        }
    }
}
