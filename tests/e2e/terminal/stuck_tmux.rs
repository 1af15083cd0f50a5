//! A tmux that does not answer.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{shell, start_shell, tui, with_tmux};
use crate::support::{Bridge, Model, Setup, eventually, installed, parent_of, signal};

const TIMED_OUT: &str = "tmux did not answer within 10 s";

/// The bridge's own tmux server. It is continued when this is dropped, since a stopped one would never exit.
struct Server(u32);

impl Server {
    fn of(bridge: &Bridge) -> Self {
        Self(parent_of(bridge.setup.pane_hosts()[0]).unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        signal(self.0, Signal::CONT);
    }
}

/// Puts a `tmux` that runs `script` first on the daemon's `PATH`.
fn with_stand_in(setup: Setup, script: &str) -> Setup {
    fs::create_dir_all(setup.path("stand-in")).unwrap();
    setup.install("stand-in/tmux", &format!("#!/bin/sh\n{script}"));
    let path = format!("{}:{}", setup.path("stand-in").display(), setup.variable("PATH"));
    setup.env("PATH", path)
}

/// Zombies included.
fn tmux_clients_of(parent: u32) -> usize {
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_tmux =
        |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with(b"tmux"));
    pids.filter(|pid| parent_of(*pid) == Some(parent)).filter(is_tmux).count()
}

#[test(long)]
fn commands_fail_while_tmux_is_stopped_and_an_open_turn_goes_on_afterwards() {
    let Some((bridge, mut client)) = start_shell("") else { return };
    client.ask("create", shell("idle"), "ready");
    client.ask("create", shell("kept"), "ready");
    client.send("echo a; read _ <$HOME/gate; echo b");
    client.wait_for_text("a");
    let server = Server::of(&bridge);
    signal(server.0, Signal::STOP);

    let count = json!({ "session": "idle", "content": "echo once >>$HOME/count" });
    client.tell("send", count.clone());
    client.tell("create", shell("new"));
    client.tell("create", shell("kept"));
    let listed = bridge.get("/v1/terminals").body["data"].take();
    assert_eq!(Vec::from_iter(listed.as_array().unwrap().iter().map(|it| &it["screen"])), [&Value::Null; 3]);
    let mut replies = [(); 3].map(|()| client.find(|event| event.get("seq").is_none()));
    replies.sort_by_key(|reply| reply["session"].to_string());
    let [idle, kept, new] = replies;
    assert_eq!(
        [&idle["message"], &new["message"]],
        [TIMED_OUT, &format!("create_window failed: {TIMED_OUT}")]
    );
    assert_eq!(kept["reused"], true, "{kept}");
    assert_eq!(tmux_clients_of(bridge.pid()), 0);

    drop(server);
    bridge.open_gate();
    assert_eq!(client.expect("complete")["content"], "a\nb");
    client.ask("send", count, "complete");
    assert_eq!(bridge.setup.read("count"), "once\n");
    client.ask("create", shell("new"), "ready");
    eventually("each terminal has one window", || {
        bridge.setup.tmux(&["list-windows", "-a"]).lines().count() == 4
    });
}

/// A server that is continued still presses the key of a client that has been killed.
#[test(long)]
fn a_prompt_whose_key_times_out_is_answered_once() {
    for (cli, key) in [("codex", "Enter"), ("claude", "C-g")] {
        let Some(model) = Model::start() else { return };
        let Some(setup) = model.behind_tuis(Setup::new("")) else { return };
        let (to_stop, tmux) = (setup.path("to-stop").display().to_string(), installed("bin/tmux").unwrap());
        let stop_once = format!("read pid <{to_stop} && : >{to_stop} && kill -STOP $pid");
        let script = format!(r#"case "$*" in *"-- {key}") {stop_once};; esac; exec {} "$@""#, tmux.display());
        let bridge = with_stand_in(setup, &script).start();
        let mut client = bridge.connect();
        client.ask("create", tui(&bridge, cli), "ready");
        let server = Server::of(&bridge);
        bridge.setup.write("to-stop", &format!("{}\n", server.0));

        client.send("@@say once");
        // This waits behind the send, which the host acknowledges when the key has timed out.
        client.ask("status", json!({}), "status");
        assert_eq!(bridge.setup.read("to-stop"), "", "{cli}");
        drop(server);
        assert_eq!(client.expect("complete")["content"], "once", "{cli}");
        assert_eq!((client.turn("@@say next").as_str(), client.ends()), ("next", 2), "{cli}");
        assert_eq!(model.last_request().to_string().matches("@@say once").count(), 1, "{cli}");
    }
}

#[test]
fn a_turn_keeps_its_text_if_the_last_screen_cannot_be_captured() {
    let Some(setup) = with_tmux("") else { return };
    let (broken, tmux) = (setup.path("broken"), installed("bin/tmux").unwrap());
    // Only a turn's text is captured with the scrollback.
    let refuse = format!(r#"case "$*" in *" -J "*) [ -e {} ] && exit 1;; esac"#, broken.display());
    let bridge = with_stand_in(setup, &format!(r#"{refuse}; exec {} "$@""#, tmux.display())).start();
    let mut client = bridge.connect();
    client.ask("create", shell("s"), "ready");
    client.send("echo a; read _ <$HOME/gate; exit 3");
    client.wait_for_text("a");
    bridge.setup.write("broken", "");
    bridge.open_gate();
    assert_eq!(client.expect("error")["content"], "a");
}

#[test(long)]
fn the_checks_name_a_tmux_that_hangs() {
    let Some(setup) = with_tmux("") else { return };
    let bridge = with_stand_in(setup, "/bin/sleep 600").start();
    let checks = bridge.call("POST", "/v1/checks").send().body.to_string();
    assert!(checks.contains(&format!("-V` failed ({TIMED_OUT})")), "{checks}");
    assert_eq!(tmux_clients_of(bridge.pid()), 0);
}
