//! Models, turns at once, and requests and tokens a day.

use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::{FORBIDDEN, column, create, endless, respond, start, under_way};
use crate::support::{Reply, Setup, StandIn};

/// Checks a 429 for the rest of the day.
#[track_caller]
fn assert_used_up(reply: &Reply, reason: &str) {
    assert!(reply.error(429, "rate_limit_error").contains("T00:00:00Z"));
    let (error, wait) = (&reply.body["error"], reply.header("Retry-After").parse::<u64>().unwrap());
    assert_eq!((error["reason"].as_str(), reply.header("x-should-retry")), (Some(reason), "false"));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    assert!(wait <= 86_400 && error["resets_at"].as_u64().unwrap().abs_diff(now + wait) < 60, "{error}");
}

#[test]
fn a_key_gets_only_its_models_however_they_are_spelled() {
    let provider = StandIn::start();
    let setup =
        Setup::new("").with_own_port().env("BRIDGE_BACKENDS", "echo,sh,openai").env("OPENAI_API_KEY", "k");
    let bridge = setup.env("OPENAI_BASE_URL", &provider.url).start();
    let key = create(&bridge.setup, "app --model echo/fast --model openai/mini*");
    let chat = |model| bridge.chat(model, "hi").key(&key);
    assert_eq!(["echo/fast", "bridge/ECHO/fast"].map(|model| chat(model).send().status), [200; 2]);
    for model in ["echo", "echo/default", "bridge/echo/slow", "openai/large", "sh"] {
        assert!(chat(model).send().error(403, FORBIDDEN).contains("only echo/fast, openai/mini*"), "{model}");
    }
    chat("openai/mini").with("models", json!(["large"])).send().error(403, FORBIDDEN);
    assert_eq!(provider.answer(chat("openai/mini-2"), 200, r#"{"choices":[]}"#).0.body()["model"], "mini-2");
}

#[test]
fn a_days_requests_cannot_be_overrun_or_won_back() {
    let mut bridge = start("");
    let key = create(&bridge.setup, "app --requests-per-day 4");
    bridge.chat("echo", "hi").key(&key).with("builtin_tools", true).send().error(403, FORBIDDEN);
    let first = |bridge: &crate::support::Bridge| bridge.chat("echo", "hi").key(&key).run("r").send().status;
    assert_eq!([first(&bridge), first(&bridge)], [200; 2]);
    assert_eq!(respond(&bridge, "hi").key(&key).run("gone").send().status, 200);
    assert_eq!(bridge.call("DELETE", "/v1/responses/resp_gone").key(&key).send().status, 200);

    let calls = [(); 8].map(|()| bridge.chat("echo", "hi").key(&key));
    let mut statuses = calls.map(|call| thread::spawn(|| call.send().status)).map(|it| it.join().unwrap());
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 429, 429, 429, 429, 429, 429]);

    bridge.restart();
    assert_used_up(&bridge.chat("echo", "hi").key(&key).send(), "requests_per_day");
    assert_eq!(first(&bridge), 200);
    // Vercel's AI SDK retries any 429.
    bridge
        .chat("echo", "hi")
        .key(&key)
        .header("User-Agent", "ai-sdk/5")
        .send()
        .error(424, "rate_limit_error");
    assert_eq!(column(bridge.call("GET", "/v1/keys"), "requestsToday"), json!([4]));
}

#[test]
fn the_counts_start_again_the_next_day() {
    let Some(setup) = Setup::new("").with_own_port().with_own_clock() else { return };
    let mut bridge = setup.env("FAKETIME_NO_CACHE", "1").start();
    let key = create(&bridge.setup, "app --requests-per-day 1 --tokens-per-day 1");
    let twice =
        |bridge: &crate::support::Bridge| [(); 2].map(|()| bridge.chat("echo", "hi").key(&key).send().status);
    assert_eq!(twice(&bridge), [200, 429]);
    bridge.setup.set_clock(1);
    assert_eq!(twice(&bridge), [200, 429]);
    bridge.setup.set_clock(2);
    bridge.restart();
    assert_eq!(twice(&bridge), [200, 429]);
}

#[test]
fn tokens_are_not_overrun_by_turns_at_once_or_by_cancelling() {
    let mut bridge = start("");
    let key = create(&bridge.setup, "app --tokens-per-day 100");
    let _stream = under_way(endless(&bridge, &key, "held"));
    let waiting = bridge.chat("echo", "hi").key(&key).send();
    assert!(waiting.error(429, "rate_limit_error").contains("under way"));
    bridge.cancel("held@app");
    assert_used_up(&bridge.chat("echo", "hi").key(&key).send(), "tokens_per_day");
    let before = column(bridge.call("GET", "/v1/keys"), "tokensToday");
    bridge.restart();
    assert_used_up(&bridge.chat("echo", "hi").key(&key).send(), "tokens_per_day");
    assert_eq!(column(bridge.call("GET", "/v1/keys"), "tokensToday"), before);
}

#[test]
fn turns_at_once_count_queued_and_recovered_turns_but_no_reattach() {
    let mut bridge = start("");
    let key = create(&bridge.setup, "app --turns-at-once 2");
    let _running = under_way(endless(&bridge, &key, "running").session("s"));
    let _queued = endless(&bridge, &key, "queued").session("s").stream();
    for _ in 0..2 {
        let third = bridge.chat("echo", "hi").key(&key).send();
        third.error(429, "rate_limit_error");
        assert_eq!([third.header("Retry-After"), third.header("x-should-retry")], ["5", ""]);
        under_way(endless(&bridge, &key, "running").session("s"));
        bridge.chat("echo", "hi").send().answer();
        bridge.restart();
    }
    bridge.cancel("queued@app");
    assert_eq!([(); 2].map(|()| bridge.chat("echo", "hi").key(&key).send().status), [200; 2]);
}

#[test]
fn an_image_counts_as_a_request() {
    let router = StandIn::start();
    let setup = Setup::new("").with_own_port().env("TANGLE_API_KEY", "t");
    let mut bridge = setup.env("TANGLE_ROUTER_URL", &router.url).start();
    let key = create(&bridge.setup, "app --images --requests-per-day 1");
    let order = |bridge: &crate::support::Bridge| {
        bridge.call("POST", "/v1/images/generations").key(&key).with("prompt", "a")
    };
    assert_eq!(router.answer(order(&bridge), 200, "{}").0.headers["authorization"], "Bearer t");
    bridge.restart();
    assert_used_up(&order(&bridge).send(), "requests_per_day");
}
