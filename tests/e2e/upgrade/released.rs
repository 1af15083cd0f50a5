//! Upgrades from the binary that `scripts/test-tools` builds from the released commit.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{end_of_turn, start_held_terminal};
use crate::support::{
    Bridge, Dialogue, Model, Setup, eventually, function, installed, is_alive, signal, text_of, unavailable,
};
use crate::waiting;

const CURRENT: &str = env!("CARGO_BIN_EXE_cli-bridge");
/// The user's own instructions, which an agent gets and a plain chat must not.
const MEMORY: &str = "MARK-memory";

fn released_binary() -> Option<PathBuf> {
    let tools = std::env::var_os("CLI_BRIDGE_TEST_TOOLS").map(PathBuf::from);
    match tools.and_then(|tools| std::fs::read_to_string(tools.join("released-unavailable")).ok()) {
        Some(why) => unavailable(why.trim()),
        None => installed("released/cli-bridge"),
    }
}

/// Both releases read these settings.
fn shared_setup() -> Setup {
    let setup = Setup::new("");
    let path = ".config/cli-bridge/config.toml";
    let is_released = |line: &&str| !line.starts_with("builtin_tools") && !line.starts_with("jail.");
    setup.write(path, &Vec::from_iter(setup.read(path).lines().filter(is_released)).join("\n"));
    setup.write(".claude/CLAUDE.md", MEMORY);
    // A released worker gets no further turn that needs a jail.
    setup.env("BRIDGE_JAIL_MODE", "off")
}

fn released_setup() -> Option<Setup> {
    let mut setup = shared_setup();
    setup.binary = released_binary()?;
    Some(setup)
}

fn start_released_with_claude() -> Option<(Bridge, Model)> {
    let (setup, model) = (released_setup()?, Model::start()?);
    Some((model.behind_claude(setup)?.start(), model))
}

/// Kills the released daemon, and starts this one.
fn upgrade(bridge: &mut Bridge) {
    bridge.setup.binary = CURRENT.into();
    bridge.restart();
}

/// Stands in for `cli-bridge.socket`, without which a daemon that uses units does not start.
const PASS_HTTP_SOCKET: &str = "
import os, socket, sys
listener = socket.create_server(('127.0.0.1', 0))
os.set_inheritable(os.dup2(listener.fileno(), 3), True)
os.environ.update(LISTEN_FDS='1', LISTEN_FDNAMES='http', LISTEN_PID=str(os.getpid()))
os.execv(sys.argv[1], sys.argv[1:])";

/// Stands in for `cli-bridge-worker.socket`: starts a worker of one binary for each connection.
struct WorkerUnit(Arc<Mutex<Vec<Child>>>);

impl WorkerUnit {
    fn serve(mut setup: Setup, binary: &Path) -> Option<(Setup, Self)> {
        let python = installed("python/bin/python")?.display().to_string().leak();
        setup.wrapper = vec![python, "-c", PASS_HTTP_SOCKET].leak();
        let (socket, binary, workers) = (setup.path("worker.sock"), binary.to_owned(), Arc::default());
        let (listener, unit) = (UnixListener::bind(&socket).unwrap(), Self(Arc::clone(&workers)));
        let start = move |link: UnixStream| {
            let mut worker = Command::new(&binary);
            worker
                .arg("worker")
                .env_clear()
                .stdin(OwnedFd::from(link))
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            workers.lock().unwrap().push(worker.spawn().unwrap());
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(start));
        Some((setup.env("BRIDGE_UNITS_WORKER_SOCKET", socket), unit))
    }
}

impl Drop for WorkerUnit {
    fn drop(&mut self) {
        for worker in self.0.lock().unwrap().iter_mut() {
            let _ = worker.kill().and_then(|()| worker.wait());
        }
    }
}

#[test]
fn a_released_worker_is_sent_no_input_and_no_turn_that_must_ask() {
    let Some(setup) = released_setup() else { return };
    let mut bridge = setup.start();
    bridge.chat("sh", "say a; hold").session("s").run("held").stream().events(1);
    let path = ".config/cli-bridge/config.toml";
    let asking = bridge.setup.read(path).replace("[harnesses.sh]", "[harnesses.sh]\npermissions = 'ask'");
    bridge.setup.write(path, &asking);
    upgrade(&mut bridge);
    assert_eq!(waiting::input(&bridge, "held", "say b").send().body["delivery"], "next_turn");
    waiting::start(&bridge, "sh", "r", "ask execute && say yes").with("session_id", "s").send();
    bridge.open_gate();
    assert_eq!(bridge.result("held").answer(), "a ");
    waiting::decide(&bridge, &waiting::asked_by(&bridge, "r"), "allow");
    assert_eq!(bridge.result("r").answer(), "yes ");
}

#[test]
fn a_turn_is_finished_whole_and_once_and_its_worker_takes_the_next() {
    let Some(setup) = released_setup() else { return };
    let mut bridge = setup.start();
    let held = "say $ME; hold; used read; say b";
    let agent = text_of(&bridge.chat("sh", held).session("s").run("held").stream().events(1));
    bridge.chat("sh", "say $ME").session("s").run("queued").stream();
    upgrade(&mut bridge);
    bridge.open_gate();

    let whole = format!("{agent}\n\nb ");
    assert_eq!(bridge.result("held").answer(), whole);
    assert_eq!(text_of(&bridge.call("GET", "/v1/runs/held/events").stream().rest()), whole);
    assert_eq!(bridge.result("queued").answer(), agent);
    assert_eq!(bridge.prompts(), [held, "say $ME"]);
}

#[test]
fn a_cancel_kills_what_the_turn_started() {
    let Some(setup) = released_setup() else { return };
    let mut bridge = setup.start();
    let detached = bridge.chat("sh", "detach; hold").session("s").run("r").stream().pid();
    upgrade(&mut bridge);
    assert!(is_alive(detached));
    bridge.cancel("r");
    assert_eq!(bridge.get("/v1/runs/r").body["status"], "cancelled");
    assert!(!is_alive(detached));
}

#[test]
fn a_worker_that_waits_for_function_results_gets_them() {
    let Some((mut bridge, _model)) = start_released_with_claude() else { return };
    let call = |bridge: &Bridge| bridge.chat("claude", "").with("tools", json!([function("f")]));
    let mut chat = Dialogue::default();
    assert_eq!(chat.say("@@tool __f {}").send(call(&bridge)).calls(), ["f"]);
    let waiting = bridge.setup.clis();
    upgrade(&mut bridge);

    let reply = chat.carry_out(|_, _| "found".into()).send(call(&bridge));
    assert_eq!((reply.answer(), reply.resumed()), ("result: found", true));
    assert_eq!(bridge.setup.clis(), waiting);
}

#[test]
fn a_worker_keeps_its_server_until_a_job_needs_a_capability() {
    let Some((mut bridge, model)) = start_released_with_claude() else { return };
    let start_server =
        "@@shell setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!@$(readlink /proc/self/ns/pid) >~/out/pid'";
    bridge.chat("claude", start_server).session("s").send().answer();
    let (server, released) = (bridge.setup.reported_pid("pid"), bridge.setup.workers());
    upgrade(&mut bridge);

    assert!(bridge.chat("claude", "@@recall").session("s").send().answer().contains(MEMORY));
    assert!(is_alive(server) && bridge.setup.workers() == released);

    assert_eq!(
        bridge.chat("claude", "@@say hi").session("s").with("builtin_tools", false).send().answer(),
        "hi"
    );
    // The history holds the answer that quoted the memory, so its file's name is what shows that it was loaded.
    assert!(!model.last_request().to_string().contains("CLAUDE.md"));
    assert!(!is_alive(released[0]));
}

/// Submits the run `r` in the session `s`, and upgrades before its worker has read the job. Returns that worker, which
/// is stopped until it gets SIGCONT.
fn upgrade_with_unsent_job(bridge: &mut Bridge, mut body: Value) -> u32 {
    let worker = bridge.setup.workers()[0];
    signal(worker, Signal::STOP);
    // Each of these takes six bytes in JSON. The job is then too long for the socket's buffer, so the crash cuts it short.
    let last = &mut body["messages"].as_array_mut().unwrap().last_mut().unwrap()["content"];
    *last = format!("{}\n{}", last.as_str().unwrap(), "\u{1}".repeat(200_000)).into();
    (body["model"], body["session_id"], body["run_id"]) = ("claude".into(), "s".into(), "r".into());
    let _client = bridge.begin_post("/v1/chat/completions", &body.to_string());
    eventually("it is stored", || bridge.get("/v1/runs/r").status == 200);
    upgrade(bridge);
    worker
}

#[test]
fn a_job_that_was_never_sent_goes_to_a_new_worker_if_its_own_lacks_a_capability() {
    let Some((mut bridge, model)) = start_released_with_claude() else { return };
    bridge.chat("claude", "MARK-first").session("s").send().answer();
    let message = json!({ "role": "user", "content": "MARK-unsent @@hold" });
    let released = upgrade_with_unsent_job(&mut bridge, json!({ "messages": [message] }));
    signal(released, Signal::CONT);
    eventually("the model has the turn", || model.has_seen("MARK-unsent"));
    assert!(!is_alive(released));

    // The next daemon finds the new worker only if the store names it.
    bridge.restart();
    model.release();
    assert!(bridge.result("r").answer().contains("w9"));
    let seen = |mark| model.last_request().to_string().matches(mark).count();
    assert_eq!((model.requests().len(), seen("MARK-first"), seen("MARK-unsent")), (2, 1, 1));
}

#[test]
fn a_cancel_of_results_that_were_never_sent_kills_what_the_waiting_turn_started() {
    let Some((mut bridge, _model)) = start_released_with_claude() else { return };
    let script = json!([
        "shell setsid sh -c 'sleep 600 & echo $!@$(readlink /proc/self/ns/pid) >~/out/pid' >/dev/null 2>&1",
        "tool __f {}"
    ]);
    let (mut chat, tools) = (Dialogue::default(), json!([function("f")]));
    let call =
        bridge.chat("claude", "").session("s").with("builtin_tools", true).with("tools", tools.clone());
    assert_eq!(chat.say(&format!("@@script {script}")).send(call).calls(), ["f"]);
    let detached = bridge.setup.reported_pid("pid");
    chat.carry_out(|_, _| "found".into());
    let body = json!({ "messages": chat.0, "tools": tools, "builtin_tools": true });
    let released = upgrade_with_unsent_job(&mut bridge, body);

    bridge.call("POST", "/v1/runs/r/cancel?wait_ms=0").send();
    assert!(is_alive(detached));
    signal(released, Signal::CONT);
    bridge.cancel("r");
    assert_eq!(bridge.get("/v1/runs/r").body["status"], "cancelled");
    // A released worker ignores the cancel of a turn that waits, so the daemon has to end the worker.
    assert!(!is_alive(detached) && !is_alive(released));
}

#[test]
fn a_released_worker_gets_no_turn_that_must_take_back_a_refused_prompt() {
    let (Some(released), Some(model)) = (released_binary(), Model::start()) else { return };
    let Some(setup) = model.behind_claude(Setup::new("[workers]\nmax_idle = 0")) else { return };
    // With no version to suit, taking back the prompt is all that the job needs.
    setup.install("unversioned", "#!/bin/sh\n[ \"$1\" = --version ] || exec claude \"$@\"\n");
    let (claude, binary) = (setup.path("unversioned"), setup.path("worker-binary"));
    let start_workers_from = |target: &Path| {
        let _ = std::fs::remove_file(&binary);
        std::os::unix::fs::symlink(target, &binary).unwrap();
    };
    start_workers_from(Path::new(CURRENT));
    let Some((setup, _unit)) = WorkerUnit::serve(setup.env("CLAUDE_BIN", claude), &binary) else { return };
    let bridge = setup.start();
    let turn = |text| bridge.chat("claude", text).session("s").send();
    turn("hi").answer();
    model.refuse(400);
    assert_eq!(turn("MARK-refused").status, 502);
    model.refuse(200);

    start_workers_from(&released);
    let (requests, refused) = (model.requests().len(), turn("MARK-refused"));
    assert!(refused.text.contains("cannot take an unanswered prompt out of a session"), "{}", refused.text);
    assert_eq!(model.requests().len(), requests);

    start_workers_from(Path::new(CURRENT));
    assert!(turn("MARK-refused").resumed());
    assert_eq!(model.last_request().to_string().matches("MARK-refused").count(), 1);
}

#[test]
fn new_workers_and_spares_of_the_released_binary_get_only_the_jobs_that_they_can_run() {
    let (Some(released), Some(model)) = (released_binary(), Model::start()) else { return };
    let Some(setup) = model.behind_claude(Setup::new("jail.mode = 'off'\n[harnesses.claude]\nspares = 1"))
    else {
        return;
    };
    setup.write(".claude/CLAUDE.md", MEMORY);
    let Some((setup, _unit)) = WorkerUnit::serve(setup, &released) else { return };
    let bridge = setup.start();
    eventually("there is a spare", || !bridge.setup.worker_dirs().is_empty());

    for is_agent in [true, false] {
        let refused = bridge.chat("claude", "hi").with("builtin_tools", is_agent).send();
        assert!(refused.status == 500 && refused.text.contains("from another release"), "{}", refused.text);
    }
    assert!(model.requests().is_empty());
    assert_eq!(bridge.chat("sh", "say hi").send().answer(), "hi ");
    // `echo` has no version, so a plain chat is all that this job needs.
    let refused = bridge.chat("echo", "hi").with("builtin_tools", false).send();
    assert!(
        refused.text.contains("cannot keep the user's own files out of a plain chat"),
        "{}",
        refused.text
    );
}

#[test]
fn the_released_daemon_can_use_new_workers() {
    let Some(setup) = released_setup() else { return };
    let Some((setup, _unit)) = WorkerUnit::serve(setup, Path::new(CURRENT)) else { return };
    let mut bridge = setup.start();
    bridge.chat("sh", "say a; hold; say b").run("r").stream().events(1);
    bridge.restart();
    bridge.open_gate();
    assert_eq!(bridge.result("r").answer(), "a b ");
}

#[test]
fn a_terminals_turn_is_finished_whole_and_once_and_its_host_takes_the_next() {
    let Some(mut bridge) = released_setup().and_then(start_held_terminal) else { return };
    let hosts = bridge.setup.pane_hosts();
    upgrade(&mut bridge);
    let mut client = bridge.connect();
    bridge.open_gate();
    assert_eq!(end_of_turn(&mut client)["content"], "a\nb");
    assert_eq!(client.turn("echo next"), "next");
    assert_eq!(bridge.setup.pane_hosts(), hosts);

    client.ask("kill", json!({}), "killed");
    assert!(!is_alive(hosts[0]) && bridge.setup.pane_dirs().is_empty());
}

#[test]
fn a_released_host_has_its_turn_cancelled_unless_a_send_is_queued() {
    let Some(mut bridge) = released_setup().and_then(start_held_terminal) else { return };
    upgrade(&mut bridge);
    let mut client = bridge.connect();
    client.send("echo queued; read _ <$HOME/gate");
    assert!(client.refusal("cancel", json!({})).starts_with("nothing was cancelled"));
    bridge.open_gate();
    assert_eq!(client.expect("complete")["content"], "a\nb");
    client.wait_for_text("queued");
    client.heard.clear();
    assert_eq!(client.ask("cancel", json!({}), "cancelled")["sends"], 1);
    assert_eq!((client.ends(), client.turn("echo next").as_str()), (1, "next"));
}

#[test]
fn an_agent_finishes_its_turn_and_is_jailed_from_the_next() {
    let Some((mut bridge, model)) = start_released_with_claude() else { return };
    bridge.setup.write(".ssh/id", "MARK-secret");
    let script = json!(["shell setsid sleep 600 >/dev/null 2>&1 & printf MARK-%s tool", "hold"]);
    bridge.chat("claude", &format!("@@script {script}")).session("s").run("r").stream();
    eventually("the model holds", || model.has_seen("MARK-tool"));
    let released = bridge.setup.workers()[0];
    bridge.setup.unset("BRIDGE_JAIL_MODE");
    upgrade(&mut bridge);
    model.release();
    assert!(bridge.result("r").answer().contains("w9"));

    let next = bridge.chat("claude", "@@shell cat ~/.ssh/id").session("s").send();
    assert!(next.resumed() && model.last_request().to_string().contains("MARK-tool"), "{}", next.text);
    assert!(!model.has_seen("MARK-secret") && !is_alive(released));
}
