//! What holds for each of the real interactive CLIs, against the scripted model.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{start_tui, start_tui_of, tui};
use crate::support::{HELD_TEXT, Model, PIXEL, Release, eventually, is_alive, kinds, signal};

/// Each case, with the CLIs that it runs on in the default tier and in the long one.
macro_rules! cases {
    ($($test:ident: [$($usual:ident),*], long [$($long:ident),*];)*) => {
        $(mod $test {
            $(#[test]
            fn $usual() { super::run(super::$test, stringify!($usual)) })*
            $(#[test(long)]
            fn $long() { super::run(super::$test, stringify!($long)) })*
        })*
    };
}

cases! {
    a_reply_is_the_models_own_markdown:
        [claude, codex, gemini, oldest_claude, oldest_codex], long [oldest_gemini];
    a_prompt_arrives_as_typed_and_never_as_an_order:
        [claude, codex], long [gemini, oldest_claude, oldest_codex];
    a_tool_asks_a_question_and_is_reported:
        [claude, codex], long [gemini, oldest_claude, oldest_codex, oldest_gemini];
    each_send_has_one_end:
        [claude, codex], long [gemini, oldest_claude, oldest_codex];
    a_turn_survives_a_crash_and_the_conversation_a_reboot:
        [claude, codex], long [gemini, oldest_claude, oldest_codex];
    a_turn_typed_into_the_pane_is_reported:
        [claude, codex], long [gemini, oldest_claude, oldest_codex];
}

fn run(case: fn(Release, &str), name: &str) {
    match name.strip_prefix("oldest_") {
        Some(cli) => case(Release::Oldest, cli),
        None => case(Release::Pinned, name),
    }
}

/// Gemini's transcript has a message without the space around it.
fn as_kept<'a>(cli: &str, text: &'a str) -> &'a str {
    if cli == "gemini" { text.trim() } else { text }
}

/// No two alike, or Gemini takes them for a loop.
fn words(line: usize, count: usize) -> String {
    Vec::from_iter((0..count).map(|word| format!("w{line}x{word}"))).join(" ")
}

/// Whether the model has been sent `text` as a whole part of a message.
fn was_sent(model: &Model, text: &str) -> bool {
    model.requests().iter().any(|request| request.to_string().contains(&format!(":{}", json!(text))))
}

fn a_reply_is_the_models_own_markdown(release: Release, cli: &str) {
    let Some((_bridge, mut client, _model)) = start_tui_of(release, cli, "") else { return };
    let rows = String::from_iter((0..300).map(|row| format!("| **{row}** | `a\tb` | 日本語 🦀 |\n")));
    let markdown = format!(
        "# Title\n\n{}\n\n```rust\n    fn main() {{}}\n```\n\n{rows}\n❯ 1. Yes\n● end  \n",
        words(0, 400)
    );
    let content = as_kept(cli, &markdown);
    client
        .tell("send", json!({ "content": format!("@@b64 {}", BASE64_STANDARD.encode(&markdown)), "id": 7 }));
    let complete = client.expect("complete");
    assert_eq!(complete["content"], content);
    assert_eq!(
        [&complete["total_length"], &complete["id"], &complete["organic"]],
        [&json!(content.chars().count()), &json!(7), &json!(false)]
    );
    assert_eq!(client.heard.iter().rfind(|event| event["event"] == "replace").unwrap()["text"], content);

    let metadata = client.expect("metadata");
    assert_eq!([&metadata["input_tokens"], &metadata["output_tokens"], &metadata["num_steps"]], [11, 7, 1]);
    let states = Vec::from_iter(client.heard.iter().filter(|event| event["event"] == "state").cloned());
    assert_eq!(kinds(&states), ["thinking", "responding", "idle"]);
    let status = client.ask("status", json!({}), "status");
    assert_eq!(
        (status["version"].as_str().unwrap().split('.').count(), &status["message_count"]),
        (3, &json!(1))
    );
}

fn a_prompt_arrives_as_typed_and_never_as_an_order(release: Release, cli: &str) {
    let Some((bridge, mut client, model)) = start_tui_of(release, cli, "") else { return };
    let long = String::from_iter(
        (0..600).map(|line| format!("{line}\t\"ü\" $HOME `x` a@b.c {}\n\n", words(line, 25))),
    ) + "end";
    assert!(long.len() > 100_000);
    // The oldest Codex has no way to take this one as it is.
    let guard = if (release, cli) == (Release::Oldest, "codex") { "\\" } else { "" };
    assert_eq!(client.turn("!touch made"), "ok");
    assert!(was_sent(&model, &format!("{guard}!touch made")));
    for text in [&long, "C-c", "/etc/hosts is a file", "ends in \\", "use @nowhere and $skill", "?"] {
        assert_eq!(client.turn(text), "ok");
        assert!(was_sent(&model, text), "{text:.40}");
    }
    let image = bridge.setup.path("project/pixel.png");
    std::fs::write(&image, BASE64_STANDARD.decode(PIXEL).unwrap()).unwrap();
    for text in [
        image.to_str().unwrap(),
        bridge.setup.path("project/notes.txt").to_str().unwrap(),
        "Type your message",
    ] {
        assert_eq!(client.turn(text), "ok");
        assert!(was_sent(&model, text), "{text}");
    }
    // Where a CLI has no way to take these as they are, they get a backslash.
    for text in ["/quit", "exit", "read @notes.txt"] {
        assert_eq!(client.turn(text), "ok");
        let guarded = if text.contains('@') { text.replace('@', "\\@") } else { format!("\\{text}") };
        assert!(was_sent(&model, text) || was_sent(&model, &guarded), "{text}");
    }
    assert_eq!(client.turn("\u{feff}/quit"), "ok");
    assert_eq!(client.turn("a\r\nb\x1b[201~\x03"), "ok");
    assert!(was_sent(&model, "a\nb␛[201~␃"));
    assert_eq!(client.turn("@@recall").trim(), "recall:");
    assert!(!bridge.setup.path("project/made").exists());
}

fn a_tool_asks_a_question_and_is_reported(release: Release, cli: &str) {
    let Some((bridge, mut client, _model)) = start_tui_of(release, cli, "") else { return };
    let command = "touch made; printf ran-%d 0x2a";
    if cli == "codex" {
        client.ask("kill", json!({}), "killed");
        let mut sandboxed = tui(&bridge, cli);
        sandboxed["args"] = json!([]);
        client.ask("create", sandboxed, "ready");
        let call =
            json!({ "cmd": command, "sandbox_permissions": "require_escalated", "justification": "test" });
        client.send(&format!("@@tool exec_command {call}"));
    } else {
        client.send(&format!("@@shell {command}"));
    }
    let question = client.expect("question");
    assert!(question["text"].as_str().unwrap().contains("touch made"), "{question}");
    assert_eq!(
        [&question["options"][0]["digit"], &question["options"][0]["selected"]],
        [&json!("1"), &json!(true)]
    );
    assert_eq!(
        client.refusal("send", json!({ "content": "x" })),
        "session is in dialog state, use keystroke command"
    );
    assert_eq!(client.refusal("answer", json!({ "digit": "9" })), "invalid answer digit: 9");
    assert!(!bridge.setup.path("project/made").exists());

    client.tell("answer", json!({ "digit": "1" }));
    assert!(client.expect("complete")["content"].as_str().unwrap().contains("ran-42"));
    let of_kind = |kind: &str| Vec::from_iter(client.heard.iter().filter(|event| event["event"] == kind));
    let ([call], [result]): ([&Value; 1], [&Value; 1]) =
        (of_kind("tool_use").try_into().unwrap(), of_kind("tool_result").try_into().unwrap());
    assert!(call["input"].to_string().contains(command) && call["tool"] == call["name"]);
    assert!(result["stdout_preview"].as_str().unwrap().contains("ran-42"));
    assert_eq!(result["tool_use_id"], call["tool_use_id"]);
    assert!(bridge.setup.path("project/made").exists());
}

fn each_send_has_one_end(release: Release, cli: &str) {
    let Some((bridge, mut client, _model)) = start_tui_of(release, cli, "") else { return };
    client.send("@@status 400");
    assert!(client.expect("error")["message"].as_str().unwrap().contains("scripted 400"));

    client.send("@@hold");
    client.wait_for_text("w3");
    // The oldest Codex does not hear Escape while text streams.
    client.press(&[if (release, cli) == (Release::Oldest, "codex") { "C-c" } else { "Escape" }]);
    assert_eq!(client.expect("complete")["reason"], "interrupted");

    client.send("@@say one");
    client.send("@@say two");
    assert_eq!([(); 2].map(|()| client.expect("complete")["content"].clone()), ["one", "two"]);

    client.send("@@hold");
    client.send("@@say never");
    client.wait_for_text("w3");
    let processes = bridge.setup.terminal_processes();
    processes.iter().for_each(|pid| signal(*pid, rustix::process::Signal::KILL));
    let crashed = client.expect("error");
    assert!(crashed["message"].as_str().unwrap().contains("killed by signal 9"), "{crashed}");
    assert!(crashed["content"].as_str().unwrap().contains("w3"));
    client.expect("error");
    client.find(|event| event["to"] == "dead");
    assert_eq!(client.ends(), 6);
    assert!(client.refusal("send", json!({ "content": "x" })).starts_with("session is dead"));
    assert!(!processes.into_iter().any(is_alive));
}

fn a_turn_survives_a_crash_and_the_conversation_a_reboot(release: Release, cli: &str) {
    let Some((mut bridge, mut client, model)) = start_tui_of(release, cli, "") else { return };
    client.turn("MARK-one");
    let held = |model: &Model| {
        model.requests().iter().filter(|request| request.to_string().contains("@@hold")).count()
    };
    client.tell("send", json!({ "content": "@@hold", "id": "held" }));
    client.wait_for_text("w3");
    bridge.restart();
    model.release();
    let mut client = bridge.connect();
    let complete = client.find(|event| event["event"] == "complete" && event["id"] == "held");
    assert_eq!((complete["content"].as_str(), held(&model)), (Some(as_kept(cli, HELD_TEXT)), 1));

    bridge.crash();
    bridge.setup.kill_terminals();
    bridge.restart();
    let mut client = bridge.connect();
    assert_eq!(client.ask("create", tui(&bridge, cli), "ready")["resumed"], true);
    client.heard.clear();
    assert_eq!(client.turn("@@recall").trim(), "recall: MARK-one");
    assert_eq!(client.ends(), 1, "the old turns are not told again");
}

fn a_turn_typed_into_the_pane_is_reported(release: Release, cli: &str) {
    let Some((bridge, mut client, _model)) = start_tui_of(release, cli, "") else { return };
    let type_in = |text: &str| {
        bridge.setup.tmux(&["set-buffer", text, ";", "paste-buffer", "-p", "-t", "s"]);
        eventually("it is in the box", || {
            bridge.setup.tmux(&["capture-pane", "-p", "-t", "s"]).contains(text.trim())
        });
    };
    type_in("@@say typed ");
    // Enter is pressed until it takes, as a person would.
    eventually("it is taken", || {
        client.ask("keystroke", json!({ "keys": ["Enter"] }), "keystroke_sent");
        client.heard.iter().any(|event| event["event"] == "user_input")
    });
    let prompt = client.heard.iter().find(|event| event["event"] == "user_input").unwrap();
    assert_eq!(prompt["text"].as_str().unwrap().trim(), "@@say typed");
    let is_complete = |event: &Value| event["event"] == "complete";
    let complete = client
        .heard
        .iter()
        .find(|event| is_complete(event))
        .cloned()
        .unwrap_or_else(|| client.find(is_complete));
    assert_eq!((complete["content"].as_str().unwrap().trim(), &complete["organic"]), ("typed", &json!(true)));

    type_in("MARK-draft");
    assert_eq!(client.turn("@@recall").trim(), "recall:", "a draft is no part of the next send");
    client.turn("MARK-old");
    client.ask("input", json!({ "content": if cli == "codex" { "/new" } else { "/clear" } }), "input_sent");
    assert_eq!(client.turn("MARK-new @@recall").trim(), "recall: MARK-new");
}

#[test(long)]
fn two_cleared_geminis_that_are_sent_the_same_do_not_swap_replies() {
    let Some((bridge, mut client, _model)) = start_tui("gemini", "") else { return };
    let mut other = tui(&bridge, "gemini");
    other["session"] = "other".into();
    client.ask("create", other, "ready");
    for session in ["s", "other"] {
        client.ask("input", json!({ "session": session, "content": "/clear" }), "input_sent");
    }
    for prompt in ["@@say same", "MARK-{} @@recall"] {
        for session in ["s", "other"] {
            client.tell("send", json!({ "session": session, "content": prompt.replace("{}", session) }));
        }
        for complete in [(); 2].map(|()| client.expect("complete")) {
            let own = format!("recall: MARK-{}", complete["session"].as_str().unwrap());
            assert!(complete["content"] == "same" || complete["content"] == own, "{complete}");
        }
    }
}
