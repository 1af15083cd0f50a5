//! Stock clients, unmodified, over the real CLIs. Their scripts are in `tests/tools/clients`.

use std::fs;
use std::process::Command;

use base64::prelude::*;

use crate::support::{Bridge, Model, PIXEL, Setup, installed, passes, test_tool};

const KEY: &str = "sesame";

/// With heartbeats so frequent that each client has to put up with them.
fn start(backends: &str) -> Option<(Model, Bridge)> {
    start_with(backends, "heartbeat_ms = 50")
}

fn start_with(backends: &str, heartbeat: &str) -> Option<(Model, Bridge)> {
    let model = Model::start()?;
    let settings = format!("[http]\n{heartbeat}\nbearer = '{KEY}'");
    let setup = model.behind_tuis(Setup::new(&settings))?;
    let setup = setup.env("OPENAI_BASE_URL", format!("{}/v1", model.url)).env("OPENAI_API_KEY", "dummy");
    let bridge = setup.env("BRIDGE_BACKENDS", backends).start();
    Some((model, bridge))
}

fn client(program: &str, model: &Model, bridge: &Bridge) -> Option<Command> {
    let mut command = Command::new(installed(program)?);
    command.env_clear().env("OPENAI_API_KEY", KEY).env("ANTHROPIC_API_KEY", KEY);
    command.env("BRIDGE", &bridge.url).env("MODEL_SERVER", &model.url);
    Some(command)
}

fn python(script: &str, model: &Model, bridge: &Bridge) -> Option<Command> {
    let mut command = client("python/bin/python", model, bridge)?;
    command.arg(test_tool(&format!("clients/{script}")));
    Some(command)
}

#[test]
fn openai_for_python_chats() {
    let Some((model, bridge)) = start("claude,sh,echo,openai") else { return };
    let Some(mut script) = python("openai_chat.py", &model, &bridge) else { return };
    let padding = Setup::new("[http]\nheartbeat_ms = 10\npad_json_after_ms = 10").start();
    passes(script.env("PADDING_BRIDGE", &padding.url));
    assert_eq!(bridge.prompts(), ["exit 1"], "the SDK must not repeat a turn that failed");
}

#[test]
fn openai_for_python_uses_responses() {
    // This script checks each event's type, and the SDK has none for a keep-alive.
    let Some((model, bridge)) = start_with("claude,echo", "heartbeat_ms = 600000") else { return };
    let Some(mut script) = python("openai_responses.py", &model, &bridge) else { return };
    passes(&mut script);
}

#[test]
fn openai_for_node() {
    let (Some((model, bridge)), Some(modules)) = (start("claude"), installed("node_modules")) else { return };
    let Some(mut node) = client("bin/node", &model, &bridge) else { return };
    passes(node.arg(test_tool("clients/openai_node.cjs")).env("NODE_PATH", modules));
}

#[test]
fn anthropic_for_python() {
    let Some((model, bridge)) = start("claude") else { return };
    let Some(mut script) = python("anthropic_messages.py", &model, &bridge) else { return };
    passes(script.env("PIXEL", PIXEL));
    assert!(model.has_seen(r#""media_type": "image/png""#));
}

#[test]
fn langchain_with_a_codex_model() {
    let Some((model, bridge)) = start("codex") else { return };
    let Some(mut script) = python("langchain_codex.py", &model, &bridge) else { return };
    passes(&mut script);
}

#[test]
fn the_openai_agents_sdk() {
    let Some((model, bridge)) = start("claude") else { return };
    let Some(mut script) = python("agents_sdk.py", &model, &bridge) else { return };
    passes(&mut script);
    assert!(model.has_seen("MARK-expert"), "the agent that took over must have its own instructions");
}

#[test]
fn aider_makes_an_edit() {
    let Some((model, bridge)) = start("claude") else { return };
    let Some(mut aider) = client("aider/bin/aider", &model, &bridge) else { return };
    let project = tempfile::tempdir().unwrap();
    let file = project.path().join("greet.py");
    fs::write(&file, "print('hello')\n").unwrap();
    let edit = "greet.py\n```python\n<<<<<<< SEARCH\nprint('hello')\n=======\nprint('goodbye')\n>>>>>>> REPLACE\n```\n";
    aider.current_dir(&project).env("HOME", project.path()).env("PATH", "/usr/bin:/bin");
    aider.env("OPENAI_API_BASE", format!("{}/v1", bridge.url)).env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    aider.args(["--model", "openai/claude/sonnet", "--edit-format", "diff", "--no-git", "--yes-always"]);
    aider.args([
        "--no-check-update",
        "--no-analytics",
        "--no-show-model-warnings",
        "--no-show-release-notes",
    ]);
    passes(aider.arg("--message").arg(format!("@@b64 {}", BASE64_STANDARD.encode(edit))).arg("greet.py"));
    assert_eq!(fs::read_to_string(file).unwrap(), "print('goodbye')\n");
}
