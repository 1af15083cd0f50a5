//! The control messages that the bridge sends to Claude Code.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::harness::Step;

pub fn request(id: &str, request: &Value) -> Step {
    Step::write(&json!({ "type": "control_request", "request_id": id, "request": request }))
}

pub fn interrupt() -> Step {
    request("interrupt", &json!({ "subtype": "interrupt" }))
}

/// `response` is JSON as text, so that a tool's input or schema goes to the CLI byte for byte.
pub fn success(id: &RawValue, response: &str) -> Step {
    let body = format!(r#"{{"request_id":{id},"subtype":"success","response":{response}}}"#);
    Step::Write(format!(r#"{{"type":"control_response","response":{body}}}"#))
}

/// `input` is JSON as text.
pub fn allow(id: &RawValue, input: &str) -> Step {
    success(id, &format!(r#"{{"behavior":"allow","updatedInput":{input}}}"#))
}

pub fn deny(id: &RawValue, message: &str) -> Step {
    success(id, &json!({ "behavior": "deny", "message": message }).to_string())
}

pub fn unsupported(id: &RawValue) -> Step {
    let body = format!(r#"{{"request_id":{id},"subtype":"error","error":"Not supported."}}"#);
    Step::Write(format!(r#"{{"type":"control_response","response":{body}}}"#))
}
