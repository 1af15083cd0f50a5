//! A client that sends to a shell of its own, drops its connection, and now and then kills the shell.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::checker::{History, Job, Log, Reading};
use crate::support::{Bridge, PATIENCE};

#[derive(Default)]
pub struct Diary {
    session: String,
    jobs: Vec<Job>,
    readings: Vec<Reading>,
}

struct Connection {
    stream: BufReader<UnixStream>,
    frames: Vec<(u64, String)>,
    heard: Vec<Value>,
}

pub fn act(socket: &Path, number: usize, mut random: Rng, goes_on: &(impl Fn() -> bool + Sync)) -> Diary {
    let mut diary = Diary { session: format!("shell-{number}"), ..Diary::default() };
    while goes_on() {
        let Ok(stream) = UnixStream::connect(socket) else {
            std::thread::sleep(Duration::from_millis(20));
            continue;
        };
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut connection =
            Connection { stream: BufReader::new(stream), frames: Vec::new(), heard: Vec::new() };
        while goes_on() && diary.take_turn(&mut connection, &mut random).is_some() {}
        let after = connection.frames.first().map_or(0, |first| first.0 - 1);
        diary.readings.push(Reading { after, frames: connection.frames });
    }
    diary
}

impl Diary {
    /// `None` when it is time for a new connection.
    fn take_turn(&mut self, connection: &mut Connection, random: &mut Rng) -> Option<()> {
        let (session, id) = (&self.session, format!("{}-{}", self.session, self.jobs.len()));
        let ask = |connection: &mut Connection, mut command: Value| {
            let tag = format!("{id}-{}-{}", command["cmd"], fastrand::u64(..));
            (command["session"], command["id"]) = (session.as_str().into(), tag.as_str().into());
            connection.write(&command)?;
            connection.find(|event| event["id"] == tag.as_str())
        };
        connection.heard.clear();
        let created = ask(connection, json!({ "cmd": "create", "cli": "sh", "env": { "PS1": "$ " } }))?;
        (created["event"] == "ready").then_some(())?;
        self.jobs.push(Job { id: id.clone(), right_answer: id.clone(), ..Job::default() });
        let content = format!("echo : {id} >>~/typed; echo {id}");
        connection.write(&json!({ "cmd": "send", "session": session, "id": id, "content": content }))?;
        // Commands run in order, so this reply says that the send was taken, or else follows its refusal.
        ask(connection, json!({ "cmd": "status" }))?;
        let is_its_end = |event: &Value| event["id"] == id.as_str() && is_end(event);
        let end = connection.heard.iter().find(|event| is_its_end(event));
        let has_ended = end.is_some();
        self.jobs.last_mut()?.was_acknowledged = end.is_none_or(|end| end["seq"].is_u64());
        match random.u8(..12) {
            0 => None,
            1 => ask(connection, json!({ "cmd": "kill" })).map(drop),
            _ if has_ended => Some(()),
            _ => connection.find(is_its_end).map(drop),
        }
    }
}

impl Connection {
    fn write(&mut self, command: &Value) -> Option<()> {
        self.stream.get_mut().write_all(format!("{command}\n").as_bytes()).ok()
    }

    fn find(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        loop {
            let mut line = String::new();
            let read = self.stream.read_line(&mut line);
            assert!(
                !read.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock),
                "{:?}",
                self.heard
            );
            let event: Value = serde_json::from_str(line.strip_suffix('\n')?).unwrap();
            self.frames.extend(as_frame(&event));
            self.heard.push(event.clone());
            if is_wanted(&event) {
                return Some(event);
            }
        }
    }
}

fn is_end(event: &Value) -> bool {
    event["event"] == "complete" || event["event"] == "error"
}

/// A later `replace` takes the place of an earlier one.
fn as_frame(event: &Value) -> Option<(u64, String)> {
    Some((event["seq"].as_u64().filter(|_| event["event"] != "replace")?, event.to_string()))
}

/// Kills the shells, and adds what the last daemon has of each send.
pub fn conclude(bridge: &Bridge, diaries: Vec<Diary>, history: &mut History) {
    let mut client = bridge.connect();
    for Diary { session, .. } in &diaries {
        client.tell("kill", json!({ "session": session, "id": "last" }));
        client.find(|event| event["id"] == "last");
    }
    client.tell("replay", json!({ "after": 0 }));
    let count = client.find(|event| event["event"] == "replay")["count"].as_u64().unwrap();
    let events = Vec::from_iter((0..count).map(|_| client.next().unwrap()));
    let mut log = Log {
        name: "the socket".into(),
        frames: events.iter().filter_map(as_frame).collect(),
        readings: Vec::new(),
    };
    for diary in diaries {
        log.readings.extend(diary.readings);
        for mut job in diary.jobs {
            for end in events.iter().filter(|event| is_end(event) && event["id"] == job.id.as_str()) {
                job.outcomes.insert(format!("send-{} {}", end["event"].as_str().unwrap(), end["seq"]));
                job.must_have_run = end["event"] == "complete";
                job.answer = end["content"].as_str().filter(|_| job.must_have_run).unwrap_or_default().into();
            }
            history.jobs.push(job);
        }
    }
    history.logs.push(log);
}
