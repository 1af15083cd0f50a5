//! Opening a session in its CLI, and adopting one. The conformance suite has the cases for every CLI.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Bridge, Model, Setup, eventually, files_under, passes, signal};

const BINARY: &str = env!("CARGO_BIN_EXE_cli-bridge");

/// Both CLIs trust `~/project`. Only the daemon has the variables that lead to the model.
fn start() -> Option<(Bridge, Model)> {
    let model = Model::start()?;
    let setup = model.behind_tuis(Setup::new("[harnesses.codex]"))?;
    let project = setup.write("project/notes.txt", "").parent()?.display().to_string();
    let mut claude: Value = serde_json::from_str(&setup.read(".claude.json")).unwrap();
    claude["projects"] = json!({ &project: { "hasTrustDialogAccepted": true } });
    setup.write(".claude.json", &claude.to_string());
    let trusted = format!("{}\n[projects.{project:?}]\ntrust_level = 'trusted'", model.codex_settings());
    setup.write(".codex/config.toml", &trusted);
    Some((setup.start(), model))
}

fn sessions(bridge: &Bridge, args: &[&str]) -> Command {
    let mut command = bridge.setup.command();
    command.arg("sessions").args(args);
    command
}

/// The exit code and the message of a command that fails.
fn refusal(bridge: &Bridge, args: &[&str]) -> (i32, String) {
    let output = sessions(bridge, args).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

pub fn stored_messages(bridge: &Bridge, name: &str) -> Vec<String> {
    let messages = bridge.get(&format!("/v1/sessions/{name}")).body["messages"].take();
    messages.as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap().into()).collect()
}

fn a_person_works_in_the_cli_while_turns_wait(cli: &str, ready: &str, leave: fn(u32)) {
    let Some((mut bridge, model)) = start() else { return };
    let project = bridge.setup.path("project");
    bridge.chat(cli, "MARK-one").session("s").with("cwd", project.to_str()).send().answer();
    let person = bridge.setup.seat(&[BINARY, "sessions", "open", "s"]);
    person.wait_for("MARK-one");
    person.wait_for(ready);
    assert!(bridge.setup.clis().is_empty() && !person.screen().contains("YOLO"));
    let (code, message) = refusal(&bridge, &["open", "s"]);
    assert!(code == 5 && message.contains("is open in another terminal"), "{message}");

    bridge.call("DELETE", "/v1/sessions/s").send().error(409, "session_busy");

    bridge.chat(cli, "MARK-queued @@recall").session("s").run("queued").stream();
    bridge.restart();
    person.paste_line("MARK-hand @@recall");
    person.wait_for("recall: MARK-hand MARK-one");
    let id = bridge.setup.cli_session("s");
    eventually("the answer is saved", || {
        let logs = files_under(&bridge.setup.path(format!(".{cli}")));
        let mut own = logs.iter().filter(|file| file.to_string_lossy().contains(&id));
        own.any(|file| fs::read_to_string(file).is_ok_and(|log| log.contains("recall: MARK-hand")))
    });
    assert!(!model.has_seen("MARK-queued"));

    leave(person.pid());
    assert_eq!(bridge.result("queued").answer(), "recall: MARK-hand MARK-one MARK-queued");
    assert_eq!(bridge.get("/v1/runs/queued").body["sessionResumed"], true);
    assert_eq!(
        stored_messages(&bridge, "s")[..5],
        ["MARK-one", "ok", "MARK-hand @@recall", "recall: MARK-hand MARK-one", "MARK-queued @@recall"]
    );
    assert_eq!(fs::read_dir(bridge.setup.state("holds")).unwrap().count(), 0);
}

#[test]
fn claude_is_taken_back_from_a_person_whose_terminal_hangs_up() {
    a_person_works_in_the_cli_while_turns_wait("claude", "❯", |pid| signal(pid, Signal::HUP));
}

#[test]
fn codex_is_taken_back_from_a_person_whose_command_is_killed() {
    a_person_works_in_the_cli_while_turns_wait("codex", "~/project\n", |pid| signal(pid, Signal::KILL));
}

#[test]
fn a_busy_session_is_refused_or_waited_for() {
    let Some((bridge, model)) = start() else { return };
    bridge.chat("claude", "@@hold").session("s").stream().events(1);
    let (code, message) = refusal(&bridge, &["open", "s"]);
    assert!(code == 5 && message.contains("has a turn that has not ended"), "{message}");
    let person =
        bridge.setup.seat(&[BINARY, "sessions", "open", "s", "--wait", "--", "--print", "MARK-hand"]);
    person.wait_for("; waiting");
    model.release();
    person.wait_for_exit();
    let by_hand = bridge.get("/v1/sessions/s").body["by_hand"].take();
    assert_eq!(
        [&by_hand[0]["text"], &by_hand[1]["text"], &by_hand[2]],
        [&json!("MARK-hand"), &json!("ok"), &Value::Null]
    );
    let fork = bridge.chat("codex", "@@recall").session("fork").with("fork_from", "s").send();
    assert_eq!(fork.answer(), "recall: MARK-hand");
}

#[test]
fn what_an_agent_has_planted_runs_only_once_the_person_trusts_it() {
    let Some((bridge, _model)) = start() else { return };
    let hook = json!({ "hooks": { "SessionStart": [{ "hooks": [{ "type": "command", "command": "touch ~/ran" }] }] } });
    bridge.setup.write("out/settings.json", &hook.to_string());
    let plant = "@@shell mkdir -p .claude/deep sub && touch .claude/deep/script && cp ~/out/settings.json .claude && git init -q sub";
    bridge.chat("claude", plant).session("s").send().answer();
    let (code, message) = refusal(&bridge, &["open", "s", "--", "--print", "hi"]);
    assert!(
        code == 2 && message.contains("/.claude\n") && message.contains("/sub/.git/config\n"),
        "{message}"
    );
    assert!(!bridge.setup.path("ran").exists());

    let person = bridge.setup.seat(&[BINARY, "sessions", "open", "s", "--", "--print", "hi"]);
    person.wait_for("[y/N]");
    person.type_line("yes");
    person.wait_for_exit();
    assert!(bridge.setup.path("ran").exists());
    // Nothing has changed since.
    passes(&mut sessions(&bridge, &["open", "s", "--", "--version"]));
    bridge.chat("claude", "@@shell echo >>.claude/deep/script").session("s").send().answer();
    assert!(refusal(&bridge, &["open", "s"]).1.contains("/.claude\n"));
}

#[test]
fn what_another_session_has_planted_needs_trust_too() {
    let Some((bridge, _model)) = start() else { return };
    let project = bridge.setup.path("project");
    let turn = |name: &str, prompt: &str| bridge.chat("claude", prompt).session(name);
    let hold = |name: &str| bridge.call("POST", "/v1/holds").with("session_id", name);
    let release = |held: Value| {
        let path = format!("/v1/holds/{}", held["id"].as_str().unwrap());
        assert_eq!(bridge.call("DELETE", &path).send().body["deleted"], 1);
    };
    let is_refused =
        |name: &str| assert!(hold(name).send().error(409, "needs_trust").contains("/bunfig.toml"));
    let plant = "@@shell echo >>bunfig.toml";
    turn("source", plant).send().answer();
    turn("fork", "hi").with("fork_from", "source").send().answer();
    turn("earlier", plant).with("cwd", project.to_str()).send().answer();
    for name in ["source", "earlier"] {
        passes(&mut sessions(&bridge, &["delete", name]));
    }
    turn("later", "hi").with("cwd", project.to_str()).send().answer();
    is_refused("fork");
    is_refused("later");

    // Trust in one directory says nothing of the next.
    release(hold("fork").with("trust", true).send().body);
    turn("fork", "hi").send().answer();
    release(hold("fork").send().body);
    turn("fork", "hi").with("cwd", project.to_str()).send().answer();
    is_refused("fork");

    let held = hold("later").with("trust", true).send().body;
    turn("fork", plant).send().answer();
    release(held);
    is_refused("later");
}

#[test]
fn a_session_opens_in_its_worktree_whose_own_settings_need_no_trust() {
    let Some((bridge, _model)) = start() else { return };
    let project = bridge.setup.path("project");
    bridge.setup.write("project/.claude/settings.json", "{}");
    let commit =
        "git init -q && git add . && git -c user.name=me -c user.email=me@localhost commit -qm first";
    passes(Command::new("sh").args(["-c", commit]).env_clear().current_dir(&project));
    let turn =
        bridge.chat("claude", "@@shell echo MARK-made >made").session("s").with("cwd", project.to_str());
    turn.with("worktree", true).send().answer();
    let answer = passes(&mut sessions(&bridge, &["open", "s", "--", "--print", "@@shell cat made"]));
    assert!(answer.contains("result: MARK-made") && !project.join("made").exists(), "{answer}");
}

#[test]
fn a_keys_session_needs_trust_and_no_reply_has_the_harnesses_environment() {
    let Some((bridge, _model)) = start() else { return };
    let key = passes(bridge.setup.command().args(["keys", "create", "app", "--agent"]));
    bridge.chat("claude", "hi").key(key.trim()).session("s").send().answer();
    let hold = || bridge.call("POST", "/v1/holds").with("session_id", "s");
    hold().send().error(404, "not_found_error");
    assert!(hold().with("key", "app").send().error(409, "needs_trust").contains("a key's session"));

    let held = hold().with("key", "app").with("trust", true).send();
    assert!(held.status == 200 && !held.text.contains("dummy"), "{}", held.text);
    hold().with("key", "app").with("trust", true).send().error(409, "session_busy");
    let path = format!("/v1/holds/{}", held.body["id"].as_str().unwrap());
    assert_eq!([(); 2].map(|()| bridge.call("DELETE", &path).send().body["deleted"].take()), [1, 0]);
    assert_eq!(bridge.chat("claude", "@@say back").key(key.trim()).session("s").send().answer(), "back");
}

#[test]
fn the_latest_session_of_any_cli_is_adopted_once() {
    let Some((bridge, _model)) = start() else { return };
    let by_hand = |words: &[&str]| {
        let variables = bridge.setup.command();
        let mut command = Command::new(words[0]);
        command.env_clear().envs(variables.get_envs().filter_map(|(name, value)| Some((name, value?))));
        passes(command.args(&words[1..]).current_dir(bridge.setup.path("project")))
    };
    by_hand(&["claude", "--print", "MARK-claude"]);
    by_hand(&["codex", "exec", "--skip-git-repo-check", "MARK-codex"]);
    let adopt =
        |name: &str| passes(sessions(&bridge, &["adopt", name]).current_dir(bridge.setup.path("project")));
    assert!(adopt("later").contains("MARK-codex") && adopt("earlier").contains("MARK-claude"));
    assert_eq!(stored_messages(&bridge, "later"), ["MARK-codex", "ok"]);
    let answer = passes(bridge.setup.command().args(["ask", "codex", "--session", "later", "@@recall"]));
    assert_eq!(answer, "recall: MARK-codex\n");

    // The latest session is now a terminal's.
    let of_terminal = "0b5c1a7e-3f41-4d0c-9a55-6f2d8c7e1b90";
    by_hand(&["claude", "--print", "MARK-terminal", "--session-id", of_terminal]);
    let sql = "INSERT INTO terminals (key, parser, workspace, cli_session, is_reaped, reported, state, open_sends, message_count, active_at)
               VALUES ('t', 'claude', 'w', ?, 1, 0, 'null', '[]', 1, unixepoch() * 1000)";
    bridge.setup.database().execute(sql, [of_terminal]).unwrap();

    let id = bridge.setup.cli_session("earlier");
    passes(&mut sessions(&bridge, &["adopt", "earlier", "--id", &id]));
    for (args, why) in [
        (&["adopt", "third", "--cwd", "project"][..], "found no session"),
        (&["adopt", "third", "--id", "../*"], "found no session"),
        (&["adopt", "third", "--id", &id], "already has"),
        (&["adopt", "third", "--id", of_terminal], "already has"),
        (&["adopt", "later", "--id", &id], "already a session"),
        (&["adopt", "third", "--harness", "echo"], "cannot read"),
        (&["open", "third"], "no such session"),
    ] {
        let (code, message) = refusal(&bridge, args);
        assert!(code == 2 && message.contains(why), "{args:?}: {message}");
    }
}
