//! An alias with one target: its defaults, and what a key may do with it.

use serde_json::json;

use super::key_for;
use crate::support::{Bridge, Model, Setup};

#[test]
fn an_alias_wins_over_a_vendors_name_and_its_defaults_yield_to_the_request() {
    let setup =
        Setup::new("[models.'gpt-5.5']\ntarget = 'echo/fast'\n[models.here]\ntarget = 'sh'\ncwd = '~/one'");
    let [one, two] =
        ["one", "two"].map(|dir| setup.write(&format!("{dir}/file"), "").parent().unwrap().to_owned());
    let bridge = setup.start();
    let reply = bridge.chat(" bridge/GPT-5.5", "hi").run("r").send();
    assert_eq!((reply.answer(), &reply.body["model"]), ("hi", &json!("echo/fast")));
    assert_eq!(bridge.get("/v1/runs/r").body["alias"], "gpt-5.5");

    let place = || bridge.chat("here", "say $PWD");
    assert_eq!(place().send().answer().trim(), one.to_str().unwrap());
    assert_eq!(place().with("cwd", two.to_str().unwrap()).send().answer().trim(), two.to_str().unwrap());
    assert!(bridge.chat("nope", "hi").send().error(404, "not_found_error").ends_with("gpt-5.5, here"));
}

#[test]
fn a_default_yields_to_what_the_conversation_was_sent_but_not_to_another_default() {
    let alias = |name| format!("[models.{name}]\ntarget = 'sh'\ncwd = '~/{name}'\n");
    let setup = Setup::new(&(alias("one") + &alias("two")));
    let [_, _, own] = ["one", "two", "own"]
        .map(|dir| setup.write(&format!("{dir}/name"), dir).parent().unwrap().to_owned());
    let bridge = setup.start();
    let turn = |alias| bridge.chat(alias, "say $(cat name)").session("s");
    let turns = [turn("one"), turn("two"), turn("sh"), turn("one").with("cwd", own.to_str()), turn("two")];
    assert_eq!(turns.map(|turn| turn.send().answer().trim().to_owned()), ["one", "two", "two", "own", "own"]);

    let respond =
        || bridge.call("POST", "/v1/responses").with("model", "one").with("input", "say $(cat name)");
    let first = respond().with("cwd", own.to_str()).send().body["id"].take();
    assert_eq!(
        respond().with("previous_response_id", first).send().body["output"][0]["content"][0]["text"],
        "own "
    );
}

#[test]
fn a_default_profile_does_not_replace_the_conversations_own() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_claude(Setup::new("[models.it]\ntarget = 'claude'\nprofile = 'p'")) else {
        return;
    };
    setup.write("profiles/p.json", r#"{"systemPrompt":"MARK-default"}"#);
    let bridge = setup.start();
    let turn = || bridge.chat("it", "@@recall").session("s");
    turn().with("agent_profile", json!({ "systemPrompt": "MARK-own" })).send().answer();
    assert_eq!(turn().send().answer(), "recall: MARK-own");
}

#[test]
fn a_retry_finds_its_run_after_the_alias_has_changed() {
    let mut bridge = Bridge::start("[models.it]\ntarget = 'echo/fast'");
    bridge.chat("it", "say hi").run("r").send().answer();
    let file = ".config/cli-bridge/config.toml";
    bridge.setup.write(file, &bridge.setup.read(file).replace("echo/fast", "sh"));
    bridge.restart();
    assert_eq!(bridge.chat("it", "say hi").run("r").send().body["model"], "echo/fast");
    assert_eq!(bridge.chat("it", "say hi").send().body["model"], "sh");
}

#[test]
fn an_aliass_effort_and_profile_reach_a_cli_and_a_provider() {
    let Some(model) = Model::start() else { return };
    let defaults = "effort = 'low'\nprofile = 'p'";
    let settings = format!(
        "[harnesses.codex]\n[providers.local]\nbase_url = '{}/v1'\n\
         [models.cli]\ntarget = 'gpt-5.5'\n{defaults}\n[models.api]\ntarget = 'local/m'\n{defaults}",
        model.url
    );
    let Some(setup) = model.behind_tuis(Setup::new(&settings)) else { return };
    setup.write("profiles/p.json", r#"{"systemPrompt":"MARK-profile"}"#);
    let bridge = setup.env("BRIDGE_BACKENDS", "codex,local").start();
    for (alias, effort) in [("cli", "/reasoning/effort"), ("api", "/reasoning_effort")] {
        for (asked, sent) in [(None, "low"), (Some("high"), "high")] {
            bridge.chat(alias, "hi").with("effort", asked).stream().rest();
            let request = model.last_request();
            assert_eq!(request.pointer(effort), Some(&json!(sent)), "{alias}");
            assert!(request.to_string().contains("MARK-profile"), "{alias}");
        }
    }
}

#[test]
fn a_key_gets_only_the_targets_and_profiles_that_it_was_given() {
    let settings = "[models.both]\ntarget = 'echo/slow'\nfallback = ['echo/fast']\n\
                    [models.private]\ntarget = 'echo/fast'\nprofile = 'p'\n\
                    [models.placed]\ntarget = 'echo/fast'\ncwd = '~/out'";
    let setup = Setup::new(settings).with_own_port();
    setup.write("profiles/p.json", r#"{"systemPrompt":"be brief"}"#);
    let bridge = setup.start();
    let ask = |key: &str, model| bridge.chat(model, "hi").key(key).send();

    let fast = key_for(&bridge, "fast", "echo/fast");
    assert_eq!(ask(&fast, "both").body["model"], "echo/fast");
    assert_eq!(bridge.call("GET", "/v1/models/both").key(&fast).send().body["targets"], json!(["echo/fast"]));
    assert!(ask(&fast, "private").error(403, "permission_error").contains("has a profile"));
    assert!(!bridge.call("GET", "/v1/models").key(&fast).send().text.contains("private"));
    assert!(ask(&fast, "placed").error(403, "permission_error").contains("no workspace"));

    let private = key_for(&bridge, "private", "private");
    assert_eq!(ask(&private, "private").answer(), "hi");
    ask(&private, "echo/slow").error(403, "permission_error");
    ask(&key_for(&bridge, "other", "sh"), "both").error(403, "permission_error");
}
