//! A stand-in for an upstream. The test reads each request and writes each reply itself.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use serde_json::Value;

use super::{Call, PATIENCE, Reply, eventually};

pub struct StandIn {
    pub url: String,
    listener: TcpListener,
}

/// A request that is waiting for its reply. Dropping it closes the connection.
pub struct Exchange {
    /// Such as `POST /v1/models`.
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub text: String,
    stream: TcpStream,
}

impl StandIn {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { url: format!("http://{}", listener.local_addr().unwrap()), listener }
    }

    pub fn next(&self) -> Exchange {
        let mut accepted = None;
        eventually("the bridge calls", || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        let stream = accepted.unwrap().0;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reader = BufReader::new(&stream);
        let mut head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let line = head.next().unwrap().replace(" HTTP/1.1", "");
        let headers = BTreeMap::from_iter(
            head.map(|row| row.split_once(": ").map(|(name, value)| (name.into(), value.into())).unwrap()),
        );
        let mut text = String::new();
        let length = headers.get("content-length").map_or(0, |length: &String| length.parse().unwrap());
        reader.take(length).read_to_string(&mut text).unwrap();
        Exchange { line, headers, text, stream }
    }

    /// Sends `call` to the bridge, and returns the request that the bridge forwards.
    pub fn take(&self, call: Call) -> (Exchange, JoinHandle<Reply>) {
        let reply = thread::spawn(|| call.send());
        (self.next(), reply)
    }

    /// Like [`Self::take`], and replies with `body`. Returns the forwarded request and the client's reply.
    pub fn answer(&self, call: Call, status: u16, body: &str) -> (Exchange, Reply) {
        let (mut asked, reply) = self.take(call);
        asked.reply(status, "application/json", body);
        (asked, reply.join().unwrap())
    }

    pub fn was_called(&self) -> bool {
        self.listener.accept().is_ok()
    }
}

impl Exchange {
    pub fn body(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// `content_type` may be followed by more headers.
    pub fn reply(&mut self, status: u16, content_type: &str, body: &str) {
        let length = body.len();
        self.write(&format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\nContent-Type: {content_type}\r\n\r\n{body}"));
    }

    pub fn open_stream(&mut self) {
        self.write("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/event-stream\r\n\r\n");
    }

    pub fn frame(&mut self, data: impl ToString) {
        self.write(&format!("data: {}\n\n", data.to_string()));
    }

    pub fn write(&mut self, text: &str) {
        self.stream.write_all(text.as_bytes()).unwrap();
    }

    /// Waits for the bridge to hang up.
    pub fn is_hung_up(&mut self) -> bool {
        self.stream.read(&mut [0]).is_ok_and(|count| count == 0)
    }
}
