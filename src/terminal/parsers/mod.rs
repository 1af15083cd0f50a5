//! Understands interactive CLIs, with no I/O.
//!
//! A [`Parser`] knows one CLI: what its screen shows, and what its hooks and transcript mean. The [`Tracker`] follows
//! turns, and is the same for all CLIs. To add a CLI, implement `Parser` in a new file and list it in `registry`.

mod claude;
mod codex;
mod dialog;
mod gemini;
mod generic;
mod invocation;
mod parser;
mod registry;
mod screen;
#[cfg(test)]
mod tests;
mod text;
mod tracker;

pub use generic::prompt_pattern;
pub use invocation::{Invocation, Spec, StartContext, Unattended};
pub use parser::{FileSystem, InputMethod, Parser, TranscriptLocation};
pub use registry::ParserKind;
pub use screen::Screen;
pub use tracker::{Action, CaptureRate, Tracker};
