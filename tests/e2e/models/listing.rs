//! `/v1/models`, as pickers and the vendors' clients read it.

use std::process::Command;

use serde_json::json;

use crate::support::{Bridge, Model, Setup, StandIn, installed, passes, test_tool};

fn ids(bridge: &Bridge, query: &str) -> Vec<String> {
    let listed = bridge.get(&format!("/v1/models?{query}")).body;
    listed["data"].as_array().unwrap().iter().map(|model| model["id"].as_str().unwrap().into()).collect()
}

#[test]
fn the_list_has_the_aliases_and_then_each_harnesss_main_models() {
    let Some(model) = Model::start() else { return };
    let settings = "[harnesses.codex]\n[models.smart]\ntarget = 'opus'\nfallback = ['codex']";
    let Some(bridge) = model.behind_tuis(Setup::new(settings)).map(Setup::start) else { return };
    let (all, short) = (ids(&bridge, "all=1&force=1"), ids(&bridge, ""));
    assert_eq!(short[0], "smart");
    assert_eq!(bridge.get("/v1/models/smart").body["targets"], json!(["claude/opus", "codex"]));
    assert!(short.iter().all(|id| all.contains(id)) && short.len() < all.len(), "{short:?} of {all:?}");
    assert!(
        ["claude/opus", "claude/sonnet", "claude-tui"].iter().all(|id| short.contains(&id.to_string())),
        "{short:?}"
    );
    assert!((1..=5).contains(&short.iter().filter(|id| id.starts_with("codex")).count()), "{short:?}");
}

#[test]
fn a_providers_long_list_is_given_only_on_request() {
    let provider = StandIn::start();
    let setup = Setup::new(&format!("[providers.many]\nbase_url = '{}'", provider.url));
    let bridge = setup.env("BRIDGE_BACKENDS", "many").start();
    for (count, shown) in [(12, 12), (13, 0)] {
        let models = json!({ "data": Vec::from_iter((0..count).map(|id| json!({ "id": id.to_string() }))) });
        provider.answer(bridge.call("GET", "/v1/models?force=1"), 200, &models.to_string());
        assert_eq!((ids(&bridge, "").len(), ids(&bridge, "all=1").len()), (shown, count));
    }
}

#[test]
fn anthropics_sdk_reads_the_list_and_pages_both_ways() {
    let Some(python) = installed("python/bin/python") else { return };
    let bridge = Bridge::start("[models.smart]\ntarget = 'echo/fast'");
    passes(
        Command::new(python)
            .env_clear()
            .arg(test_tool("clients/anthropic_models.py"))
            .env("BRIDGE", &bridge.url),
    );
}

#[test]
fn codex_as_a_client_reads_the_list_and_keeps_its_own_models() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_tuis(Setup::new("")).map(Setup::start) else { return };
    // Codex asks only a provider whose key comes from a command.
    let settings = model.codex_settings().replace(&model.url, &bridge.url);
    let settings =
        settings.replace("env_key = 'SCRIPTED_KEY'", "auth = { command = '/bin/echo', args = ['dummy'] }");
    let home = bridge.setup.write("client/config.toml", &settings).with_file_name("");
    let mut codex = Command::new("codex");
    codex.env_clear().env("PATH", bridge.setup.variable("PATH")).env("HOME", &home).env("CODEX_HOME", &home);
    assert!(passes(codex.args(["debug", "models"])).contains("gpt-5.5"));
    assert!(home.join("models_cache.json").exists(), "it could not read the list");
}
