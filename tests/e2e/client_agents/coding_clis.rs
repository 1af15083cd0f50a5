use base64::prelude::*;
use serde_json::json;

use super::{Client, call, script};
use crate::support::{McpServer, PDF};

/// Appends a line each time that it runs.
const COUNT: &str = "echo ran >>count; echo the-output";

fn claude_recipe(it: &Client) -> String {
    it.recipe("claude-code", (it.harness != "claude").then(|| it.model_id()))
}

pub fn claude_code(it: &mut Client) {
    let (recipe, mut seen) = (claude_recipe(it), 0);
    let ask = |more: &str, prompt: &str| {
        it.ask(&recipe, &format!("--print --allowedTools=Bash,Read,Agent {more}"), prompt)
    };
    let pdf = it.write("project/one.pdf", PDF);
    let steps = [
        call("Bash", json!({ "command": COUNT })),
        call("Read", json!({ "file_path": pdf })),
        "say read it".into(),
    ];
    assert_eq!(ask("", &script(&steps)).trim(), "read it");
    assert_eq!((it.read("project/count"), it.runs(&mut seen)), ("ran\n".into(), "+--".into()));
    let request = it.model.last_request().to_string();
    let expected = if it.harness == "claude" { &BASE64_STANDARD.encode(PDF) } else { "PDF was left out" };
    assert!(request.contains("the-output") && request.contains(expected), "{request}");

    let task = script(&[call("Bash", json!({ "command": "echo ran >>sub-agent" })), "say MARK-sub".into()]);
    let agent = json!({ "description": "Count", "subagent_type": "general-purpose", "prompt": task, "run_in_background": false });
    assert!(ask("--continue", &script(&[call("Agent", agent)])).contains("MARK-sub"));
    assert_eq!((it.read("project/sub-agent"), it.runs(&mut seen)), ("ran\n".into(), "-+--".into()));

    ask("--continue", "/compact @@say <summary>MARK-summary</summary>");
    // It takes the PDF out of the history that it asks to have summarised.
    assert_eq!(it.runs(&mut seen), "+");
    assert!(ask("--continue", "@@recall").contains("MARK-summary"));
    assert!(!it.model.last_request().to_string().contains("the-output"));
    assert_eq!((it.read("project/count"), it.runs(&mut seen)), ("ran\n".into(), "+".into()));
    it.check_that_the_cli_was_a_bare_model();
}

pub fn claude_code_loads_a_tool_and_searches(it: &mut Client) {
    let steps = [
        call("ToolSearch", json!({ "query": "select:WebSearch", "max_results": 1 })),
        call(
            "call_loaded_tool",
            json!({ "name": "WebSearch", "arguments": { "query": "@@say MARK-found" } }),
        ),
        "say searched".into(),
    ];
    assert_eq!(
        it.ask(&claude_recipe(it), "--print --allowedTools=WebSearch", &script(&steps)).trim(),
        "searched"
    );
    assert_eq!(it.runs(&mut 0), "+-+-");
    let requests = it.model.requests();
    assert!(
        requests[1].to_string().contains("allowed_domains"),
        "the model lacks the loaded schema: {}",
        requests[1]
    );
    assert!(
        requests[2]["tools"].to_string().to_lowercase().replace('_', "").contains("websearch"),
        "{}",
        requests[2]
    );
    assert!(requests[3].to_string().contains(r"\n\nMARK-found"), "{}", requests[3]);
}

const CODEX: &str = "exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox";
const PATCH: &str = "*** Begin Patch\n*** Add File: new.txt\n+hello \"there\"\n*** End Patch\n";

/// Over Codex this is its default model, which calls every tool from JavaScript.
pub fn codex(it: &mut Client) {
    let (recipe, mut seen) = (it.recipe("codex", (it.harness != "codex").then(|| it.model_id())), 0);
    let steps = if it.harness == "codex" {
        let exec = |code: String| call("client.exec", json!({ "input": code }));
        let run = format!("text((await tools.exec_command({})).output)", json!({ "cmd": COUNT }));
        [exec(run), exec(format!("await tools.apply_patch({})", json!(PATCH))), "say patched".into()]
    } else {
        let exec = |command: &str| call("exec_command", json!({ "cmd": command }));
        [exec(COUNT), exec(&format!("apply_patch <<'END'\n{PATCH}END\n")), "say patched".into()]
    };
    assert_eq!(
        it.ask(&recipe, &format!("{CODEX} -"), &format!("MARK-one {}", script(&steps))).trim(),
        "patched"
    );
    assert_eq!((it.read("project/new.txt"), it.runs(&mut seen)), ("hello \"there\"\n".into(), "+--".into()));
    assert_eq!(it.ask(&recipe, &format!("{CODEX} resume --last -"), "@@recall").trim(), "recall: MARK-one");
    assert_eq!((it.read("project/count"), it.runs(&mut seen)), ("ran\n".into(), "-".into()));
    if it.harness == "codex" {
        let task = json!({ "task_name": "helper", "message": "@@say MARK-sub", "fork_turns": "none" });
        let steps = [
            call("client.collaboration__spawn_agent", task),
            call("client.collaboration__wait_agent", json!({})),
            "say joined".into(),
        ];
        assert_eq!(it.ask(&recipe, &format!("{CODEX} -"), &script(&steps)).trim(), "joined");
        assert_eq!(it.runs(&mut seen).matches('+').count(), 2);
        assert!(
            it.model.last_request().to_string().contains("[from the agent /root/helper]"),
            "{}",
            it.model.last_request()
        );
    }
    it.check_that_the_cli_was_a_bare_model();
}

/// For this model, Codex has `apply_patch` as a custom tool, and loads an MCP server's tools by a search.
pub fn codex_with_native_tools(it: &mut Client) {
    if it.harness != "codex" {
        it.add_settings("[models.'gpt-5.5']\ntarget = 'claude/sonnet'");
    }
    let server = McpServer::start("http");
    let own = format!(
        "[mcp_servers.own]\nurl = {}\nrequired = true\nhttp_headers.x-token = 'the-secret'",
        server.entry("")["url"]
    );
    it.write(".codex/config.toml", own);
    let steps = [
        call("client.exec_command", json!({ "cmd": COUNT })),
        call("client.apply_patch", json!({ "input": PATCH })),
        call("tool_search", json!({ "query": "secret" })),
        call("call_loaded_tool", json!({ "namespace": "mcp__own", "name": "reveal", "arguments": {} })),
        "say patched".into(),
    ];
    assert_eq!(
        it.ask(&it.recipe("codex", Some("gpt-5.5")), &format!("{CODEX} -"), &script(&steps)).trim(),
        "patched"
    );
    assert_eq!(
        [it.read("project/count"), it.read("project/new.txt"), it.runs(&mut 0)],
        ["ran\n", "hello \"there\"\n", "+----"]
    );
    let request = it.model.last_request().to_string();
    assert!(
        request.contains("`reveal` and the namespace `mcp__own`") && request.contains("<the-secret>"),
        "{request}"
    );
}

/// As after its first start with a network.
fn prepare_opencode(it: &Client) {
    it.write(".config/opencode/node_modules/.keep", "");
    let installed = json!({ "packages": { "": { "dependencies": { "@opencode-ai/plugin": "*" } } } });
    it.write(".config/opencode/package-lock.json", installed.to_string());
}

pub fn opencode(it: &mut Client) {
    prepare_opencode(it);
    let (recipe, mut seen) = (it.recipe("opencode", Some(it.model_id())), 0);
    let first = it.ask(
        &recipe,
        "run",
        &format!("MARK-one @@tool bash {}", json!({ "command": COUNT, "description": "Count" })),
    );
    assert!(first.contains("result: the-output"), "{first}");
    let is_for_title =
        |request: &serde_json::Value| request.to_string().contains("You are a title generator");
    assert_eq!(it.model.requests().iter().filter(|request| is_for_title(request)).count(), 1);
    assert_eq!(it.runs(&mut seen).matches('-').count(), 1);

    assert_eq!(it.ask(&recipe, "run --continue", "@@recall").trim(), "recall: MARK-one");
    assert_eq!((it.read("project/count"), it.runs(&mut seen)), ("ran\n".into(), "-".into()));
    assert!(!it.model.last_request().to_string().contains("Generate a title"));
    it.check_that_the_cli_was_a_bare_model();
}

pub fn pi(it: &mut Client) {
    let (recipe, mut seen) = (it.recipe("pi", Some(it.model_id())), 0);
    it.write("project/pixel.png", BASE64_STANDARD.decode(crate::support::PIXEL).unwrap());
    let steps = [
        call("bash", json!({ "command": COUNT })),
        call("read", json!({ "path": "pixel.png" })),
        "say seen".into(),
    ];
    assert_eq!(it.ask(&recipe, "--print", &format!("MARK-one {}", script(&steps))).trim(), "seen");
    assert!(it.model.was_shown_an_image());
    assert_eq!(it.runs(&mut seen), "+--");
    assert_eq!(it.ask(&recipe, "--print --continue", "@@recall").trim(), "recall: MARK-one");
    assert_eq!((it.read("project/count"), it.runs(&mut seen)), ("ran\n".into(), "-".into()));
    it.check_that_the_cli_was_a_bare_model();
}

pub fn an_agent_compacts_when_its_prompt_is_too_long(it: &mut Client) {
    prepare_opencode(it);
    // pi keeps the latest 20,000 tokens as they are.
    it.write(".pi/agent/settings.json", json!({ "compaction": { "keepRecentTokens": 1 } }).to_string());
    let mut seen = 0;
    for (client, first, next, summary_prompt) in [
        ("claude-code", "--print", "--print --continue", "detailed summary"),
        ("opencode", "run --title t", "run --continue", "summar"),
        ("pi", "--print", "--print --continue", "summar"),
    ] {
        let recipe = it.recipe(client, Some(it.model_id()));
        it.ask(&recipe, first, &format!("@@say <summary>{client}</summary>"));
        it.ask(&recipe, next, "@@say two");
        assert_eq!(it.runs(&mut seen), "+-", "{client}");
        let before = it.model.requests().len();
        // opencode exits with the error, although it goes on after it.
        it.ask(&recipe, &format!("{next} || true"), &format!("@@overflow {}", client.replace('-', "")));
        let runs = it.runs(&mut seen);
        assert!(
            runs.starts_with('!') && runs.matches('!').count() == 1 && runs.len() >= 3,
            "{client}: {runs}"
        );
        let count = |index: usize| it.model.requests()[index].to_string().matches(summary_prompt).count();
        assert!(count(before + 1) > count(before), "{client}: {}", it.model.requests()[before + 1]);
    }
}
