//! The tokens that a key is charged when its CLI or provider does not report them all.

use serde_json::json;

use super::{column, create, start};
use crate::support::{Bridge, Model, Setup, StandIn};

/// The tokens of the newest key.
fn used(bridge: &Bridge) -> u64 {
    let counts = column(bridge.call("GET", "/v1/keys"), "tokensToday");
    counts.as_array().unwrap().last().unwrap().as_u64().unwrap()
}

#[test]
fn a_turn_that_is_cut_or_cancelled_pays_for_each_round_of_tools() {
    let bridge = start("");
    // The model would read these 1,000 tokens four times.
    let prompt = format!("used read; used read; used read; say done; hold # {}", "x".repeat(4000));
    let chat =
        |name: &str| bridge.chat("sh", &prompt).key(&create(&bridge.setup, &format!("{name} --agent")));
    chat("stopped").with("stop", "done").send().answer();
    assert!((4000..4400).contains(&used(&bridge)), "{}", used(&bridge));

    let mut stream = chat("cancelled").run("r").stream();
    while stream.frame().unwrap().delta()["content"].as_str().is_none_or(|text| !text.contains("done")) {}
    bridge.cancel("r@cancelled");
    assert!((4000..4400).contains(&used(&bridge)), "{}", used(&bridge));
}

#[test]
fn a_turn_that_is_cut_pays_what_its_cli_had_reported() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_claude(Setup::new("")) else { return };
    let bridge = setup.with_own_port().start();
    let key = create(&bridge.setup, "app");
    let reply = bridge.chat("claude", "hi").key(&key).with("stop", "o").send();
    assert_eq!((reply.answer(), &reply.body["usage"]["prompt_tokens"]), ("", &json!(11)));
}

#[test]
fn a_providers_turn_with_no_usage_pays_for_tools_calls_and_reasoning() {
    let provider = StandIn::start();
    let setup =
        Setup::new("").with_own_port().env("BRIDGE_BACKENDS", "echo,openai").env("OPENAI_API_KEY", "k");
    let bridge = setup.env("OPENAI_BASE_URL", &provider.url).start();
    // Each use of it is 1,000 tokens.
    let text = "x".repeat(4000);
    let calls = json!([{ "function": { "name": "f", "arguments": text } }]);
    let chat = |name| {
        let call = bridge.chat("openai/m", "hi").key(&create(&bridge.setup, name)).run("r");
        call.with("messages", json!([{ "role": "assistant", "tool_calls": calls }]))
            .with("tools", json!([{ "function": { "name": "f", "description": text } }]))
    };
    let thousands = || used(&bridge) / 1000;
    let said = json!({ "reasoning_content": text, "tool_calls": calls });
    provider.answer(chat("whole"), 200, &json!({ "choices": [{ "message": said }] }).to_string());
    assert_eq!(thousands(), 4);

    let (mut asked, client) = {
        let call = chat("streamed");
        let client = std::thread::spawn(|| call.stream());
        (provider.next(), client)
    };
    asked.open_stream();
    asked.frame(json!({ "choices": [{ "index": 0, "delta": said }] }));
    let mut stream = client.join().unwrap();
    stream.events(1);
    bridge.cancel("r@streamed");
    assert_eq!(thousands(), 4);

    let (_asked, client) = provider.take(chat("unanswered"));
    bridge.cancel("r@unanswered");
    client.join().unwrap();
    assert_eq!(thousands(), 2);

    provider.answer(chat("refused"), 500, "{}");
    assert_eq!(used(&bridge), 0);
}
