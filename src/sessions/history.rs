//! Which of a request's messages are new, and what a session remembers of a turn.

use std::collections::HashMap;

use crate::turn::{Message, Role};

/// A session keeps the start of each message, so that one long message cannot push out all the others.
const KEPT_MESSAGE_BYTES: usize = 32 * 1024;

/// Splits a request's messages into the history that the client resent, and what is new.
pub fn split<'a>(messages: &'a [Message], kept: &[Message]) -> (&'a [Message], &'a [Message]) {
    // An assistant message at the very end is the start of an answer to come, not an answer given.
    let asked = messages.iter().rposition(|message| message.role != Role::Assistant).unwrap_or(0);
    let answered = messages[..asked].iter().rposition(|message| message.role == Role::Assistant);
    let first = answered.map_or(0, |index| index + 1);
    // A turn that was stopped before any text has no answer, yet the agent has acted on it.
    let is_kept = |count: &usize| {
        let last_kept = kept.iter().rev().take(*count).cloned();
        last_kept.eq(messages[first..first + count].iter().rev().map(to_keep))
    };
    let acted_on = (1..=asked.saturating_sub(first).min(kept.len())).rev().find(is_kept).unwrap_or(0);
    messages.split_at(first + acted_on)
}

/// The kept messages that the client did not resend, then those that it did.
pub fn merge(mut kept: Vec<Message>, resent: &[Message]) -> Vec<Message> {
    if resent.is_empty() {
        return kept;
    }
    let identity = |message: &Message| (message.role, to_keep(message).to_text().trim().to_owned());
    let mut unmatched: HashMap<_, usize> = HashMap::new();
    for message in resent {
        *unmatched.entry(identity(message)).or_default() += 1;
    }
    // From the newest, since a client that trims its history drops the oldest.
    kept.reverse();
    kept.retain(|message| match unmatched.get_mut(&identity(message)) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    });
    kept.into_iter().rev().chain(resent.iter().cloned()).collect()
}

/// A message as a session keeps it: text only, and bounded.
pub fn to_keep(message: &Message) -> Message {
    let mut text = message.to_text();
    if text.len() > KEPT_MESSAGE_BYTES {
        const CUT: &str = " [cut short]";
        text.truncate(text.floor_char_boundary(KEPT_MESSAGE_BYTES - CUT.len()));
        text.push_str(CUT);
    }
    Message::text(message.role, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Upper case is the user, lower case the assistant.
    fn chat(letters: &str) -> Vec<Message> {
        let role = |letter: char| if letter.is_uppercase() { Role::User } else { Role::Assistant };
        letters.chars().map(|letter| Message::text(role(letter), letter)).collect()
    }

    #[test]
    fn what_follows_the_last_answer_is_new() {
        for (sent, old, new) in [("A", "", "A"), ("AB", "", "AB"), ("AaBC", "Aa", "BC"), ("AaBb", "Aa", "Bb")]
        {
            assert_eq!(split(&chat(sent), &[]), (&chat(old)[..], &chat(new)[..]), "{sent}");
        }
    }

    #[test]
    fn a_stopped_turn_is_new_again_only_if_nothing_follows_it() {
        for (kept, sent, new) in
            [("AaB", "AaBC", "C"), ("AaBC", "AaBCD", "D"), ("AaB", "AaB", "B"), ("AaBb", "BC", "BC")]
        {
            assert_eq!(split(&chat(sent), &chat(kept)).1, chat(new), "{kept} + {sent}");
        }
    }

    #[test]
    fn a_rebuilt_history_loses_nothing_and_doubles_nothing() {
        for (kept, resent, merged) in [
            ("AaBb", "", "AaBb"),
            ("AaBb", "AaBb", "AaBb"),
            ("AaBb", "Bb", "AaBb"),
            ("Bb", "AaBb", "AaBb"),
            ("AaBbAa", "Aa", "AaBbAa"),
            ("Aa", "Cc", "AaCc"),
        ] {
            assert_eq!(merge(chat(kept), &chat(resent)), chat(merged), "{kept} + {resent}");
        }
    }

    #[test]
    fn a_long_message_still_matches_its_kept_start() {
        let long = [Message::text(Role::User, "é".repeat(KEPT_MESSAGE_BYTES))];
        assert_eq!(merge(vec![to_keep(&long[0])], &long), long);
    }
}
