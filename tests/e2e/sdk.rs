//! The official `openai` package for Python, against the real claude.

use std::process::Command;

use crate::support::{Model, Setup, installed, test_tool};

#[test]
fn the_openai_sdk_works_unchanged() {
    let (Some(python), Some(model)) = (installed("python/bin/python"), Model::start()) else { return };
    let Some(setup) = model.behind_claude(Setup::new("[http]\nheartbeat_ms = 50\nbearer = 'sesame'")) else {
        return;
    };
    let bridge = setup
        .env("BRIDGE_BACKENDS", "claude,sh,echo,openai")
        .env("OPENAI_BASE_URL", format!("{}/v1", model.url));
    let bridge = bridge.env("OPENAI_API_KEY", "dummy").start();
    let padding = Setup::new("[http]\nheartbeat_ms = 10\npad_json_after_ms = 10").start();
    let mut command = Command::new(python);
    command.arg(test_tool("openai_client.py")).env_clear().env("OPENAI_API_KEY", "sesame");
    command.env("BRIDGE", &bridge.url).env("PADDING_BRIDGE", &padding.url).env("MODEL_SERVER", &model.url);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(bridge.prompts(), ["exit 1"], "the SDK must not repeat a turn that failed");
}
