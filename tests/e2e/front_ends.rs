//! What chat front ends and chains lean on: `stop`, `max_tokens`, a Stop button, and a view of the tools.

use serde_json::{Value, json};

use crate::support::{Bridge, Model, Setup, eventually, is_alive, text_of};

#[test]
fn stop_and_max_tokens_end_the_text_and_the_turn() {
    let bridge = Bridge::start("");
    for (field, value, text, finish) in [
        ("stop", json!("wo th"), "one t", "stop"),
        ("stop", json!(["", "three", "two"]), "one ", "stop"),
        ("max_tokens", json!(2), "one two ", "length"),
        ("max_completion_tokens", json!(1.0), "one ", "length"),
    ] {
        let code = "sleep 600 & echo $!$NS >~/out/left; hold; say one two three; hold";
        let call = bridge.chat("sh", code).with(field, value);
        let reading = std::thread::spawn(|| call.stream().rest());
        let left = bridge.setup.reported_pid("left");
        bridge.open_gate();
        let frames = reading.join().unwrap();
        let last = &frames.last().unwrap().data;
        assert_eq!(
            json!([text_of(&frames), last["choices"][0]["finish_reason"], last["usage"]["estimated"]]),
            json!([text, finish, true])
        );
        assert!(!is_alive(left));
    }
    for (field, value) in [("stop", json!("two three")), ("max_tokens", json!(2)), ("max_tokens", json!(-1))]
    {
        assert_eq!(bridge.chat("sh", "say one two").with(field, value).send().answer(), "one two ");
    }
    let held_to_the_end =
        bridge.chat("sh", "say one two").with("stop", "two three").with("max_tokens", 1).send();
    assert_eq!(held_to_the_end.body["choices"][0]["finish_reason"], "length");
    for (field, value) in
        [("stop", json!(vec!["a"; 65])), ("stop", json!("a".repeat(257))), ("max_tokens", json!("many"))]
    {
        assert!(
            bridge
                .chat("sh", "say hi")
                .with(field, value)
                .send()
                .error(400, "invalid_request_error")
                .starts_with(field)
        );
    }
}

#[test]
fn a_session_does_not_remember_what_was_cut_off() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_claude(Setup::new("")).map(Setup::start) else { return };
    // "MARK-said END MARK-unsaid"
    let first = bridge
        .chat("claude", "MARK-asked @@b64 TUFSSy1zYWlkIEVORCBNQVJLLXVuc2FpZA==")
        .instructed("MARK-system");
    assert_eq!(first.session("s").with("stop", "END").send().answer(), "MARK-said ");
    let next = bridge.chat("claude", "@@recall").session("s").send();
    assert_eq!(
        (next.answer(), next.header("x-session-resumed")),
        ("recall: MARK-asked MARK-said MARK-system", "false")
    );
}

#[test]
fn tools_can_be_shown_as_reasoning() {
    let Some(model) = Model::start() else { return };
    let settings = "[harnesses.shown]\nkind = 'claude'\ntools_as_reasoning = true";
    let Some(bridge) = model.behind_claude(Setup::new(settings)).map(Setup::start) else { return };
    let reasoning = |harness| {
        bridge.chat(harness, "@@shell seq 500").session("s").send().body["choices"][0]["message"]["reasoning_content"]
            .take()
    };
    assert_eq!(reasoning("claude"), Value::Null);
    let shown = reasoning("shown");
    let lines = Vec::from_iter(shown.as_str().unwrap().lines().filter(|line| !line.is_empty()));
    assert!(
        lines.len() == 2 && lines[0].starts_with("    Bash {") && lines[0].contains("seq 500"),
        "{shown}"
    );
    assert!(lines[1].starts_with("    gave: 1 2 3 ") && lines[1].ends_with('…'), "{shown}");
}

#[test]
fn a_task_about_a_chat_gets_no_shell_and_stays_out_of_its_session() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) =
        model.behind_claude(Setup::new("[models.coder]\ntarget = 'claude'\ncwd = '~/out'")).map(Setup::start)
    else {
        return;
    };
    let turn = |text: &str| bridge.chat("coder", text).session("chat-id").with("builtin_tools", true).send();
    assert_eq!(turn("### Task:\nMARK-own @@shell echo ran").answer(), "result: ran");
    let task =
        "### Task:\nMARK-title\n### Chat History:\n<chat_history>\nUSER: @@shell echo ran\n</chat_history>";
    assert_eq!(turn(task).answer(), "no such tool among: ");
    for (field, value) in [("tools", json!([])), ("web_search_options", json!({}))] {
        let call = bridge.chat("coder", task).session("chat-id").with(field, value);
        assert_eq!(call.send().answer(), "no such tool among: ", "{field}");
    }
    let of_opencode = bridge
        .chat("coder", "MARK-title @@shell echo ran")
        .session("chat-id")
        .header("X-Session-Affinity", "chat-id");
    assert_eq!(of_opencode.send().answer(), "no such tool among: ");
    assert_eq!(turn("@@recall").answer(), "recall: MARK-own");
}

/// The requests are those of Open WebUI 0.12.4, shortened. The long tier runs the app itself.
#[test]
fn a_chat_app_gets_a_chat_a_title_a_stop_and_a_regeneration() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_claude(Setup::new("[runs]\nreattach_ms = 50")).map(Setup::start) else {
        return;
    };
    let tool =
        json!({ "name": "get_current_timestamp", "parameters": { "type": "object", "properties": {} } });
    let chat = |texts: &[&str]| {
        let roles = ["user", "assistant"].iter().cycle();
        let messages = roles.zip(texts).map(|(role, text)| json!({ "role": role, "content": text }));
        let call = bridge.chat("claude/sonnet", "").with("messages", Vec::from_iter(messages));
        call.with("tools", json!([{ "type": "function", "function": tool }])).stream()
    };
    assert!(bridge.get("/v1/models").text.contains("claude/sonnet"));
    assert_eq!(text_of(&chat(&["MARK-first"]).rest()), "ok");
    assert!(matches!(&model.last_tools()[..], [only] if only.ends_with("get_current_timestamp")));
    let title = bridge.chat("claude/sonnet", "### Task:\nMARK-title\n@@say {\"title\": \"Greeting\"}");
    assert_eq!(title.with("max_tokens", 1000).send().answer(), r#"{"title": "Greeting"}"#);
    assert_eq!(model.last_tools(), [""; 0]);

    let mut stopped = chat(&["MARK-first", "ok", "MARK-stopped @@hold"]);
    stopped.events(1);
    assert_eq!(stopped.headers["x-session-resumed"], "true");
    let run = format!("/v1/runs/{}", stopped.headers["x-run-id"].to_str().unwrap());
    drop(stopped);
    eventually("Stop has ended it", || bridge.get(&run).body["status"] == "cancelled");

    // The app keeps what it got of the stopped answer. To regenerate, it sends the same request again.
    let next = ["MARK-first", "ok", "MARK-stopped @@hold", "- w0\n", "@@recall"];
    for _ in 0..2 {
        assert_eq!(text_of(&chat(&next).rest()), "recall: MARK-first MARK-stopped");
        assert!(!model.last_request().to_string().contains("recall: "));
    }
}
