//! The client's functions as dynamic tools.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::output::Tokens;
use super::since;
use crate::harness::functions::{OpenCalls, SERVER, declare};
use crate::harness::json::part;
use crate::harness::rpc;
use crate::harness::{Launch, Step};
use crate::turn::{Image, Message, Part, Usage};

/// One turn's. Only the provider's raw events tell where a message ends, and what it used.
#[derive(Default)]
pub struct Calls {
    /// With the id of the request for each.
    open: OpenCalls<Box<RawValue>>,
    message_is_under_way: bool,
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
    #[serde(borrow)]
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
        return declare(functions, &format!(r#","namespace":"{SERVER}""#));
    }
    let tools = declare(functions, r#","type":"function""#);
    format!(
        r#"[{{"type":"namespace","name":"{SERVER}","description":"The user's own tools.","tools":{tools}}}]"#
    )
}

impl Calls {
    /// Whether the message was about functions, and is dealt with.
    pub fn takes(&mut self, message: &rpc::Envelope<'_>, thread: &str, steps: &mut Vec<Step>) -> bool {
        let method = message.method.as_deref().unwrap_or_default();
        let params = || part::<Params<'_>>(message.params);
        // A sub-agent has a thread of its own.
        let own = || params().filter(|params| params.thread_id == thread);
        match (method, message.id) {
            ("item/tool/call", Some(id)) => {
                let Some(call) = params() else { return false };
                self.open.ask(Some(&call.call_id), &call.tool, call.arguments, id.to_owned());
            }
            ("rawResponseItem/completed", _) => {
                own().and_then(|params| part(params.item)).into_iter().for_each(|item| self.on_item(item))
            }
            ("rawResponse/completed", _) => {
                let Some(params) = own() else { return true };
                self.message_is_under_way = false;
                params.usage.inspect(|tokens| self.usage.get_or_insert_default().add(&tokens.usage()));
            }
            _ => return false,
        }
        self.advance(steps);
        true
    }

    pub fn reply(&mut self, result: Message, steps: &mut Vec<Step>) {
        self.open.reply(result);
        self.advance(steps);
    }

    fn on_item(&mut self, item: RawItem) {
        match item.arguments {
            Some(arguments) if item.namespace.as_deref() == Some(SERVER) => {
                self.message_is_under_way = true;
                // It rejects a call whose arguments are no JSON.
                if let Ok(arguments) = serde_json::from_str(&arguments) {
                    self.open.announce(&item.call_id, &item.name, Some(arguments));
                }
            }
            Some(_) => {}
            None => drop(self.open.settle(&item.call_id)),
        }
    }

    fn advance(&mut self, steps: &mut Vec<Step>) {
        for (id, result) in self.open.due() {
            let success = !result.reply_to.is_some_and(|to| to.is_error);
            let items = Vec::from_iter(result.parts.into_iter().map(content_item));
            steps.push(Step::write(&rpc::answer(
                &id,
                Some(json!({ "success": success, "contentItems": items })),
            )));
        }
        if !self.message_is_under_way {
            steps.extend(self.open.tell(self.usage.as_ref()));
        }
    }

    /// Call when the provider's stream has broken.
    pub fn end_message(&mut self, steps: &mut Vec<Step>) {
        self.message_is_under_way = false;
        self.advance(steps);
    }
}

fn content_item(part: Part) -> Value {
    match part {
        Part::Text(text) | Part::Image(Image::Url(text)) => json!({ "type": "inputText", "text": text }),
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "inputImage", "imageUrl": format!("data:{media_type};base64,{data}") })
        }
    }
}
