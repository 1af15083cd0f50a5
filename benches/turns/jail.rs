//! What the jail adds to the start of a CLI, and to a turn.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use crate::http::Connection;
use crate::support::{Bridge, Setup, eventually};
use crate::{agent, median, millis, row, settle};

const STARTS: usize = 31;
const TURNS: usize = 1000;

/// Gets Claude Code's jail, and only notes when it was started for a turn.
const STAND_IN: &str = "#!/bin/sh\ncase $* in --version) echo 2.1.358 ;; *--strict-mcp-config*|auth*) ;; *) date +%s%N >~/out/started ;; esac";

/// A home that has been in use. Each of these files takes a mount.
#[rustfmt::skip]
const FILES: &[&str] = &[
    ".aws/config", ".cache/a", ".cargo/bin/a", ".cargo/credentials.toml", ".codex/a", ".config/gh/a", ".docker/a",
    ".gemini/a", ".gitconfig", ".gnupg/a", ".bash_history", ".mozilla/a", ".netrc", ".npm/a", ".npmrc", ".rustup/a",
    ".ssh/a", ".claude/CLAUDE.md", ".claude/commands/a", ".claude/history.jsonl", ".claude/plugins/a",
    ".claude/settings.json", ".claude/skills/a", "project/.claude/a", "project/.git/config", "project/.git/hooks/a",
];

fn start(mode: &str) -> Bridge {
    let setup = Setup::new(&agent::settings());
    FILES.iter().for_each(|path| drop(setup.write(path, "")));
    setup.write(".local/bin/.keep", "");
    setup.install(".local/bin/claude", STAND_IN);
    let program = setup.path(".local/bin/claude");
    setup.env("CLAUDE_BIN", program).env("BRIDGE_JAIL_MODE", mode).start()
}

pub fn measure() {
    let bridges = ["off", ""].map(start);
    for (jail, has_cwd) in [("an `fs-jail`", false), ("a `write-jail`", true)] {
        let samples = (0..STARTS).map(|_| bridges.each_ref().map(|bridge| time_to_start(bridge, has_cwd)));
        compare(&format!("A CLI's start in {jail}, less with no jail"), samples.collect(), 25.0);
    }
    let mut connections = bridges.each_ref().map(|bridge| Connection::open(&bridge.url));
    let turn = |connection: &mut Connection| {
        let began = Instant::now();
        connection.chat("bench", Some("s"), "hi", |_| {});
        millis(began.elapsed())
    };
    let samples = (0..TURNS).map(|_| connections.each_mut().map(turn));
    compare("A later turn in a jail, less with no jail", samples.collect(), 0.5);
}

fn time_to_start(bridge: &Bridge, has_cwd: bool) -> f64 {
    let (setup, project) = (&bridge.setup, bridge.setup.path("project"));
    let call = bridge.chat("claude", "hi").session("s").with("cwd", project.to_str().filter(|_| has_cwd));
    setup.write("out/started", "");
    settle();
    let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos();
    call.send();
    let started: u128 = setup.read("out/started").trim().parse().unwrap();
    bridge.call("DELETE", "/v1/sessions/s").send();
    eventually("its worker has left", || setup.worker_dirs().is_empty());
    (started - began) as f64 / 1e6
}

fn compare(measure: &str, samples: Vec<[f64; 2]>, limit: f64) {
    let [off, jailed] = [0, 1].map(|side| median(samples.iter().map(|pair| pair[side]).collect()));
    let figure = format!("{:.1} ms ({jailed:.1} − {off:.1})", jailed - off);
    row(measure, figure, &format!("≤ {limit} ms"), jailed - off <= limit);
}
