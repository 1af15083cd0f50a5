use serde_json::{Value, json};

use super::{OfferedTools, ToolSelection, Toolbox};
use crate::http::request::Dialect;
use crate::model::{CallKind, FunctionCall};

fn offer(dialect: Dialect, tools: &str, only: Option<&str>) -> OfferedTools {
    let only = only.map(|name| vec![name.to_owned()]);
    let mode = if only.is_some() { "required" } else { "auto" };
    let toolbox = Toolbox::of_body(dialect, format!(r#"{{"tools":{tools}}}"#).as_bytes()).unwrap();
    toolbox.offer(ToolSelection { mode: mode.into(), only, one_at_a_time: false }).unwrap()
}

fn names(tools: &OfferedTools) -> Vec<&str> {
    tools.functions.iter().map(|function| function.name.as_str()).collect()
}

fn converted(schema: &str) -> String {
    let mut tools = offer(Dialect::Messages, &format!(r#"[{{"name":"f","input_schema":{schema}}}]"#), None);
    let schema = tools.functions.remove(0).parameters.schema;
    assert!(
        jsonschema::draft202012::meta::is_valid(&serde_json::from_str::<Value>(&schema).unwrap()),
        "{schema}"
    );
    schema
}

#[test]
fn a_property_is_rewritten_in_the_current_draft() {
    for (written, expected) in [
        (r#"{"type":"string","enum":["b","a"],"default":null}"#, None),
        (
            r#"{"properties":{"required":{"type":"boolean"},"items":{},"$schema":{}},"const":{"type":"str"}}"#,
            None,
        ),
        (
            r#"{"type":"array","items":[{"type":"number"},{"type":"int"}]}"#,
            Some(r#"{"type":"array","items":{},"prefixItems":[{"type":"number"},{"type":"integer"}]}"#),
        ),
        (r#"{"items":[{}],"additionalItems":false}"#, Some(r#"{"items":false,"prefixItems":[{}]}"#)),
        (r#"{"type":"ARRAY"}"#, Some(r#"{"type":"array","items":{}}"#)),
        (r#"{"type":"str","nullable":true,"description":null}"#, Some(r#"{"type":["string","null"]}"#)),
        (
            r#"{"type":"string","enum":["a"],"nullable":true}"#,
            Some(r#"{"type":["string","null"],"enum":["a",null]}"#),
        ),
        (
            r#"{"title":"t","allOf":[{"type":"int"}],"nullable":true}"#,
            Some(r#"{"title":"t","anyOf":[{"allOf":[{"type":"integer"}]},{"type":"null"}]}"#),
        ),
        (r#"{"type":"any"}"#, Some("{}")),
        (
            r#"{"minimum":0,"exclusiveMinimum":true,"maximum":9,"exclusiveMaximum":false}"#,
            Some(r#"{"maximum":9,"exclusiveMinimum":0}"#),
        ),
        (
            r#"{"properties":{"z":{"required":true},"a":{"required":false}},"required":["b","b"]}"#,
            Some(r#"{"properties":{"z":{},"a":{}},"required":["b","z"]}"#),
        ),
        (
            r#"{"anyOf":[{"type":"dict","properties":[]}]}"#,
            Some(r#"{"anyOf":[{"type":"object","properties":{}}]}"#),
        ),
    ] {
        let whole = |property| format!(r#"{{"type":"object","properties":{{"z":{{}},"p":{property}}}}}"#);
        assert_eq!(converted(&whole(written)), whole(expected.unwrap_or(written)));
    }
}

#[test]
fn a_schema_that_needs_no_change_keeps_its_text() {
    let written = r#"{"properties": {"z": {"maximum": 1.50}}, "type": "object"}"#;
    assert_eq!(converted(written), written);
}

#[test]
fn the_root_becomes_one_plain_object() {
    let empty = r#"{"type":"object","properties":{}}"#;
    for (written, expected) in [
        ("null", empty),
        ("[]", empty),
        (r#"{"$schema":"http://json-schema.org/draft-07/schema#","type":["object","null"]}"#, empty),
        (
            r##"{"$ref":"#/definitions/A","definitions":{"A":{"properties":{"a":{"$ref":"#/definitions/A"}}}}}"##,
            r##"{"type":"object","definitions":{"A":{"properties":{"a":{"$ref":"#/definitions/A"}}}},"properties":{"a":{"$ref":"#/definitions/A"}}}"##,
        ),
        (
            r#"{"allOf":[{"properties":{"b":{}},"required":["b"]},{"properties":{"a":{}},"required":["a"]}]}"#,
            r#"{"type":"object","properties":{"b":{},"a":{}},"required":["b","a"]}"#,
        ),
        (
            r#"{"oneOf":[{"properties":{"k":{"const":1},"a":{}},"required":["k","a"]},{"properties":{"k":{"const":2}},"required":["k"]}]}"#,
            r#"{"type":"object","properties":{"k":{"anyOf":[{"const":1},{"const":2}]},"a":{}},"required":["k"],"description":"The arguments take one of several forms, which require: [\"k\",\"a\"] or [\"k\"]."}"#,
        ),
    ] {
        assert_eq!(converted(written), expected);
    }
    let by_path = r##"{"anyOf":[{"properties":{"p":{"items":[{"type":"int"},{"$ref":"#/anyOf/0/properties/p/items/0"}]}}}]}"##;
    let validator = jsonschema::validator_for(&serde_json::from_str(&converted(by_path)).unwrap()).unwrap();
    assert!(validator.is_valid(&json!({ "p": [1, 2] })) && !validator.is_valid(&json!({ "p": [1, "2"] })));
    for by_name in [
        r##"{"$ref":"#/definitions/A%3Cb%3E","definitions":{"A<b>":{"required":["a"]}}}"##,
        r#"{"$ref":"A","$defs":{"A":{"$id":"A","required":["a"]}}}"#,
    ] {
        let validator =
            jsonschema::validator_for(&serde_json::from_str(&converted(by_name)).unwrap()).unwrap();
        assert!(validator.is_valid(&json!({ "a": 1 })) && !validator.is_valid(&json!({})), "{by_name}");
    }
    let endless =
        br##"{"tools":[{"name":"f","parameters":{"$ref":"#/$defs/A","$defs":{"A":{"$ref":"#/$defs/A"}}}}]}"##;
    let choice = ToolSelection::new("auto".into(), None, None);
    assert!(Toolbox::of_body(Dialect::Responses, endless).unwrap().offer(choice).is_err());
}

#[test]
fn each_name_that_is_offered_is_short_plain_and_leads_back() {
    let long = "n".repeat(63);
    let function = |name: &str| json!({ "type": "function", "name": name });
    let tools = json!([
        function(&format!("{long}a")), function(&format!("{long}b")), function("-files.read"), function("a__b"), function("é"),
        { "type": "namespace", "name": "a", "tools": [function("b"), { "type": "custom", "name": "c" }] },
        { "type": "namespace", "name": "functions", "tools": [function("a__b"), function("d")] },
    ]);
    let tools = offer(Dialect::Responses, &tools.to_string(), None);
    let mut back = Vec::new();
    for name in names(&tools) {
        assert!(crate::http::request::options::is_tool_name(name, 51) && !name.starts_with('-'), "{name}");
        let call = FunctionCall::new("1".into(), name.into(), "{}".into()).for_client(&tools.functions);
        back.push(format!(
            "{}/{}{}",
            call.namespace.unwrap_or_default(),
            call.name,
            if call.kind == CallKind::Custom { "!" } else { "" }
        ));
    }
    assert_eq!(
        back.join(" "),
        format!("/{long}a /{long}b /-files.read /a__b /é a/b a/c! functions/a__b functions/d")
    );
}

#[test]
fn a_deferred_tool_is_offered_itself_only_if_the_client_cannot_load_it() {
    let (plain, deferred) = (r#"{"name":"search"}"#, r#"{"name":"late","defer_loading":true}"#);
    let hosted = r#"{"type":"tool_search_tool_regex_20251119","name":"tool_search_tool_regex"}"#;
    let by_client = format!("[{plain},{deferred}]");
    assert_eq!(names(&offer(Dialect::Messages, &by_client, None)), ["call_loaded_tool", "search"]);
    assert_eq!(names(&offer(Dialect::Messages, &by_client, Some("late"))), ["late"]);
    assert_eq!(names(&offer(Dialect::Messages, &format!("[{deferred},{hosted}]"), None)), ["late"]);
}
