//! A person who starts runs that ask, and answers them, often twice and in two minds. A webhook hears of it all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::checker::{History, Job};
use crate::notifications::Receiver;
use crate::support::{Bridge, eventually, http_client};

#[derive(Default)]
pub struct Seen {
    jobs: Vec<Job>,
    /// Each status that a response was confirmed with, by the id of the interaction.
    confirmed: BTreeMap<String, BTreeSet<String>>,
}

pub fn act(url: &str, mut random: Rng, goes_on: &(impl Fn() -> bool + Sync)) -> Seen {
    let (client, mut seen) = (http_client(), Seen::default());
    let send = |request: reqwest::blocking::RequestBuilder| {
        let reply = request.send().and_then(|reply| reply.json::<Value>());
        reply.inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).unwrap_or_default()
    };
    for id in (0..).map(|count| format!("asking-{count}")).take_while(|_| goes_on()) {
        let code = format!(
            ": {id}; for n in 1 2; do ask execute $n && echo {id} $n >>$HOME/out/allowed; done; say ok"
        );
        let body = json!({ "model": "asker", "run_id": id, "prompt": code });
        let mut job = Job { id: id.clone(), right_answer: "ok ".into(), ..Job::default() };
        while goes_on() && !job.was_acknowledged {
            job.was_acknowledged = send(client.post(format!("{url}/v1/runs")).json(&body))["id"] == id;
        }
        while goes_on()
            && send(client.get(format!("{url}/v1/runs/{id}?wait_ms=50&until=waiting")))["terminal"] != true
        {
            let pending = send(client.get(format!("{url}/v1/interactions?run_id={id}")));
            let Some(asked) = pending["data"][0]["id"].as_str() else { continue };
            // Some wait long enough for a kill to find them waiting.
            std::thread::sleep(Duration::from_millis(random.u64(..80)));
            for _ in 0..random.u8(1..4) {
                let decision = json!({ "decision": random.choice(["allow", "allow", "deny"]) });
                let reply = send(
                    client.post(format!("{url}/v1/runs/{id}/interactions/{asked}/respond")).json(&decision),
                );
                seen.confirmed
                    .entry(asked.into())
                    .or_default()
                    .extend(reply["status"].as_str().map(String::from));
            }
        }
        seen.jobs.push(job);
    }
    seen
}

/// Adds the runs to the history, and checks that each tool ran as often as it was allowed. Returns the interactions.
pub fn conclude(bridge: &Bridge, seen: Seen, history: &mut History) -> Vec<Value> {
    let mut all = Vec::new();
    for mut job in seen.jobs {
        let (path, listed) = (format!("/v1/runs/{}", job.id), format!("/v1/interactions?run_id={}", job.id));
        let mut run = Value::Null;
        eventually("it has ended", || {
            for asked in bridge.get(&listed).body["data"].as_array().into_iter().flatten() {
                crate::waiting::respond(bridge, asked).with("decision", "deny").send();
            }
            run = bridge.get(&format!("{path}?wait_ms=1000&until=waiting")).body;
            run["terminal"] != false
        });
        job.outcomes.extend(run["status"].as_str().map(String::from));
        job.must_have_run = run["status"] == "done";
        if job.must_have_run {
            job.answer = bridge.result(&job.id).answer().into();
        }
        for asked in bridge.get(&format!("{listed}&status=all")).body["data"].as_array().into_iter().flatten()
        {
            let line = format!("{} {}", job.id, asked["summary"].as_str().unwrap());
            let times = bridge.setup.read("out/allowed").lines().filter(|it| *it == line).count();
            let confirmed = seen.confirmed.get(asked["id"].as_str().unwrap()).cloned().unwrap_or_default();
            assert!(confirmed.len() <= 1 && times <= 1, "{line} ran {times} times, and was {confirmed:?}");
            assert!(times == 0 || !confirmed.contains("denied"), "{line} ran though it was denied");
            // A worker that is killed may have a response and not act on it.
            if job.must_have_run {
                assert_eq!(times == 1, asked["status"] == "allowed", "{asked}");
                assert!(
                    confirmed.iter().all(|status| asked["status"] == **status),
                    "{asked} was {confirmed:?}"
                );
            }
            all.push(asked.clone());
        }
        history.jobs.push(job);
    }
    assert!(all.iter().any(|asked| asked["status"] == "allowed"), "nothing was allowed");
    all
}

/// Each run's end and each interaction is delivered, under one id however often it comes.
pub fn check_notifications(bridge: &Bridge, hook: &Receiver, interactions: &[Value]) {
    let database = bridge.setup.database();
    let mut ended = database.prepare("SELECT id FROM runs WHERE ended_at NOT NULL").unwrap();
    let mut due = BTreeSet::from_iter(ended.query_map([], |row| row.get::<_, String>(0)).unwrap().flatten());
    due.extend(interactions.iter().map(|asked| asked["id"].as_str().unwrap().to_owned()));
    let mut ids = BTreeMap::<String, BTreeSet<String>>::new();
    eventually("everything has been delivered", || {
        for delivery in hook.deliveries() {
            let data = &delivery.body["data"];
            let subject = data["interaction"]["id"].as_str().or(data["run_id"].as_str()).unwrap();
            ids.entry(subject.into()).or_default().insert(delivery.id.clone());
        }
        due.iter().all(|subject| ids.contains_key(subject))
    });
    assert_eq!(BTreeSet::from_iter(ids.keys().cloned()), due, "something that never happened was delivered");
    assert!(ids.values().all(|ids| ids.len() == 1), "something had two ids: {ids:?}");
}
