//! A minimal MCP server that lists the client's functions and takes calls to them.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::declare;
use crate::harness::json::{field, part};
use crate::harness::shared::rpc::{self, Envelope};
use crate::model::{Function, Image, Message, Part, Pdf};

/// Without these, Claude Code hides a tool behind a search, and moves a long result to a file that the model cannot
/// read.
const HINTS: &str = r#","_meta":{"anthropic/alwaysLoad":true,"anthropic/maxResultSizeChars":500000}"#;

pub enum Served<'a> {
    Reply(String),
    /// To be answered by [`result`].
    Call(&'a RawValue, Call<'a>),
    Nothing,
}

#[derive(Deserialize)]
pub struct Call<'a> {
    pub name: String,
    #[serde(borrow)]
    pub arguments: Option<&'a RawValue>,
    #[serde(rename = "_meta")]
    pub meta: Option<&'a RawValue>,
}

pub fn serve<'a>(functions: &[Function], message: &'a [u8]) -> Served<'a> {
    let Ok(Envelope { id: Some(id), method: Some(method), params, .. }) = serde_json::from_slice(message)
    else {
        return Served::Nothing;
    };
    let result = match method.as_str() {
        // Any protocol version is accepted, since the parts used here are the same in all.
        "initialize" => field::<String>(params, "protocolVersion").map(|version| {
            json!({ "protocolVersion": version, "capabilities": { "tools": {} }, "serverInfo": rpc::client_info() })
        }),
        "ping" => Some(json!({})),
        "tools/list" => {
            let tools = declare(functions, HINTS);
            return Served::Reply(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"tools":{tools}}}}}"#));
        }
        "tools/call" => match part::<Call<'a>>(params).filter(|call| functions.iter().any(|it| it.name == call.name)) {
            Some(call) => return Served::Call(id, call),
            None => None,
        },
        _ => None,
    };
    Served::Reply(rpc::answer(id, result).to_string())
}

pub fn result(id: &RawValue, result: Message) -> String {
    rpc::answer(id, Some(tool_result(result))).to_string()
}

/// Gemini takes a result that is JSON for `structuredContent` unless there is some, and then fails if that is no object.
pub fn result_for_a_parser(id: &RawValue, result: Message) -> String {
    let json = result.parts.first().and_then(|part| serde_json::from_str::<&RawValue>(part.as_text()?).ok());
    let is_other_json = json.is_some_and(|json| !json.get().starts_with('{'));
    let mut content = tool_result(result);
    if is_other_json {
        content["structuredContent"] = json!({});
    }
    rpc::answer(id, Some(content)).to_string()
}

/// The result for a call that arrives while no turn is running.
pub fn refusal(id: &RawValue) -> String {
    result(id, Message::result(String::new(), true, vec![Part::Text("The turn was stopped.".into())]))
}

pub fn tool_result(result: Message) -> Value {
    let is_error = result.reply_to.is_some_and(|to| to.is_error);
    json!({ "content": Vec::from_iter(result.parts.into_iter().map(content_block)), "isError": is_error })
}

/// ACP has the same blocks.
pub fn content_block(part: Part) -> Value {
    match part {
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "image", "mimeType": media_type, "data": data })
        }
        Part::Pdf(Pdf::Base64 { data, .. }) => {
            // An agent may read what a `file:` URI names, so the URI has nothing of the client's.
            let resource =
                json!({ "uri": "attachment:document.pdf", "mimeType": "application/pdf", "blob": data });
            json!({ "type": "resource", "resource": resource })
        }
        other => json!({ "type": "text", "text": other.into_text() }),
    }
}
