//! `agent_profile`: the part that is acted on, and a preamble that tells the model the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::mcp::Servers;
use crate::http::error::{ApiError, Result};
use crate::turn::{Permissions, Profile, ToolKind};

/// These lead the preamble, after the system prompt. Other keys follow in alphabetical order.
const FIRST_KEYS: [&str; 4] = ["skills", "mcpServers", "resources", "permissions"];

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Rule {
    Allow,
    /// Nobody is there to ask.
    Ask,
    Deny,
}

pub fn compile(document: Map<String, Value>) -> Result<Profile> {
    let mut rest = document.clone();
    rest.retain(|_, value| !value.is_null());
    // It may differ with each request, and a new preamble means a new process.
    rest.remove("metadata");

    let own_prompt = take::<String>(&mut rest, &["systemPrompt"])?;
    let nested_prompt = match rest.get("prompt") {
        Some(Value::String(_)) => take(&mut rest, &["prompt"])?,
        _ => take(&mut rest, &["prompt", "systemPrompt"])?,
    };
    let effort = take(&mut rest, &["model", "reasoningEffort"])?;

    // As a list it only names servers, for the preamble.
    let mut mcp = match rest.get("mcpServers") {
        Some(Value::Object(_)) => take::<Servers>(&mut rest, &["mcpServers"])?.unwrap_or_default().0,
        _ => BTreeMap::new(),
    };
    for path in [&["mcp", "mcpServers"][..], &["mcp"]] {
        mcp.extend(take::<Servers>(&mut rest, path)?.unwrap_or_default().0);
    }

    let (permission_limit, withheld) = match rest.get("permissions") {
        None => Default::default(),
        Some(rules @ Value::Object(_)) => limits(read(rules, "permissions")?)?,
        Some(level) => (read(level, "permissions")?, BTreeSet::new()),
    };
    Ok(Profile {
        preamble: preamble([own_prompt, nested_prompt], rest),
        mcp: mcp.into_iter().filter_map(|(name, server)| Some((name, server?))).collect(),
        effort,
        permission_limit,
        withheld,
        document,
    })
}

/// Removes the value at `path`, which is a key, or a key and one below it.
fn take<T: DeserializeOwned>(document: &mut Map<String, Value>, path: &[&str]) -> Result<Option<T>> {
    let value = match path {
        [outer, inner] => document.get_mut(*outer).and_then(|outer| outer.as_object_mut()?.remove(*inner)),
        _ => path.first().and_then(|key| document.remove(*key)),
    };
    value.filter(|value| !value.is_null()).map(|value| read(&value, &path.join("."))).transpose()
}

fn read<T: DeserializeOwned>(value: &Value, path: &str) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let param = format!("agent_profile.{path}.{}", error.path());
        ApiError::invalid_param(param.trim_end_matches('.'), error.inner())
    })
}

fn limits(rules: BTreeMap<String, Rule>) -> Result<(Permissions, BTreeSet<ToolKind>)> {
    let (mut limit, mut withheld) = (Permissions::Full, BTreeSet::new());
    for (tool, _) in rules.iter().filter(|(_, rule)| **rule != Rule::Allow) {
        match tool.to_lowercase().replace(['-', '_'], "").as_str() {
            "bash" | "shell" => withheld.extend([ToolKind::Shell]),
            "edit" | "write" => withheld.extend([ToolKind::Edit]),
            "web" | "webfetch" | "websearch" => withheld.extend([ToolKind::Web]),
            "read" | "*" => limit = Permissions::None,
            // No turn has the tools that wait for a person.
            "question" | "planenter" | "planexit" => {}
            _ => {
                let problem =
                    "cannot be enforced; the tools that can be denied are bash, edit, webfetch and read";
                return Err(ApiError::invalid_param(format!("agent_profile.permissions.{tool}"), problem));
            }
        }
    }
    Ok((limit, withheld))
}

fn preamble(prompts: [Option<String>; 2], rest: Map<String, Value>) -> Option<String> {
    let mut facts = Vec::from_iter(rest.iter().map(|(key, value)| (key.as_str(), describe(value))));
    facts.retain(|(_, text)| !text.is_empty());
    facts.sort_by_key(|(key, _)| {
        (FIRST_KEYS.iter().position(|first| first == key).unwrap_or(usize::MAX), *key)
    });
    let lines = String::from_iter(facts.iter().map(|(key, text)| format!("\n- {key}: {text}")));
    let listing = (!facts.is_empty()).then(|| format!("Agent profile:{lines}"));
    let mut paragraphs = Vec::from_iter(prompts.into_iter().chain([listing]).flatten());
    paragraphs.retain(|text| !text.trim().is_empty());
    paragraphs.dedup();
    Some(paragraphs.join("\n\n")).filter(|text| !text.is_empty())
}

/// `a, b` for a list and `k=v, l=w` for an object. What is nested deeper stays JSON, with its keys sorted.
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
