//! Parses chat requests, which also covers what `http::request` does for every dialect.

use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::{Map, Value, json};

use crate::config::Settings;
use crate::harness::Catalog;
use crate::http::error::Result;
use crate::http::request::Backends;
use crate::model::profile::{Profile, masked};
use crate::model::{Image, Part, Request};
use crate::runs::{Submission, Work};
use crate::upstream::Upstreams;

/// A plain request, with `fields` laid over it.
fn parse(fields: Value, headers: &[(&str, &str)]) -> Result<Submission> {
    let mut body =
        json!({ "model": "claude-code/sonnet", "messages": [{ "role": "user", "content": "hi" }] });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let settings = Settings::of("[providers.local]\nbase_url = 'http://localhost'", "", &[]).unwrap();
    let (catalog, upstreams) =
        (Catalog::new(settings.harnesses).unwrap(), Upstreams::new(settings.upstreams, settings.health));
    let backends =
        Backends { catalog: Arc::new(catalog), upstreams: Arc::new(upstreams), key: None, connection: None };
    super::request::parse(&backends, &HeaderMap::from_iter(headers), body.to_string().as_bytes())
        .map(|chat| chat.submission)
}

impl Submission {
    fn request(&self) -> Request {
        let Work::Cli { request, .. } = &self.work else { panic!("it is for an upstream") };
        *request.clone()
    }
}

fn digest(fields: Value) -> String {
    parse(fields, &[]).unwrap().digest
}

fn saying(content: Value) -> Value {
    json!({ "messages": [{ "role": "user", "content": content }] })
}

#[test]
fn the_digest_is_the_one_that_clients_compute() {
    let known = "sha256:e083ce404f86e61841f4913940551a7ba1923358d0690b4e60daf213783f156b";
    assert_eq!(digest(json!({ "session_id": "s1" })), known);
    assert_eq!(digest(json!({ "resume_id": "s1" })), known);
    assert_eq!(parse(json!({}), &[("X-Session-Id", "s1")]).unwrap().digest, known);
}

#[test]
fn the_digest_covers_what_runs_and_not_how_it_is_delivered() {
    let plain = digest(json!({}));
    let delivery =
        json!({ "stream": true, "run_id": "r", "stream_options": {}, "user": "u", "cwd": null, "stop": "" });
    assert_eq!(digest(delivery), plain);
    for change in [
        json!({ "model": "claude-code/opus" }),
        json!({ "cwd": "/srv" }),
        json!({ "reasoning_effort": "low" }),
        json!({ "mode": "hosted-safe" }),
        json!({ "stop": ["x"] }),
        json!({ "max_completion_tokens": 9 }),
        json!({ "metadata": { "a": 1 } }),
        saying(json!("hi ")),
    ] {
        assert_ne!(digest(change.clone()), plain, "{change}");
    }
}

#[test]
fn what_would_change_the_answer_is_refused_by_name() {
    let server = |entry: Value| json!({ "mcp": { "mcpServers": { "a": entry } } });
    let schema =
        |it: Value| json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": it } } });
    let tools = |list: Value| json!({ "tools": Vec::from_iter(list.as_array().unwrap().iter().map(|it| json!({ "function": it }))) });
    let image = |url| saying(json!([{ "type": "image_url", "image_url": { "url": url } }]));
    for (fields, param) in [
        (json!({ "n": 2 }), "n"),
        (json!({ "functions": [{ "name": "f" }] }), "functions"),
        (json!({ "tools": [{ "type": "custom" }] }), "tools[0]"),
        (tools(json!([{ "name": "a\nb" }])), "tools[0]"),
        (tools(json!([{ "name": 1 }])), "tools[0].function.name"),
        (tools(json!([{ "name": "f" }, { "name": "f" }])), "tools[1]"),
        (tools(json!([{ "name": "f", "parameters": { "type": "string" } }])), "tools[0]"),
        (tools(json!([{ "name": "f", "strict": true, "parameters": { "required": 1 } }])), "tools[0]"),
        (tools((0..513).map(|it| json!({ "name": format!("f{it}") })).collect()), "tools"),
        (json!({ "model": "echo", "tools": [{ "function": { "name": "f" } }] }), "tools"),
        (json!({ "tool_choice": { "function": { "name": "f" } } }), "tool_choice"),
        (json!({ "tool_choice": "required" }), "tool_choice"),
        (json!({ "tool_choice": { "type": "function" } }), "tool_choice"),
        (json!({ "model": "amp", "builtin_tools": false }), "builtin_tools"),
        (json!({ "response_format": { "type": "xml" } }), "response_format.type"),
        (json!({ "response_format": { "type": "json_object" }, "stop": "}" }), "stop"),
        (schema(json!(null)), "response_format.json_schema.schema"),
        (schema(json!({ "type": "text" })), "response_format.json_schema.schema"),
        (schema(json!({ "$ref": "file:///schema.json" })), "response_format.json_schema.schema"),
        (json!({ "mcp": { "a": { "command": "c" } } }), "mcp.a"),
        (json!({ "mcp": { "mcpServers": { "a b": { "command": "c" } } } }), "mcp.mcpServers"),
        (server(json!({})), "mcp.mcpServers.a"),
        (server(json!({ "command": "c", "url": "http://h" })), "mcp.mcpServers.a"),
        (server(json!({ "command": "c", "cwd": "/" })), "mcp.mcpServers.a.cwd"),
        (server(json!({ "command": "c", "env": { "PORT": 1 } })), "mcp.mcpServers.a.env.PORT"),
        (server(json!({ "type": "ws", "url": "http://h" })), "mcp.mcpServers.a"),
        (server(json!({ "url": "file:///etc/passwd" })), "mcp.mcpServers.a"),
        (server(json!({ "url": "http://h/${KEY}" })), "mcp.mcpServers.a"),
        (server(json!({ "url": "http://h", "headers": { "A": "b\nC: d" } })), "mcp.mcpServers.a"),
        (json!({ "agent_profile": "coder" }), "agent_profile"),
        (json!({ "agent_profile": { "mcp": { "a": {} } } }), "agent_profile.mcp.a"),
        (
            json!({ "agent_profile": { "prompt": { "systemPrompt": 1 } } }),
            "agent_profile.prompt.systemPrompt",
        ),
        (json!({ "agent_profile": { "permissions": { "task": "deny" } } }), "agent_profile.permissions.task"),
        (
            json!({ "agent_profile": { "permissions": { "bash": { "rm": "deny" } } } }),
            "agent_profile.permissions.bash",
        ),
        (json!({ "agent_profile": { "mcpServers": [{ "command": "c" }] } }), "agent_profile.mcpServers[0]"),
        (json!({ "agent_profile": { "mcpServers": ["a", "https://h"] } }), "agent_profile.mcpServers[1]"),
        (
            json!({ "agent_profile": { "mcp": vec![json!({ "name": "a", "command": "c" }); 2] } }),
            "agent_profile.mcp[1]",
        ),
        (json!({ "model": "pi/--help" }), "model"),
        (json!({ "mode": "hosted-sandboxed" }), "mode"),
        (json!({ "execution": { "netJail": {} } }), "execution.netJail"),
        (json!({ "effort": "huge" }), "effort"),
        (json!({ "cwd": "project" }), "cwd"),
        (json!({ "run_id": "a b" }), "run_id"),
        (json!({ "session_id": "a\nb" }), "session_id"),
        (json!({ "messages": [{ "role": "robot" }] }), "messages[0].role"),
        (saying(json!(" \n")), "messages"),
        (saying(json!([{ "type": "input_audio" }])), "messages[0].content[0].type"),
        (image("file:///etc/passwd"), "messages[0].content"),
        (image("data:image/png;base64,%%"), "messages[0].content"),
        (image("data:application/pdf;base64,aGk="), "messages[0].content"),
        (saying(json!([{ "type": "file", "file": { "file_id": "file-1" } }])), "messages[0].content"),
        (saying(json!([{ "type": "file", "file": { "file_data": "UEsDBAD/" } }])), "messages[0].content"),
    ] {
        let error = parse(fields.clone(), &[]).err().unwrap_or_else(|| panic!("{fields} was taken"));
        assert_eq!(json!(error.body)["param"], param, "{fields}");
    }
}

#[test]
fn a_body_of_countless_values_is_refused_but_text_that_looks_like_one_is_not() {
    let many = json!(vec![json!({ "a": "\\\"" }); 100_000]);
    let error = parse(json!({ "ignored": many }), &[]).err().unwrap();
    assert_eq!(json!(error.body)["code"], "request_too_large");
    assert!(parse(saying(json!(many.to_string())), &[]).is_ok());
}

#[test]
fn the_harmless_defaults_that_clients_send_are_taken() {
    let fields = json!({
        "n": 1, "tools": [], "tool_choice": "auto", "response_format": { "type": "text" }, "logprobs": false,
        "top_p": 1, "session_id": "", "effort": null, "model": " bridge/Claude/default ", "never_heard_of": 1,
    });
    let submission = parse(fields, &[]).unwrap();
    assert_eq!(
        (submission.work.name(), submission.request().model, submission.session_name),
        ("claude", None, None)
    );
}

#[test]
fn mcp_servers_count_the_same_from_the_header_and_in_each_spelling() {
    let config = |entry: Value| json!({ "mcpServers": { "a": entry } });
    let plain = config(json!({ "url": "https://h/mcp" }));
    let in_body = parse(json!({ "mcp": plain }), &[]).unwrap();
    assert_eq!(parse(json!({}), &[("X-Mcp-Config", &plain.to_string())]).unwrap().digest, in_body.digest);
    for entry in [
        json!({ "type": "streamable-http", "url": " https://h/mcp\n", "description": "mine" }),
        json!({ "transport": "HTTP", "url": "https://h/mcp", "enabled": true, "headers": null, "args": [] }),
    ] {
        assert_eq!(parse(json!({ "mcp": config(entry) }), &[]).unwrap().request().mcp, in_body.request().mcp);
    }
    let error = parse(json!({}), &[("X-Mcp-Config", "{oops")]).err().unwrap();
    assert_eq!(json!(error.body)["param"], "X-Mcp-Config");
}

#[test]
fn the_preamble_has_one_order_and_no_secret() {
    let profile = json!({
        "version": 2, "tags": [], "metadata": { "request": 1 }, "description": null,
        "permissions": { "webfetch": "allow", "bash": "allow" },
        "resources": { "files": [{ "path": "a", "mode": 1 }] },
        "mcpServers": ["github"],
        "mcp": { "a": { "command": "c", "env": { "KEY": "secret" } } },
        "skills": ["audit", "test"],
        "prompt": { "systemPrompt": "Be brief.", "instructions": "Use tabs." },
    });
    let preamble = "Be brief.\n\nAgent profile:\n- skills: audit, test\n- mcpServers: github\n\
                    - resources: files=[{\"mode\":1,\"path\":\"a\"}]\n- permissions: bash=allow, webfetch=allow\n\
                    - prompt: instructions=Use tabs.\n- version: 2";
    let compiled = parse(json!({ "agent_profile": profile }), &[]).unwrap().request().profile.unwrap();
    assert_eq!((compiled.preamble().as_deref(), json!(compiled.document)), (Some(preamble), profile));
}

#[test]
fn a_secret_is_never_told_shown_or_quoted_wherever_it_is() {
    let servers = [
        json!({ "command": "c", "env": { "KEY": "SECRET" } }),
        json!({ "command": "c SECRET", "args": ["--token", "SECRET"], "metadata": "SECRET" }),
        json!({ "url": "https://me:SECRET@h/SECRET?key=SECRET", "headers": { "Key": "SECRET" } }),
        json!({ "command": "c", "env": ["KEY=SECRET", "SECRET", { "name": "KEY", "value": "SECRET" }] }),
        json!({ "command": "c", "env": "KEY=SECRET" }),
        json!({ "command": "c", "env": { "KEY=SECRET": "" } }),
        json!({ "command": "c", "env": { "KEY=SECRET": null } }),
        json!({ "command": "c", "args": "x, expected SECRET" }),
        json!({ "command": "c", "environment": { "KEY": "SECRET" }, "KEY=SECRET": 1 }),
        json!({ "url": "https://h", "headers": { "Authorization: SECRET": "" } }),
        json!({ "apiKey": "SECRET" }),
        json!("https://h/SECRET"),
        json!("npx server --token SECRET"),
        json!("me:SECRET@h"),
    ];
    let keys =
        "mcp mcpServers mcp_servers MCPServers servers tools skills resources subagents metadata model hooks";
    for server in servers {
        let mut listed = server.clone();
        listed.as_object_mut().map(|server| server.insert("name".into(), "a".into()));
        let (by_name, list) = (json!({ "a": server }), json!([listed]));
        for value in [json!({ "mcpServers": by_name }), json!({ "mcpServers": list }), by_name, list, server]
        {
            let refusal = |fields, headers: &[(&'static str, &str)]| {
                parse(fields, headers).err().map(|error| json!(error.body))
            };
            let mut said = vec![
                json!(refusal(json!({ "mcp": value }), &[])),
                json!(refusal(json!({}), &[("X-Mcp-Config", value.to_string().as_str())])),
                json!(refusal(json!({ "agent_profile": value.to_string() }), &[])),
            ];
            for key in keys.split(' ') {
                let profile =
                    Profile { document: Map::from_iter([(key.into(), value.clone())]), ..Profile::default() };
                let refused = refusal(json!({ "agent_profile": profile.document }), &[]);
                said.push(json!([key, refused, profile.preamble(), masked(&profile.document)]));
            }
            said.retain(|said| said.to_string().contains("SECRET"));
            assert_eq!(json!(said), json!([]), "{value}");
        }
    }
}

#[test]
fn each_spelling_of_an_image_gives_the_same_part() {
    let expected = [Part::Image(Image::Base64 { media_type: "image/png".into(), data: "AAAAAA==".into() })];
    for part in [
        json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AAAAAA==", "detail": "low" } }),
        json!({ "type": "input_image", "image_url": "data:image/png;base64,AAAA\nAA==\n" }),
        json!({ "type": "image", "image": "AAAAAA==", "mediaType": "image/png" }),
    ] {
        assert_eq!(parse(saying(json!([part])), &[]).unwrap().request().messages[0].parts, expected);
    }
}
