//! Every route, tried with another key and then by whoever the data belongs to.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{create, respond, under_way};
use crate::support::{Setup, StandIn};
use Stranger::{HasNothingToSee, IsRefused, Misses, NeedsOwner};

/// What becomes of the attempt when another key makes it.
#[derive(Clone, Copy)]
enum Stranger {
    /// It gets this status.
    IsRefused(u16),
    /// It gets a 403, as every key does.
    NeedsOwner,
    /// It gets a reply without this text.
    Misses(&'static str),
    /// The route reads nothing but the request.
    HasNothingToSee,
}

const RESPOND: &str = "POST /v1/runs/{id}/interactions/{interaction_id}/respond";

/// The route as `/openapi.json` has it, what stands for `{id}`, the body, and what a stranger gets.
fn attempts() -> Vec<(&'static str, &'static str, Value, Stranger)> {
    let said = json!([{ "role": "user", "content": "hi" }]);
    let no_body = |route, id, stranger| (route, id, Value::Null, stranger);
    let with_body = |route, body, stranger| (route, "", body, stranger);
    let on_sh =
        json!({ "model": "sh", "max_tokens": 9, "messages": [{ "role": "user", "content": "say hi" }] });
    vec![
        no_body("GET /", "", Misses("\"sh\"")),
        no_body("GET /health", "", Misses("\"sh\"")),
        no_body("GET /v1/models", "", Misses("echo/slow")),
        no_body("GET /v1/models/{id}", "echo/slow", IsRefused(404)),
        no_body("GET /v1/usage", "", Misses("echo")),
        no_body("GET /v1/runs", "", Misses("theirs")),
        no_body("GET /v1/runs/{id}", "theirs", IsRefused(404)),
        no_body("GET /v1/runs/{id}/events", "theirs", IsRefused(404)),
        no_body("GET /v1/runs/{id}/result", "theirs", IsRefused(404)),
        no_body("POST /v1/runs/{id}/cancel", "running", IsRefused(404)),
        no_body("GET /v1/runs/{id}/record", "theirs", IsRefused(404)),
        ("POST /v1/runs/{id}/input", "theirs", json!({ "text": "more" }), IsRefused(404)),
        with_body(
            "POST /v1/runs",
            json!({ "model": "echo/fast", "prompt": "hi", "fork_from": "theirs" }),
            IsRefused(400),
        ),
        no_body("GET /v1/interactions", "", Misses("asking")),
        (RESPOND, "asking", json!({ "decision": "allow" }), IsRefused(404)),
        no_body("GET /v1/runs/{id}/diff", "theirs", IsRefused(404)),
        no_body("PUT /v1/sessions/{id}/files/{path}", "theirs", IsRefused(404)),
        no_body("GET /v1/sessions/{id}/files", "theirs", IsRefused(404)),
        no_body("GET /v1/sessions/{id}/files/{path}", "theirs", IsRefused(404)),
        no_body("GET /v1/runs/{id}/files", "theirs", IsRefused(404)),
        no_body("GET /v1/runs/{id}/files/{path}", "theirs", IsRefused(404)),
        no_body("GET /v1/workspaces", "", HasNothingToSee),
        no_body("GET /v1/worktrees", "", HasNothingToSee),
        no_body("GET /v1/sessions", "", Misses("theirs")),
        no_body("GET /v1/sessions/{id}", "theirs", IsRefused(404)),
        no_body("DELETE /v1/sessions/{id}", "theirs", Misses("\"deleted\":1")),
        with_body("POST /v1/chat/completions", on_sh.clone(), IsRefused(403)),
        with_body("POST /v1/messages", on_sh, IsRefused(403)),
        with_body(
            "POST /v1/messages/count_tokens",
            json!({ "model": "echo", "messages": said }),
            HasNothingToSee,
        ),
        with_body(
            "POST /v1/responses",
            json!({ "model": "echo/fast", "input": "hi", "previous_response_id": "resp_stored" }),
            IsRefused(404),
        ),
        no_body("GET /v1/responses/{id}", "resp_stored", IsRefused(404)),
        no_body("POST /v1/responses/{id}/cancel", "resp_stored", IsRefused(404)),
        no_body("DELETE /v1/responses/{id}", "resp_stored", IsRefused(404)),
        with_body("POST /v1/embeddings", json!({ "model": "local/e", "input": "hi" }), IsRefused(403)),
        with_body("POST /v1/images/generations", json!({ "prompt": "a square" }), IsRefused(403)),
        with_body("POST /cad/render", json!({ "code": "cube(1);", "outputs": ["stl"] }), IsRefused(403)),
        with_body("POST /v1/sessions", json!({ "data": [] }), NeedsOwner),
        no_body("GET /v1/profiles", "", NeedsOwner),
        no_body("GET /v1/profiles/{id}", "coder", NeedsOwner),
        no_body("GET /v1/status", "", NeedsOwner),
        no_body("GET /v1/terminals", "", NeedsOwner),
        no_body("DELETE /v1/terminals/{id}", "none", NeedsOwner),
        with_body("POST /v1/holds", json!({ "session_id": "none" }), NeedsOwner),
        no_body("DELETE /v1/holds/{id}", "none", NeedsOwner),
        with_body("POST /v1/adoptions", json!({ "session_id": "new", "internal_id": "none" }), NeedsOwner),
        no_body("GET /v1/quota", "", NeedsOwner),
        no_body("DELETE /v1/quota/{id}", "claude", NeedsOwner),
        no_body("GET /metrics", "", NeedsOwner),
        no_body("POST /v1/checks", "", NeedsOwner),
        no_body("POST /v1/backup", "", NeedsOwner),
        no_body("GET /v1/keys", "", NeedsOwner),
        with_body("POST /v1/keys", json!({ "name": "more" }), NeedsOwner),
        no_body("DELETE /v1/keys/{id}", "more", NeedsOwner),
        no_body("DELETE /v1/runs/{id}", "theirs", IsRefused(404)),
        no_body("DELETE /v1/sessions", "", Misses("\"deleted\":1")),
    ]
}

#[test]
fn every_route_fails_for_another_key_and_works_for_the_owner() {
    try_every_route(None);
}

#[test]
fn every_route_fails_for_another_key_and_works_for_the_key_whose_data_it_is() {
    try_every_route(Some("holder --agent --images --cad"));
}

fn try_every_route(holder: Option<&str>) {
    let router = StandIn::start();
    let settings =
        format!("[http]\nbearer = 'sesame'\n[providers.local]\nbase_url = '{}'\nmodels = []", router.url);
    let setup = Setup::new(&settings)
        .with_own_port()
        .env("TANGLE_API_KEY", "t")
        .env("BRIDGE_BACKENDS", "echo,sh,local")
        .with_asker();
    let bridge = setup.env("TANGLE_ROUTER_URL", &router.url).start();
    bridge.setup.write("profiles/coder.json", "{}");
    let holder = holder.map_or("sesame".into(), |words| create(&bridge.setup, words));
    let stranger = create(&bridge.setup, "stranger --agent --model echo/fast");
    bridge.chat("echo", "hi").key(&holder).run("theirs").session("theirs").send().answer();
    assert_eq!(respond(&bridge, "hi").key(&holder).run("stored").send().status, 200);
    let _running = under_way(super::endless(&bridge, &holder, "running"));
    crate::waiting::start(&bridge, "asker", "asking", "ask execute").key(&holder).send();
    let interaction = crate::waiting::pending(bridge.call("GET", "/v1/interactions").key(&holder));

    let document = bridge.call("GET", "/openapi.json").key(&stranger).send().body;
    let routes = document["paths"].as_object().unwrap().iter().flat_map(|(path, operations)| {
        operations.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let rows = attempts().into_iter().map(|(route, ..)| route.to_owned());
    assert_eq!(BTreeSet::from_iter(routes), BTreeSet::from_iter(rows), "each route needs a row");

    for (route, id, body, expected) in attempts() {
        let (method, path) = route.split_once(' ').unwrap();
        let filled = path
            .replace("{id}", id)
            .replace("{path}", "a")
            .replace("{interaction_id}", interaction["id"].as_str().unwrap());
        let query =
            if route == "DELETE /v1/sessions" { "older_than_ms=0&harness=asker" } else { "wait_ms=30000" };
        let call = bridge.call(method, &format!("{filled}?{query}"));
        let call = if body.is_null() { call } else { call.raw_body(body.to_string()) };
        let attempt = |key: &str| {
            let response = call.clone().key(key).open();
            (response.status().as_u16(), response.text().unwrap())
        };

        let (status, text) = attempt(&stranger);
        match expected {
            IsRefused(refusal) => assert_eq!(status, refusal, "{route}: {text}"),
            NeedsOwner => assert_eq!(status, 403, "{route}: {text}"),
            // Only `echo` is left of a stranger's `/health`, which makes it a 503.
            Misses(mark) => assert!(matches!(status, 200 | 503) && !text.contains(mark), "{route}: {text}"),
            HasNothingToSee => assert_eq!(status, 200, "{route}: {text}"),
        }

        let (status, text) = match (expected, path) {
            (NeedsOwner, _) => attempt("sesame"),
            (_, "/v1/images/generations" | "/v1/embeddings") => {
                (router.answer(call.clone().key(&holder), 200, "{}").1.status, "".into())
            }
            _ => attempt(&holder),
        };
        let lacks_openscad = text.contains("cad_unavailable");
        // These need a vendor's CLI, which `by_hand` has.
        let lacks_cli = matches!((path, status), ("/v1/holds" | "/v1/adoptions", 404));
        assert!(matches!(status, 200..=202) || lacks_openscad || lacks_cli, "{route}: {status} {text}");
        match (expected, id) {
            (Misses(mark), _) => assert!(text.contains(mark), "{route}: {text}"),
            (_, "running") => assert!(text.contains("\"cancel_requested\":true"), "{text}"),
            _ => {}
        }
    }
}

#[test]
fn a_key_cannot_borrow_the_owners_ways_of_naming_other_keys() {
    let bridge = super::start("");
    let [one, other] = ["one", "other"].map(|name| create(&bridge.setup, name));
    let id = bridge.chat("echo", "hi").key(&one).send().header("x-run-id").to_owned();
    bridge.chat("echo", "hi").run("mine").send().answer();
    for (path, refusal) in [
        (format!("/v1/runs/{id}"), 404),
        (format!("/v1/runs/{id}@one"), 404),
        (format!("/v1/runs/{id}@1"), 404),
        ("/v1/runs/mine@owner".into(), 404),
        (format!("/v1/runs?after={id}"), 400),
        ("/v1/runs?key=one".into(), 403),
        ("/v1/sessions?key=one".into(), 403),
        ("/v1/usage?key=owner".into(), 403),
        ("/v1/models?force=1".into(), 403),
        ("/health?force=1".into(), 403),
    ] {
        let statuses = (bridge.call("GET", &path).key(&other).send().status, bridge.get(&path).status);
        assert_eq!(statuses, (refusal, 200), "{path}");
    }
    let detail = |call: crate::support::Call| call.send().text.contains("\"detail\"");
    assert_eq!(
        [bridge.call("GET", "/health").key(&one), bridge.call("GET", "/health")].map(detail),
        [false, true]
    );
}
