//! Keeps a tool's output small enough for a model's context.

use crate::http::error::{Result, require};

/// Claude Code takes 25,000 tokens from a tool, and code has about three bytes to a token.
const PAGE_BYTES: usize = 32 * 1024;
const MAX_MESSAGE_CHARS: usize = 4000;
pub const MAX_ROWS: usize = 200;

/// The part of `text` that begins at the byte `offset`, and the offset of the next part, if there is one.
pub fn page(text: &str, offset: usize) -> Result<(&str, Option<usize>)> {
    require(text.is_char_boundary(offset), "offset", "must be 0, or the next_offset of an earlier call")?;
    let end = text.floor_char_boundary(offset + PAGE_BYTES);
    Ok((&text[offset..end], (end < text.len()).then_some(end)))
}

pub fn clip(message: &str) -> String {
    match message.char_indices().nth(MAX_MESSAGE_CHARS) {
        Some((end, _)) => format!("{}…", &message[..end]),
        None => message.to_owned(),
    }
}

#[cfg(test)]
#[test]
fn pages_end_between_characters_and_a_bad_offset_is_refused() {
    let text = format!("a{}", "é".repeat(PAGE_BYTES / 2));
    assert_eq!(page(&text, 0).unwrap().1, Some(PAGE_BYTES - 1));
    assert_eq!(page(&text, PAGE_BYTES - 1).unwrap(), ("é", None));
    assert_eq!(page("", 0).unwrap(), ("", None));
    assert!([2, text.len() + 1, usize::MAX].iter().all(|offset| page(&text, *offset).is_err()));
}
