//! The terminal protocol, on the real tmux.

mod claude;
mod claude_tui;
mod control;
mod durability;
mod protocol;
mod questions;
mod stuck_tmux;
mod transports;
mod tuis;

use serde_json::{Value, json};

use crate::support::{Bridge, Client, Model, Release, Setup};

/// `settings` is a whole table or more.
fn with_tmux(settings: &str) -> Option<Setup> {
    Setup::new(settings).with_tmux()
}

/// What `create` needs for a plain shell.
fn shell(session: &str) -> Value {
    json!({ "session": session, "cli": "sh", "env": { "PS1": "$ " } })
}

/// With a shell as the session `s`. `read _ <$HOME/gate` waits for the test.
fn start_shell(settings: &str) -> Option<(Bridge, Client)> {
    let bridge = with_tmux(settings)?.start();
    let mut client = bridge.connect();
    client.ask("create", shell("s"), "ready");
    Some((bridge, client))
}

/// What `create` needs for a real CLI, working in a directory that holds `notes.txt`.
fn tui(bridge: &Bridge, cli: &str) -> Value {
    let notes = bridge.setup.write("project/notes.txt", "MARK-notes");
    let args: &[&str] = match cli {
        "claude" => &["--permission-mode", "default"],
        "codex" => &["--sandbox", "danger-full-access", "--ask-for-approval", "on-request"],
        _ => &["-m", "gemini-2.5-flash"],
    };
    json!({ "cli": cli, "args": args, "working_dir": notes.parent() })
}

fn start_tui(cli: &str, settings: &str) -> Option<(Bridge, Client, Model)> {
    start_tui_of(Release::Pinned, cli, settings)
}

fn start_tui_of(release: Release, cli: &str, settings: &str) -> Option<(Bridge, Client, Model)> {
    let model = Model::start()?;
    let bridge = model.behind_tuis_of(release, Setup::new(settings))?.start();
    let mut client = bridge.connect();
    assert_eq!(client.ask("create", tui(&bridge, cli), "ready")["state"], "idle");
    Some((bridge, client, model))
}
