//! A receiver of webhooks, which keeps every request that it gets.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{eventually, installed, passes};

pub const SECRET: &str = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0cywgMzIgYnl0ZXMuLi4=";

pub struct Receiver {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    status: u16,
    attempts: Vec<Delivery>,
}

#[derive(Debug, Clone)]
pub struct Delivery {
    /// Its `webhook-id`.
    pub id: String,
    pub body: Value,
    pub text: String,
    pub headers: BTreeMap<String, String>,
    /// What the receiver answered.
    pub status: u16,
}

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let shared = Arc::new(Mutex::new(Shared { status: 200, attempts: Vec::new() }));
        let state = Arc::clone(&shared);
        // A daemon that is killed leaves a request half sent.
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(stream, &state)));
        Self { url, shared }
    }

    /// A table for the settings. More of its keys may follow.
    pub fn settings(&self, name: &str) -> String {
        format!("[notifications.{name}]\nkind = 'webhook'\nurl = '{}'\nsecret = '{SECRET}'\n", self.url)
    }

    /// Answers every request with this status from now on.
    pub fn answer_with(&self, status: u16) {
        self.shared.lock().status = status;
    }

    /// Every request, oldest first, whatever it was answered.
    pub fn attempts(&self) -> Vec<Delivery> {
        self.shared.lock().attempts.clone()
    }

    /// The requests that were answered with a 200. An id may be there more than once.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.attempts().into_iter().filter(|attempt| attempt.status == 200).collect()
    }

    /// Waits for the first delivery of this type, such as `run.done`, about this run.
    #[track_caller]
    pub fn wait_for(&self, kind: &str, run: &str) -> Delivery {
        self.wait_until(&format!("{kind} of {run}"), |body| {
            body["type"] == kind && body["data"]["run_id"] == run
        })
    }

    /// Waits for the first delivery whose body is the one that is wanted.
    #[track_caller]
    pub fn wait_until(&self, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Delivery {
        let find = || self.deliveries().into_iter().find(|delivery| is_wanted(&delivery.body));
        eventually(&format!("the webhook has {what}"), || find().is_some());
        find().unwrap()
    }
}

impl Delivery {
    /// Whether the `standardwebhooks` library accepts it. `None` if the test is to be skipped.
    pub fn is_verified(&self) -> Option<bool> {
        let script = "import json, sys\n\
            from standardwebhooks import Webhook, WebhookVerificationError\n\
            try: print(bool(Webhook(sys.argv[1]).verify(sys.argv[2], json.loads(sys.argv[3]))))\n\
            except WebhookVerificationError: print(False)";
        let mut python = Command::new(installed("python/bin/python")?);
        let said = passes(python.args(["-c", script, SECRET, &self.text, &json!(self.headers).to_string()]));
        Some(said == "True\n")
    }
}

fn serve(mut stream: TcpStream, shared: &Mutex<Shared>) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let headers: BTreeMap<String, String> = head
        .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.into(), value.into())))
        .collect();
    let mut text = String::new();
    let length = headers.get("content-length").and_then(|length| length.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut text)?;
    let (id, body) = (headers.get("webhook-id").cloned().unwrap_or_default(), serde_json::from_str(&text)?);
    let mut shared = shared.lock();
    let status = shared.status;
    shared.attempts.push(Delivery { id, body, text, headers, status });
    write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
}
