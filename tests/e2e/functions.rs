//! Function calling, as far as it is the same on every CLI. `conformance` has the rest.

use serde_json::{Value, json};

use crate::support::{Bridge, Dialogue, Model, Release, Setup, eventually, function};

fn start(settings: &str) -> Option<(Model, Bridge)> {
    let model = Model::start()?;
    let bridge = model.behind_claude(Setup::new(settings))?.start();
    Some((model, bridge))
}

fn echo(name: &str, _: Value) -> Value {
    name.into()
}

#[test]
fn tool_choice_is_honoured_or_the_request_fails() {
    let Some((model, bridge)) = start("") else { return };
    let ask = |text, choice: Value| {
        bridge
            .chat("claude", text)
            .with("tools", json!([function("a"), function("b")]))
            .with("tool_choice", choice)
            .send()
    };
    assert_eq!(ask("@@every __a", json!("none")).answer(), "no such tool among: ");
    assert_eq!(ask("@@tool __b", json!({ "type": "function", "function": { "name": "b" } })).calls(), ["b"]);
    assert_eq!(model.last_tools(), ["mcp__client__b"]);
    let unmet = ask("@@say no", json!("required"));
    assert!(
        unmet.error(502, "upstream").contains("tool_choice")
            && unmet.body["error"]["reason"] == "tool_choice_not_met"
    );
    assert!(model.has_seen("one of these tools, not with text: a, b"));
}

#[test]
fn calls_can_come_one_at_a_time_in_a_named_session_that_sends_only_what_is_new() {
    let Some((model, bridge)) = start("") else { return };
    let call = || {
        bridge
            .chat("claude", "")
            .session("s")
            .with("tools", json!([function("a"), function("b")]))
            .with("parallel_tool_calls", false)
    };
    let mut chat = Dialogue::default();
    let mut reply = chat.say(r#"@@tools [["__a",{}],["__b",{}]]"#).send(call());
    for name in ["a", "b"] {
        assert_eq!(reply.calls(), [name]);
        chat.0 = Vec::from_iter(chat.carry_out(echo).0.pop());
        reply = chat.send(call());
    }
    assert_eq!((reply.answer(), reply.resumed(), model.requests().len()), ("result: a b", true, 2));
}

#[test]
fn a_schema_reaches_the_model_as_written_and_a_strict_one_binds() {
    let Some((model, bridge)) = start("") else { return };
    let ask = |arguments: &str| {
        let schema = r#"{"properties": {"why": {"type": "string"}, "age": {"type": "integer"}}}"#;
        let messages = json!([{ "role": "user", "content": format!("@@tool __f {arguments}") }]);
        let tools = format!(
            r#"[{{"type":"function","function":{{"name":"f","strict":true,"parameters":{schema}}}}}]"#
        );
        bridge
            .chat("", "")
            .raw_body(format!(r#"{{"model":"claude","messages":{messages},"tools":{tools}}}"#))
            .send()
    };
    assert_eq!(ask(r#"{"age": 3}"#).calls(), ["f"]);
    assert!(model.has_seen(r#""properties": {"why": "#));
    assert_eq!(ask(r#"{"age": "old"}"#).body["error"]["reason"], "format_not_met");
}

#[test]
fn waiting_clis_are_bounded_by_count_and_time_and_outlast_idle_ones() {
    for (settings, is_kept) in
        [("max_idle = 0\norphan_ms = 0", true), ("max_waiting = 0", false), ("result_wait_ms = 1", false)]
    {
        let Some((_model, mut bridge)) = start(&format!("[workers]\n{settings}")) else { return };
        let call = |bridge: &Bridge| bridge.chat("claude", "").with("tools", json!([function("a")]));
        let mut chat = Dialogue::default();
        assert_eq!(chat.say("@@tool __a").send(call(&bridge)).calls(), ["a"]);
        match is_kept {
            true => bridge.restart(),
            false => eventually("the CLI is gone", || bridge.setup.processes().is_empty()),
        }
        assert_eq!(
            chat.carry_out(|_, _| "@@say rebuilt".into()).send(call(&bridge)).resumed(),
            is_kept,
            "{settings}"
        );
    }
}

#[test]
fn one_off_requests_do_not_evict_a_named_session_that_waits() {
    let Some((_model, bridge)) = start("[workers]\nmax_waiting = 1") else { return };
    let (mut named, call) =
        (Dialogue::default(), || bridge.chat("claude", "").with("tools", json!([function("a")])));
    assert_eq!(named.say("@@tool __a").send(call().session("s")).calls(), ["a"]);
    assert_eq!(Dialogue::default().say("@@tool __a").send(call()).calls(), ["a"]);
    assert!(named.carry_out(echo).send(call().session("s")).resumed());
}

#[test]
fn a_function_reaches_claudes_model_whole_or_is_refused_by_name() {
    let mut wordy = function("wordy");
    wordy["function"]["description"] = format!("{}the-end", "word ".repeat(2000)).into();
    let describe = |release: Release| {
        let model = Model::start()?;
        let bridge =
            model.behind_claude(Setup::new(""))?.env("CLAUDE_BIN", release.program("claude")?).start();
        bridge.chat("claude", "hi").with("tools", json!([wordy])).send().answer();
        assert_eq!(model.last_request().to_string().matches("word the-end").count(), 1);
        Some((model, bridge))
    };
    describe(Release::Oldest);
    let Some((_model, bridge)) = describe(Release::Pinned) else { return };

    let mut odd = function("odd");
    odd["function"]["parameters"]["properties"]["name"] = json!({ "type": "strange" });
    let refused = bridge.chat("claude", "hi").with("tools", json!([wordy, odd])).send();
    assert!(refused.error(400, "invalid_request_error").contains("`odd`"));
}

#[test]
fn the_clis_own_tools_stay_off_for_a_client_that_wants_a_model() {
    let Some((model, bridge)) = start("") else { return };
    bridge.chat("claude", "hi").with("tools", json!([])).with("tool_choice", "none").send().answer();
    assert_eq!(model.last_tools(), [""; 0]);

    let mut chat = Dialogue::default();
    chat.say("@@tool a").send(bridge.chat("claude", "").with("tools", json!([function("a")])));
    chat.carry_out(|_, _| "@@say read".into()).send(bridge.chat("claude", "")).answer();
    assert_eq!(model.last_tools(), [""; 0]);
}

#[test]
fn an_images_url_in_a_result_reaches_the_model_as_an_image() {
    let Some((model, bridge)) = start("") else { return };
    let (mut chat, url) = (Dialogue::default(), "https://example.com/a.png");
    let offer = || bridge.chat("claude", "").with("tools", json!([function("a")]));
    chat.say("@@tool a").send(offer());
    chat.carry_out(|_, _| json!([{ "type": "image_url", "image_url": url }])).send(offer());
    assert!(model.last_request().to_string().contains(&json!({ "type": "url", "url": url }).to_string()));
}
