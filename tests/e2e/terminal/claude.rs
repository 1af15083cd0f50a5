//! What is particular to the interactive Claude Code.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};

use super::{start_tui, tui};
use crate::support::{Bridge, Client, HELD_TEXT, Model, PATIENCE, Setup, eventually};

fn start(adjust: impl FnOnce(Setup) -> Setup) -> Option<(Bridge, Client, Model)> {
    let model = Model::start()?;
    let bridge = adjust(model.behind_tuis(Setup::new(""))?).start();
    let client = bridge.connect();
    Some((bridge, client, model))
}

fn with_args(bridge: &Bridge, args: Value) -> Value {
    let mut create = tui(bridge, "claude");
    create["args"] = args;
    create
}

#[test]
fn live_text_is_exact_and_a_turns_messages_are_joined() {
    let Some((_bridge, mut client, model)) = start_tui("claude", "") else { return };
    client.send("@@hold");
    assert!(HELD_TEXT.starts_with(client.wait_for_text("w4")["text"].as_str().unwrap()));
    model.release();
    assert_eq!(client.expect("complete")["content"], HELD_TEXT);
    assert_eq!(client.turn("@@narrate echo hi"), "Checking.\n\nresult: hi");
    assert_eq!(client.expect("metadata")["num_steps"], 2);
    for how in ["error", "eof"] {
        assert_eq!(client.turn(&format!("@@waver {how}")), "a b c ");
    }
}

#[test]
fn a_dialog_is_accepted_only_if_the_client_asked_for_it() {
    let Some((bridge, mut client, _model)) = start(|setup| setup.env("ANTHROPIC_API_KEY", "inherited"))
    else {
        return;
    };
    assert_eq!(client.ask("create", tui(&bridge, "claude"), "ready")["state"], "dialog");
    let question = client.heard.iter().find(|event| event["event"] == "question").unwrap();
    assert!(question["text"].as_str().unwrap().contains("use this API key?"));
    let options = json!([{ "digit": "1", "label": "Yes", "selected": false }, { "digit": "2", "label": "No (recommended)", "selected": true }]);
    assert_eq!(question["options"], options);
    assert_eq!(client.ask("answer", json!({ "digit": 1 }), "answer_sent")["digit"], "1");
    assert_eq!(client.turn("hi"), "ok");

    let mut chosen = with_args(&bridge, json!(["--dangerously-skip-permissions"]));
    // It refuses to skip permissions as root, unless it is told that it is confined.
    (chosen["session"], chosen["env"]) =
        ("chosen".into(), json!({ "ANTHROPIC_API_KEY": "chosen", "IS_SANDBOX": 1 }));
    assert_eq!(client.ask("create", chosen, "ready")["state"], "idle");
    client.ask("send", json!({ "session": "chosen", "content": "@@shell touch made" }), "complete");
    assert!(bridge.setup.path("project/made").exists());
}

#[test]
fn a_menu_is_a_question_and_a_refused_tool_ends_the_turn() {
    let Some((bridge, mut client, _model)) = start_tui("claude", "") else { return };
    client.tell("input", json!({ "content": "/model" }));
    assert!(client.expect("question")["text"].as_str().unwrap().contains("Select model"));
    client.press(&["Escape"]);
    client.find(|event| event["to"] == "idle");

    client.send("@@shell touch made");
    let options = client.expect("question")["options"].as_array().unwrap().clone();
    let no = options.iter().find(|option| option["label"] == "No").unwrap();
    client.tell("answer", json!({ "digit": no["digit"] }));
    assert_eq!(client.expect("complete")["reason"], "interrupted");
    assert!(!bridge.setup.path("project/made").exists());
}

#[test]
fn escape_before_any_output_ends_the_turn_and_leaves_no_draft() {
    let Some((_bridge, mut client, _model)) = start_tui("claude", "") else { return };
    client.send("@@count 1 600000");
    client.press(&["Escape"]);
    let complete = client.expect("complete");
    assert_eq!([&complete["content"], &complete["reason"]], ["", "interrupted"]);
    assert_eq!((client.turn("@@say next").as_str(), client.ends()), ("next", 2));
}

#[test]
fn a_prompt_typed_during_a_turn_is_a_turn_of_its_own() {
    let Some((_bridge, mut client, model)) = start_tui("claude", "") else { return };
    client.send("@@hold");
    client.wait_for_text("w4");
    client.ask("input", json!({ "content": "@@say mine" }), "input_sent");
    model.release();
    let ends = [(); 2]
        .map(|()| client.expect("complete"))
        .map(|end| (end["content"].clone(), end["organic"].clone()));
    assert_eq!(ends, [(json!(HELD_TEXT), json!(false)), (json!("mine"), json!(true))]);
}

#[test]
fn the_context_that_is_left_falls_and_comes_back_with_compaction() {
    let Some((_bridge, mut client, _model)) = start_tui("claude", "") else { return };
    let left = |client: &mut Client, tokens: u32| {
        let complete = client.ask("send", json!({ "content": format!("@@tokens {tokens}") }), "complete");
        ["compact_pct_start", "compact_pct_end"].map(|field| complete[field].as_u64())
    };
    assert_eq!(left(&mut client, 100_000), [None, Some(75)]);
    assert_eq!(left(&mut client, 300_000), [Some(75), Some(25)]);
    client.ask("input", json!({ "content": "/compact" }), "input_sent");
    assert_eq!(left(&mut client, 40_000)[1], Some(90));
    assert_eq!(client.ends(), 3);
}

#[test]
fn the_clients_settings_are_kept_and_the_users_are_not_touched() {
    let Some((bridge, mut client, _model)) = start(|setup| setup) else { return };
    let users = bridge.setup.write(".claude/settings.json", "{}");
    let hook = json!({ "hooks": { "UserPromptSubmit": [{ "hooks": [{ "type": "command", "command": "echo MARK-hook" }] }] } });
    bridge.setup.write("project/mine.json", &hook.to_string());
    client.ask("create", with_args(&bridge, json!(["--settings", "mine.json"])), "ready");
    assert_eq!(client.turn("@@recall"), "recall: MARK-hook");
    assert_eq!(fs::read_to_string(users).unwrap(), "{}");
}

#[test]
fn with_no_hooks_the_screen_is_the_fallback() {
    let Some((bridge, mut client, _model)) = start(|setup| setup) else { return };
    client.ask("create", with_args(&bridge, json!([r#"--settings={"disableAllHooks":true}"#])), "ready");
    let complete = client.ask("send", json!({ "content": "@@lines 3 100" }), "complete");
    assert_eq!([&complete["content"], &complete["reason"]], ["- w0\n- w1\n- w2", "quiescence"]);
}

#[test]
fn a_reaped_session_is_resumed_and_a_killed_or_lost_one_starts_afresh() {
    let Some((mut bridge, mut client, _model)) = start_tui("claude", "") else { return };
    client.turn("MARK-one");
    let restart = |bridge: &mut Bridge, settings: &str| {
        bridge.setup.write(".config/cli-bridge/config.toml", settings);
        bridge.restart();
        bridge.connect()
    };
    let reaped = restart(&mut bridge, "[terminal]\nidle_ms = 1").expect("reaped");
    assert_eq!(reaped["resume_session_id"].as_str().unwrap().len(), 36);
    let mut client = restart(&mut bridge, "");
    let recall = |client: &mut Client| {
        (client.ask("create", tui(&bridge, "claude"), "ready")["resumed"] == true, client.turn("@@recall"))
    };

    assert!(
        client
            .refusal("create", with_args(&bridge, json!(["--no-such-option"])))
            .contains("--no-such-option")
    );
    assert_eq!(recall(&mut client), (true, "recall: MARK-one".into()));
    client.ask("kill", json!({ "store_resume": true }), "killed");
    assert_eq!(recall(&mut client), (true, "recall: MARK-one".into()));
    client.ask("kill", json!({}), "killed");
    assert_eq!(recall(&mut client), (false, "recall: ".into()));
    client.ask("kill", json!({ "store_resume": true }), "killed");
    fs::remove_dir_all(bridge.setup.path(".claude/projects")).unwrap();
    assert_eq!(recall(&mut client), (false, "recall: ".into()));
}

#[test]
fn a_request_during_a_failed_resume_is_answered_for_the_cli_that_starts_afresh() {
    let Some((mut bridge, mut client, _model)) = start(|setup| setup) else { return };
    let hold = r#"case "$*" in *--resume*) echo >"$HOME/resuming"; read _ <"$HOME/gate";; esac"#;
    bridge.setup.install("claude", &format!("#!/bin/sh\n{hold}\nexec claude \"$@\""));
    let mut create = tui(&bridge, "claude");
    create["cli"] = json!(bridge.setup.path("claude"));
    client.ask("create", create.clone(), "ready");
    client.turn("MARK-one");
    client.ask("kill", json!({ "store_resume": true }), "killed");
    fs::remove_dir_all(bridge.setup.path(".claude/projects")).unwrap();
    client.tell("create", create);
    eventually("the CLI is resuming", || bridge.setup.path("resuming").exists());
    bridge.crash();

    // The test stands in for the next daemon, since only the closing of a link shows that the host has read it all.
    let socket = Path::new(&bridge.setup.pane_dirs()[0]).join("link");
    let mut link = UnixStream::connect(&socket).unwrap();
    writeln!(link, "{}", json!({ "request": [1, "dump"] })).unwrap();
    link.shutdown(Shutdown::Write).unwrap();
    io::copy(&mut link, &mut io::sink()).unwrap();
    bridge.open_gate();
    let link = UnixStream::connect(&socket).unwrap();
    link.set_read_timeout(Some(PATIENCE)).unwrap();
    let reply = BufReader::new(link).lines().map(Result::unwrap).find(|line| line.contains(r#""reply""#));
    assert!(reply.unwrap().contains(r#"[1,{"Ok":"#));
}

#[test]
fn a_terminal_works_on_after_an_upgrade_has_deleted_its_binary() {
    let copy_binary = |mut setup: Setup| {
        let old = setup.path("old-binary");
        // By another process, so that no child that this one forks meanwhile holds it open for writing.
        assert!(std::process::Command::new("cp").arg(&setup.binary).arg(&old).status().unwrap().success());
        setup.binary = old;
        setup
    };
    let Some((mut bridge, mut client, _model)) = start(copy_binary) else { return };
    client.ask("create", tui(&bridge, "claude"), "ready");
    fs::remove_file(std::mem::replace(&mut bridge.setup.binary, env!("CARGO_BIN_EXE_cli-bridge").into()))
        .unwrap();
    bridge.restart();
    assert_eq!(bridge.connect().turn("a\tb\n@@say **exact**"), "**exact**");
}

#[test]
fn ctrl_g_still_opens_the_persons_own_editor() {
    let Some((bridge, mut client, _model)) = start(|setup| setup.env("EDITOR", "echo edited-by-me >")) else {
        return;
    };
    client.ask("create", tui(&bridge, "claude"), "ready");
    client.ask("keystroke", json!({ "keys": ["C-g"] }), "keystroke_sent");
    eventually("it is in the box", || {
        client.ask("dump", json!({}), "dump")["capture"].to_string().contains("edited-by-me")
    });
}

#[test]
fn ctrl_z_does_not_leave_it_suspended() {
    let Some((_bridge, mut client, _model)) = start_tui("claude", "") else { return };
    client.press(&["C-z"]);
    assert_eq!(client.turn("hi"), "ok");
}
