//! The messages that the bridge sends to Droid.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::output::Opened;
use crate::harness::shared::{prompt, rpc};
use crate::harness::tool_set::ToolNames;
use crate::harness::{Launch, Step, ToolSet, Version};
use crate::model::{FailureKind, Image, Part, Turn};

/// The first version that is known to report a turn's end, to take a prompt as blocks, and to honour a list of tools.
pub const TURN_EVENTS: Version = Version(0, 215, 0);

const TOOLS: ToolNames = ToolNames {
    read: &["Read", "LS", "Grep", "Glob"],
    shell: &["Execute"],
    edit: &["Edit", "Create", "ApplyPatch", "MultiEdit"],
    web: &["WebSearch", "FetchUrl"],
};

/// Tools that wait for a person, or start a turn that no client asked for.
const INTERACTIVE_TOOLS: [&str; 3] = ["AskUser", "ExitSpecMode", "Loop"];

/// Droid names and lists its directory for the model, whatever the system prompt.
pub const PLAIN_CHAT_DIR: &str = "/";

pub fn request(id: impl ToString, method: &str, params: Value) -> Value {
    in_envelope("request", rpc::request(id.to_string(), &format!("droid.{method}"), params))
}

pub fn respond(id: &RawValue, result: Option<Value>) -> Step {
    Step::write(&in_envelope("response", rpc::answer(id, result)))
}

fn in_envelope(kind: &str, mut message: Value) -> Value {
    (message["type"], message["factoryApiVersion"]) = (kind.into(), "1.0.0".into());
    message
}

/// Checks the model first, since Droid silently accepts an unknown model, or an image that the model cannot see.
pub fn session_settings(launch: &Launch, opened: &Opened, turn: &Turn) -> Result<Value, Step> {
    let id = turn.model.as_ref().unwrap_or(&opened.settings.model_id);
    let model = opened.available_models.iter().find(|model| model.id == *id);
    let model =
        model.ok_or_else(|| Step::failed(FailureKind::UnknownModel, format!("it has no model {id:?}")))?;
    let mut parts = turn.messages.iter().flat_map(|message| &message.parts);
    if model.no_image_support && parts.any(|part| matches!(part, Part::Image(_))) {
        return Err(Step::failed(FailureKind::InvalidRequest, format!("the model {id} takes no images")));
    }
    let mut settings = tool_settings(&launch.tools);
    settings["modelId"] = id.as_str().into();
    if let Some(level) = turn.effort.and_then(|effort| effort.nearest(&model.supported_reasoning_efforts)) {
        settings["reasoningEffort"] = level.into();
    }
    Ok(settings)
}

pub fn message(launch: &Launch, parts: Vec<Part>) -> Value {
    // As `text`, a prompt could attach a file or run a project's command, whatever the tools.
    if !launch.is_before(TURN_EVENTS) {
        return json!({ "text": "", "content": Vec::from_iter(parts.into_iter().map(content_block)) });
    }
    let (text, images) = prompt::text_and_images(prompt::without_commands(parts));
    let image = |(media_type, data)| json!({ "type": "base64", "mediaType": media_type, "data": data });
    json!({ "text": prompt::without_mentions(&text), "images": Vec::from_iter(images.into_iter().map(image)) })
}

fn content_block(part: Part) -> Value {
    match part {
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "image", "source": { "type": "base64", "mediaType": media_type, "data": data } })
        }
        other => json!({ "type": "text", "text": other.into_text() }),
    }
}

/// A session remembers these, so they are always sent. An empty `restrictToolIds` means every tool.
fn tool_settings(tools: &ToolSet) -> Value {
    let only = tools.allow_list(&TOOLS).map(|allowed| {
        let search = tools.web_search.as_ref().map(|_| "WebSearch");
        let servers = tools.mcp.keys().map(|name| format!("MCP:{name}"));
        Vec::from_iter(allowed.into_iter().chain(search).chain(["nothing"]).map(String::from).chain(servers))
    });
    json!({ "restrictToolIds": only.unwrap_or_default(), "disabledToolIds": INTERACTIVE_TOOLS })
}
