//! Time to the first token on the real CLIs, against a model that answers at once.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use serde_json::json;

use crate::clis::{self, Cli, Describe};
use crate::http::Connection;
use crate::support::{Bridge, Model, Release, Setup, installed};
use crate::{median, millis, row, settle};

const PROMPT: &str = "@@say first-token";
const CLAUDE_STREAM: &[&str] =
    &["-p", "--verbose", "--output-format=stream-json", "--include-partial-messages"];

/// A daemon, and the same CLI run directly in the same home directory.
struct Bench {
    cli: Cli,
    path: String,
    bridge: Bridge,
    _model: Model,
}

struct Direct(Child, Lines<BufReader<ChildStdout>>);

pub fn of_claude() {
    let Some(bench) = Bench::start(clis::claude) else { return };
    let live = [CLAUDE_STREAM, &["--input-format=stream-json", "--model=opus"]].concat();
    let mut warm = bench.run(&live);
    warm.ask(true);
    bench.through_the_bridge(Some("s"));
    let [cold, next, next_floor, new, new_floor] = medians(30, || {
        let mut spare = bench.run(&live);
        [
            bench.cold(&[CLAUDE_STREAM, &["--model=opus", PROMPT]].concat()),
            bench.through_the_bridge(Some("s")),
            warm.ask(false),
            bench.through_the_bridge(None),
            spare.ask(true),
        ]
    });
    ratio("claude, next turn ÷ cold `claude -p`", next, cold, 0.25);
    ratio("claude, new conversation ÷ the same", new, cold, 0.4);
    for (which, ours, floor) in [("Next turn", next, next_floor), ("New conversation", new, new_floor)] {
        let figure = format!("{:.1} ms ({ours:.1} − {floor:.1})", ours - floor);
        row(&format!("{which}, less a warm claude driven directly"), figure, "≤ 10 ms", ours - floor <= 10.0);
    }
}

pub fn of_acp_agents() {
    let gemini = ["--skip-trust", "--output-format=stream-json", "--model=gemini-2.5-pro", "--prompt"];
    let opencode = ["run", "--format=json", "--model=mock/scripted", "--title=t"];
    for (describe, one_shot) in [(clis::gemini as Describe, gemini), (clis::opencode, opencode)] {
        let Some(bench) = Bench::start(describe) else { return };
        let one_shot = [&one_shot[..], &[PROMPT]].concat();
        let [cold, new] = medians(10, || [bench.cold(&one_shot), bench.through_the_bridge(None)]);
        ratio(&format!("{}, new conversation ÷ its cold one-shot", bench.cli.harness), new, cold, 0.2);
    }
}

/// The medians of `rounds` rounds, after one more that warms the caches.
fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let samples = Vec::from_iter((0..=rounds).map(|_| round()));
    std::array::from_fn(|column| median(samples[1..].iter().map(|sample| sample[column]).collect()))
}

fn ratio(measure: &str, ours: f64, cold: f64, target: f64) {
    let figure = format!("{:.2} ({ours:.0} ÷ {cold:.0} ms)", ours / cold);
    row(&format!("First token, {measure}"), figure, &format!("≤ {target}"), ours / cold <= target);
}

impl Bench {
    fn start(describe: Describe) -> Option<Self> {
        let model = Model::start()?;
        let cli = describe(&model, Release::Pinned);
        let [program, node] = [&format!("node_modules/.bin/{}", cli.program), "bin/node"].map(installed);
        let path = format!("{}:{}:/usr/bin:/bin", program?.parent()?.display(), node?.parent()?.display());
        // The tools are on, as they are when the CLI is run directly.
        let settings = format!("[harnesses.{}]\nbuiltin_tools = true\n[workers]\nmax_idle = 2", cli.harness);
        let setup = Setup::new(&settings).env("PATH", &path).env("CLAUDE_BIN", "");
        let setup = setup.env("BRIDGE_BACKENDS", cli.harness).env("BRIDGE_SPARES", "");
        cli.settings.iter().for_each(|(file, text)| drop(setup.write(file, text)));
        std::fs::create_dir(setup.path("empty")).unwrap();
        let bridge = cli.env.iter().fold(setup, |setup, (name, value)| setup.env(name, value)).start();
        bridge.get("/health");
        Some(Self { cli, path, bridge, _model: model })
    }

    fn through_the_bridge(&self, session: Option<&str>) -> f64 {
        settle();
        let mut connection = Connection::open(&self.bridge.url);
        let (model, mut first) = (format!("{}/{}", self.cli.harness, self.cli.model), None);
        let began = Instant::now();
        connection.chat(&model, session, PROMPT, |_| first = first.or(Some(began.elapsed())));
        millis(first.unwrap())
    }

    fn cold(&self, args: &[&str]) -> f64 {
        settle();
        let began = Instant::now();
        let mut direct = self.run(args);
        direct.0.stdin.take();
        direct.first_token(began)
    }

    fn run(&self, args: &[&str]) -> Direct {
        let mut command = Command::new(self.cli.program);
        command
            .args(args)
            .current_dir(self.bridge.setup.path("empty"))
            .env_clear()
            .envs(self.cli.env.clone());
        command.env("PATH", &self.path).env("HOME", self.bridge.setup.path(""));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Direct(child, lines)
    }
}

impl Direct {
    /// Times one turn of Claude Code. A new process first needs a greeting.
    fn ask(&mut self, is_first: bool) -> f64 {
        settle();
        let began = Instant::now();
        let greeting =
            json!({ "type": "control_request", "request_id": "1", "request": { "subtype": "initialize" } });
        let prompt = json!({ "type": "user", "message": { "role": "user", "content": PROMPT } });
        for line in is_first.then_some(greeting).into_iter().chain([prompt]) {
            self.0.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
        }
        let time = self.first_token(began);
        self.1.find(|line| line.as_ref().unwrap().contains(r#""type":"result""#)).unwrap().unwrap();
        time
    }

    fn first_token(&mut self, began: Instant) -> f64 {
        let is_token = |line: &str| line.contains("first-token") && !line.contains(PROMPT);
        self.1.find(|line| is_token(line.as_ref().unwrap())).expect("the CLI did not answer").unwrap();
        millis(began.elapsed())
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        self.0.stdin.take();
        self.1.by_ref().for_each(drop);
        self.0.wait().unwrap();
    }
}
