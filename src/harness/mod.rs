//! What the bridge knows about each CLI, with no I/O.
//!
//! A [`Description`] says what a CLI is called and what it can do; a [`Driver`] speaks its protocol.

mod acp;
mod catalog;
mod claude;
mod descriptions;
mod driver;
mod json;
mod prompt;
#[cfg(test)]
mod replay;
pub mod tui;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use catalog::{Catalog, Harness};
pub use descriptions::{Description, Images, Login, Program};
pub use driver::{Driver, Step};

use crate::config::Env;
use crate::turn::{Permissions, Turn};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Claude,
    /// The interactive Claude Code, in a terminal.
    ClaudeTui,
    Acp,
    /// ACP, with only the last user message as the prompt, untouched.
    Echo,
}

/// What is fixed when a CLI starts. A turn that needs another launch needs another process.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub protocol: Protocol,
    pub command: Vec<String>,
    pub env: Env,
    pub cwd: PathBuf,
    pub permissions: Permissions,
    /// The session's name, or else the run's id.
    pub name: String,
    /// No later turn will resume its session.
    pub is_one_off: bool,
}

/// A CLI process to start, and the driver for it.
pub struct Startup {
    /// Added to the launch's command.
    pub args: Vec<String>,
    /// Used where the launch's environment is silent.
    pub default_env: &'static [(&'static str, &'static str)],
    /// Then the process to start is a relay to a terminal, and the driver tells it what to run there.
    pub is_in_terminal: bool,
    pub driver: Box<dyn Driver>,
}

impl Launch {
    /// How to start a process whose first turn is `turn`, continuing the CLI's session `resume`.
    pub fn startup(&self, resume: Option<&str>, turn: &Turn) -> Startup {
        match self.protocol {
            Protocol::Claude => claude::startup(self, resume, turn),
            Protocol::ClaudeTui => tui::startup(self, resume, turn),
            Protocol::Acp | Protocol::Echo => acp::startup(self, resume),
        }
    }
}
