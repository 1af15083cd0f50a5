//! Offers a client's functions to a CLI as tools, and matches the CLI's calls with the client's results.

pub mod mcp;

use serde_json::value::RawValue;
use smart_default::SmartDefault;

use crate::harness::Step;
use crate::model::{Function, FunctionCall, Message, Part, Usage, new_key};

const MAX_ANNOUNCED: usize = 1024;
const NOT_MADE: &str = "The call was not made, because its arguments were cut short or are not valid JSON.";

/// The function calls that the CLI has not finished. `T` identifies the CLI's request that a result answers.
///
/// A model's message announces all its calls, but a CLI may request them one after another. The client gets them in one
/// batch, so a result can arrive before the CLI has requested it.
#[derive(SmartDefault)]
pub struct OpenCalls<T> {
    calls: Vec<Open<T>>,
    /// Set until the CLI confirms a message that must reach the model together with the results.
    pub holds_results: bool,
}

struct Open<T> {
    cli_id: Option<String>,
    call: FunctionCall,
    reply_to: Option<T>,
    is_reported: bool,
    result: Option<Message>,
}

impl<T> OpenCalls<T> {
    /// Records a call that the model has made, and that the CLI has yet to request.
    pub fn announce(&mut self, cli_id: &str, name: &str, arguments: Option<&RawValue>) {
        if self.calls.len() < MAX_ANNOUNCED {
            self.open(Some(cli_id), name, arguments);
        }
    }

    /// Records that the CLI waits for a call's result.
    pub fn request(&mut self, cli_id: Option<&str>, name: &str, arguments: Option<&RawValue>, reply_to: T) {
        self.open(cli_id, name, arguments).reply_to = Some(reply_to);
    }

    /// Call when the CLI finishes any tool, which it may have rejected unrequested. `true` if that was a function.
    pub fn close(&mut self, cli_id: &str) -> bool {
        self.calls.extract_if(.., |open| open.cli_id.as_deref() == Some(cli_id)).count() > 0
    }

    /// Reports all the calls that the client has not seen, once the CLI waits for one of them.
    pub fn take_batch(&mut self, usage: Option<&Usage>) -> Option<Step> {
        self.calls.iter().find(|open| !open.is_reported && open.reply_to.is_some())?;
        let mut calls = Vec::new();
        for open in self.calls.iter_mut().filter(|open| !open.is_reported) {
            open.is_reported = true;
            calls.push(open.call.clone());
        }
        Some(Step::Calls { calls, usage: usage.cloned() })
    }

    /// Answers the unreported calls that the provider has cut with an error. A CLI may repair or empty their arguments,
    /// and make them all the same.
    pub fn refuse(&mut self, is_cut: impl Fn(&FunctionCall) -> bool) {
        for open in self.calls.iter_mut().filter(|open| !open.is_reported && is_cut(&open.call)) {
            open.is_reported = true;
            open.result =
                Some(Message::result(open.call.id.clone(), true, vec![Part::Text(NOT_MADE.into())]));
        }
    }

    pub fn reply(&mut self, result: Message) {
        let id = result.reply_to.as_ref().map(|to| &to.call);
        if let Some(open) = self.calls.iter_mut().find(|open| Some(&open.call.id) == id) {
            open.result = Some(result);
        }
    }

    /// Takes the results that the CLI is waiting for.
    pub fn take_results(&mut self) -> Vec<(T, Message)> {
        if self.holds_results {
            return Vec::new();
        }
        let due = self.calls.iter_mut().filter(|open| open.reply_to.is_some() && open.result.is_some());
        let due = due.filter_map(|open| open.reply_to.take().zip(open.result.take())).collect();
        // A call with no id of the CLI's can never be closed, so it goes now.
        self.calls.retain(|open| open.cli_id.is_some() || open.reply_to.is_some());
        due
    }

    fn open(&mut self, cli_id: Option<&str>, name: &str, arguments: Option<&RawValue>) -> &mut Open<T> {
        let known = self.calls.iter().position(|open| cli_id.is_some() && open.cli_id.as_deref() == cli_id);
        let index = known.unwrap_or_else(|| {
            // The client gets an id of the bridge's, since some providers repeat theirs and ids tell conversations
            // apart.
            let id = format!("call_{}", new_key());
            let arguments = arguments.map_or("{}", RawValue::get).to_owned();
            let call = FunctionCall::new(id, name.to_owned(), arguments);
            let cli_id = cli_id.map(String::from);
            self.calls.push(Open { cli_id, call, reply_to: None, is_reported: false, result: None });
            self.calls.len() - 1
        });
        &mut self.calls[index]
    }
}

/// A JSON list of the functions, each with the `extra` members. Built as text, so that a schema keeps its key order.
pub fn declare(functions: &[Function], extra: &str) -> String {
    let declare = |Function { name, description, parameters, .. }: &Function| {
        let [name, description] = [name, description].map(|text| serde_json::Value::from(text.as_str()));
        format!(r#"{{"name":{name},"description":{description},"inputSchema":{}{extra}}}"#, parameters.schema)
    };
    format!("[{}]", Vec::from_iter(functions.iter().map(declare)).join(","))
}

#[cfg(test)]
#[test]
fn calls_are_reported_together_and_answered_as_they_are_asked_for() {
    let mut open = OpenCalls::default();
    ["a", "rejected", "b"].iter().for_each(|id| open.announce(id, id, None));
    open.close("rejected");
    assert!(open.take_batch(None).is_none());
    open.request(Some("a"), "a", None, 1);
    let Some(Step::Calls { calls, .. }) = open.take_batch(None) else { panic!("no call was reported") };
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.name)), ["a", "b"]);

    let [a, b] = [0, 1].map(|index: usize| Message::result(calls[index].id.clone(), false, vec![]));
    [b.clone(), a.clone()].into_iter().for_each(|result| open.reply(result));
    assert_eq!(open.take_results(), [(1, a)]);
    open.request(Some("b"), "b", None, 2);
    assert!(open.take_batch(None).is_none());
    assert_eq!(open.take_results(), [(2, b)]);
}
