//! A thread's settings. They go with the request that opens it, and never into the user's own.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::since;
use crate::harness::description::MAX_RESULT_BYTES;
use crate::harness::{FUNCTION_SERVER, Launch};
use crate::model::{Endpoint, McpServer, Permissions};

const SANDBOX_PROFILE: &str = "cli_bridge";
/// `npx` may have to download a server first.
const MCP_STARTUP_SECONDS: u32 = 60;

/// Features that are off with limited tools. Each runs a command, reaches the network, or starts an agent that could.
const UNSAFE_FEATURES: &str = "apps browser_use computer_use hooks image_generation memories multi_agent \
                                  multi_agent_v2 plugins shell_snapshot skill_mcp_dependency_install sleep_tool \
                                  tool_suggest";

/// For `thread/start` and `thread/resume`. `own_servers` are in the settings of the user or the project.
pub fn params(launch: &Launch, private_dir: &Path, own_servers: &BTreeSet<String>) -> Value {
    let asks = launch.tools.asks();
    let mut params = json!({ "cwd": launch.cwd.to_string_lossy(), "approvalPolicy": "never" });
    let mut config = Map::new();
    let mut set = |key: &str, value: Value| drop(config.insert(key.to_owned(), value));
    set("tools.experimental_request_user_input.enabled", asks.into());
    if asks {
        // The user's settings may name a model as the reviewer.
        (params["approvalPolicy"], params["approvalsReviewer"]) = ("untrusted".into(), "user".into());
        set("features.default_mode_request_user_input", true.into());
        // Otherwise the model could type any command into a shell that was approved. A recent Codex ignores the
        // second switch, and an older one lacks the first.
        set("features.unified_exec_tty", false.into());
        set("features.unified_exec", false.into());
    }
    // With a goal, Codex starts turn after turn that nobody asked for.
    set("features.goals", false.into());

    let mut servers = Map::new();
    for (name, server) in &launch.tools.mcp {
        // Servers of one name are merged, which would send the user's headers to the request's URL.
        let mut name = name.clone();
        while own_servers.contains(&name) || servers.contains_key(&name) {
            name.push('_');
        }
        servers.insert(name, mcp_server(server));
    }
    if launch.tools.is_limited() {
        servers.extend(own_servers.iter().map(|name| (name.clone(), json!({ "enabled": false }))));
        UNSAFE_FEATURES.split(' ').for_each(|feature| set(&format!("features.{feature}"), false.into()));
        if !launch.is_before(since::AGENTS_SWITCH) {
            set("agents.enabled", false.into());
        }
        set("notify", json!([]));
        set("web_search", "disabled".into());
    }
    if let Some(search) = &launch.tools.web_search {
        set("web_search", if search.is_cache_only { "cached" } else { "live" }.into());
        if !search.allowed_domains.is_empty() {
            set("tools.web_search.allowed_domains", json!(search.allowed_domains));
        }
    }
    // A plain chat has nothing to confine, and this sandbox cannot start in every container.
    if launch.tools.is_limited() && !launch.is_plain_chat && !asks {
        // Codex reads files through its shell. A command that the user's rules allow would leave a plain read-only
        // sandbox, but never one that also hides a path.
        params["permissions"] = SANDBOX_PROFILE.into();
        let paths = json!({ ":root": "read", private_dir.to_string_lossy(): "deny" });
        set(&format!("permissions.{SANDBOX_PROFILE}.filesystem"), paths);
    } else {
        // An agent's turn lifts this sandbox. A thread opened writable would mark its repository as trusted in the
        // user's settings.
        params["sandbox"] = "read-only".into();
    }
    if launch.tools.permissions == Permissions::None {
        set("features.shell_tool", false.into());
        set("features.view_image", false.into());
        if !launch.is_before(since::EXCLUDED_NAMESPACES) {
            set("features.code_mode.excluded_tool_namespaces", json!(["functions"]));
        }
    }
    if launch.tools.has_functions() {
        // By default most models can call functions only from JavaScript, which stops waiting after 30 s.
        if !launch.is_before(since::DIRECT_NAMESPACES) {
            set("features.code_mode.direct_only_tool_namespaces", json!([FUNCTION_SERVER]));
        }
        set("tool_output_token_limit", MAX_RESULT_BYTES.into());
    }
    set("mcp_servers", servers.into());
    params["config"] = config.into();
    params
}

fn mcp_server(server: &McpServer) -> Value {
    let mut entry = match &server.endpoint {
        Endpoint::Stdio { command, args, env } => json!({ "command": command, "args": args, "env": env }),
        Endpoint::Http { url, headers } | Endpoint::Sse { url, headers } => {
            json!({ "url": url, "http_headers": headers })
        }
    };
    // Unless it is required, a slow server misses the first turn, and a dead one goes unnoticed.
    entry["required"] = true.into();
    entry["startup_timeout_sec"] = MCP_STARTUP_SECONDS.into();
    // By default the model is told only that the server exists.
    entry["omit_tools_from"] = json!(["deferred", "code_mode"]);
    entry["default_tools_approval_mode"] = "approve".into();
    entry["tool_timeout_sec"] = server.timeout_or_default().as_secs_f64().into();
    entry
}
