//! Every list can be read to its end.

use serde_json::{Value, json};

use crate::support::{Bridge, Setup};

/// The field `name` of each item. `between` is given each page but the last.
fn read_all(bridge: &Bridge, path: &str, name: &str, mut between: impl FnMut(&Value)) -> Vec<Value> {
    let (mut names, mut after) = (Vec::new(), String::new());
    loop {
        let page = bridge.get(&format!("{path}{after}")).body;
        names.extend(page["data"].as_array().unwrap().iter().map(|item| item[name].clone()));
        if !page["has_more"].as_bool().unwrap() {
            return names;
        }
        after = format!("&after={}", page["last_id"].as_str().unwrap());
        between(&page);
    }
}

#[test]
fn three_thousand_sessions_are_each_listed_once_while_some_are_used_or_deleted() {
    let bridge = Setup::new("").with_own_port().start();
    let names = Vec::from_iter((0..3000).map(|number| json!(format!("s{number}"))));
    let session = |name| json!({ "externalId": name, "backend": "echo", "internalId": "x" });
    bridge.call("POST", "/v1/sessions").with("data", Value::from_iter(names.iter().map(session))).send();

    let sessions =
        |args: &[&str]| bridge.setup.command().args(["sessions", "list"]).args(args).output().unwrap();
    let hint = String::from_utf8(sessions(&[]).stderr).unwrap();
    let next = sessions(&["--json", "--after", hint.split("--after ").nth(1).unwrap().trim()]);
    assert_eq!(serde_json::from_slice::<Value>(&next.stdout).unwrap()["data"][0]["externalId"], "s50");

    let mut is_deleted = false;
    let listed = read_all(&bridge, "/v1/sessions?limit=500", "externalId", |page| {
        let last = page["data"][499]["externalId"].as_str().unwrap();
        is_deleted = !is_deleted;
        let call = match is_deleted {
            true => bridge.call("DELETE", &format!("/v1/sessions/{last}")),
            false => bridge.chat("echo", "hi").session(last),
        };
        assert_eq!(call.send().status, 200);
    });
    assert_eq!(listed, names);
    assert_eq!(bridge.get("/v1/sessions?after=s1").body["error"]["param"], "after");
}

#[test]
fn a_short_list_comes_whole_or_in_pages() {
    let Some(bridge) = Setup::new("").with_tmux().map(Setup::start) else { return };
    let mut client = bridge.connect();
    for name in ["echo", "sh"] {
        bridge.chat(name, "say hi").session("s").send().answer();
        bridge.setup.write(&format!("profiles/{name}.json"), "{}");
        client.ask("create", json!({ "session": name, "cli": "sh" }), "ready");
    }
    bridge.get("/v1/models?force=1");
    for (list, name) in [("models", "id"), ("profiles", "id"), ("terminals", "name"), ("usage", "harness")] {
        let whole = read_all(&bridge, &format!("/v1/{list}"), name, |_| panic!("{list} is cut short"));
        let mut pages = 1;
        assert_eq!(read_all(&bridge, &format!("/v1/{list}?limit=1"), name, |_| pages += 1), whole);
        assert!(pages > 1 && pages == whole.len(), "{list}");
        assert_eq!(bridge.get(&format!("/v1/{list}?after=none")).body["error"]["param"], "after");
    }
}
