//! JSON-RPC, one object a line, as several CLIs speak it.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Step;
use super::json::{Text, part};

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

/// The bridge's requests, of which one is open at a time. `C` says what it was for.
pub struct Calls<C> {
    sent: u64,
    pub awaited: Option<C>,
}

impl<C> Default for Calls<C> {
    fn default() -> Self {
        Self { sent: 0, awaited: None }
    }
}

impl<C> Calls<C> {
    /// Returns the id to send it under.
    pub fn open(&mut self, call: C) -> u64 {
        self.awaited = Some(call);
        self.sent += 1;
        self.sent
    }

    /// The open call, if `id` is its own, as a number or a string.
    pub fn close(&mut self, id: Option<&RawValue>) -> Option<C> {
        let id = part(id).or_else(|| part::<&str>(id)?.parse().ok());
        self.awaited.take_if(|_| id == Some(self.sent))
    }
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

/// A CLI waits for an answer to each of its requests, so even an unknown one (`None`) gets one.
pub fn answer(id: &RawValue, result: Option<Value>) -> Value {
    match result {
        Some(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        None => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "Method not found" } })
        }
    }
}

pub fn client_info() -> Value {
    json!({ "name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION") })
}

impl Step {
    pub(super) fn call<C>(calls: &mut Calls<C>, call: C, method: &str, params: Value) -> Self {
        Self::write(&request(calls.open(call), method, params))
    }
}
