//! CLIs take one prompt a turn, so several messages become one labelled transcript.

use crate::turn::{Message, Part, Role};

/// A lone user message goes verbatim; otherwise `[user] a\n\n[assistant] b`, with images in place.
pub fn flatten(system: Option<&str>, messages: &[Message]) -> Vec<Part> {
    let is_labelled = system.is_some() || !matches!(messages, [Message { role: Role::User, .. }]);
    let mut parts = Vec::new();
    let mut text = system.map(|system| format!("[system] {system}")).unwrap_or_default();
    for message in messages {
        if is_labelled {
            if !text.is_empty() || !parts.is_empty() {
                text.push_str("\n\n");
            }
            text.push_str(label(message.role));
        }
        let mut follows_text = false;
        for part in &message.parts {
            match part {
                Part::Text(piece) => {
                    if follows_text {
                        text.push('\n');
                    }
                    text.push_str(piece);
                }
                Part::Image(_) => parts.extend([Part::Text(std::mem::take(&mut text)), part.clone()]),
            }
            follows_text = matches!(part, Part::Text(_));
        }
    }
    parts.push(Part::Text(text));
    // Providers reject a blank text block.
    parts.retain(|part| part.as_text().is_none_or(|text| !text.trim().is_empty()));
    parts
}

fn label(role: Role) -> &'static str {
    match role {
        Role::User => "[user] ",
        Role::Assistant => "[assistant] ",
        Role::Tool => "[tool] ",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::turn::Image;

    fn text(text: &str) -> Part {
        Part::Text(text.into())
    }

    #[test]
    fn a_lone_user_message_goes_verbatim() {
        let message = Message { role: Role::User, parts: vec![text(" -a "), text("b")] };
        assert_eq!(flatten(None, &[message]), [text(" -a \nb")]);
    }

    #[test]
    fn several_messages_are_labelled_and_images_keep_their_place() {
        let image = Part::Image(Image::Url("https://example.com/a.png".into()));
        let first = Message { role: Role::User, parts: vec![text("a"), image.clone()] };
        let messages = [first, Message::text(Role::Assistant, "b"), Message::text(Role::User, "c")];
        assert_eq!(
            flatten(Some("s"), &messages),
            [text("[system] s\n\n[user] a"), image, text("\n\n[assistant] b\n\n[user] c")]
        );
    }
}
