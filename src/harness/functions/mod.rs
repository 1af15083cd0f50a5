//! A client's functions as a CLI's tools.

pub mod mcp;

use serde_json::value::RawValue;

use super::Step;
use crate::turn::{Function, FunctionCall, Message, Usage, new_key};

/// The MCP server or namespace that holds them.
pub const SERVER: &str = "client";

const MAX_ANNOUNCED: usize = 1024;

/// The calls that the CLI is not done with. `T` says where a result goes.
///
/// A model's message announces all its calls, but a CLI may ask for them one after another. The client gets them
/// together, so a result can be here before the CLI has asked for it.
pub struct OpenCalls<T>(Vec<Open<T>>);

struct Open<T> {
    cli_id: Option<String>,
    call: FunctionCall,
    asker: Option<T>,
    is_told: bool,
    result: Option<Message>,
}

impl<T> Default for OpenCalls<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> OpenCalls<T> {
    pub fn announce(&mut self, cli_id: &str, name: &str, arguments: Option<&RawValue>) {
        if self.0.len() < MAX_ANNOUNCED {
            self.open(Some(cli_id), name, arguments);
        }
    }

    pub fn ask(&mut self, cli_id: Option<&str>, name: &str, arguments: Option<&RawValue>, asker: T) {
        self.open(cli_id, name, arguments).asker = Some(asker);
    }

    /// Call when the CLI is done with a tool, which it may have rejected without asking. `true` if that was a function.
    pub fn settle(&mut self, cli_id: &str) -> bool {
        self.0.extract_if(.., |open| open.cli_id.as_deref() == Some(cli_id)).count() > 0
    }

    /// All that the client has yet to hear of, once the CLI waits for one of them.
    pub fn tell(&mut self, usage: Option<&Usage>) -> Option<Step> {
        self.0.iter().find(|open| !open.is_told && open.asker.is_some())?;
        let untold = self
            .0
            .iter_mut()
            .filter_map(|open| (!std::mem::replace(&mut open.is_told, true)).then(|| open.call.clone()));
        Some(Step::Calls { calls: untold.collect(), usage: usage.cloned() })
    }

    pub fn reply(&mut self, result: Message) {
        let id = result.reply_to.as_ref().map(|to| &to.call);
        if let Some(open) = self.0.iter_mut().find(|open| Some(&open.call.id) == id) {
            open.result = Some(result);
        }
    }

    /// Takes out the results that have been asked for.
    pub fn due(&mut self) -> Vec<(T, Message)> {
        let due = self.0.iter_mut().filter(|open| open.asker.is_some() && open.result.is_some());
        let due = due.filter_map(|open| open.asker.take().zip(open.result.take())).collect();
        // No later word can be about one that has no id.
        self.0.retain(|open| open.cli_id.is_some() || open.asker.is_some());
        due
    }

    fn open(&mut self, cli_id: Option<&str>, name: &str, arguments: Option<&RawValue>) -> &mut Open<T> {
        let known = self.0.iter().position(|open| cli_id.is_some() && open.cli_id.as_deref() == cli_id);
        let index = known.unwrap_or_else(|| {
            // An id of the bridge's own, since some providers repeat theirs, and it tells conversations apart.
            let (id, arguments) =
                (format!("call_{}", new_key()), arguments.map_or("{}", RawValue::get).to_owned());
            let call = FunctionCall { id, name: name.to_owned(), arguments };
            self.0.push(Open {
                cli_id: cli_id.map(String::from),
                call,
                asker: None,
                is_told: false,
                result: None,
            });
            self.0.len() - 1
        });
        &mut self.0[index]
    }
}

/// A JSON list of the functions, each with these `more` members. It is text, so that a schema keeps its order.
pub fn declare(functions: &[Function], more: &str) -> String {
    let declare = |Function { name, description, parameters }: &Function| {
        let [name, description] = [name, description].map(|text| serde_json::Value::from(text.as_str()));
        format!(r#"{{"name":{name},"description":{description},"inputSchema":{}{more}}}"#, parameters.schema)
    };
    format!("[{}]", Vec::from_iter(functions.iter().map(declare)).join(","))
}

#[cfg(test)]
#[test]
fn calls_are_told_together_and_answered_as_they_are_asked_for() {
    let mut open = OpenCalls::default();
    ["a", "rejected", "b"].iter().for_each(|id| open.announce(id, id, None));
    open.settle("rejected");
    assert!(open.tell(None).is_none());
    open.ask(Some("a"), "a", None, 1);
    let Some(Step::Calls { calls, .. }) = open.tell(None) else { panic!("nothing was told") };
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.name)), ["a", "b"]);

    let [a, b] = [0, 1].map(|index: usize| Message::result(calls[index].id.clone(), false, vec![]));
    [b.clone(), a.clone()].into_iter().for_each(|result| open.reply(result));
    assert_eq!(open.due(), [(1, a)]);
    open.ask(Some("b"), "b", None, 2);
    assert!(open.tell(None).is_none());
    assert_eq!(open.due(), [(2, b)]);
}
