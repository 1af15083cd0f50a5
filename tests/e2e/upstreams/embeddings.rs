use serde_json::json;

use super::{create_key, local, tokens_of};
use crate::support::{Bridge, Call};

const VECTORS: &str = r#"{"object": "list", "data": [{"embedding": [0.10, -1e-7]}], "usage": {"prompt_tokens": 5, "total_tokens": 5}}"#;

fn embed(bridge: &Bridge, model: &str) -> Call {
    bridge.call("POST", "/v1/embeddings").with("model", model).with("input", json!(["a", "b"]))
}

#[test]
fn embeddings_go_through_whole_within_a_keys_limits() {
    let (upstream, bridge) = local("");
    let key = create_key(&bridge, "app", json!({ "models": ["local/e"], "tokensPerDay": 8 }));
    embed(&bridge, "local/other").key(&key).send().error(403, "permission_error");
    let call = embed(&bridge, "local/e").key(&key).with("dimensions", 2);
    let (asked, reply) = upstream.answer(call.clone(), 200, VECTORS);
    let sent = r#"{"dimensions":2,"input":["a","b"],"model":"e"}"#;
    assert_eq!([&asked.line, &asked.text, &reply.text], ["POST /v1/embeddings", sent, VECTORS]);
    assert_eq!(tokens_of(&bridge, "app"), 5);

    // With no usage from the provider, a list of tokens is counted.
    upstream.answer(call.clone().with("input", json!([[1, 2], [3]])), 200, r#"{"data":[]}"#);
    assert_eq!(tokens_of(&bridge, "app"), 8);
    call.send().error(429, "rate_limit_error");
    assert!(!upstream.was_called());
}

#[test]
fn a_model_that_is_no_providers_is_told_what_to_write() {
    let (upstream, bridge) = local("");
    for model in ["echo", "claude/sonnet", "text-embedding-3-small", "openai/text-embedding-3-small"] {
        let reply = embed(&bridge, model).send();
        let message = reply.error(400, "invalid_request_error");
        assert!(message.contains("Write <provider>/<model>") && message.ends_with("are: local"), "{message}");
    }
    embed(&bridge, "local/e").with("stream", true).send().error(400, "invalid_request_error");
    assert!(!upstream.was_called());
}
