//! What a later release might send, as after a rollback. Each test kills a real process mid-turn and speaks in its place.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use serde_json::{Value, json};

use super::{end_of_turn, start_held_terminal};
use crate::support::{Bridge, Setup};

/// Leaves the run `r` unfinished after the text `a `, with no daemon and no worker.
fn power_off_mid_turn() -> Bridge {
    let mut bridge = Bridge::start("");
    bridge.chat("sh", "say a; hold").run("r").stream().events(1);
    bridge.power_off();
    bridge
}

/// Returns all that `spool` then holds.
fn append(spool: &Path, reports: &[Value]) -> String {
    let added = String::from_iter(reports.iter().map(|report| format!("{report}\n")));
    let text = fs::read_to_string(spool).unwrap() + &added;
    fs::write(spool, &text).unwrap();
    text
}

/// Restarts the daemon, and sends `lines` when it connects to `socket`. Returns the link, which is still open.
fn restart_and_send(bridge: &mut Bridge, socket: &Path, lines: &str) -> UnixStream {
    fs::remove_file(socket).unwrap();
    let listener = UnixListener::bind(socket).unwrap();
    bridge.restart();
    let mut link = listener.accept().unwrap().0;
    link.write_all(lines.as_bytes()).unwrap();
    link
}

/// The rest of the run `r`, with an unknown report and an unknown event before the text `b`.
fn rest_of_run(outcome: Value) -> [Value; 5] {
    [
        json!({ "quota": { "left": 3 } }),
        json!("paused"),
        json!({ "event": [2, { "diff": "+x" }] }),
        json!({ "event": [3, { "text": "b" }] }),
        json!({ "ended": { "outcome": outcome, "left_running": false, "later": true } }),
    ]
}

fn done() -> Value {
    let usage = json!({ "input_tokens": 1, "cached_tokens": 0, "output_tokens": 1, "estimated": false });
    json!({ "done": { "finish": "stop", "usage": usage } })
}

/// Speaks for a live worker. Its spool file is removed, so that the daemon can get `reports` only from the link.
fn send_on_link(bridge: &mut Bridge, reports: &[Value]) -> UnixStream {
    let dir = bridge.setup.worker_dirs().remove(0);
    let spool = append(&dir.join("spool"), reports);
    fs::remove_file(dir.join("spool")).unwrap();
    let began: Value = serde_json::from_str(spool.lines().next().unwrap()).unwrap();
    let hello = json!({
        "version": 1, "capabilities": ["jail", { "gpus": 2 }], "pid": 0, "run": began["began"]["run"],
        "left_running": false, "awaits_results": false, "later": true,
    });
    restart_and_send(bridge, &dir.join("socket"), &format!("{hello}\n{spool}"))
}

#[test]
fn unknown_capabilities_reports_and_events_on_a_link_cost_none_of_the_answer() {
    let mut bridge = power_off_mid_turn();
    let _link = send_on_link(&mut bridge, &rest_of_run(done()));
    assert_eq!(bridge.result("r").answer(), "a b");
}

#[test]
fn an_end_that_cannot_be_read_fails_the_run() {
    let mut bridge = power_off_mid_turn();
    let _link = send_on_link(&mut bridge, &rest_of_run(json!({ "parked": { "until": 1 } })));
    let failed = bridge.result("r");
    assert!(failed.text.contains("cannot read how the run ended"), "{}", failed.text);
    assert_eq!(failed.body["error"]["partial_content"], "a b");
}

#[test]
fn a_gap_in_the_numbers_of_events_fails_the_run() {
    let mut bridge = power_off_mid_turn();
    let _link = send_on_link(&mut bridge, &rest_of_run(done())[3..]);
    let failed = bridge.result("r");
    assert!(failed.text.contains("output could not be read"), "{}", failed.text);
}

#[test]
fn a_spool_is_read_past_unknown_reports_and_up_to_a_torn_line() {
    for is_torn in [false, true] {
        let mut bridge = power_off_mid_turn();
        let spool = bridge.setup.worker_dirs()[0].join("spool");
        let text = append(&spool, &rest_of_run(done()));
        fs::write(spool, &text[..text.len() - if is_torn { 2 } else { 0 }]).unwrap();
        bridge.restart();
        let result = bridge.result("r");
        if is_torn {
            let error = &result.body["error"];
            assert_eq!([&error["code"], &error["partial_content"]], ["run_interrupted", "a b"]);
        } else {
            assert_eq!(result.answer(), "a b");
        }
    }
}

#[test]
fn an_unknown_command_closes_the_link_and_the_turn_goes_on() {
    let mut bridge = Bridge::start("");
    bridge.chat("sh", "say a; hold; say b").run("r").stream().events(1);
    bridge.crash();
    let mut link = UnixStream::connect(bridge.setup.worker_dirs()[0].join("socket")).unwrap();
    link.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    writeln!(link, "{}", json!({ "steer": { "text": "left" } })).unwrap();
    let lines = Vec::from_iter(BufReader::new(link).lines().map(Result::unwrap));
    assert!(matches!(&lines[..], [hello] if hello.contains("plain_chat")), "{lines:?}");

    bridge.restart();
    bridge.open_gate();
    assert_eq!(bridge.result("r").answer(), "a b ");
}

#[test]
fn a_terminals_turn_ends_although_its_host_sends_unknown_reports_and_an_unknown_end() {
    let Some(mut bridge) = start_held_terminal(Setup::new("")) else { return };
    bridge.crash();
    bridge.setup.kill_terminals();
    let dir = Path::new(&bridge.setup.pane_dirs()[0]).to_owned();
    // A host that sees its CLI die first may still end the turn.
    let journal = fs::read_to_string(dir.join("journal")).unwrap();
    let open_turn =
        journal.split_inclusive('\n').take_while(|line| line.ends_with('\n') && !line.contains("\"ended\""));
    let journal = String::from_iter(open_turn.take_while(|line| !line.contains("\"exited\"")));
    fs::remove_file(dir.join("journal")).unwrap();
    let last = journal.lines().count();
    let hello = json!({
        "version": 1, "capabilities": ["jail"], "last_request": 1, "last_report": last + 3, "host": 0, "tmux_server": 0,
    });
    let reports =
        [json!({ "bell": 1 }), json!({ "ended": { "send": 1, "ending": "parked" } }), json!("redrawn")];
    let added = String::from_iter((last + 1..).zip(reports).map(|numbered| format!("{}\n", json!(numbered))));
    let _link = restart_and_send(&mut bridge, &dir.join("link"), &format!("{hello}\n{journal}{added}"));

    // The daemon answers for a terminal only once it has had every report up to `last_report`.
    let mut client = bridge.connect();
    assert!(end_of_turn(&mut client).to_string().contains("from a newer cli-bridge"));
    assert_ne!(client.heard.last().unwrap()["state"], "dead");
}
