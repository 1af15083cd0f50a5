//! Each CLI's own requests for permission, through its driver and the policy, and back in its own words.

use serde_json::{Value, json};

use super::replay::{Replay, ask, launch, turn_recording};
use crate::harness::{Launch, ToolSet, describe};
use crate::model::{Endpoint, Format, Function, McpServer, Permissions, ToolKind};

fn claude(tool: &str) -> (&'static str, Value) {
    let request = json!({ "subtype": "can_use_tool", "tool_name": tool });
    ("claude", json!({ "type": "control_request", "request_id": "r", "request": request }))
}

fn rpc(kind: &'static str, method: &str, params: Value) -> (&'static str, Value) {
    (kind, json!({ "id": "r", "method": method, "params": params }))
}

fn acp(call: Value) -> (&'static str, Value) {
    let options = [("allow_always", "always"), ("allow_once", "allow"), ("reject_once", "deny")];
    let options = options.map(|(kind, id)| json!({ "kind": kind, "optionId": id }));
    rpc("gemini", "session/request_permission", json!({ "toolCall": call, "options": options }))
}

/// The word of the reply that holds the decision.
fn answer(cli: &mut Replay, request: &Value) -> String {
    cli.feed(request);
    let places = "/response/response/behavior /result/decision /result/selectedOption /result/outcome/optionId \
                  /result/outcome/outcome";
    places.split(' ').find_map(|place| cli.last_written().pointer(place)?.as_str()).unwrap().into()
}

/// In order: none with a function, read-only, read-only with a server, full less the shell, and full.
pub fn tool_sets() -> [ToolSet; 5] {
    let mut tool_sets = [
        Permissions::None,
        Permissions::ReadOnly,
        Permissions::ReadOnly,
        Permissions::Full,
        Permissions::Full,
    ]
    .map(|permissions| ToolSet { permissions, ..ToolSet::default() });
    let parameters = Format { schema: "{}".into(), is_strict: false };
    tool_sets[0].functions.push(Function {
        name: "lookup".into(),
        description: String::new(),
        parameters,
        translation: None,
    });
    let endpoint = Endpoint::Http { url: "http://docs.invalid".into(), headers: [].into() };
    tool_sets[2].mcp.insert("docs".into(), McpServer { endpoint, timeout: None });
    tool_sets[3].withheld.insert(ToolKind::Shell);
    tool_sets
}

#[test]
fn a_request_is_answered_by_the_turns_tools_and_never_allowed_once_the_turn_stops() {
    let of_kind = |kind| acp(json!({ "toolCallId": "c", "kind": kind }));
    // Each letter is for one of `tool_sets`, and `y` allows.
    for ((kind, request), expected, when_stopped) in [
        (claude("Read"), "---yy", "deny"),
        (claude("Bash"), "---yy", "deny"),
        (claude("mcp__docs__find"), "--yyy", "deny"),
        (claude("mcp__client__lookup"), "y--yy", "deny"),
        (rpc("codex", "item/commandExecution/requestApproval", json!({})), "----y", "decline"),
        // Codex has not said what this edit would change.
        (rpc("codex", "item/fileChange/requestApproval", json!({})), "-----", "decline"),
        (rpc("factory", "droid.request_permission", json!({})), "yyyyy", "cancel"),
        (of_kind("search"), "-yyyy", "cancelled"),
        (of_kind("execute"), "----y", "cancelled"),
        (of_kind("delete"), "---yy", "cancelled"),
        (of_kind("fetch"), "---yy", "cancelled"),
        (of_kind("other"), "--y-y", "cancelled"),
        (acp(json!({ "kind": "read" })), "----y", "cancelled"),
        (acp(json!({ "toolCallId": "c", "title": "client_lookup" })), "y-y-y", "cancelled"),
    ] {
        let decided = tool_sets().into_iter().map(|tools| {
            let tools = tools.granted(Permissions::Full, &describe(kind).supports).unwrap();
            let mut cli = Replay::of(&Launch { tools, ..launch(kind) }, None, &ask("hi"));
            match answer(&mut cli, &request).as_str() {
                "allow" | "accept" | "proceed_once" => "y",
                "deny" | "decline" => "-",
                other => panic!("{other}"),
            }
        });
        assert_eq!(String::from_iter(decided), expected, "{request}");

        let recording = turn_recording(kind);
        let (mut cli, mut lines) = (Replay::of(&launch(kind), None, &ask("hi")), recording.lines());
        while !cli.reported.iter().any(|step| step.starts_with("text")) {
            cli.feed(lines.next().unwrap());
        }
        cli.interrupt();
        assert_eq!(answer(&mut cli, &request), when_stopped, "during an interrupt: {request}");
        lines.for_each(|line| cli.feed(line));
        assert_eq!(answer(&mut cli, &request), when_stopped, "outside a turn: {request}");
    }
}
