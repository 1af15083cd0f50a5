//! `/ui`, in a real Chromium. Each test also checks its views at the sizes of a phone and of a desktop.
//!
//! Set `SCREENSHOTS` to a directory to keep pictures. To try an edit with no build, run the built tests with
//! `PAGE_FILES` set to the absolute path of `src/http/ui`.

mod browser;

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Bridge, Call, Engine, Model, POOL, Setup, passes, test_tool};
use browser::{Browser, Screen};

/// Opens the inbox on a phone, waits for an approval, and presses its Allow. The bridge must have no bearer.
pub fn approve_in_browser(bridge: &Bridge) {
    let browser = Browser::open(bridge, "approve", Screen::Phone).expect("Chromium is installed");
    browser.finish(|request| panic!("{request}"));
}

fn with_claude(settings: &str) -> Option<(Model, Setup)> {
    let model = Model::start()?;
    let setup = model.behind_claude(Setup::new(settings))?;
    Some((model, setup))
}

fn hand_over_work(screen: Screen) {
    let Some((model, setup)) = with_claude("") else { return };
    let repository = setup.write("shop/total.py", "tax = 0\n").with_file_name("");
    let commit = "git init -q; git add .; git -c user.name=Me -c user.email=me@example.com commit -qm first";
    passes(Command::new("/bin/sh").env_clear().current_dir(repository).args(["-ec", commit]));
    let settings = ".config/cli-bridge/config.toml";
    setup.write(settings, &format!("workspaces = ['~/shop']\n{}", setup.read(settings)));
    let bridge = setup.start();
    let Some(browser) = Browser::open(&bridge, "work", screen) else { return };
    browser.finish(|_| model.release());
}

#[test]
fn work_is_handed_over_and_seen_through_on_a_phone() {
    hand_over_work(Screen::Phone);
}

#[test(long)]
fn work_is_handed_over_and_seen_through_on_a_desktop() {
    hand_over_work(Screen::Desktop);
}

#[test]
fn a_models_text_stays_text_and_can_be_retracted_and_selected() {
    let Some((model, setup)) = with_claude("") else { return };
    let bridge = setup.start();
    let Some(browser) = Browser::open(&bridge, "text", Screen::Desktop) else { return };
    browser.finish(|request| match request {
        "release the model" => model.release(),
        "open the gate" => bridge.open_gate(),
        other => panic!("{other}"),
    });
}

#[test]
fn it_rides_out_a_crash_a_new_bearer_a_failing_store_and_a_wrong_clock() {
    let setup = Setup::new("").with_own_port();
    setup.write(".env", "BRIDGE_BEARER=sesame");
    let mut bridge = setup.start();
    let Some(browser) = Browser::open(&bridge, "outages", Screen::Phone) else { return };
    let mut lock = None;
    browser.finish(|request| match request {
        "crash" => bridge.crash(),
        "restart" => bridge.restart(),
        "open the gate" => bridge.open_gate(),
        "change the bearer" => drop(bridge.setup.write(".env", "BRIDGE_BEARER=barley")),
        "lock the store" => lock.insert(bridge.setup.database()).execute_batch("BEGIN IMMEDIATE").unwrap(),
        "unlock the store" => lock = None,
        other => panic!("{other}"),
    });
}

#[test]
fn it_shows_a_subscriptions_limit() {
    let Some((_model, mut setup)) = with_claude("") else { return };
    // Claude Code reports its windows only on a subscription's login.
    setup.unset("ANTHROPIC_API_KEY");
    let bridge = setup.env("CLAUDE_CODE_OAUTH_TOKEN", "dummy").start();
    let Some(browser) = Browser::open(&bridge, "limits", Screen::Phone) else { return };
    browser.finish(|request| panic!("{request}"));
}

#[test]
fn it_shows_runs_upstreams_keys_and_terminals_and_works_by_keyboard() {
    let Some(model) = Model::start() else { return };
    let settings = format!("[providers.local]\nbase_url = '{}/v1'\nmodels = ['scripted']", model.url);
    let Some(setup) = Setup::new(&settings).with_tmux() else { return };
    let bridge = setup.env("BRIDGE_BACKENDS", "sh,echo,passthrough").start();
    let mut client = bridge.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    client.turn("echo '<b>on'' screen</b>'");
    let Some(browser) = Browser::open(&bridge, "overview", Screen::Desktop) else { return };
    browser.finish(|request| match request {
        "release the model" => model.release(),
        "change the settings" => drop(bridge.setup.write(".env", "BRIDGE_HEALTH_CACHE_MS=600000")),
        other => panic!("{other}"),
    });
}

#[test]
fn the_inbox_holds_edits_and_a_dialog_and_a_session_can_be_adopted() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_tuis(Setup::new("[harnesses.codex]")) else { return };
    for name in ["project/a", "project/b", "by-hand/c"] {
        setup.write(name, "old\n");
    }
    let mut by_hand = Command::new("claude");
    by_hand.env_clear().envs(setup.command().get_envs().filter_map(|(name, value)| Some((name, value?))));
    passes(by_hand.current_dir(setup.path("by-hand")).args(["-p", "typed by hand"]).stdin(Stdio::null()));
    // The interactive Claude Code asks in a dialog whether to use a key that it has not seen.
    let bridge = setup.env("ANTHROPIC_API_KEY", "unseen").start();
    let mut client = bridge.connect();
    client.ask("create", json!({ "cli": "claude" }), "ready");
    let Some(browser) = Browser::open(&bridge, "asks", Screen::Phone) else { return };
    browser.finish(|request| panic!("{request}"));
}

#[test]
fn it_shows_a_pools_slots() {
    let Some(engine) = Engine::docker() else { return };
    engine.import(&[test_tool("shell_agent.sh")]);
    let setup = engine.serve(Setup::new(&format!("{POOL}\npool.size = 1")));
    let bridge = setup.env("BRIDGE_BACKENDS", "sh").start();
    let Some(browser) = Browser::open(&bridge, "pools", Screen::Phone) else { return };
    browser.finish(|request| panic!("{request}"));
}

#[test]
fn workspaces_are_the_configured_then_the_recent_and_a_key_has_only_its_own() {
    let setup = Setup::new("");
    let [set, recent, theirs] = ["set", "recent", "theirs"].map(|name| {
        fs::create_dir(setup.path(name)).unwrap();
        setup.path(name).display().to_string()
    });
    let settings = ".config/cli-bridge/config.toml";
    setup.write(settings, &format!("workspaces = ['~/set']\n{}", setup.read(settings)));
    let bridge = setup.start();
    let limits = json!({ "agent": true, "workspaces": [theirs] });
    let key = bridge.call("POST", "/v1/keys").with("name", "app").with("limits", limits).send();
    for (name, cwd) in [("a", &recent), ("b", &format!("{set}/")), ("c", &recent)] {
        bridge.chat("sh", "say hi").session(name).with("cwd", &**cwd).send().answer();
    }

    let listed = |call: Call| {
        let describe = |it: &Value| json!([it["path"], it["configured"], it["last_used_at"].is_i64()]);
        Vec::from_iter(call.send().body["data"].as_array().unwrap().iter().map(describe))
    };
    let call = bridge.call("GET", "/v1/workspaces");
    assert_eq!(listed(call.clone()), [json!([set, true, true]), json!([recent, false, true])]);
    assert_eq!(listed(call.key(key.body["key"].as_str().unwrap())), [json!([theirs, true, false])]);
}

#[test]
fn a_file_that_the_browser_has_is_not_sent_again() {
    let bridge = Bridge::start("");
    let call = bridge.call("GET", "/ui/vendor/marked.js");
    let tag = call.clone().open().headers()["etag"].to_str().unwrap().to_owned();
    let statuses = [&*tag, "\"older\""].map(|tag| call.clone().header("If-None-Match", tag).open().status());
    assert_eq!(statuses, [304, 200]);
}
