//! `echo`, the bridge's own ACP agent. It repeats the last user message, to test a set-up without an account.

use crate::config::{Containers, Kind};
use crate::harness::shared::acp::{Acp, Agent};
use crate::harness::{Description, Images, Limits, Program, Startup, Supports};
use crate::model::{Part, Role, Turn};

pub const DESCRIPTION: Description = Description {
    models: &["fast", "slow"],
    diagnostic_note: Some("a diagnostic that repeats the last user message; it needs no account"),
    ..Description::of(
        Kind { containers: Containers::NotNeeded, variable_prefixes: Some(&[]), ..Kind::named("echo") },
        Program::BuiltIn("echo-agent"),
        |start| {
            Ok(Startup::new(&[], Acp::new(start, Agent { custom_prompt: Some(prompt), ..Agent::default() })))
        },
        Supports {
            token_stream: true,
            limits: Limits::ByTool,
            images: Images::InlineAndByUrl,
            ..Supports::TEXT_ONLY
        },
    )
};

fn prompt(turn: &Turn) -> Vec<Part> {
    let last = turn.messages.iter().rfind(|message| message.role == Role::User);
    Vec::from_iter(last.map(|message| Part::Text(message.to_text())))
}
