use serde_json::json;

use super::subject::Prepared;

pub fn a_structured_answer_fits_its_schema_or_fails(prepared: Prepared) {
    let it = prepared.start();
    let schema = r#"{"type":"object","properties":{"why":{"type":"string"},"age":{"type":"integer"}},
                     "required":["why","age"],"additionalProperties":false}"#;
    let ask = |json: &str| {
        let prompt = json!([{ "role": "user", "content": format!("MARK-one @@json {json}") }]);
        let format = format!(
            r#"{{"type":"json_schema","json_schema":{{"name":"n","strict":true,"schema":{schema}}}}}"#
        );
        let model = format!("{}/{}", it.cli.harness, it.cli.model);
        it.turn("")
            .raw_body(format!(r#"{{"model":"{model}","messages":{prompt},"response_format":{format}}}"#))
            .send()
    };
    let answer: serde_json::Value = serde_json::from_str(ask(r#"{"why": "a", "age": 3}"#).answer()).unwrap();
    assert_eq!(answer, json!({ "why": "a", "age": 3 }));
    // By the CLI's own means if it has any, and either way in the client's order.
    let has_own_means = ["claude", "claudish", "codex"].contains(&it.cli.harness);
    assert_eq!(it.model.has_seen("valid under this JSON Schema"), !has_own_means);
    assert!(!has_own_means || it.model.has_seen(r#""properties": {"why": "#));

    assert_eq!(ask(r#"{"why": "a", "age": "old"}"#).body["error"]["reason"], "format_not_met");
    assert_eq!(it.turn("@@recall").send().answer(), "recall: MARK-one");
}
