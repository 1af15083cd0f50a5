//! The Agent Client Protocol: JSON-RPC 2.0, one object a line, one session a process.

mod driver;
mod output;
#[cfg(test)]
mod tests;
mod tools;

use serde_json::{Value, json};

use super::{Launch, Protocol, Startup, prompt};
use crate::turn::{Image, Part, Role, Turn};

pub fn startup(launch: &Launch, resume: Option<&str>) -> Startup {
    Startup {
        args: Vec::new(),
        is_in_terminal: false,
        default_env: &[],
        driver: Box::new(driver::Acp::new(launch, resume)),
    }
}

/// The prompt of a turn. ACP has no place for a system prompt, so it leads the text when it is new.
fn prompt_parts(protocol: Protocol, turn: &Turn) -> Vec<Part> {
    if protocol == Protocol::Echo {
        let last = turn.messages.iter().rfind(|message| message.role == Role::User);
        return Vec::from_iter(last.map(|message| Part::Text(message.to_text())));
    }
    let mut parts = prompt::flatten(turn.system.as_deref().filter(|_| turn.system_is_new), &turn.messages);
    for part in &mut parts {
        // Agents run such text as a command, even after a space; a zero-width space keeps it text.
        if let Part::Text(text) = part
            && text.trim_start().starts_with(['/', '$'])
        {
            text.insert(0, '\u{200b}');
        }
    }
    parts
}

fn content_block(part: Part) -> Value {
    match part {
        Part::Text(text) | Part::Image(Image::Url(text)) => json!({ "type": "text", "text": text }),
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "image", "mimeType": media_type, "data": data })
        }
    }
}
