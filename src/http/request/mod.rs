//! Parses a request's body and headers into a [`TurnRequest`]. This is what all dialects share: a dialect reads only
//! its own fields, into a [`Prompt`].

mod alias;
pub mod attachment;
mod bridge_fields;
mod content;
mod dialect;
mod digest;
mod mcp;
pub mod options;
mod passthrough;
mod profile;
mod prompt;
mod sandbox;
mod schema;
mod side_request;
mod supported;
mod target;
mod tools;
mod turn;

pub use alias::usable_targets;
pub use bridge_fields::{CommonFields, is_name, is_plain_id, name_run_and_session};
pub use content::{ContentPart, ConversationBuilder, Role, TextOr};
pub use dialect::Dialect;
pub use prompt::Prompt;
pub use sandbox::find_profile;
pub use target::{Backends, Target};
pub use tools::{ChosenTool, Tool, ToolSelection, Toolbox};
pub use turn::TurnRequest;
