//! Resuming a conversation that names no session.

use std::thread;

use serde_json::json;

use crate::support::{Bridge, Dialogue, Model, Setup, eventually, function, holders_of};

fn start(settings: &str) -> Option<(Model, Bridge)> {
    let model = Model::start()?;
    let bridge = model.behind_claude(Setup::new(settings))?.start();
    Some((model, bridge))
}

#[test]
fn another_system_prompt_or_encoding_still_matches_after_a_reboot() {
    let Some((_model, mut bridge)) = start("") else { return };
    let mut chat = Dialogue(vec![json!({ "role": "system", "content": "MARK-monday" })]);
    chat.say("MARK-asked").send(bridge.chat("claude", ""));
    let transcripts = bridge.setup.path(".claude/projects");
    eventually("the CLI has saved its answer", || {
        !holders_of(r#""type":"assistant""#, &transcripts).is_empty()
    });
    bridge.power_off();
    bridge.restart();
    chat.0[0]["content"] = "MARK-tuesday".into();
    for message in &mut chat.0[1..] {
        message["content"] = json!([{ "type": "text", "text": message["content"] }]);
    }
    let reply = chat.say("@@recall").send(bridge.chat("claude/opus", ""));
    assert_eq!((reply.answer(), reply.resumed()), ("recall: MARK-asked MARK-tuesday", true));
    assert_eq!(bridge.get("/v1/sessions").body["data"], json!([]));
}

#[test]
fn matching_text_gives_nobody_what_a_session_holds_besides() {
    let Some((model, bridge)) = start("") else { return };
    let agent = || bridge.chat("claude", "").with("builtin_tools", true);
    let mut chat = Dialogue::default();
    chat.say("@@shell touch kept").send(agent());
    let other = chat.say("@@shell echo found $(ls)").send(agent());
    assert_eq!((other.answer().trim(), other.resumed()), ("result: found", false));

    // Reasoning may quote the system prompt, so it ties a session to that.
    let thought = |first: &str, second: &str| {
        let mut chat = Dialogue(vec![json!({ "role": "system", "content": first })]);
        chat.say(&format!("{second} @@think")).send(bridge.chat("claude", ""));
        chat.0[0]["content"] = second.into();
        chat.say("more").send(bridge.chat("claude", "")).resumed()
    };
    assert_eq!([thought("a", "a"), thought("a", "b")], [true, false]);

    // An agent's session has the user's own files.
    bridge.setup.write(".claude/CLAUDE.md", "MARK-memory");
    let mut chat = Dialogue::default();
    chat.say("hello").send(agent());
    assert!(model.has_seen("MARK-memory"));
    assert_eq!(chat.say("@@recall").send(bridge.chat("claude", "")).answer().trim(), "recall:");
}

#[test]
fn a_calls_id_shows_whose_session_it_is() {
    let Some((_model, bridge)) = start("") else { return };
    let agent =
        || bridge.chat("claude", "").with("builtin_tools", true).with("tools", json!([function("f")]));
    let mut chat = Dialogue::default();
    chat.say("@@tool f {}").send(agent()).calls();
    chat.carry_out(|_, _| "done".into()).send(agent()).answer();
    chat.say("@@shell touch kept").send(agent()).answer();
    let next = chat.say("@@shell ls").send(agent());
    assert_eq!((next.answer(), next.resumed()), ("result: kept", true));
}

#[test]
fn when_in_doubt_a_chat_starts_afresh() {
    let Some((_model, bridge)) = start(
        "[harnesses.other]\nkind = 'claude'\n[harnesses.off]\nkind = 'claude'\nresume_by_history = false",
    ) else {
        return;
    };
    let open = |harness: &str, text: &str| {
        let mut chat = Dialogue::default();
        chat.say(text).send(bridge.chat(harness, ""));
        chat.say("more").clone()
    };
    let chat = open("claude", "one");
    for call in [
        bridge.chat("other", ""),
        bridge.chat("claude", "").with("user", "another"),
        bridge.chat("claude", "").with("cwd", bridge.setup.path("").to_str()),
        bridge.chat("claude", "").with("agent_profile", json!({ "name": "n" })),
    ] {
        assert!(!chat.clone().send(call).resumed());
    }
    assert!(chat.clone().send(bridge.chat("claude", "")).resumed());
    let mut on_opus = Dialogue::default();
    on_opus.say("two").send(bridge.chat("claude/opus", ""));
    assert!(!on_opus.say("more").send(bridge.chat("claude", "")).resumed());
    // A second chat now reads as the first once did, so this could be a regeneration of that one.
    assert!(!open("claude", "one").send(bridge.chat("claude", "")).resumed());
    assert!(!open("off", "one").send(bridge.chat("off", "")).resumed());
}

#[test]
fn an_implicit_session_goes_with_its_last_runs_output() {
    let bridge = Bridge::start("[runs]\nreplay_retention_ms = 1");
    bridge.chat("sh", "pwd >~/out/where; say hi").send();
    let workspace = bridge.setup.read("out/where");
    assert!(workspace.contains("workspaces"));
    eventually("its directory is gone", || !std::path::Path::new(workspace.trim()).exists());
}

#[test]
fn a_request_that_is_refused_or_lost_in_the_queue_leaves_its_chat_to_its_retry() {
    let mut bridge = Bridge::start("[admission]\nmax_active = 1\nmax_queue = 1\nqueue_timeout_ms = 0");
    let mut chat = Dialogue::default();
    chat.say("touch kept; say a").send(bridge.chat("sh", ""));
    chat.say("say $(ls)");
    let _active = bridge.chat("sh", "say b; hold").run("active").stream();
    let body = json!({ "model": "sh", "messages": chat.0 }).to_string();
    let _queued = bridge.begin_post("/v1/chat/completions", &body);
    eventually("it waits", || bridge.get("/health").body["admission"]["queued"] == 1);
    bridge.restart();

    let other = bridge.chat("sh", "say c");
    let other = thread::spawn(|| other.send());
    eventually("another waits", || bridge.get("/health").body["admission"]["queued"] == 1);
    bridge.chat("sh", "").with("messages", &chat.0[..]).send().error(503, "admission_rejected");
    bridge.open_gate();
    other.join().unwrap().answer();
    let retry = chat.send(bridge.chat("sh", ""));
    assert_eq!((retry.answer(), retry.resumed()), ("kept ", true));
}

#[test]
fn of_many_requests_that_extend_one_chat_at_once_only_one_continues_it() {
    let bridge = Bridge::start("[admission]\nmax_active = 2");
    let mut chat = Dialogue::default();
    chat.say("touch kept; say a").send(bridge.chat("sh", ""));
    chat.say("say found $(ls)");
    let calls = [(); 10].map(|()| bridge.chat("sh", "").with("messages", &chat.0[..]));
    let replies = calls.map(|call| thread::spawn(|| call.send())).map(|client| client.join().unwrap());
    assert_eq!(replies.iter().filter(|reply| reply.answer() == "found kept ").count(), 1);
}
