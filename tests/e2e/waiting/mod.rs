//! Runs that wait for a person or a limit, or are steered, and what is kept of them.

mod a_days_work;
mod approvals;
mod limits;
mod record;
mod steering;

use serde_json::Value;

use crate::support::{Bridge, Call, eventually};

/// A background run, in a session named after it.
pub fn start(bridge: &Bridge, model: &str, id: &str, prompt: &str) -> Call {
    bridge.call("POST", "/v1/runs").with("model", model).with("run_id", id).with("prompt", prompt)
}

/// Sends this call to `/v1/interactions` until it lists one, and returns that.
pub fn pending(list: Call) -> Value {
    let mut first = Value::Null;
    eventually("an interaction is pending", || {
        first = list.clone().send().body["data"].get(0).cloned().unwrap_or_default();
        !first.is_null()
    });
    first
}

/// Returns the run once it waits.
#[track_caller]
pub fn waiting(bridge: &Bridge, run: &str) -> Value {
    let mut shown = Value::Null;
    eventually("the run waits or has ended", || {
        shown = bridge.get(&format!("/v1/runs/{run}?wait_ms=30000&until=waiting")).body;
        !["running", "detached"].contains(&shown["state"].as_str().unwrap_or_default())
    });
    assert_eq!(shown["state"], "waiting", "{shown}\n{}", bridge.get(&format!("/v1/runs/{run}/record")).text);
    shown
}

/// Waits until the run asks something, and returns that.
#[track_caller]
pub fn asked_by(bridge: &Bridge, run: &str) -> Value {
    waiting(bridge, run);
    bridge.get(&format!("/v1/interactions?run_id={run}")).body["data"][0].take()
}

pub fn respond(bridge: &Bridge, interaction: &Value) -> Call {
    let [run, id] = ["run_id", "id"].map(|field| interaction[field].as_str().unwrap());
    bridge.call("POST", &format!("/v1/runs/{run}/interactions/{id}/respond"))
}

#[track_caller]
pub fn decide(bridge: &Bridge, interaction: &Value, decision: &str) {
    let reply = respond(bridge, interaction).with("decision", decision).send();
    assert_eq!(reply.status, 200, "{}", reply.text);
}

pub fn input(bridge: &Bridge, run: &str, text: &str) -> Call {
    bridge.call("POST", &format!("/v1/runs/{run}/input")).with("text", text)
}
