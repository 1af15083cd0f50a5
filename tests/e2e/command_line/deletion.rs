//! `runs delete`, `sessions delete --older-than`, and ids that are given by their start.

use super::*;
use crate::support::{eventually, holders_of, text_of};

const UUID: &str = "0b5c1a7e-3f41-4d0c-9a55-6f2d8c7e1b90";

#[test]
fn a_deleted_run_leaves_no_text_and_its_retry_runs_nothing() {
    let mut bridge = start("");
    let ask = ["ask", "sh", "say MARK-private", "--run-id", "r"];
    run(&bridge.setup, &ask).ok();
    let response = bridge.call("POST", "/v1/responses").with("model", "echo").with("input", "MARK-private");
    assert_eq!(response.run("stored").send().status, 200);
    for id in ["r", "stored"] {
        assert_eq!(run(&bridge.setup, &["runs", "delete", id]).ok(), format!("deleted {id}\n"));
    }
    eventually("the text is gone", || holders_of("MARK-private", &bridge.setup.state("")).is_empty());

    bridge.restart();
    assert_eq!(bridge.get("/v1/responses/resp_stored").status, 404);
    assert_eq!(run(&bridge.setup, &["runs", "list", "--json"]).json()["data"], json!([]));
    for action in ["show", "follow", "delete"] {
        run(&bridge.setup, &["runs", action, "r"]).fails(2, "not found");
    }
    run(&bridge.setup, &ask).fails(2, "was deleted");
    assert_eq!(bridge.prompts().len(), 1);
}

#[test]
fn deleting_spares_an_unfinished_run_and_a_client_that_still_reads() {
    let bridge = start("");
    // More than the sockets' buffers hold, so that the reader is behind when the run ends.
    let prompt = "hold; w=$(printf %0100000d 0); for i in $(seq 100); do say $w; done";
    let mut reader = bridge.chat("sh", &format!("say a; {prompt}")).run("r").stream();
    reader.events(1);
    run(&bridge.setup, &["runs", "delete", "r"]).fails(2, "cancel it first");
    bridge.open_gate();
    assert_eq!(bridge.get("/v1/runs/r?wait_ms=30000").body["status"], "done");
    assert_eq!(run(&bridge.setup, &["runs", "delete", "r", "--json"]).json()["deleted"], true);
    assert_eq!(text_of(&reader.rest()).len(), 100 * 100_001);
}

#[test]
fn old_sessions_are_deleted_unless_they_have_an_unfinished_run() {
    let bridge = start("");
    let delete = |args: &[&str]| run(&bridge.setup, &[&["sessions", "delete"], args].concat());
    for (model, name) in [("echo", "old"), ("sh", "old"), ("echo", "new")] {
        bridge.chat(model, "say hi").session(name).send().answer();
    }
    bridge.chat("sh", "say a; hold").session("busy").stream().events(1);
    bridge.setup.database().execute("UPDATE sessions SET last_used_at = 1 WHERE name != 'new'", []).unwrap();

    delete(&["--older-than", "30"]).fails(2, "needs a unit");
    delete(&["old", "--older-than", "30d"]).fails(2, "cannot be used with");
    for query in ["", "?older_than_ms=-1", "?older_than_ms=1&harnes=sh"] {
        assert_eq!(bridge.call("DELETE", &format!("/v1/sessions{query}")).send().status, 400);
    }
    assert_eq!(delete(&["--older-than", "30d", "--harness", "sh"]).ok(), "deleted 1\n");
    assert_eq!(delete(&["--older-than", "30d", "--json"]).json()["deleted"], 1);
    let left = bridge.get("/v1/sessions").body;
    let names = left["data"].as_array().unwrap().iter().map(|session| session["externalId"].clone());
    assert_eq!(Value::from_iter(names), json!(["busy", "new"]));
}

#[test]
fn the_start_of_an_id_is_enough_but_never_deletes_a_chosen_name() {
    let bridge = start("");
    let command = |words: &str| run(&bridge.setup, &Vec::from_iter(words.split(' ')));
    for id in ["job-1", "job-10", UUID] {
        bridge.chat("echo", id).run(id).session(id).send().answer();
    }
    assert_eq!(command("runs follow job-1").ok(), "job-1\n");
    assert_eq!(command("runs follow 0b").fails(0, UUID), format!("{UUID}\n"));
    row(command("runs list --session 0b").ok(), UUID);
    for kind in ["runs", "sessions"] {
        assert!(command(&format!("{kind} show 0b")).ok().contains(UUID));
        for action in ["show", "delete"] {
            command(&format!("{kind} {action} job")).fails(2, "\n  job-1\n  job-10\n");
        }
        command(&format!("{kind} delete job-1")).ok();
        command(&format!("{kind} delete job-1")).fails(2, "to delete \"job-10\", name it in full");
        command(&format!("{kind} delete 0b5c")).fails(2, "nothing was deleted");
        command(&format!("{kind} delete 0b5c1a7e")).ok();
        assert_eq!(command(&format!("{kind} list --json")).json()["data"].as_array().unwrap().len(), 1);
    }
}
