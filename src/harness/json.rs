//! Reading the JSON that CLIs print.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Visitor};
use serde_json::value::RawValue;

/// A JSON string that may hold half of a surrogate pair, as JavaScript leaves when it cuts text.
/// Rejecting it would lose the whole line, which may be the one that ends the turn.
#[derive(Debug, Default)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;

        impl Visitor<'_> for Lossy {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(String::from_utf8_lossy(bytes).into_owned()))
            }
        }

        deserializer.deserialize_bytes(Lossy)
    }
}

/// Reads a part of a line whose shape depends on the rest. `None` if it is absent or has another shape.
pub fn part<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

/// The text of a string, or of a list of parts of which some have a `text`.
pub fn text_of(content: Option<&RawValue>) -> String {
    #[derive(serde::Deserialize)]
    struct Part {
        text: Option<Text>,
    }

    match part::<Vec<Part>>(content) {
        Some(parts) => Vec::from_iter(parts.into_iter().filter_map(|part| Some(part.text?.0))).join("\n"),
        None => part::<Text>(content).unwrap_or_default().0,
    }
}
