//! A real ACP agent, set up as `kind = "acp"` against the scripted model.

use serde_json::json;

use crate::support::{Bridge, HELD_TEXT, Model, Setup, installed, text_of};

fn start(permissions: &str) -> Option<(Bridge, Model)> {
    let (program, model) = (installed("node_modules/.bin/opencode")?, Model::start()?);
    let options = json!({ "baseURL": format!("{}/v1", model.url), "apiKey": "dummy" });
    let config = json!({
        "model": "mock/scripted",
        "agent": { "title": { "disable": true } },
        "permission": { "bash": "ask" },
        "provider": { "mock": { "npm": "@ai-sdk/openai-compatible", "options": options, "models": { "scripted": {}, "other": {} } } },
    });
    let settings = format!(
        "[harnesses.oc]\nkind = 'acp'\nbuiltin_tools = true\ncommand = [{program:?}, 'acp']\npermissions = '{permissions}'\n\
         jail.write = ['~/.config/opencode', '~/.local/share/opencode', '~/.local/state/opencode']"
    );
    let setup = Setup::new(&settings).env("OPENCODE_CONFIG_CONTENT", config.to_string());
    for dir in [".config", ".local/share", ".local/state"] {
        setup.write(&format!("{dir}/opencode/.keep"), "");
    }
    Some((
        setup.env("OPENCODE_DISABLE_AUTOUPDATE", "1").env("OPENCODE_DISABLE_MODELS_FETCH", "1").start(),
        model,
    ))
}

#[test]
fn a_conversation_survives_a_crash_a_change_of_model_and_a_reboot() {
    let Some((mut bridge, model)) = start("full") else { return };
    let messages = json!([{ "role": "system", "content": "MARK-system" }, { "role": "user", "content": "MARK-one @@hold" }]);
    let first =
        |bridge: &Bridge| bridge.chat("oc", "").with("messages", messages.clone()).session("s").run("r");
    let mut frames = first(&bridge).stream().events(2);
    bridge.restart();
    model.release();
    frames.extend(first(&bridge).after(2).stream().rest());
    assert_eq!((text_of(&frames).as_str(), model.requests().len()), (HELD_TEXT, 1));

    let shell = bridge.chat("oc/mock/other", "/etc/x\n@@shell echo ran").session("s").send();
    assert_eq!((shell.answer().trim(), &model.last_request()["model"]), ("result: ran", &json!("other")));

    bridge.power_off();
    bridge.restart();
    let resumed = bridge.chat("oc", "@@recall").session("s").send();
    assert_eq!(
        (resumed.answer(), resumed.header("X-Session-Resumed")),
        ("recall: MARK-one MARK-system", "true")
    );
}

#[test]
fn below_full_permissions_a_shell_tool_is_refused() {
    let Some((bridge, _model)) = start("read-only") else { return };
    let home = bridge.setup.path("");
    let frames = bridge.chat("oc", "@@shell touch made").with("cwd", home.to_str()).stream().rest();
    assert!(frames.iter().any(|frame| frame.data["bridge"]["is_error"] == true));
    assert!(!home.join("made").exists());
}
