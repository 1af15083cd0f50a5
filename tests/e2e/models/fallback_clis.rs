//! Fallback from the real Claude Code to the real Codex, each with a scripted model of its own.

use serde_json::json;

use crate::support::{Bridge, Dialogue, Model, Setup, function, text_of};

const CLAUDE: &str = "claude/sonnet";
const CODEX: &str = "codex/gpt-5.5";

/// Returns Claude Code's model, Codex's, and a bridge with the alias `smart`.
fn start() -> Option<(Model, Model, Bridge)> {
    let (anthropic, openai) = (Model::start()?, Model::start()?);
    let settings = format!(
        "[harnesses.codex]\n[models.smart]\ntarget = '{CLAUDE}'\nfallback = ['{CODEX}']\n\
         [models.cheaper]\ntarget = 'opus'\nfallback = ['haiku']\n[models.usual]\ntarget = 'claude'\nfallback = ['haiku']"
    );
    // Only with a subscription does Claude Code say when a limit ends.
    let setup = anthropic.behind_tuis(Setup::new(&settings))?;
    let setup = setup.env("ANTHROPIC_API_KEY", "").env("CLAUDE_CODE_OAUTH_TOKEN", "dummy");
    setup.write(".codex/config.toml", &openai.codex_settings());
    Some((anthropic, openai, setup.start()))
}

#[test]
fn a_limited_harness_is_skipped_until_its_reset_and_the_earliest_reset_is_reported() {
    let Some((anthropic, openai, mut bridge)) = start() else { return };
    let limit = |bridge: &Bridge, model, when: &str| {
        let reply = bridge.chat(model, &format!("@@limit {when}")).send();
        reply.error(429, "rate_limit_error");
        reply.body["error"]["resets_at"].clone()
    };
    limit(&bridge, "claude/opus", "7200");
    bridge.restart();
    let asked = anthropic.requests().len();
    assert_eq!(bridge.chat("smart", "hi").send().body["model"], CODEX);

    let earliest = limit(&bridge, "smart", "3600");
    let asked_of_codex = openai.requests().len();
    let refused = bridge.chat("smart", "hi").run("r").with("stream", true).send();
    refused.error(429, "rate_limit_error");
    assert_eq!(refused.body["error"]["resets_at"], earliest);
    assert!((3000..=3601).contains(&refused.header("Retry-After").parse().unwrap()));
    assert_eq!((anthropic.requests().len(), openai.requests().len()), (asked, asked_of_codex));
    assert_eq!(bridge.get("/v1/runs/r").status, 404);

    // A turn that names the model is always tried, and its success ends the limit.
    bridge.chat(CODEX, "hi").send().answer();
    assert_eq!(bridge.chat("smart", "hi").send().body["model"], CODEX);
    bridge.crash();
    bridge.setup.database().execute("UPDATE rate_limits SET resets_at = resets_at - 7200000", ()).unwrap();
    bridge.restart();
    assert_eq!(bridge.chat("smart", "hi").send().body["model"], CLAUDE);
}

#[test]
fn a_named_session_takes_its_history_and_files_to_the_fallback_and_back() {
    let Some((anthropic, _openai, bridge)) = start() else { return };
    let turn = |text: &str, model: &str, resumed| {
        let reply = bridge.chat("smart", text).session("s").send();
        assert_eq!((&reply.body["model"], reply.resumed()), (&json!(model), resumed), "{}", reply.text);
        reply.answer().to_owned()
    };
    turn("MARK-a @@shell echo kept >file", CLAUDE, false);
    anthropic.refuse(401);
    assert_eq!(turn("MARK-b @@recall", CODEX, false), "recall: MARK-a MARK-b");
    assert!(turn("MARK-c @@shell cat file", CODEX, true).contains("kept"));
    anthropic.refuse(200);
    assert_eq!(turn("@@recall", CLAUDE, false), "recall: MARK-a MARK-b MARK-c");
    turn("hi", CLAUDE, true);
}

#[test]
fn a_turn_that_names_one_target_stays_in_the_aliass_conversation() {
    let Some((anthropic, _openai, bridge)) = start() else { return };
    let turn = |model, text| bridge.chat(model, text).session("s").send().answer().to_owned();
    turn("smart", "MARK-a");
    anthropic.refuse(401);
    turn("smart", "MARK-b");
    anthropic.refuse(200);
    bridge.call("DELETE", "/v1/sessions/s?backend=gemini").send();
    assert_eq!(turn(CLAUDE, "MARK-c @@recall"), "recall: MARK-a MARK-b MARK-c");
    assert_eq!(turn(CODEX, "@@recall"), "recall: MARK-a MARK-b MARK-c");
    assert_eq!(bridge.call("DELETE", "/v1/sessions/s?backend=claude").send().status, 200);
    assert_eq!(turn(CLAUDE, "@@recall"), "recall: ");
}

#[test]
fn a_harness_named_alone_does_not_stay_on_its_fallbacks_model() {
    let Some((anthropic, _openai, bridge)) = start() else { return };
    let turn = |text: &str| bridge.chat("usual", text).session("s").send();
    turn("MARK-a").answer();
    let default = anthropic.last_model();
    assert_eq!(turn(&format!("@@unless {default} say ok")).body["model"], "claude/haiku");
    let reply = turn("@@recall");
    assert_eq!((reply.answer(), &reply.body["model"]), ("recall: MARK-a", &json!("claude")));
    assert_eq!(anthropic.last_model(), default);
}

#[test]
fn a_new_prompt_falls_back_although_the_turn_that_it_abandons_had_acted() {
    let Some((anthropic, _openai, bridge)) = start() else { return };
    let turn = |text| {
        let call = bridge.chat("smart", text).session("s").with("builtin_tools", true);
        call.with("tools", json!([function("add")])).send()
    };
    assert_eq!(turn(r#"@@script ["shell true", "tool add"]"#).calls(), ["add"]);
    anthropic.refuse(401);
    let reply = turn("@@say ok");
    assert_eq!((reply.answer(), &reply.body["model"]), ("ok", &json!(CODEX)));
}

#[test]
fn a_functions_result_goes_to_the_fallback_that_waits_for_it() {
    let Some((anthropic, openai, bridge)) = start() else { return };
    for session in [None, Some("s")] {
        let call =
            || bridge.chat("smart", "").with("tools", json!([function("add")])).with("session_id", session);
        let mut dialogue = Dialogue::default();
        anthropic.refuse(401);
        let reply = dialogue.say(r#"@@tool add {"n":1}"#).send(call());
        assert_eq!((reply.calls(), &reply.body["model"]), (vec!["add"], &json!(CODEX)));

        anthropic.refuse(200);
        let reply = dialogue.carry_out(|_, _| json!("two")).send(call());
        assert_eq!((reply.answer(), &reply.body["model"]), ("result: two", &json!(CODEX)));
        assert!(openai.last_request().to_string().contains("function_call_output"), "the turn was rebuilt");
        assert_eq!(dialogue.say("hi").send(call()).body["model"], CLAUDE);
    }
}

#[test]
fn an_unnamed_chat_is_resumed_on_its_fallback_and_leaves_no_session_behind() {
    let Some((anthropic, _openai, bridge)) = start() else { return };
    let mut dialogue = Dialogue::default();
    anthropic.refuse(401);
    dialogue.say("MARK-a").send(bridge.chat("smart", "")).answer();
    let reply = dialogue.say("@@recall").send(bridge.chat("smart", ""));
    assert_eq!((reply.answer(), reply.resumed()), ("recall: MARK-a", true));
    let sql = "SELECT group_concat(harness) FROM sessions";
    assert_eq!(bridge.setup.database().query_row(sql, (), |row| row.get::<_, String>(0)).unwrap(), "codex");
}

#[test]
fn two_models_of_one_harness_are_each_tried_in_one_session() {
    let Some((anthropic, _openai, bridge)) = start() else { return };
    let turn = |text| bridge.chat("cheaper", text).session("s").send();
    assert_eq!(turn("hi").body["model"], "claude/opus");
    turn("@@limit 3600").error(429, "rate_limit_error");
    assert!(anthropic.last_model().contains("haiku"));
}

#[test(long)]
fn a_providers_outage_is_a_reason_to_fall_back() {
    let Some((anthropic, _openai, bridge)) = start() else { return };
    for status in [500, 529, 429] {
        anthropic.refuse(status);
        let frames = bridge.chat("smart", "hi").stream().rest();
        assert_eq!((text_of(&frames).as_str(), &frames[0].data["model"]), ("ok", &json!(CODEX)));
    }
}

#[test]
fn an_agent_keeps_its_files_when_it_falls_back_to_another_model_of_its_harness() {
    let Some((_anthropic, _openai, bridge)) = start() else { return };
    let respond = |input| {
        bridge
            .call("POST", "/v1/responses")
            .with("model", "cheaper")
            .with("input", input)
            .with("builtin_tools", true)
    };
    let first = respond("@@shell echo kept >file").send().body["id"].take();
    let next = respond("@@unless opus shell cat file").with("previous_response_id", first).send();
    assert_eq!(
        [&next.body["model"], &next.body["output"][0]["content"][0]["text"]],
        ["claude/haiku", "result: kept"],
        "{}",
        next.text
    );
}
