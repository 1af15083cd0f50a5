//! Builds the lines that carry a user's message to Claude Code.

use serde_json::{Value, json};

use crate::harness::{Launch, Version};
use crate::model::{Image, Part, Pdf};

/// The first version that is known to honour `client_composed`. An older one acts on a `/command` or an `@file` anyway.
const COMPOSED_PROMPTS: Version = Version(2, 1, 257);

/// A last block that holds nothing of the user's. It has text because a provider refuses a blank block.
const END_OF_PROMPT: &str = "[end of message]";

pub fn user_line(mut parts: Vec<Part>, id: &str, launch: &Launch) -> Value {
    // The CLI looks for commands and mentions only in the last block, so one more block keeps the user's text intact.
    let would_act = |text: &str| text.trim_start().starts_with('/') || text.contains('@');
    if launch.is_before(COMPOSED_PROMPTS) && parts.iter().filter_map(Part::as_text).any(would_act) {
        parts.push(Part::Text(END_OF_PROMPT.into()));
    }
    let content = Vec::from_iter(parts.into_iter().map(content_block));
    // `client_composed` keeps `/command` and `@file` as plain text.
    json!({ "type": "user", "message": { "role": "user", "content": content }, "client_composed": true, "uuid": id })
}

/// A message for a turn that is under way. The CLI queues it, and gives it to the model with the next tool results.
pub fn follow_up_line(text: String, launch: &Launch) -> Value {
    user_line(vec![Part::Text(text)], &uuid::Uuid::new_v4().to_string(), launch)
}

pub fn content_block(part: Part) -> Value {
    let inline = |media_type: &str, data| json!({ "type": "base64", "media_type": media_type, "data": data });
    match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "image", "source": inline(&media_type, data) })
        }
        Part::Image(Image::Url(url)) => json!({ "type": "image", "source": { "type": "url", "url": url } }),
        Part::Pdf(Pdf::Base64 { name, data }) => {
            json!({ "type": "document", "title": name, "source": inline("application/pdf", data) })
        }
        Part::Pdf(Pdf::Url(url)) => json!({ "type": "document", "source": { "type": "url", "url": url } }),
    }
}
