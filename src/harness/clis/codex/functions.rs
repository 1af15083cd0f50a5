//! Offers the client's functions to Codex as dynamic tools.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::output::Tokens;
use super::since;
use crate::harness::json::part;
use crate::harness::shared::functions::{OpenCalls, declare};
use crate::harness::shared::rpc;
use crate::harness::{FUNCTION_SERVER, Launch, Step};
use crate::model::{Image, Message, Part, Usage};

/// Codex keeps a few tools of its own that have the names of a coding client's, such as `apply_patch`.
const DESCRIPTION: &str = "The user's own tools. Where instructions name a tool that is in here, they mean this one, and \
                           not one of that name in another namespace.";

/// The function calls of one turn. Only the provider's raw events show where a message ends, and its usage.
#[derive(Default)]
pub struct Calls {
    /// Each holds the id of Codex's request for the result.
    open: OpenCalls<Box<RawValue>>,
    is_message_open: bool,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    thread_id: String,
    #[serde(default)]
    call_id: String,
    #[serde(default)]
    tool: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    item: Option<&'a RawValue>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct RawItem {
    call_id: String,
    namespace: Option<String>,
    #[serde(default)]
    name: String,
    arguments: Option<String>,
}

/// The value of `dynamicTools`.
pub fn declaration(launch: &Launch) -> String {
    let functions = &launch.tools.functions;
    if launch.is_before(since::NESTED_TOOLS) {
        return declare(functions, &format!(r#","namespace":"{FUNCTION_SERVER}""#));
    }
    let tools = declare(functions, r#","type":"function""#);
    format!(
        r#"[{{"type":"namespace","name":"{FUNCTION_SERVER}","description":"{DESCRIPTION}","tools":{tools}}}]"#
    )
}

impl Calls {
    /// Returns `true` if the message was about functions, and needs no further handling.
    pub fn handle(&mut self, message: &rpc::Envelope<'_>, thread: &str, steps: &mut Vec<Step>) -> bool {
        let method = message.method.as_deref().unwrap_or_default();
        let params = || part::<Params<'_>>(message.params);
        // A sub-agent has a thread of its own.
        let own = || params().filter(|params| params.thread_id == thread);
        match (method, message.id) {
            ("item/tool/call", Some(id)) => {
                let Some(call) = params() else { return false };
                self.open.request(Some(&call.call_id), &call.tool, call.arguments, id.to_owned());
            }
            ("rawResponseItem/completed", _) => {
                own().and_then(|params| part(params.item)).into_iter().for_each(|item| self.on_item(item))
            }
            ("rawResponse/completed", _) => {
                let Some(params) = own() else { return true };
                self.is_message_open = false;
                params.usage.inspect(|tokens| self.usage.get_or_insert_default().add(&tokens.usage()));
            }
            _ => return false,
        }
        self.advance(steps);
        true
    }

    /// Keeps the results back while Codex takes a message that belongs with them.
    pub fn hold_results(&mut self, holds: bool, steps: &mut Vec<Step>) {
        self.open.holds_results = holds;
        self.advance(steps);
    }

    pub fn reply(&mut self, result: Message, steps: &mut Vec<Step>) {
        self.open.reply(result);
        self.advance(steps);
    }

    fn on_item(&mut self, item: RawItem) {
        match item.arguments {
            Some(arguments) if item.namespace.as_deref() == Some(FUNCTION_SERVER) => {
                self.is_message_open = true;
                // Codex itself rejects a call whose arguments are not JSON.
                if let Ok(arguments) = serde_json::from_str(&arguments) {
                    self.open.announce(&item.call_id, &item.name, Some(arguments));
                }
            }
            Some(_) => {}
            None => drop(self.open.close(&item.call_id)),
        }
    }

    fn advance(&mut self, steps: &mut Vec<Step>) {
        for (id, result) in self.open.take_results() {
            let success = !result.reply_to.is_some_and(|to| to.is_error);
            let items = Vec::from_iter(result.parts.into_iter().map(content_item));
            steps.push(rpc::respond(&id, Some(json!({ "success": success, "contentItems": items }))));
        }
        if !self.is_message_open {
            steps.extend(self.open.take_batch(self.usage.as_ref()));
        }
    }

    /// Call when the provider's stream has broken.
    pub fn end_message(&mut self, steps: &mut Vec<Step>) {
        self.is_message_open = false;
        self.advance(steps);
    }
}

fn content_item(part: Part) -> Value {
    match part {
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "inputImage", "imageUrl": format!("data:{media_type};base64,{data}") })
        }
        other => json!({ "type": "inputText", "text": other.into_text() }),
    }
}
