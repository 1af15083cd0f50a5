//! The client's functions, from an MCP server whose messages travel as control requests.

use serde_json::value::RawValue;

use super::output::{Block, StreamEvent, Tokens};
use crate::harness::Step;
use crate::harness::functions::mcp::{self, Served};
use crate::harness::functions::{OpenCalls, SERVER};
use crate::harness::json::part;
use crate::turn::{Function, Message, Usage};

pub const DESCRIPTION_LIMIT: usize = 2048;

/// One turn's.
#[derive(Default)]
pub struct Calls {
    /// With the ids of the control request, and of the MCP request in it.
    open: OpenCalls<(Box<RawValue>, Box<RawValue>)>,
    /// The CLI starts a tool as soon as it has its arguments, while the model may still be writing more calls.
    message_under_way: Option<Usage>,
    usage: Option<Usage>,
}

/// `calls` is `None` while no turn wants any.
pub fn serve(
    functions: &[Function],
    request: &RawValue,
    message: &RawValue,
    calls: Option<&mut Calls>,
    steps: &mut Vec<Step>,
) {
    let response = match (mcp::serve(functions, message.get().as_bytes()), calls) {
        (Served::Reply(reply), _) => reply,
        (Served::Call(id, call), Some(calls)) => {
            let asker = (request.to_owned(), id.to_owned());
            calls.open.ask(call.meta.tool_use_id.as_deref(), &call.name, call.arguments, asker);
            return calls.advance(steps);
        }
        (Served::Call(id, _), None) => mcp::refusal(id),
        // It waits for an answer even to a notification.
        (Served::Nothing, _) => r#"{"jsonrpc":"2.0","id":0,"result":{}}"#.into(),
    };
    steps.push(respond(request, &response));
}

/// For the system prompt of a CLI that would cut them.
pub fn long_descriptions(functions: &[Function]) -> impl Iterator<Item = String> {
    let long = functions.iter().filter(|function| function.description.len() > DESCRIPTION_LIMIT);
    long.map(|it| {
        format!("The whole description of the tool mcp__{SERVER}__{}:\n{}", it.name, it.description)
    })
}

/// Says so if the CLI has silently dropped a function.
pub fn left_out(functions: &[Function], offered: &[String]) -> Option<String> {
    let missing =
        functions.iter().find(|function| !offered.contains(&format!("mcp__{SERVER}__{}", function.name)))?;
    Some(format!(
        "it does not take the function `{}`. Its schema must be of draft 2020-12, with only A-Z a-z 0-9 _ . - in the \
         names of its properties, and your settings must not deny it",
        missing.name
    ))
}

impl Calls {
    pub fn on_stream_event(&mut self, event: &StreamEvent<'_>, steps: &mut Vec<Step>) {
        #[derive(serde::Deserialize)]
        struct Begun {
            usage: Tokens,
        }

        match (event.kind, &mut self.message_under_way) {
            ("message_start", under_way) => {
                *under_way =
                    Some(part::<Begun>(event.message).map(|begun| begun.usage.usage()).unwrap_or_default())
            }
            ("message_delta", Some(usage)) => {
                usage.output_tokens = part::<Tokens>(event.usage).unwrap_or_default().output_tokens
            }
            ("message_stop", _) => return self.end_message(steps),
            _ => return,
        }
        let mut spent = self.usage.clone().unwrap_or_default();
        self.message_under_way.iter().for_each(|usage| spent.add(usage));
        steps.push(Step::Spent(spent));
    }

    pub fn end_message(&mut self, steps: &mut Vec<Step>) {
        if let Some(usage) = self.message_under_way.take() {
            self.usage.get_or_insert_default().add(&usage);
        }
        self.advance(steps);
    }

    /// Whether the block is about a function, and so is no activity of the CLI's own.
    pub fn takes(&mut self, block: &Block<'_>, functions: &[Function]) -> bool {
        let name = block.name.strip_prefix(&format!("mcp__{SERVER}__"));
        match (block.kind, name.filter(|name| functions.iter().any(|function| function.name == *name))) {
            ("tool_use", Some(name)) => {
                self.open.announce(&block.id, name, block.input.as_deref());
                true
            }
            ("tool_result", _) => self.open.settle(&block.id),
            _ => false,
        }
    }

    pub fn reply(&mut self, result: Message, steps: &mut Vec<Step>) {
        self.open.reply(result);
        self.advance(steps);
    }

    fn advance(&mut self, steps: &mut Vec<Step>) {
        steps.extend(
            self.open
                .due()
                .into_iter()
                .map(|((request, id), result)| respond(&request, &mcp::result(&id, result))),
        );
        if self.message_under_way.is_none() {
            steps.extend(self.open.tell(self.usage.as_ref()));
        }
    }
}

fn respond(request: &RawValue, message: &str) -> Step {
    let response =
        format!(r#"{{"request_id":{request},"subtype":"success","response":{{"mcp_response":{message}}}}}"#);
    Step::Write(format!(r#"{{"type":"control_response","response":{response}}}"#))
}
