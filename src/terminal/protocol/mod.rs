//! Commands and events as clients see them: one JSON object a line. `docs/terminal-protocol.md` is the reference.

mod command;
mod encode;
mod notice;
mod types;

pub use command::{Command, CreateRequest, ParsedLine, TerminalCommand, parse};
pub use encode::encode_notice;
pub use notice::{Body, Listing, Notice, RequestId};
pub use types::{Choice, ContextLeft, Ending, Question, State, Tokens};
