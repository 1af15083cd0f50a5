//! Writes a request's MCP servers in the forms that CLIs take.

use serde_json::{Value, json};

use crate::config::Env;
use crate::model::{Endpoint, McpServer, Transport};

/// A member of an `mcpServers` object. `encode` writes the server's variables or headers.
pub fn entry(server: &McpServer, encode: impl FnOnce(&Env) -> Value) -> Value {
    match &server.endpoint {
        Endpoint::Stdio { command, args, env } => {
            json!({ "command": command, "args": args, "env": encode(env) })
        }
        Endpoint::Http { url, headers } | Endpoint::Sse { url, headers } => {
            json!({ "url": url, "headers": encode(headers) })
        }
    }
}

/// An item of an `mcpServers` list, as ACP and Droid take it.
pub fn list_item(name: &str, server: &McpServer, encode: impl FnOnce(&Env) -> Value) -> Value {
    let mut item = entry(server, encode);
    item["name"] = name.into();
    if server.transport() != Transport::Stdio {
        item["type"] = json!(server.transport());
    }
    item
}

pub fn pairs(values: &Env, escape: impl Fn(&str) -> String) -> Value {
    values.iter().map(|(name, value)| json!({ "name": name, "value": escape(value) })).collect()
}

/// Some CLIs expand `${NAME}` in a server's settings, with no way to escape it. They expand only once, so this moves
/// each such value to a new variable in `cli_env`, and refers to that variable instead.
pub fn prevent_expansion(values: &Env, cli_env: &mut Env) -> Value {
    let mut values = values.clone();
    for value in values.values_mut().filter(|value| value.contains("${")) {
        let variable = format!("CLI_BRIDGE_LITERAL_{}", cli_env.len());
        let literal = std::mem::replace(value, format!("${{{variable}}}"));
        cli_env.insert(variable, literal);
    }
    json!(values)
}
