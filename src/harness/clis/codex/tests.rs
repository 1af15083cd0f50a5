//! Tests of the Codex driver on made-up output.

use serde_json::{Value, json};

use crate::harness::tests::replay::{Replay, ask, launch};
use crate::model::{Endpoint, Format, Function, McpServer, Permissions};

impl Replay {
    fn reply(&mut self, result: Value) {
        let id = self.last_written()["id"].clone();
        self.feed(json!({ "id": id, "result": result }));
    }

    fn notify(&mut self, method: &str, mut params: Value) {
        for (key, value) in [("threadId", "thread"), ("turnId", "turn")] {
            params.as_object_mut().unwrap().entry(key).or_insert(value.into());
        }
        self.feed(json!({ "method": method, "params": params }));
    }

    fn say(&mut self, text: &str) {
        self.notify("item/agentMessage/delta", json!({ "delta": text }));
    }

    fn complete(&mut self, status: &str, error: Value) {
        self.notify("turn/completed", json!({ "turn": { "id": "turn", "status": status, "error": error } }));
    }
}

/// A process that has been sent `turn/start`, and has not answered it.
fn opened() -> Replay {
    let mut codex = Replay::start("codex", Permissions::Full, None, &ask("hi"));
    for result in [json!({}), json!({ "requiresOpenaiAuth": false }), json!({ "thread": { "id": "thread" } })]
    {
        codex.reply(result);
    }
    codex
}

fn started() -> Replay {
    let mut codex = opened();
    codex.reply(json!({ "turn": { "id": "turn", "status": "inProgress" } }));
    codex
}

fn message(text: &str) -> Value {
    json!({ "item": { "type": "agentMessage", "id": "m", "text": text } })
}

#[test]
fn a_servers_headers_are_never_taken_for_the_placeholder_of_the_functions() {
    let mut launch = launch("codex");
    let parameters = Format { schema: "{}".into(), is_strict: false };
    launch.tools.functions.push(Function {
        name: "lookup".into(),
        description: String::new(),
        parameters,
        translation: None,
    });
    let headers = [("cli-bridge".into(), "schema".into())].into();
    let endpoint = Endpoint::Http { url: "http://docs.invalid".into(), headers };
    launch.tools.mcp.insert("docs".into(), McpServer { endpoint, timeout: None });
    let mut codex = Replay::of(&launch, None, &ask("hi"));
    while codex.last_written()["method"] != "thread/start" {
        let requests = codex.written.len();
        codex.reply(json!({ "requiresOpenaiAuth": false, "config": {} }));
        assert!(codex.written.len() > requests, "{:?}", codex.reported);
    }
    let params = &codex.last_written()["params"];
    assert_eq!(params["config"]["mcp_servers"]["docs"]["http_headers"], json!({ "cli-bridge": "schema" }));
    assert!(params["dynamicTools"].to_string().contains("lookup"));
}

#[test]
fn a_message_that_is_tried_again_is_not_doubled() {
    let mut codex = started();
    codex.say("a ");
    codex.notify("error", json!({ "willRetry": true, "error": { "message": "Reconnecting... 1/5" } }));
    codex.say("a b");
    codex.notify("item/completed", message("a b"));
    codex.notify("item/completed", message("with no deltas"));
    assert_eq!(codex.reported, ["session", "text a ", "retrying Provider", "text b", "text with no deltas"]);
}

#[test]
fn usage_counts_each_call_of_this_turn_and_thread_once() {
    let mut codex = started();
    let usage = |total: u64| json!({ "total": { "inputTokens": total }, "last": { "inputTokens": 10, "outputTokens": 1 } });
    for (thread, turn, total) in [
        ("thread", "earlier", 50),
        ("thread", "turn", 50),
        ("thread", "turn", 60),
        ("child", "turn", 7),
        ("thread", "turn", 70),
    ] {
        codex.notify(
            "thread/tokenUsage/updated",
            json!({ "threadId": thread, "turnId": turn, "tokenUsage": usage(total) }),
        );
    }
    codex.complete("completed", Value::Null);
    assert_eq!(codex.reported, ["session", "Stop 20+2"]);
}

#[test]
fn an_interrupt_waits_for_the_turns_id() {
    let mut codex = opened();
    codex.interrupt();
    codex.reply(json!({ "turn": { "id": "turn", "status": "inProgress" } }));
    assert_eq!(codex.last_written()["params"], json!({ "threadId": "thread", "turnId": "turn" }));
    codex.complete("interrupted", Value::Null);
    assert_eq!(codex.reported, ["session", "Interrupted"]);
}

#[test]
fn a_subscriptions_limit_says_when_it_lifts() {
    let mut codex = started();
    let windows = json!({ "primary": { "usedPercent": 100, "resetsAt": 5 }, "secondary": { "usedPercent": 40, "resetsAt": 9 } });
    codex.notify("account/rateLimits/updated", json!({ "rateLimits": windows }));
    codex.complete("failed", json!({ "message": "limit", "codexErrorInfo": "usageLimitExceeded" }));
    assert_eq!(codex.reported, ["session", "quota", "RateLimited until 5000"]);
}

#[test]
fn reasoning_with_nothing_to_show_still_says_that_the_model_took_the_request() {
    let mut codex = started();
    codex.notify("item/started", json!({ "item": { "type": "userMessage", "id": "u" } }));
    assert!(!codex.is_accepted);
    codex.notify("item/started", json!({ "item": { "type": "reasoning", "id": "r" } }));
    assert!(codex.is_accepted);
}
