//! The socket, standard input and output, and `attach`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{shell, start_shell, with_tmux};
use crate::support::{Client, Model, Setup, eventually, installed, is_alive, kinds};

fn events(output: &[u8]) -> Vec<Value> {
    String::from_utf8_lossy(output).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_socket_is_private_and_takes_the_place_only_of_a_dead_one() {
    let setup = Setup::new("");
    let (runtime, chosen) = (setup.path("run"), setup.path("chosen.sock"));
    let mut bridge = setup.env("XDG_RUNTIME_DIR", &runtime).start();
    bridge.restart();
    let socket = runtime.join("cli-bridge/terminal.sock");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(bridge.setup.read(socket.with_extension("pid")), bridge.pid().to_string());

    let mut client = Client::connect(&socket);
    bridge.stop(Signal::TERM);
    assert_eq!([client.next(), client.next()], [Some(json!({ "event": "monitor_shutdown" })), None]);
    assert_eq!(fs::read_dir(socket.parent().unwrap()).unwrap().count(), 0);

    let refusal = || {
        let output =
            bridge.setup.command().args(["serve", "--port", "0", "--socket", "chosen.sock"]).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    fs::write(&chosen, "mine").unwrap();
    assert!(refusal().contains("it is not a socket"));
    fs::remove_file(&chosen).unwrap();
    let _other = UnixListener::bind(&chosen).unwrap();
    assert!(refusal().contains("another program listens there"));
}

#[test]
fn one_line_through_socat_gets_all_of_its_answer() {
    let (Some(socat), Some(model)) = (installed("bin/socat"), Model::start()) else { return };
    let Some(bridge) = model.behind_tuis(Setup::new("")).map(Setup::start) else { return };
    let pipe = |line: &str| {
        let script = format!(r#"echo "$0" | {} - UNIX-CONNECT:"$1""#, socat.display());
        events(
            &Command::new("/bin/sh")
                .args(["-c", &script, line])
                .arg(bridge.setup.state("terminal.sock"))
                .output()
                .unwrap()
                .stdout,
        )
    };
    let created = pipe(
        r#"{"cmd":"create","session":"demo","cli":"claude","parser":"claude-code","args":["--model","sonnet"]}"#,
    );
    assert_eq!(kinds(&created), ["monitor_ready", "ready"]);
    // Its pauses are longer than socat waits.
    let turn = pipe(r#"{"cmd":"send","session":"demo","content":"@@count 2 1000"}"#);
    let complete = turn.iter().find(|event| event["event"] == "complete").unwrap();
    assert_eq!(complete["content"], "w0 w1 ");
    assert!(model.last_request()["model"].as_str().unwrap().contains("sonnet"));
}

#[test]
fn replies_go_to_the_asker_and_events_to_all() {
    let Some((bridge, mut asker)) = start_shell("") else { return };
    let mut listener = bridge.connect();
    listener.stream.get_ref().shutdown(Shutdown::Write).unwrap();
    asker.ask("status", json!({}), "status");
    asker.refusal("dance", json!({}));
    asker.heard.clear();
    asker.turn("echo hi");
    listener.expect("complete");
    assert_eq!(listener.heard, asker.heard);
}

#[test]
fn the_reply_to_a_client_that_has_gone_is_kept_for_the_next() {
    let Some(bridge) = with_tmux("").map(Setup::start) else { return };
    let mut create = shell("s");
    (create["cmd"], create["id"]) = ("create".into(), "mine".into());
    let mut gone = UnixStream::connect(bridge.setup.state("terminal.sock")).unwrap();
    gone.shutdown(Shutdown::Read).unwrap();
    writeln!(gone, "{create}").unwrap();
    drop(gone);
    assert_eq!(bridge.connect().expect("ready")["id"], "mine");
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody() {
    let Some((bridge, mut client)) = start_shell("") else { return };
    let mut stalled = bridge.connect();
    stalled.send("seq 30000");
    (0..20).for_each(|_| stalled.tell("dump", json!({})));
    client.expect("complete");
    for _ in 0..3 {
        assert!(client.turn("seq 30000").ends_with("\n30000"));
    }
    (0..4).for_each(|_| drop(stalled.expect("complete")));
}

#[test]
fn stdio_finishes_what_it_was_piped_and_leaves_nothing() {
    let Some(setup) = with_tmux("") else { return };
    let scratch = setup.write("tmp/keep", "").parent().unwrap().to_owned();
    let setup = setup.env("TMPDIR", &scratch);
    let mut daemon = setup
        .command()
        .args(["serve", "--stdio"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut create = shell("s");
    create["cmd"] = "create".into();
    let send = json!({ "cmd": "send", "session": "s", "content": "echo $$ $PPID $(cut -d ' ' -f 4 /proc/$PPID/stat)" });
    write!(daemon.stdin.take().unwrap(), "{}\n{create}\n{send}", json!({ "cmd": "ping" })).unwrap();
    let output = daemon.wait_with_output().unwrap();
    let events = events(&output.stdout);
    assert!(output.status.success());
    assert_eq!(events[0], json!({ "event": "monitor_ready", "sessions": 0 }));
    assert_eq!(kinds(&events)[1..3], ["pong", "ready"]);
    let [.., complete, last] = &events[..] else { panic!() };
    assert_eq!(last["event"], "monitor_shutdown");
    let shell_host_and_tmux =
        Vec::from_iter(complete["content"].as_str().unwrap().split(' ').map(|pid| pid.parse().unwrap()));
    assert_eq!(shell_host_and_tmux.len(), 3);
    eventually("they are gone", || !shell_host_and_tmux.iter().copied().any(is_alive));
    assert_eq!((fs::read_dir(scratch).unwrap().count(), setup.state("").exists()), (1, false));
}

#[test]
fn the_terminals_of_a_killed_stdio_daemon_go_with_it() {
    let Some(setup) = with_tmux("") else { return };
    let mut command = setup.command();
    let mut daemon = command
        .env("TMPDIR", setup.path(""))
        .arg("--stdio")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = r#"{"cmd":"create","session":"s","cli":"sh"}
                   {"cmd":"send","session":"s","content":"echo $$"}"#;
    writeln!(daemon.stdin.as_ref().unwrap(), "{lines}").unwrap();
    let mut events = BufReader::new(daemon.stdout.take().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let shell = events.find(|event| event["event"] == "complete").unwrap()["content"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    eventually("the shell is gone", || !is_alive(shell));
}

#[test]
fn attach_puts_a_person_at_the_terminal_even_with_no_daemon() {
    let Some((mut bridge, mut client)) = start_shell("") else { return };
    let mut other = shell("s");
    other["channel_id"] = "two".into();
    client.ask("create", other, "ready");
    client.ask("send", json!({ "channel_id": "two", "content": "WHERE=second" }), "complete");
    bridge.crash();
    let refusal = bridge.setup.command().args(["attach", "nope"]).output().unwrap();
    assert!(
        String::from_utf8(refusal.stderr)
            .unwrap()
            .contains("no terminal named nope; these are running: s, s:two")
    );

    let person = bridge.setup.attach("s:two");
    person.type_line("echo in-$WHERE");
    person.wait_for("in-second");
}
