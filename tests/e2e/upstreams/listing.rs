//! Lists of models that come in pages.

use serde_json::{Value, json};

use super::local;

/// Returns the requests that the provider got, and the models that the bridge then lists.
fn list(pages: &[Value]) -> (Vec<String>, Vec<String>) {
    let (upstream, bridge) = local("[health]\nprobe_timeout_ms = 120000");
    let call = bridge.call("GET", "/v1/models?force=1&all=1");
    let client = std::thread::spawn(|| call.send());
    let answer = |page: &Value| {
        let mut asked = upstream.next();
        asked.reply(200, "application/json", &page.to_string());
        asked.line
    };
    let (lines, models) = (Vec::from_iter(pages.iter().map(answer)), client.join().unwrap().body);
    assert!(!upstream.was_called());
    let ids =
        models["data"].as_array().unwrap().iter().filter_map(|it| it["id"].as_str()?.strip_prefix("local/"));
    (lines, ids.map(String::from).collect())
}

fn page(id: impl ToString, has_more: bool) -> Value {
    json!({ "data": [{ "id": id.to_string() }], "has_more": has_more, "last_id": id.to_string() })
}

#[test]
fn anthropics_and_googles_pages_are_followed() {
    let (lines, models) = list(&[page("a", true), page("b", false)]);
    assert_eq!(json!([lines[1], models]), json!(["GET /v1/models?after_id=a", ["a", "b"]]));
    let page = |name, token| json!({ "models": [{ "name": name }], "nextPageToken": token });
    let (lines, models) = list(&[page("models/a", "t="), page("models/b", "")]);
    assert_eq!(json!([lines[1], models]), json!(["GET /v1/models?pageToken=t%3D", ["a", "b"]]));
}

#[test]
fn a_list_that_never_ends_is_cut() {
    assert_eq!(list(&[page("a", true), page("a", true)]).1, ["a"]);
    assert_eq!(list(&Vec::from_iter((0..50).map(|id| page(id, true)))).1.len(), 50);
}
