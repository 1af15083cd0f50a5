//! A client of the terminal protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};

use super::PATIENCE;

pub struct Client {
    pub stream: BufReader<UnixStream>,
    pub greeting: Value,
    /// Every line since the greeting.
    pub heard: Vec<Value>,
}

impl Client {
    pub fn connect(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut client = Self { stream: BufReader::new(stream), greeting: Value::Null, heard: Vec::new() };
        client.greeting = client.next().unwrap();
        client.heard.clear();
        client
    }

    pub fn write(&mut self, line: impl ToString) {
        self.stream.get_mut().write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    /// `None` when the daemon closes the connection.
    #[track_caller]
    pub fn next(&mut self) -> Option<Value> {
        let mut line = String::new();
        (self.stream.read_line(&mut line).unwrap() > 0).then(|| {
            self.heard.push(serde_json::from_str(&line).unwrap());
            self.heard.last().unwrap().clone()
        })
    }

    /// The next event that `is_wanted`.
    #[track_caller]
    pub fn find(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        std::iter::from_fn(|| self.next()).find(is_wanted).expect("the connection was closed")
    }

    /// The next event of this kind. An error that comes first fails the test.
    #[track_caller]
    pub fn expect(&mut self, kind: &str) -> Value {
        let event = self.find(|event| event["event"] == kind || event["event"] == "error");
        assert_eq!(event["event"], kind, "{event}");
        event
    }

    /// Sends a command about the session `s`, unless it names another.
    pub fn tell(&mut self, cmd: &str, mut fields: Value) {
        fields["cmd"] = cmd.into();
        fields.as_object_mut().unwrap().entry("session").or_insert("s".into());
        self.write(fields);
    }

    #[track_caller]
    pub fn ask(&mut self, cmd: &str, fields: Value, reply: &str) -> Value {
        self.tell(cmd, fields);
        self.expect(reply)
    }

    #[track_caller]
    pub fn refusal(&mut self, cmd: &str, fields: Value) -> String {
        self.ask(cmd, fields, "error")["message"].as_str().unwrap().into()
    }

    pub fn send(&mut self, content: &str) {
        self.tell("send", json!({ "content": content }));
    }

    /// The content of a turn that ends by itself.
    #[track_caller]
    pub fn turn(&mut self, content: &str) -> String {
        self.send(content);
        let complete = self.expect("complete");
        assert_eq!(complete.get("reason"), None, "{complete}");
        complete["content"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) -> Value {
        self.find(|event| event["event"] == "replace" && event["text"].as_str().unwrap().contains(text))
    }

    pub fn press(&mut self, keys: &[&str]) {
        self.tell("keystroke", json!({ "keys": keys }));
    }

    /// Sends `status`, and counts the turns that have ended by the time of its reply.
    pub fn ends(&mut self) -> usize {
        self.tell("status", json!({}));
        self.find(|event| event["event"] == "status");
        self.heard.iter().filter(|event| event["event"] == "complete" || event["event"] == "error").count()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for event in &self.heard[self.heard.len().saturating_sub(20)..] {
                eprintln!("{:.300}", event.to_string());
            }
        }
    }
}

/// The events' kinds, with each state change shown as its new state, and consecutive repeats removed.
pub fn kinds(events: &[Value]) -> Vec<&str> {
    let mut kinds = Vec::from_iter(
        events.iter().map(|event| event.get("to").unwrap_or(&event["event"]).as_str().unwrap()),
    );
    kinds.dedup();
    kinds
}
