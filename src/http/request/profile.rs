//! Parses the parts of `agent_profile` that the bridge acts on: MCP servers, effort and permissions.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::mcp::Servers;
use crate::http::error::{ApiError, Result};
use crate::http::extract::without_values;
use crate::model::profile::is_label;
use crate::model::{Permissions, Profile, ToolKind};

const UNNAMED_SERVER: &str = "must be a server's name, or an object with a `name` and a `command` or `url`";

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Rule {
    Allow,
    Ask,
    Deny,
}

pub fn compile(document: Map<String, Value>) -> Result<Profile> {
    let given = |key: &str| document.get(key).filter(|value| !value.is_null());
    let nested = |key: &str, inner: &str| given(key)?.get(inner).filter(|value| !value.is_null());

    for (prompt, path) in
        [(given("systemPrompt"), "systemPrompt"), (nested("prompt", "systemPrompt"), "prompt.systemPrompt")]
    {
        prompt.map(|prompt| read::<String>(prompt, path)).transpose()?;
    }
    let effort =
        nested("model", "reasoningEffort").map(|it| read(it, "model.reasoningEffort")).transpose()?;

    let mut directly_in_mcp = given("mcp").cloned();
    directly_in_mcp.as_mut().and_then(|mcp| mcp.as_object_mut()?.remove("mcpServers"));
    let mut mcp = BTreeMap::new();
    for (value, path) in [
        (given("mcp_servers"), "mcp_servers"),
        (given("mcpServers"), "mcpServers"),
        (nested("mcp", "mcpServers"), "mcp.mcpServers"),
        (directly_in_mcp.as_ref(), "mcp"),
    ] {
        mcp.extend(value.map(|value| servers(value, path)).transpose()?.unwrap_or_default().0);
    }

    let mcp = mcp.into_iter().filter_map(|(name, server)| Some((name, server?))).collect();
    let mut profile = Profile { mcp, effort, ..Profile::default() };
    match given("permissions") {
        None => {}
        Some(rules @ Value::Object(_)) => apply(read(rules, "permissions")?, &mut profile)?,
        Some(level) => profile.permission_limit = read(level, "permissions")?,
    }
    Ok(Profile { document, ..profile })
}

/// Reads an object of servers by name, or a list in which each has a `name`. A bare name in the list starts no
/// server: it is only mentioned in the system prompt.
fn servers(value: &Value, path: &str) -> Result<Servers> {
    let Value::Array(list) = value else { return read(value, path) };
    let mut by_name = Map::new();
    for (index, mut server) in list.iter().cloned().enumerate() {
        let refuse =
            |problem| Err(ApiError::invalid_param(format!("agent_profile.{path}[{index}]"), problem));
        let name = server.as_object_mut().and_then(|server| server.remove("name"));
        match (name.as_ref().and_then(Value::as_str), &server) {
            (_, Value::String(name)) if is_label(name) => {}
            (Some(name), _) if by_name.contains_key(name) => {
                return refuse("has the name of an earlier server");
            }
            (Some(name), _) => drop(by_name.insert(name.into(), server)),
            (None, _) => return refuse(UNNAMED_SERVER),
        }
    }
    read(&Value::Object(by_name), path)
}

fn read<T: DeserializeOwned>(value: &Value, path: &str) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (inner_path, problem) = without_values(&error);
        ApiError::invalid_param(format!("agent_profile.{path}.{inner_path}").trim_end_matches('.'), problem)
    })
}

/// Sets the profile's limits from a rule for each tool.
fn apply(rules: BTreeMap<String, Rule>, profile: &mut Profile) -> Result<()> {
    for (tool, rule) in rules.into_iter().filter(|(_, rule)| *rule != Rule::Allow) {
        let kinds = if rule == Rule::Ask { &mut profile.asked } else { &mut profile.withheld };
        match tool.to_lowercase().replace(['-', '_'], "").as_str() {
            "bash" | "shell" => kinds.extend([ToolKind::Shell]),
            "edit" | "write" => kinds.extend([ToolKind::Edit]),
            "web" | "webfetch" | "websearch" => kinds.extend([ToolKind::Web]),
            "*" if rule == Rule::Ask => {
                profile.permission_limit = profile.permission_limit.min(Permissions::Ask)
            }
            // No CLI asks before it reads, so `ask` can be kept only as a denial.
            "read" | "*" => profile.permission_limit = Permissions::None,
            // These tools only wait for a person.
            "question" | "planenter" | "planexit" => {}
            _ => {
                let problem =
                    "cannot be enforced; the tools that can be denied are bash, edit, webfetch and read";
                return Err(ApiError::invalid_param(format!("agent_profile.permissions.{tool}"), problem));
            }
        }
    }
    Ok(())
}
