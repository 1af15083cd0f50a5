//! JSON-RPC, one object a line, as several CLIs speak it.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use smart_default::SmartDefault;

use crate::harness::Step;
use crate::harness::json::{Text, part};

/// CLIs number their own requests from 0 as well, so only `method` tells a request from a response.
#[derive(Deserialize)]
pub struct Envelope<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    pub method: Option<String>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<RpcError<'a>>,
}

#[derive(Deserialize)]
pub struct RpcError<'a> {
    #[serde(default)]
    pub code: i64,
    #[serde(default)]
    pub message: Text,
    #[serde(borrow)]
    pub data: Option<&'a RawValue>,
}

pub type Response<'a> = Result<Option<&'a RawValue>, RpcError<'a>>;

impl<'a> Envelope<'a> {
    pub fn response(self) -> Response<'a> {
        self.error.map_or(Ok(self.result), Err)
    }
}

/// Numbers the bridge's requests, of which one is pending at a time. `P` records what that one is for.
#[derive(SmartDefault)]
pub struct Requests<P> {
    sent: u64,
    pub pending: Option<P>,
}

impl<P> Requests<P> {
    /// Makes a request the pending one, and returns its id.
    pub fn open(&mut self, purpose: P) -> u64 {
        self.pending = Some(purpose);
        self.sent += 1;
        self.sent
    }

    pub fn send(&mut self, purpose: P, method: &str, params: Value) -> Step {
        Step::write(&request(self.open(purpose), method, params))
    }

    /// Takes the pending request, if `id` is its id as a number or a string.
    pub fn close(&mut self, id: Option<&RawValue>) -> Option<P> {
        let id = part(id).or_else(|| part::<&str>(id)?.parse().ok());
        self.pending.take_if(|_| id == Some(self.sent))
    }
}

/// `None` if the line is a request, a notification, or not JSON-RPC.
pub fn parse_response(line: &str) -> Option<Envelope<'_>> {
    serde_json::from_str::<Envelope<'_>>(line).ok().filter(|message| message.method.is_none())
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

/// A CLI waits for an answer to each of its requests, so an unknown one (`None`) gets an error.
pub fn answer(id: &RawValue, result: Option<Value>) -> Value {
    match result {
        Some(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        None => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "Method not found" } })
        }
    }
}

pub fn respond(id: &RawValue, result: Option<Value>) -> Step {
    Step::write(&answer(id, result))
}

pub fn client_info() -> Value {
    json!({ "name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION") })
}
