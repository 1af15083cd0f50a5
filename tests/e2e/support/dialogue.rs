//! A client that names no session, and sends its whole chat each time.

use serde_json::{Value, json};

use super::{Call, Reply};

#[derive(Clone, Default)]
pub struct Dialogue(pub Vec<Value>);

/// The declaration of a function with one integer parameter, `n`.
pub fn function(name: &str) -> Value {
    let parameters = json!({ "type": "object", "properties": { "n": { "type": "integer" } } });
    json!({ "type": "function", "function": { "name": name, "description": "A test.", "parameters": parameters } })
}

impl Dialogue {
    pub fn say(&mut self, text: &str) -> &mut Self {
        self.0.push(json!({ "role": "user", "content": text }));
        self
    }

    /// Answers each function call in the last message with `run(name, arguments)`.
    pub fn carry_out(&mut self, run: impl Fn(&str, Value) -> Value) -> &mut Self {
        for call in self.0.last().unwrap()["tool_calls"].as_array().unwrap().clone() {
            let arguments = serde_json::from_str(call["function"]["arguments"].as_str().unwrap()).unwrap();
            let content = run(call["function"]["name"].as_str().unwrap(), arguments);
            self.0.push(json!({ "role": "tool", "tool_call_id": call["id"], "content": content }));
        }
        self
    }

    pub fn send(&mut self, call: Call) -> Reply {
        let reply = call.with("messages", self.0.clone()).send();
        self.0.extend(reply.body.pointer("/choices/0/message").cloned());
        reply
    }
}

impl Reply {
    /// The names of the functions that a turn waits for.
    #[track_caller]
    pub fn calls(&self) -> Vec<&str> {
        let choice = &self.body["choices"][0];
        assert_eq!(
            (self.status, choice["finish_reason"].as_str()),
            (200, Some("tool_calls")),
            "{}",
            self.body
        );
        let calls = choice["message"]["tool_calls"].as_array().unwrap();
        calls.iter().map(|call| call["function"]["name"].as_str().unwrap()).collect()
    }

    pub fn resumed(&self) -> bool {
        self.header("x-session-resumed").parse().unwrap_or_else(|_| panic!("{}", self.text))
    }
}
