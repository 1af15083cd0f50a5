use serde_json::json;

use super::with_upstreams;
use crate::support::{Bridge, Call, Setup, StandIn};

fn order(bridge: &Bridge) -> Call {
    bridge
        .call("POST", "/v1/images/generations")
        .header("Authorization", "Bearer sesame")
        .with("prompt", "a secret square")
}

#[test]
fn the_router_comes_before_openai_and_neither_is_a_503() {
    let upstream = StandIn::start();
    let openai = [("OPENAI_API_KEY", "o".into()), ("OPENAI_BASE_URL", format!("{}/openai", upstream.url))];
    let router = [("TANGLE_API_KEY", "t".into()), ("TANGLE_ROUTER_URL", format!("{}/router", upstream.url))];
    let start = |variables: &[(&str, String)]| {
        variables
            .iter()
            .fold(with_upstreams("").env("BRIDGE_BEARER", "sesame"), |setup, (name, value)| {
                setup.env(name, value)
            })
            .start()
    };
    for (variables, route, key) in [
        (&[openai.clone(), router.clone()].concat()[..], "router", "Bearer t"),
        (&openai, "openai", "Bearer o"),
    ] {
        let (asked, _) = upstream.answer(order(&start(variables)), 200, "{}");
        assert_eq!(
            (asked.line, asked.headers["authorization"].as_str()),
            (format!("POST /{route}/images/generations"), key)
        );
    }
    let refused = order(&start(&[router[1].clone()])).send();
    let error = &refused.body["error"];
    assert_eq!(
        json!([refused.status, error["type"], error["code"]]),
        json!([503, "service_unavailable", "no_image_backend"])
    );
}

#[test]
fn openai_gets_no_prompt_if_backends_leaves_it_out() {
    let upstream = StandIn::start();
    let setup = |backends| {
        let setup = Setup::new("").env("BRIDGE_BACKENDS", backends);
        setup.env("OPENAI_API_KEY", "o").env("OPENAI_BASE_URL", format!("{}/openai", upstream.url))
    };
    let refused = order(&setup("echo").start()).send();
    assert_eq!(json!([refused.status, refused.body["error"]["code"]]), json!([503, "no_image_backend"]));
    assert!(refused.text.contains("`backends`") && !upstream.was_called());

    let (asked, _) = upstream.answer(order(&setup("echo,openai").start()), 200, "{}");
    assert_eq!(asked.line, "POST /openai/images/generations");

    // The router has no name in `backends`, so its key alone turns it on.
    let router = setup("echo").env("TANGLE_API_KEY", "t").env("TANGLE_ROUTER_URL", &upstream.url);
    let (asked, _) = upstream.answer(order(&router.start()), 200, "{}");
    assert_eq!(asked.line, "POST /images/generations");
}

#[test]
fn requests_and_replies_go_through_as_they_are_and_no_prompt_is_logged() {
    let upstream = StandIn::start();
    let setup = with_upstreams("").env("OPENAI_API_KEY", "k").env("OPENAI_BASE_URL", &upstream.url);
    let bridge = setup.env("RUST_LOG", "trace").start();
    for (status, body) in [
        (200, "{ \"created\": 1,\n \"data\": [{\"b64_json\": \"AA==\"}] }"),
        (400, r#"{"error": {"message": "no secret square"}}"#),
    ] {
        let call =
            order(&bridge).with("size", "8x8").with("n", 10).with("background", json!({ "new": true }));
        let (asked, reply) = upstream.answer(call, status, body);
        let sent = json!({ "model": "gpt-image-2", "prompt": "a secret square", "size": "8x8", "n": 10, "background": { "new": true } });
        assert_eq!((asked.body(), reply.status, reply.text.as_str()), (sent, status, body));
    }
    assert_eq!(upstream.answer(order(&bridge).with("model", "other"), 200, "{}").0.body()["model"], "other");
    for (field, value) in [("n", json!(11)), ("n", json!(0)), ("prompt", json!(" ")), ("prompt", json!(1))] {
        assert!(
            order(&bridge).with(field, value).send().error(400, "invalid_request_error").starts_with(field)
        );
    }
    let log = bridge.setup.read("log");
    assert!(
        log.contains(r#"model="gpt-image-2" size="8x8" n=10 route="openai" status=400 duration_ms="#),
        "{log}"
    );
    assert!(!log.contains("secret square") && !upstream.was_called());
}
