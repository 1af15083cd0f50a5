//! Works out what a request brings to a turn that waits for the results of functions.

use crate::harness::{Description, Functions};
use crate::model::{Message, Part, Role};

const PDF_LEFT_OUT: &str =
    "[This PDF was left out, because this model cannot be given one. Get its text in another way.]";

#[derive(Default)]
pub struct Results {
    /// Empty if the messages cannot go to a waiting turn.
    pub results: Vec<Message>,
    /// What the client has said besides, such as a reminder or the user's next message.
    pub follow_up: Option<String>,
}

impl Results {
    /// `new` are the messages after the last answer.
    pub fn of(new: &[Message], description: &Description) -> Self {
        let (mut results, others): (Vec<_>, Vec<_>) =
            new.iter().cloned().partition(|it| it.reply_to.is_some());
        let Some(last) = results.last_mut().filter(|_| others.iter().all(|it| it.role != Role::Assistant))
        else {
            return Self::default();
        };
        let mut paragraphs = Vec::new();
        for Message { role, parts, .. } in others {
            // A chat completion's tool message holds only text, so clients send a tool's image in a message after it.
            let (texts, attachments) = parts.into_iter().partition(|part| part.as_text().is_some());
            last.parts.extend::<Vec<_>>(attachments);
            let said = Message::new(role, texts);
            let label = if role == Role::User { String::new() } else { format!("[{}] ", role.into_str()) };
            paragraphs.extend((!said.is_blank()).then(|| label + &said.to_text()));
        }
        let mut follow_up = Some(paragraphs.join("\n\n")).filter(|text| !text.is_empty());
        // ACP has no way to add a message to a turn that is under way.
        if description.supports.functions == Functions::ByRelay {
            let text =
                follow_up.take().map(|text| format!("\n\n[End of the result. The user then wrote:]\n{text}"));
            last.parts.extend(text.map(Part::Text));
        }
        if results.iter().all(|result| description.takes_result(result)) {
            Self { results, follow_up }
        } else {
            Self::default()
        }
    }
}

/// Puts a note to the model in the place of each PDF. Only those that come with a function's result get this far:
/// refusing one would leave an agent stuck, since it sends that result again with every later request.
pub fn leave_out_pdfs(messages: &mut [Message]) {
    let parts = messages.iter_mut().flat_map(|message| &mut message.parts);
    parts
        .filter(|part| matches!(part, Part::Pdf(_)))
        .for_each(|part| *part = Part::Text(PDF_LEFT_OUT.into()));
}
