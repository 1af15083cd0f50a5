//! Counts the characters of a provider's request and reply, for when it reports no usage.

use serde_json::Value;

/// The size of an image, a sound or a file says little about its tokens, so each counts as 1,000.
const MEDIA_CHARS: usize = 1000 * CHARS_PER_TOKEN;
const CHARS_PER_TOKEN: usize = 4;

/// Counts one field of a request. Providers add fields of their own, so any that could reach the model counts.
pub fn request_chars(field: &str, value: &Value) -> usize {
    match (field, value) {
        ("model" | "metadata" | "user" | "stream_options" | "reasoning_effort", _) => 0,
        ("messages" | "input" | "system", _) | (_, Value::String(_)) => message_chars(value),
        // A model reads a schema's names too.
        (_, Value::Array(_) | Value::Object(_)) => value.to_string().chars().count(),
        _ => 0,
    }
}

/// Counts all text in messages or in a delta: content, reasoning, and calls with their arguments.
pub(super) fn message_chars(value: &Value) -> usize {
    let of_field = |(name, field): (&String, &Value)| match name.as_str() {
        _ if field.is_null() => 0,
        "role" | "type" | "id" | "signature" | "encrypted_content" => 0,
        "image_url" | "video_url" | "input_audio" | "file" | "file_data" => MEDIA_CHARS,
        "source" if field["type"] == "base64" || field["type"] == "url" => MEDIA_CHARS,
        // A reply's sound comes in many pieces.
        "audio" => message_chars(&field["transcript"]),
        // It repeats `reasoning`.
        "reasoning_details" if value["reasoning"].is_string() => 0,
        _ => message_chars(field),
    };
    match value {
        Value::String(text) => text.chars().count(),
        // Embeddings can be asked of a list of tokens.
        Value::Array(tokens) if value[0].is_u64() => tokens.len() * CHARS_PER_TOKEN,
        Value::Array(items) => items.iter().map(message_chars).sum(),
        Value::Object(fields) => fields.iter().map(of_field).sum(),
        _ => 0,
    }
}
