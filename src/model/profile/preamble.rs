//! Renders a profile as text for the model's system prompt.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::redact;

/// These keys are listed first, after the system prompt. The others follow in alphabetical order.
const FIRST_KEYS: [&str; 4] = ["skills", "mcpServers", "resources", "permissions"];

pub fn of(document: &Map<String, Value>) -> Option<String> {
    let mut rest = redact::only_safe(document);
    let own_prompt = rest.remove("systemPrompt");
    let nested_prompt = match rest.get_mut("prompt") {
        Some(Value::String(_)) => rest.remove("prompt"),
        prompt => prompt.and_then(|prompt| prompt.as_object_mut()?.remove("systemPrompt")),
    };
    // The bridge applies the effort and the server definitions itself, so they are left out. Servers that are given
    // only by name stay in.
    rest.get_mut("model").and_then(|model| model.as_object_mut()?.remove("reasoningEffort"));
    let lists = ["mcpServers", "mcp_servers", "mcp"].map(|key| rest.remove(key).unwrap_or_default());
    let listed = lists.iter().flat_map(|list| list.get("mcpServers").unwrap_or(list).as_array()).flatten();
    rest.insert("mcpServers".into(), listed.filter(|server| server.is_string()).cloned().collect());
    rest.retain(|key, value| !value.is_null() && key != "metadata");

    let mut facts = Vec::from_iter(rest.iter().map(|(key, value)| (key.as_str(), describe(value))));
    facts.retain(|(_, text)| !text.is_empty());
    facts.sort_by_key(|(key, _)| {
        (FIRST_KEYS.iter().position(|first| first == key).unwrap_or(usize::MAX), *key)
    });
    let lines = String::from_iter(facts.iter().map(|(key, text)| format!("\n- {key}: {text}")));
    let listing = (!facts.is_empty()).then(|| format!("Agent profile:{lines}"));
    let prompts = [&own_prompt, &nested_prompt].map(|prompt| prompt.as_ref()?.as_str());
    let mut paragraphs = Vec::from_iter(prompts.into_iter().chain([listing.as_deref()]).flatten());
    paragraphs.retain(|text| !text.trim().is_empty());
    paragraphs.dedup();
    Some(paragraphs.join("\n\n")).filter(|text| !text.is_empty())
}

/// Renders a list as `a, b` and an object as `k=v, l=w`. Deeper values stay JSON, with sorted keys.
fn describe(value: &Value) -> String {
    let item = |value: &Value| match value {
        Value::String(text) => text.clone(),
        other => serde_json_canonicalizer::to_string(other).unwrap_or_default(),
    };
    match value {
        Value::Array(items) => Vec::from_iter(items.iter().map(item)).join(", "),
        Value::Object(entries) => {
            let sorted = BTreeMap::from_iter(entries);
            Vec::from_iter(sorted.iter().map(|(key, value)| format!("{key}={}", item(value)))).join(", ")
        }
        other => item(other),
    }
}
