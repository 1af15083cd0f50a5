//! Raw HTTP, with the checks that every reply must pass.

use std::io::{BufRead, BufReader, Lines};

use reqwest::blocking::{Client, Response};
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use super::PATIENCE;

#[derive(Clone)]
pub struct Call {
    method: reqwest::Method,
    url: String,
    headers: HeaderMap,
    fields: Value,
    raw_body: Option<Vec<u8>>,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub body: Value,
}

pub struct Stream {
    pub headers: HeaderMap,
    lines: Lines<BufReader<Response>>,
}

#[derive(Debug, PartialEq)]
pub struct Frame {
    pub id: Option<u64>,
    pub raw: String,
    pub data: Value,
}

impl Call {
    pub fn new(method: &str, url: String) -> Self {
        Self {
            method: method.parse().unwrap(),
            url,
            headers: HeaderMap::new(),
            fields: Value::Null,
            raw_body: None,
        }
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.fields[field] = value.into();
        self
    }

    pub fn asking(self, model: &str, text: &str) -> Self {
        self.with("model", model).with("messages", json!([{ "role": "user", "content": text }]))
    }

    /// Puts a system message first.
    pub fn instructed(mut self, system: &str) -> Self {
        self.fields["messages"]
            .as_array_mut()
            .unwrap()
            .insert(0, json!({ "role": "system", "content": system }));
        self
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.to_string().parse().unwrap());
        self
    }

    pub fn raw_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { raw_body: Some(body.into()), ..self }
    }

    pub fn run(self, id: &str) -> Self {
        self.header("X-Run-Id", id)
    }

    pub fn key(self, key: &str) -> Self {
        self.header("Authorization", format!("Bearer {key}"))
    }

    pub fn session(self, name: &str) -> Self {
        self.header("X-Session-Id", name)
    }

    pub fn after(self, cursor: u64) -> Self {
        self.header("Last-Event-ID", cursor).with("stream", true)
    }

    pub fn open(self) -> Response {
        let client = http_client();
        let mut request = client.request(self.method, self.url);
        if let Some(body) = self.raw_body.or(self.fields.is_object().then(|| self.fields.to_string().into()))
        {
            request = request.header("Content-Type", "application/json").body(body);
        }
        request.headers(self.headers).send().unwrap()
    }

    pub fn send(self) -> Reply {
        Reply::read(self.open())
    }

    pub fn stream(self) -> Stream {
        let response = self.with("stream", json!(true)).open();
        assert_eq!(response.status(), 200, "{}", response.text().unwrap());
        Stream { headers: response.headers().clone(), lines: BufReader::new(response).lines() }
    }
}

impl Reply {
    /// The host's id for the process that an `sh` agent has named first.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        super::host_pid(self.answer().split(' ').next().unwrap())
    }

    pub fn read(response: Response) -> Self {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().unwrap();
        Self {
            status,
            headers,
            body: serde_json::from_str(&text).unwrap_or_else(|_| panic!("{status} {text}")),
            text,
        }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The text of a turn that succeeded.
    #[track_caller]
    pub fn answer(&self) -> &str {
        let choice = &self.body["choices"][0];
        assert_eq!((self.status, choice["finish_reason"].as_str()), (200, Some("stop")), "{}", self.body);
        choice["message"]["content"].as_str().unwrap()
    }

    /// Checks the error's shape, and returns its message.
    #[track_caller]
    pub fn error(&self, status: u16, code: &str) -> &str {
        let error = &self.body["error"];
        assert_eq!(
            (self.status, &error["type"], &error["code"]),
            (status, &json!(code), &json!(code)),
            "{}",
            self.body
        );
        assert!(error.get("param").is_some());
        error["message"].as_str().unwrap()
    }
}

impl Stream {
    /// `None` at `[DONE]`.
    pub fn frame(&mut self) -> Option<Frame> {
        let lines = self.lines.by_ref().map(|line| line.expect("the stream broke"));
        let raw = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
        let (data, id) = raw.split_once("\nid: ").map_or((&*raw, None), |(data, id)| (data, id.parse().ok()));
        let data = match data {
            ": connected" => return self.frame(),
            "data: [DONE]" => return None,
            _ => serde_json::from_str(data.strip_prefix("data: ").expect("the stream ended without [DONE]"))
                .unwrap(),
        };
        Some(Frame { id, raw, data })
    }

    /// The data of the next event, in a dialect that names them. `None` at the end.
    pub fn named(&mut self) -> Option<Value> {
        let lines = self.lines.by_ref().map(|line| line.expect("the stream broke"));
        let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let data: Value = serde_json::from_str(lines.get(1)?.strip_prefix("data: ").unwrap()).unwrap();
        assert_eq!(lines[0].strip_prefix("event: "), data["type"].as_str());
        if data["type"] == "keepalive" || data["type"] == "ping" { self.named() } else { Some(data) }
    }

    pub fn all_named(mut self) -> Vec<Value> {
        std::iter::from_fn(|| self.named()).collect()
    }

    /// The next `count` frames that have an id.
    pub fn events(&mut self, count: usize) -> Vec<Frame> {
        // Keep-alives would postpone the HTTP client's own timeout forever.
        let give_up = std::time::Instant::now() + PATIENCE;
        let frames = std::iter::from_fn(|| self.frame())
            .inspect(|_| assert!(std::time::Instant::now() < give_up, "no events"));
        frames.filter(|frame| frame.id.is_some()).take(count).collect()
    }

    pub fn rest(mut self) -> Vec<Frame> {
        self.events(usize::MAX)
    }

    pub fn all_frames(mut self) -> Vec<Frame> {
        std::iter::from_fn(|| self.frame()).collect()
    }

    /// The next delta of an `sh` turn, as a process id.
    pub fn pid(&mut self) -> u32 {
        super::host_pid(&text_of(&self.events(1)))
    }
}

impl Frame {
    pub fn delta(&self) -> &Value {
        &self.data["choices"][0]["delta"]
    }
}

pub fn text_of(frames: &[Frame]) -> String {
    frames.iter().filter_map(|frame| frame.delta()["content"].as_str()).collect()
}

pub fn http_client() -> Client {
    #[expect(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap()
}
