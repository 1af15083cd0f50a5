//! What the bridge knows about each CLI, with no I/O.
//!
//! A [`Description`] says what a CLI is called and what it can do; a [`Driver`] speaks its protocol.

mod acp;
mod amp;
mod catalog;
mod claude;
mod codex;
mod description;
mod driver;
mod factory;
mod forge;
mod functions;
mod json;
mod launch;
mod limit;
mod lines;
mod pi;
mod probe;
mod prompt;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod replay;
mod rpc;
mod second_try;
mod session_log;
mod shield;
#[cfg(test)]
mod tests;
mod toolbox;
pub mod tui;
mod version;

pub use catalog::{Catalog, Harness};
pub use description::{
    Counting, Description, Functions, Images, Install, Limits, Needs, Program, ProjectCode, Supports,
    Transcripts,
};
pub use driver::{Driver, Exit, SessionFile, Step};
pub use functions::SERVER as FUNCTION_SERVER;
pub use launch::{Launch, Obstacle, Sign, Start, Startup};
pub use limit::with_reset_time;
pub use lines::{LineTooLong, Lines, MAX_LINE_BYTES};
pub use probe::{Findings, Login, Next, Probe};
pub use prompt::flatten;
pub use session_log::{SessionLog, has_answer_after};
pub use toolbox::Toolbox;
pub use version::Version;

use crate::config::Kind;

pub fn describe(kind: Kind) -> &'static Description {
    match kind {
        Kind::Acp => &acp::ANY_AGENT,
        Kind::Amp => &amp::DESCRIPTION,
        Kind::Claude => &claude::DESCRIPTION,
        Kind::ClaudeTui => &tui::DESCRIPTION,
        Kind::Claudish => &claude::claudish::DESCRIPTION,
        Kind::Codex => &codex::DESCRIPTION,
        Kind::Echo => &acp::ECHO,
        Kind::Factory => &factory::DESCRIPTION,
        Kind::Forge => &forge::DESCRIPTION,
        Kind::Gemini => &acp::gemini::DESCRIPTION,
        Kind::Kimi => &acp::kimi::DESCRIPTION,
        Kind::Opencode => &acp::opencode::DESCRIPTION,
        Kind::Pi => &pi::DESCRIPTION,
    }
}
