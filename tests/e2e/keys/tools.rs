//! The tools and directories that a key's turns really get.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{FORBIDDEN, column, create, respond, start};
use crate::support::{Call, Dialogue, Model, Setup, function};

#[test]
fn a_plain_key_is_refused_whatever_asks_for_an_agent() {
    let bridge = start("");
    let [plain, reader] =
        ["plain", "reader --agent --permissions read-only"].map(|it| create(&bridge.setup, it));
    let [by_url, by_command] = [json!({ "url": bridge.url }), json!({ "command": "true" })];
    let mcp = |server| json!({ "mcpServers": { "own": server } });
    let chat = |key| bridge.chat("echo", "hi").key(key);
    let toolless = || chat(&plain).with("builtin_tools", false);
    for (number, call) in [
        chat(&plain).with("builtin_tools", true),
        chat(&plain).with("mode", "hosted-safe"),
        chat(&plain).header("X-Bridge-Mode", "byob"),
        chat(&plain).with("agent_profile", json!({ "name": "coder" })),
        toolless().with("cwd", "/tmp"),
        toolless().with("mcp", mcp(&by_url)),
        toolless().with("mcp", mcp(&by_command)),
        toolless().with("agent_profile", mcp(&by_url)),
        chat(&reader).with("mcp", mcp(&by_command)),
        // The tools of `sh` cannot be taken away.
        bridge.chat("sh", "say hi").key(&plain),
        bridge.chat("sh", "say hi").key(&reader),
    ]
    .into_iter()
    .enumerate()
    {
        let reply = call.send();
        assert_eq!(
            (reply.status, &reply.body["error"]["code"]),
            (403, &json!(FORBIDDEN)),
            "{number}: {}",
            reply.text
        );
    }
    assert_eq!(bridge.get("/v1/runs").body["data"], json!([]));
    assert_eq!(column(bridge.call("GET", "/v1/models").key(&plain), "id"), json!(["echo/fast", "echo/slow"]));
}

#[test]
fn the_real_cli_offers_a_key_no_more_than_its_level_whatever_the_harness_says() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_claude(Setup::new("[harnesses.claude]\nbuiltin_tools = true")) else {
        return;
    };
    let bridge = setup.with_own_port().start();
    let [plain, reader, agent] = ["plain", "reader --agent --permissions read-only", "agent --agent"]
        .map(|it| create(&bridge.setup, it));
    let offered = |call: Call| {
        let reply = call.send();
        assert_eq!(reply.status, 200, "{}", reply.text);
        ["read", "bash"].map(|name| model.last_tools().iter().any(|tool| tool == name))
    };
    let chat = |key| bridge.chat("claude", "hi").key(key);
    assert_eq!(offered(chat(&agent)), [true, true]);
    assert_eq!(offered(chat(&reader).with("mode", "byob").with("builtin_tools", true)), [true, false]);
    assert_eq!(offered(chat(&plain).session("s")), [false, false]);
    assert!(chat(&plain).session("s").send().resumed());

    let next = |input: &str| respond(&bridge, input).with("model", "claude").key(&plain);
    assert_eq!(offered(next("the first words").run("first")), [false, false]);
    assert_eq!(offered(next("more").with("previous_response_id", "resp_first")), [false, false]);
    assert!(model.last_request().to_string().contains("the first words"));

    let (mut dialogue, call) = (Dialogue::default(), chat(&plain).with("tools", json!([function("a")])));
    assert_eq!(dialogue.say("@@tool __a").send(call.clone()).calls(), ["a"]);
    assert!(dialogue.carry_out(|_, _| json!("sunny")).send(call).answer().contains("sunny"));
    assert_eq!(model.last_tools(), ["mcp__client__a"]);
}

#[test]
fn a_cwd_must_really_lie_in_a_workspace() {
    let bridge = start("");
    for file in ["work/inner/file", "work-2/file", "outside/file"] {
        bridge.setup.write(file, "");
    }
    let path = |relative: &str| bridge.setup.path(relative).display().to_string();
    for (link, target) in
        [("work/out", "outside"), ("work/dangling", "nowhere"), ("work/in", "work/inner"), ("door", "work")]
    {
        symlink(path(target), path(link)).unwrap();
    }
    let key = create(&bridge.setup, "app --agent --workspace door");
    let ask = |key: &str, cwd: &str| bridge.chat("sh", "say $PWD").key(key).with("cwd", path(cwd));
    for cwd in ["work/inner", "work/in", "door/inner/", "work/inner/../inner"] {
        assert_eq!(ask(&key, cwd).session("s").send().answer().trim(), path("work/inner"), "{cwd}");
        assert_eq!(column(bridge.call("GET", "/v1/sessions").key(&key), "cwd"), json!([path("work/inner")]));
    }
    let outside = [
        "",
        "outside",
        "nowhere",
        "work-2",
        "work/..",
        "work/out",
        "work/dangling",
        "outside/../work",
        "nowhere/../work",
    ];
    let refusals = outside.map(|cwd| ask(&key, cwd).send().error(403, FORBIDDEN).to_owned());
    assert!(refusals.iter().all(|refusal| *refusal == refusals[0]), "{refusals:?}");

    std::fs::rename(path("work/inner"), path("moved")).unwrap();
    symlink(path("outside"), path("work/inner")).unwrap();
    bridge.chat("sh", "say $PWD").key(&key).session("s").send().error(403, FORBIDDEN);
    let homeless = create(&bridge.setup, "homeless --agent");
    assert!(ask(&homeless, "work").send().error(403, FORBIDDEN).contains("no workspace"));
}

#[test]
fn a_harness_that_would_refuse_every_turn_of_a_key_is_not_shown_to_it() {
    let bridge = start("[harnesses.amp]\ncommand = ['/bin/true']");
    let key = create(&bridge.setup, "app --agent");
    bridge.chat("amp", "hi").key(&key).with("builtin_tools", true).send().error(403, FORBIDDEN);
    for path in ["/v1/models", "/v1/models/amp", "/health"] {
        let shows = |call: Call| call.send().text.contains("\"amp\"");
        assert_eq!(
            [bridge.call("GET", path), bridge.call("GET", path).key(&key)].map(shows),
            [true, false],
            "{path}"
        );
    }
}
