//! Lenient parsing of the JSON that CLIs print.

use std::collections::BTreeMap;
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

/// Parses a field whose shape depends on the rest of its line. `None` if it is absent or has another shape.
pub fn part<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

/// Parses the member at a path such as `thread.id`. `None` if it is absent, null or has another shape.
pub fn field<'a, T: Deserialize<'a>>(mut raw: Option<&'a RawValue>, path: &str) -> Option<T> {
    for key in path.split('.') {
        raw = part::<BTreeMap<String, Option<&RawValue>>>(raw)?.remove(key)?;
    }
    part(raw)
}

/// Parses the member `key` of each item of the list at `path`. `None` unless every item has it.
pub fn field_of_each<'a, T: Deserialize<'a>>(
    raw: Option<&'a RawValue>,
    path: &str,
    key: &str,
) -> Option<Vec<T>> {
    field::<Vec<&RawValue>>(raw, path)?.into_iter().map(|item| field(Some(item), key)).collect()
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

#[cfg(test)]
#[test]
fn a_null_is_absent_and_a_list_is_read_whole_or_not_at_all() {
    let raw = serde_json::from_str(r#"{"a":{"none":null,"list":[{"id":1,"odd":1},{"id":2}]}}"#).unwrap();
    assert!(field::<&RawValue>(raw, "a.none").is_none());
    assert_eq!(field_of_each(raw, "a.list", "id"), Some(vec![1, 2]));
    assert_eq!(field_of_each::<u8>(raw, "a.list", "odd"), None);
}
