//! How a key is sent, and what keys do for a port beyond loopback.

use serde_json::json;

use super::{FORBIDDEN, UNAUTHORIZED, create, keys, start};
use crate::callers::{self, STRANGER};
use crate::support::{Bridge, Setup, passes};

#[test]
fn whatever_looks_like_a_key_is_never_taken_for_the_owner() {
    let bridge = start("");
    let [key, other] = ["app", "other"].map(|name| create(&bridge.setup, name));
    let status = |headers: &[(&str, String)]| {
        let call = bridge.call("GET", "/v1/status");
        headers.iter().fold(call, |call, (name, value)| call.header(name, value)).send().status
    };
    let bearer = |token: &str| ("Authorization", format!("Bearer {token}"));
    let in_header = |token: &str| ("x-api-key", token.to_owned());
    for (headers, expected) in [
        (vec![], 200),
        (vec![bearer("none"), in_header("sk-ant-placeholder")], 200),
        (vec![bearer(&key)], 403),
        (vec![in_header(&key)], 403),
        (vec![bearer("none"), in_header(&key)], 403),
        (vec![bearer(&key), in_header(&key)], 403),
        (vec![bearer(&key), in_header(&other)], 401),
        (vec![bearer(&key[..key.len() - 1])], 401),
        (vec![bearer(&format!("\"{key}\""))], 401),
        (vec![bearer(&format!("Bearer {key}"))], 401),
        (vec![in_header("cbk_")], 401),
    ] {
        assert_eq!(status(&headers), expected, "{headers:?}");
    }
}

#[test]
fn a_key_works_beside_a_bearer_and_from_any_account() {
    let bridge = start("[http]\nbearer = 'sesame'");
    let key = create(&bridge.setup, "app");
    bridge.call("GET", "/v1/status").key("sesame").header("x-api-key", &key).send().error(403, FORBIDDEN);
    let line = format!("GET /v1/runs HTTP/1.1\r\nx-api-key: {key}\r\nX-Rest:");
    let Some((status, _)) = callers::call(STRANGER, &bridge.url, &line) else { return };
    assert_eq!(status, 200);
}

#[test]
fn a_key_made_before_the_first_start_is_enough_to_listen_beyond_loopback() {
    let setup = Setup::new("").with_own_port().env("BRIDGE_HOST", "0.0.0.0");
    assert!(setup.refusal().contains("cli-bridge keys create"));
    let key = create(&setup, "app");
    passes(setup.command().arg("check-config"));
    let mut bridge = setup.start();
    let on_loopback = |bridge: &mut Bridge| bridge.url = bridge.url.replace("0.0.0.0", "127.0.0.1");
    on_loopback(&mut bridge);

    let as_host = |host| bridge.call("GET", "/v1/runs").header("Host", host);
    assert_eq!(as_host("nas.example").key(&key).send().status, 200);
    as_host("nas.example").key("cbk_wrong").send().error(401, UNAUTHORIZED);
    // A page that has rebound its name calls with its browser's account.
    assert!(as_host("evil.example").key("none").send().error(403, FORBIDDEN).contains("allowed_hosts"));
    assert_eq!(as_host("192.0.2.1:3344").send().status, 200);
    assert_eq!(passes(bridge.setup.command().args(["ask", "echo", "hi"])), "hi\n");

    keys(&bridge.setup, &["revoke", "app"]);
    bridge.restart();
    on_loopback(&mut bridge);
    bridge.call("GET", "/v1/runs").key(&key).send().error(401, UNAUTHORIZED);
    // Like a caller on another machine, it has no account that is allowed.
    let line = "GET /v1/runs HTTP/1.1\r\nHost: nas.example\r\nX-Rest:";
    let Some((status, body)) = callers::call(STRANGER, &bridge.url, line) else { return };
    assert_eq!((status, &body["error"]["code"]), (401, &json!(UNAUTHORIZED)));
}

#[test]
fn a_web_app_with_a_key_passes_its_preflight_under_any_host_name() {
    let bridge = start("[http]\nallowed_origins = ['http://app.example']");
    let key = create(&bridge.setup, "app");
    let from = |method, origin| {
        bridge.call(method, "/v1/runs").header("Host", "nas.example").header("Origin", origin)
    };
    assert_eq!(from("OPTIONS", "http://app.example").open().status(), 200);
    assert_eq!(from("GET", "http://app.example").key(&key).send().status, 200);
    from("GET", "http://evil.example").key(&key).send().error(403, FORBIDDEN);
}

#[test]
fn health_refuses_a_wrong_or_revoked_key() {
    let bridge = start("[http]\nbearer = 'sesame'");
    let key = create(&bridge.setup, "app");
    keys(&bridge.setup, &["revoke", "app"]);
    for key in ["cbk_wrong", &key] {
        bridge.call("GET", "/health").key(key).send().error(401, UNAUTHORIZED);
    }
    assert!(bridge.get("/health").body["backends"].is_array());
}
