//! `runs`, `sessions` and `status`.

use super::*;

#[test]
fn runs_are_listed_shown_and_cancelled() {
    let bridge = start("");
    let runs = |args: &[&str]| run(&bridge.setup, &[&["runs"], args].concat());
    bridge.chat("echo", "the answer").run("good").session("s").send().answer();
    bridge.chat("sh", "say part; exit 3").run("bad").send();
    bridge.chat("sh", "say a; hold").run("held").stream().events(1);

    let table = runs(&["list"]);
    assert_eq!(
        Vec::from_iter(table.ok().lines().flat_map(|line| line.split(' ').next())),
        ["RUN", "held", "bad", "good"]
    );
    assert!(row(table.ok(), "bad error sh -").contains("exited"));
    row(table.ok(), "good done echo s");
    let ids = |args: &[&str]| {
        let page = runs(&[&["list", "--json"], args].concat()).json();
        Value::from_iter(page["data"].as_array().unwrap().iter().map(|run| run["id"].clone()))
    };
    assert_eq!(ids(&["--status", "running"]), json!(["held"]));
    assert_eq!(ids(&["--harness", "sh", "--after", "held"]), json!(["bad"]));
    assert_eq!(ids(&["--session", "s"]), json!(["good"]));
    runs(&["list", "--harness", "ecco"]).fails(0, "no harness is named ecco");
    assert_eq!(runs(&["list", "--harness", "Claude"]).errors, "");
    runs(&["list", "--limit", "1"]).fails(0, "--after held");

    assert!(runs(&["show", "good"]).ok().ends_with("\nthe answer\n"));
    assert!(row(runs(&["show", "bad"]).ok(), "error upstream:").contains("exited"));
    assert_eq!(runs(&["show", "held", "--json"]).json()["status"], "running");
    assert_eq!(runs(&["show", "bad", "--json"]).json()["answer"], "part ");
    assert_eq!(runs(&["cancel", "held"]).ok(), "cancelled\n");
    assert_eq!(runs(&["cancel", "good"]).ok(), "it had ended: done\n");
    assert_eq!(runs(&["follow", "held"]).fails(130, "cancelled"), "a \n");
    for (action, id) in [("show", "none"), ("follow", "good/result"), ("cancel", "good?")] {
        runs(&[action, id]).fails(2, "not found");
    }
}

#[test]
fn sessions_are_listed_and_deleted_whatever_their_names() {
    let bridge = start("");
    let sessions = |args: &[&str]| run(&bridge.setup, &[&["sessions"], args].concat());
    for name in ["a/b?c#d %2e é", "a/../b"] {
        for model in ["echo", "sh"] {
            bridge.chat(model, "say hi").with("session_id", name).send().answer();
        }
        row(sessions(&["list"]).ok(), &format!("{name} sh 1"));
        assert_eq!(sessions(&["delete", name, "--harness", "sh"]).ok(), "deleted 1\n");
        assert_eq!(sessions(&["delete", name, "--json"]).json()["deleted"], 1);
        sessions(&["delete", name]).fails(2, "no such session");
    }
    sessions(&["delete", ".."]).fails(2, "cannot name");
    assert_eq!(sessions(&["list", "--json"]).json()["data"], json!([]));
}

#[test]
fn an_imported_session_goes_on_in_the_clis_own_transcript() {
    let Some(model) = Model::start() else { return };
    let Some(mut setup) = model.behind_claude(Setup::new("").with_own_port()) else { return };
    // As the other bridge runs it.
    let ours = std::mem::replace(&mut setup.binary, installed("node_modules/.bin/claude").unwrap());
    let first: Value =
        serde_json::from_str(&passes(setup.command().args(["-p", "MARK-old", "--output-format", "json"])))
            .unwrap();
    setup.binary = ours;
    let bridge = setup.start();
    let session = |name, backend, id: &Value| {
        json!({
            "externalId": name, "backend": backend, "internalId": id, "cwd": bridge.setup.path(""), "turns": 1,
            "createdAt": 1_700_000_000_000_u64, "lastUsedAt": 1_700_000_001_000_u64, "metadata": { "model": "claude/sonnet" },
        })
    };
    let id = &first["session_id"];
    let export = json!({ "data": [session("old", "claude-code", id), session("x", "gone", id), session("y", "claude", &json!("--help"))] });
    let import = |input: &str| run_with_input(&bridge.setup, &["sessions", "import"], input.as_bytes());
    let report = import(&export.to_string());
    row(report.fails(1, "2 could not be imported"), "imported 1; 0 were here");
    assert!(row(&report.output, "skipped x gone").contains("no harness"));
    row(&import(&format!("\u{feff}{export:#}")).output, "imported 0; 1 were here");
    import("[]").fails(2, "invalid JSON body");

    let next = bridge.chat("claude", "@@recall").session("old").send();
    assert_eq!((next.answer(), next.resumed()), ("recall: MARK-old", true));
}

#[test]
fn status_tells_what_runs_what_failed_and_what_was_used() {
    let bridge = start("");
    bridge.chat("sh", "say part; exit 3").run("bad").send();
    let tokens = bridge.chat("sh", "say one two three").send().body["usage"].take();
    bridge.chat("sh", "say a; hold").run("held").stream().events(1);
    bridge.get("/health?force=1");
    let status = run(&bridge.setup, &["status"]);
    row(status.ok(), "runs 1 active, 0 queued");
    row(status.ok(), &format!("sh ready - 2 1 {} {}", tokens["prompt_tokens"], tokens["completion_tokens"]));
    row(status.ok(), "held running");
    assert!(row(status.ok(), "bad error").contains("exited"));
    let status = run(&bridge.setup, &["status", "--json"]).json();
    assert_eq!([&status["running"][0]["id"], &status["failed"][0]["id"]], ["held", "bad"]);

    let bare = Setup::new("").with_own_port().env("BRIDGE_BACKENDS", "echo").start();
    run(&bare.setup, &["status"]).fails(1, "only echo can answer");
}

#[test]
fn status_shows_a_terminal_that_waits_at_a_dialog() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_tuis(Setup::new("").with_own_port()) else { return };
    let bridge = setup.start();
    let (mut bot, project) = (bridge.connect(), bridge.setup.write("project/file", ""));
    let terminal =
        json!({ "cli": "claude", "args": ["--permission-mode", "default"], "working_dir": project.parent() });
    bot.ask("create", terminal, "ready");
    assert!(!run(&bridge.setup, &["status"]).output.contains("dialog"));
    bot.send("@@shell touch made");
    bot.expect("question");
    let status = run(&bridge.setup, &["status"]).output;
    row(status.split_once("Terminals at a dialog").unwrap().1, "s ");
}

#[test]
fn a_session_shows_what_was_said_by_hand_and_is_not_deleted_for_its_age_while_open() {
    let Some(model) = Model::start() else { return };
    let Some(mut setup) = model.behind_tuis(Setup::new("").with_own_port()) else { return };
    let project = setup.write("project/file", "").parent().unwrap().to_owned();
    let ours = std::mem::replace(&mut setup.binary, installed("node_modules/.bin/claude").unwrap());
    passes(setup.command().args(["-p", "MARK-hand"]).current_dir(project));
    setup.binary = ours;
    let bridge = setup.start();
    let command = |words: &str| run(&bridge.setup, &Vec::from_iter(words.split(' ')));
    command("sessions adopt mine --cwd project").ok();
    row(command("sessions show mine").ok(), "> MARK-hand");
    for id in ["first", "second"] {
        command(&format!("ask claude MARK-{id} --session mine --run-id {id}")).ok();
    }
    let prompts = |flags: &str| {
        let shown = command(&format!("sessions show mine {flags}"));
        Vec::from_iter(shown.ok().lines().filter_map(|line| line.strip_prefix("> MARK-"))).join(" ")
    };
    assert_eq!(
        ["--limit 2", "--limit 1", "--before sec"].map(prompts),
        ["hand first second", "second", "hand first"]
    );

    let person = bridge.setup.seat(&[bridge.setup.binary.to_str().unwrap(), "sessions", "open", "mine"]);
    person.wait_for("project");
    assert_eq!(command("sessions delete --older-than 0s").ok(), "deleted 0\n");
}
