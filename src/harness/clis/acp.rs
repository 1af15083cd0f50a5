//! Any other agent that speaks ACP, such as Goose. The settings give its name and its command.

use crate::config::Kind;
use crate::harness::shared::acp::{Acp, Agent, SUPPORTS};
use crate::harness::{Description, Program, Startup};

/// A turn that needs what the agent lacks, such as images, is refused once the agent has listed its capabilities.
pub const DESCRIPTION: Description = Description::of(
    Kind {
        is_built_in: false,
        limits_warning: Some(LIMITS_WARNING),
        variable_prefixes: Some(&[]),
        ..Kind::named("acp")
    },
    Program::Configured,
    |start| Ok(Startup::new(&[], Acp::new(start, Agent::default()))),
    SUPPORTS,
);

const LIMITS_WARNING: &str = "ACP cannot remove an agent's tools. The bridge refuses what the agent asks permission \
                              for, and ends a turn that uses a tool unasked, so set the agent itself to ask";
