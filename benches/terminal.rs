//! How soon a terminal's `complete` follows the CLI's end of turn, and what idle terminals cost.
//! Run it with `scripts/bench`.

#[expect(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use serde_json::{Value, json};
use support::{Bridge, Client, Model, Setup, files_under, parent_of};

const CLIS: [&str; 3] = ["claude", "codex", "gemini"];
const TURNS: usize = 31;
const IDLE_SESSIONS: usize = 20;
const IDLE_TIME: Duration = Duration::from_secs(60);
/// Time for the CLI to finish its own bookkeeping.
const PAUSE: Duration = Duration::from_millis(500);

fn main() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_tuis(Setup::new("")).map(Setup::start) else { return };
    let mut client = bridge.connect();
    println!("to `complete`, median and worst of {TURNS} turns:");
    for cli in CLIS {
        create(&mut client, cli, "s");
        // A CLI shows its first prompt to the model twice, to get a title.
        client.turn("hi");
        let (from_end, from_model): (Vec<_>, Vec<_>) =
            (0..TURNS).map(|_| time_turn(&bridge, &mut client, &model, cli)).unzip();
        println!(
            "  {cli}: from the CLI's end of turn {}; from the model's last words {}",
            summary(from_end),
            summary(from_model)
        );
        client.ask("kill", json!({}), "killed");
    }

    for (number, cli) in CLIS.iter().cycle().take(IDLE_SESSIONS).enumerate() {
        create(&mut client, cli, &number.to_string());
        client.ask("send", json!({ "session": number, "content": "hi" }), "complete");
    }
    thread::sleep(PAUSE * 10);
    let hosts = bridge.setup.pane_hosts();
    let ours = [&hosts[..], &[bridge.pid(), parent_of(hosts[0]).unwrap()]].concat();
    let before = cpu_time(&ours);
    thread::sleep(IDLE_TIME);
    let share = (cpu_time(&ours) - before).as_secs_f64() / IDLE_TIME.as_secs_f64();
    println!(
        "{} idle sessions: the daemon, the hosts and tmux take {:.2}% of a core",
        hosts.len(),
        share * 100.0
    );
}

fn create(client: &mut Client, cli: &str, session: &str) {
    let args = if cli == "gemini" { json!(["-m", "gemini-2.5-flash"]) } else { json!([]) };
    client.ask("create", json!({ "session": session, "cli": cli, "args": args }), "ready");
}

fn time_turn(bridge: &Bridge, client: &mut Client, model: &Model, cli: &str) -> (Duration, Duration) {
    client.send("@@hold");
    client.wait_for_text("w3");
    thread::sleep(PAUSE);
    let released = Instant::now();
    model.release();
    client.expect("complete");
    let (completed, from_model) = (SystemTime::now(), released.elapsed());
    thread::sleep(PAUSE);
    (completed.duration_since(end_of_turn(bridge, cli)).unwrap_or_default(), from_model)
}

/// When the turn ended, according to the CLI's own transcript.
fn end_of_turn(bridge: &Bridge, cli: &str) -> SystemTime {
    let is_end = |record: &Value| {
        record["subtype"] == "turn_duration"
            || record["payload"]["type"] == "task_complete"
            || record["type"] == "gemini"
    };
    let transcripts = files_under(&bridge.setup.path(format!(".{cli}")))
        .into_iter()
        .filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
    let text = String::from_iter(transcripts.map(|path| fs::read_to_string(path).unwrap()));
    let ends = text.lines().filter_map(|line| serde_json::from_str(line).ok()).filter(is_end);
    ends.map(|end: Value| humantime::parse_rfc3339(end["timestamp"].as_str().unwrap()).unwrap())
        .max()
        .unwrap()
}

/// The CPU time of these processes and of the children that they have waited for, such as tmux clients.
fn cpu_time(pids: &[u32]) -> Duration {
    let ticks = |pid: &u32| -> u64 {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit_once(')')
            .unwrap()
            .1
            .split_whitespace()
            .skip(11)
            .take(4)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum()
    };
    Duration::from_millis(
        pids.iter().map(ticks).sum::<u64>() * 1000 / rustix::param::clock_ticks_per_second(),
    )
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    format!("{} ms, {} ms", times[times.len() / 2].as_millis(), times[times.len() - 1].as_millis())
}
