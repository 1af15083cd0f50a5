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
fn a_list_of_servers_works_and_its_secrets_reach_only_the_servers() {
    let Some((bridge, model)) = start("") else { return };
    let server = McpServer::start("http");
    let mut entry = server.entry("SECRET-header");
    entry["name"] = "a".into();
    let profile = json!({ "mcpServers": [entry, "only-named"], "deploy": { "token": "SECRET-other" } });
    bridge.chat("claude", "hi").session("s").with("agent_profile", profile).send().answer();
    assert!(model.has_seen("mcpServers: only-named") && !model.has_seen("SECRET"));
    let shown = json!([{ "name": "a", "url": "***", "headers": { "X-Token": "***" } }, "only-named"]);
    let mut listed = bridge.get("/v1/sessions").body["data"][0]["agentProfile"].take();
    listed["mcpServers"][0].as_object_mut().unwrap().remove("type");
    assert_eq!(listed, json!({ "mcpServers": shown, "deploy": { "token": "***" } }));
    assert_eq!(
        bridge.chat("claude", "@@every reveal").session("s").send().answer(),
        "result: <SECRET-header>"
    );
}

#[test]
fn what_is_no_secret_is_told_and_shown_under_any_key() {
    let Some((bridge, model)) = start("") else { return };
    let profile = json!({ "name": "Reviewer: strict", "skills": ["C#", "Run tests; never push"], "tone": { "author": "terse" } });
    bridge.chat("claude", "hi").session("s").with("agent_profile", profile.clone()).send().answer();
    let lines = r"- skills: C#, Run tests; never push\n- name: Reviewer: strict\n- tone: author=terse";
    assert!(model.has_seen(lines));
    assert_eq!(bridge.get("/v1/sessions").body["data"][0]["agentProfile"], profile);
}

#[test]
fn a_secret_in_a_stored_preamble_is_told_no_more() {
    let Some((mut bridge, model)) = start("[harnesses.codex]") else { return };
    let servers = json!([{ "name": "a", "command": "c", "env": { "KEY": "SECRET" } }]);
    let leaked = format!("Agent profile:\n- mcpServers: {}", servers[0]);
    let sessions = [("claude", "leaked", false), ("codex", "leaked", false), ("codex", "sound", true)];
    for (harness, name, is_sound) in sessions {
        let profile = json!({ "systemPrompt": if is_sound { "Be brief." } else { &leaked } });
        bridge.chat(harness, "MARK-before").session(name).with("agent_profile", profile).send().answer();
    }
    assert!(model.has_seen("SECRET"));

    // The profiles as schema 9 has them. The workers live on, as in an upgrade.
    bridge.crash();
    let sql = "UPDATE sessions SET profile = json_set(profile, '$.preamble', profile ->> '$.document.systemPrompt');";
    bridge.setup.database().execute_batch(sql).unwrap();
    let sql = "UPDATE sessions SET profile = json_set(profile, '$.document', json(?)) WHERE name = 'leaked'";
    bridge.setup.database().execute(sql, [json!({ "mcpServers": servers }).to_string()]).unwrap();
    bridge.restart();
    assert!(!bridge.get("/v1/sessions").text.contains("SECRET"));
    for (harness, name, is_sound) in sessions {
        for is_resumed in [is_sound, true] {
            let reply = bridge.chat(harness, "@@recall").session(name).send();
            assert_eq!(
                (reply.answer(), reply.resumed()),
                ("recall: MARK-before", is_resumed),
                "{harness} {name}"
            );
            assert!(!model.last_request().to_string().contains("SECRET"), "{harness} {name}");
        }
    }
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
        .with("agent_profile", json!({ "permissions": { "edit": "deny", "webfetch": "deny" } }))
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
