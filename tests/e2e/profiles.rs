//! `agent_profile` and the precedence of MCP servers, on the real CLIs.

use serde_json::{Value, json};

use crate::support::{Bridge, McpServer, Model, Setup};

fn start(settings: &str) -> Option<(Bridge, Model)> {
    let model = Model::start()?;
    Some((model.behind_tuis(Setup::new(settings))?.start(), model))
}

#[test]
fn a_profile_is_stored_whole_and_outlives_the_daemon_and_the_worker() {
    let Some((mut bridge, model)) = start("[harnesses.codex]") else { return };
    let profile = json!({
        "name": "local-coder",
        "prompt": { "systemPrompt": "Be surgical. No placeholder logic." },
        "skills": ["critical-audit"],
        "model": { "reasoningEffort": "high" },
        "metadata": { "kept": [1, { "as": "it is" }] },
    });
    let cwd = bridge.setup.path("");
    let turn =
        |bridge: &Bridge| bridge.chat("codex/gpt-5.4-mini", "inspect the repo").with("session_id", "local");
    turn(&bridge).with("cwd", cwd.to_str()).with("agent_profile", profile.clone()).send().answer();
    let preamble =
        "Be surgical. No placeholder logic.\n\nAgent profile:\n- skills: critical-audit\n- name: local-coder";
    let times_told = || model.last_request().to_string().matches(&json!(preamble).to_string()).count();
    assert_eq!((times_told(), &model.last_request()["reasoning"]["effort"]), (1, &json!("high")));

    bridge.power_off();
    bridge.restart();
    assert_eq!(bridge.get("/v1/sessions").body["data"][0]["agentProfile"], profile);
    turn(&bridge).with("effort", "low").send().answer();
    assert_eq!((times_told(), &model.last_request()["reasoning"]["effort"]), (1, &json!("low")));
}

#[test]
fn the_body_beats_the_header_which_beats_the_profile() {
    let Some((bridge, _model)) = start("") else { return };
    let server = McpServer::start("http");
    let servers = |source: &str, names: &str| -> Value {
        names.chars().map(|name| (name.to_string(), server.entry(&format!("{name} of {source}")))).collect()
    };
    let mut body = servers("body", "a");
    body["d"] = json!({ "enabled": false });
    let turn = || bridge.chat("claude", "@@every reveal").session("s");
    let first = turn()
        .with("agent_profile", json!({ "mcp": servers("profile", "abcd") }))
        .header("X-Mcp-Config", json!({ "mcpServers": servers("header", "ab") }))
        .with("mcp", json!({ "mcpServers": body }));
    assert_eq!(first.send().answer(), "result: <a of body> <b of header> <c of profile>");
    assert_eq!(turn().send().answer(), "result: <a of profile> <b of profile> <c of profile> <d of profile>");

    let listed = bridge.get("/v1/sessions");
    assert_eq!(listed.body["data"][0]["agentProfile"]["mcp"]["a"]["headers"], json!({ "X-Token": "***" }));
    assert!(!bridge.setup.read("log").contains("of profile"));
    assert!(turn().with("agent_profile", json!({})).send().answer().starts_with("no such tool"));
}

#[test]
fn a_profile_lowers_permissions_for_its_whole_session_and_never_raises_them() {
    let Some((bridge, model)) = start("[harnesses.reader]\nkind = 'claude'\npermissions = 'read-only'")
    else {
        return;
    };
    for raising in [json!("full"), json!({ "bash": "allow", "webfetch": "deny" })] {
        bridge.chat("reader", "hi").with("agent_profile", json!({ "permissions": raising })).send().answer();
        assert_eq!(model.last_tools(), ["glob", "grep", "read"]);
    }
    let turn = || bridge.chat("claude", "hi").session("s");
    turn()
        .with("agent_profile", json!({ "permissions": { "edit": "ask", "webfetch": "deny" } }))
        .send()
        .answer();
    turn().send().answer();
    assert_eq!(model.last_tools(), ["bash", "glob", "grep", "read"]);
}

#[test]
fn codex_keeps_the_users_own_server_and_its_headers_apart_from_one_of_the_same_name() {
    let Some((bridge, model)) = start("[harnesses.codex]") else { return };
    let server = McpServer::start("http");
    let url = &server.entry("")["url"];
    let own = format!("[mcp_servers.a]\nurl = {url}\nenabled = false\nhttp_headers = {{ X-Token = 'own' }}");
    bridge.setup.write(".codex/config.toml", &format!("{}\n{own}", model.codex_settings()));
    let reply = bridge
        .chat("codex", "@@every reveal")
        .with("mcp", json!({ "mcpServers": { "a": { "url": url } } }))
        .send();
    assert!(reply.answer().contains("<None>"), "{}", reply.answer());
}
