//! A client that submits runs, drops them, comes back and cancels.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use fastrand::Rng;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::checker::{History, Job, Log, Reading};
use crate::support::{Bridge, http_client, text_of};

pub fn act(
    url: &str,
    number: usize,
    mut random: Rng,
    goes_on: &(impl Fn() -> bool + Sync),
) -> Vec<(Job, Log)> {
    let client = http_client();
    let ids = (0..).map(|count| format!("run-{number}-{count}")).take_while(|_| goes_on());
    ids.map(|id| see_through(&client, url, id, &mut random, goes_on)).collect()
}

fn see_through(
    client: &Client,
    url: &str,
    id: String,
    random: &mut Rng,
    goes_on: &impl Fn() -> bool,
) -> (Job, Log) {
    let (words, session) =
        (random.u32(1..30), random.choice([None, None, Some("a"), Some("b"), Some("c")]).flatten());
    let leftover = if random.u8(..8) == 0 { "detach >/dev/null;" } else { "" };
    let code = format!(": {id}; {leftover} for n in $(seq {words}); do say $n; sleep 0.01; done");
    let messages = [json!({ "role": "user", "content": code })];
    let body =
        json!({ "model": "sh", "run_id": id, "session_id": session, "stream": true, "messages": messages });
    let right_answer = (1..=words).map(|word| format!("{word} ")).collect();
    let (mut job, mut log) =
        (Job { id: id.clone(), right_answer, ..Job::default() }, Log { name: id, ..Log::default() });
    let mut cursor = 0;
    while goes_on() {
        match random.u8(..30) {
            0 => break,
            1 => cursor = random.u64(..=cursor),
            2 => {
                let cancel = client.post(format!("{url}/v1/runs/{}/cancel?wait_ms=50", job.id)).send();
                let reply: Value = cancel.and_then(|reply| reply.json()).unwrap_or_default();
                job.was_acknowledged |= reply["run"].is_object();
                job.outcomes.extend(outcome(&reply["run"]));
            }
            _ => {}
        }
        let request =
            client.post(format!("{url}/v1/chat/completions")).header("Last-Event-ID", cursor).json(&body);
        let response = match request.send() {
            Ok(response) if response.status() != 503 => response,
            _ => {
                std::thread::sleep(Duration::from_millis(20));
                continue;
            }
        };
        assert_eq!(response.status(), 200, "{}: {:?}", job.id, response.text());
        job.was_acknowledged = true;
        let (frames, is_whole) = read(BufReader::new(response), random.usize(1..40));
        let reading = Reading { after: cursor, frames };
        cursor = reading.frames.last().map_or(cursor, |frame| frame.0);
        log.readings.push(reading);
        if is_whole {
            break;
        }
    }
    (job, log)
}

/// At most so many numbered frames, and whether that was the end. One that was cut short does not count.
fn read(stream: impl BufRead, most: usize) -> (Vec<(u64, String)>, bool) {
    let (mut frames, mut lines) = (Vec::new(), Vec::new());
    for line in stream.lines().map_while(Result::ok) {
        if line == "data: [DONE]" || frames.len() == most {
            return (frames, line == "data: [DONE]");
        } else if !line.is_empty() {
            lines.push(line);
            continue;
        }
        let frame = std::mem::take(&mut lines).join("\n");
        frames.extend(frame.split_once("\nid: ").map(|(_, id)| (id.parse().unwrap(), frame.clone())));
    }
    (frames, false)
}

fn outcome(run: &Value) -> Option<String> {
    (run["state"] == "terminal").then(|| run["status"].as_str().unwrap().into())
}

/// Adds what the last daemon has of each run.
pub fn conclude(bridge: &Bridge, runs: Vec<(Job, Log)>, history: &mut History) {
    for (mut job, mut log) in runs {
        let run = bridge.get(&format!("/v1/runs/{}?wait_ms=30000", job.id)).body;
        match outcome(&run) {
            Some(outcome) => {
                let frames = bridge.call("GET", &format!("/v1/runs/{}/events", job.id)).stream().rest();
                assert!(frames.iter().map(|frame| frame.id.unwrap()).eq(1..=frames.len() as u64));
                (job.must_have_run, job.answer) = (outcome == "done", text_of(&frames));
                log.frames = frames.into_iter().map(|frame| (frame.id.unwrap(), frame.raw)).collect();
                job.outcomes.insert(outcome);
            }
            None => job.outcomes.clear(),
        }
        history.jobs.push(job);
        history.logs.push(log);
    }
}
