//! Work that is handed over: `ask --detach` and `--daily`, limits, steering, and what is read back afterwards.

use std::process::Command;

use super::*;

#[test]
fn a_detached_run_is_followed_steered_and_shown() {
    let bridge = start("");
    let command = |args: &[&str]| run(&bridge.setup, args);
    let started = command(&["ask", "sh", "say one; used execute; hold", "--detach"]);
    let id = started.ok().trim();
    assert!(started.errors.contains(id));
    let steer = || command(&["runs", "steer", &id[..8], "say two", "--input-id", "i", "--json"]).json();
    let next = steer();
    assert_eq!((&next["delivery"], &next), (&json!("next_turn"), &steer()));
    bridge.open_gate();
    assert_eq!(command(&["runs", "follow", next["run_id"].as_str().unwrap()]).ok(), "two \n");
    assert_eq!(bridge.prompts().len(), 2);

    let shown = command(&["runs", "show", id]);
    assert!(row(shown.ok(), "cwd").contains("/workspaces/"));
    row(shown.ok(), "> say one; used execute; hold");
    row(shown.ok(), "[tool]");
    let session = command(&["sessions", "show", id]);
    assert!(
        session.ok().contains("> say one;") && session.ok().ends_with("> say two\n\ntwo \n"),
        "{session:?}"
    );
    command(&["sessions", "show", id, "--limit", "1"]).fails(0, "--before");
    command(&["ask", "nothing/known", "hi", "--detach"]).fails(2, "no backend matches");
}

#[test]
fn a_daily_job_is_done_once_and_tried_again_only_if_that_is_safe() {
    let mut bridge = start("");
    let nightly = |bridge: &Bridge, name: &str, prompt: &str| {
        Client::start(&bridge.setup, &["ask", "sh", "--daily", name], prompt.as_bytes())
    };
    assert_eq!(nightly(&bridge, "good", "say done").end().ok(), "done \n");
    assert_eq!(nightly(&bridge, "good", "say edited").end().fails(0, "today's job was done"), "done \n");
    nightly(&bridge, "idle", "exit 3").end().fails(1, "exited");
    assert_eq!(nightly(&bridge, "idle", "say mended").end().ok(), "mended \n");
    nightly(&bridge, "acted", "used execute; exit 3").end().fails(1, "exited");
    nightly(&bridge, "acted", "say again").end().fails(1, "nothing was started");

    let mut cut = nightly(&bridge, "cut", "say part; hold");
    cut.word();
    bridge.power_off();
    let late = nightly(&bridge, "cut", "say part; hold");
    bridge.restart();
    assert_eq!(cut.end().fails(3, ""), "part \n");
    late.end().fails(3, "");
    assert_eq!(nightly(&bridge, "cut", "say again").end().fails(3, "nothing was started"), "");
    assert_eq!(bridge.prompts().len(), 5);

    // These two time zones never have the same date.
    let on_day = |zone: &str, prompt: &str| {
        let args = ["ask", "sh", prompt, "--daily", "long", "--detach"];
        passes(bridge.setup.command().env("TZ", zone).args(args)).trim().to_owned()
    };
    let yesterday = on_day("WEST+12", "hold; say late");
    assert_eq!(on_day("EAST-14", "say hi"), yesterday);
    bridge.open_gate();
    bridge.result(&yesterday).answer();
    assert_eq!(bridge.result(&on_day("EAST-14", "say hi")).answer(), "hi ");
}

#[test]
fn a_run_at_a_limit_says_until_when_it_waits() {
    let Some(model) = Model::start() else { return };
    let subscription =
        "[harnesses.claude]\nenv = { ANTHROPIC_API_KEY = '', CLAUDE_CODE_OAUTH_TOKEN = 'dummy' }";
    let Some(setup) = model.behind_claude(Setup::new(subscription).with_own_port()) else { return };
    let mut bridge = setup.start();
    let command = |args: &[&str]| run(&bridge.setup, args);
    let nightly = || command(&["ask", "claude", "@@limit 3600", "--daily", "job", "--on-limit", "fail"]);
    nightly().fails(4, ":1\n");
    nightly().fails(4, ":2\n");

    let args = ["ask", "claude", "@@limit 3600", "--on-limit", "wait", "--run-id", "r"];
    let mut client = Client::start(&bridge.setup, &args, b"");
    assert!(client.error_line("waits out a limit until 2").contains("(in "));
    row(command(&["inbox"]).ok(), "run r waits out a limit until");
    row(command(&["runs", "list", "--status", "waiting"]).ok(), "r waiting claude");
    let status = command(&["status"]).output;
    row(&status, "r limit waits out a limit");
    assert!(row(status.split_once("Subscriptions").unwrap().1, "claude").ends_with("spent"), "{status}");

    // It may have gone on since the backup, so a restore must not wake it again.
    command(&["backup", "copy"]).ok();
    bridge.crash();
    run(&bridge.setup, &["restore", "copy"]).ok();
    bridge.restart();
    client.end().fails(3, "");
}

#[test]
fn a_diff_applies_and_files_go_both_ways() {
    let bridge = start("");
    let command = |args: &[&str]| run(&bridge.setup, args);
    let project = bridge.setup.write("project/old", "one\r\n").parent().unwrap().to_owned();
    let git = |script: &str| {
        let mut shell = Command::new("sh");
        passes(shell.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&project).args(["-ec", script]))
    };
    git("git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm first");
    let work = "echo two >>old; printf three >new; say ok";
    command(&["ask", "sh", work, "--cwd", "project", "--worktree", "--session", "work", "--run-id", "r"])
        .ok();
    assert_eq!(git("git status --porcelain"), "");
    assert!(row(command(&["runs", "diff", "r", "--stat"]).ok(), "added").ends_with("1 0 new"));
    bridge.setup.write("patch", command(&["runs", "diff", "r"]).fails(0, "branch"));
    assert_eq!(git("git apply ../patch; cat old new"), "one\r\ntwo\nthree");

    let bytes = Vec::from_iter((0..=255).cycle().take(300_000));
    std::fs::write(bridge.setup.path("a #?.bin"), &bytes).unwrap();
    command(&["files", "put", "wo", "a #?.bin"]).ok();
    let listing = br#"{"object":"list","data":[]}"#;
    run_with_input(&bridge.setup, &["files", "put", "work", "-", "sub/list.json"], listing).ok();
    row(command(&["files", "list", "work"]).ok(), "file 300000");
    assert_eq!(command(&["files", "list", "work", "sub", "--json"]).json()["data"][0]["name"], "list.json");
    assert_eq!(command(&["files", "get", "work", "sub/list.json"]).ok().as_bytes(), listing);
    command(&["files", "get", "work", "a #?.bin", "--output", "back"]).ok();
    assert!(std::fs::read(bridge.setup.path("back")).unwrap() == bytes);
    command(&["files", "get", "work", "sub"]).fails(2, "is a directory");
    command(&["files", "list", "work", "sub/list.json"]).fails(2, "is a file");
    command(&["files", "get", "work", "../old"]).fails(2, "inside");
    command(&["files", "get", "work", "none", "--output", "back"]).fails(2, "");
    assert!(bridge.setup.path("back").metadata().unwrap().len() == 300_000);

    command(&["ask", "sh", "head -c 9 /dev/zero >blob; say ok", "--session", "work", "--run-id", "binary"])
        .ok();
    command(&["runs", "diff", "binary"]).fails(1, "lacks the content of blob");
    row(command(&["sessions", "delete", "--older-than", "0s"]).ok(), "kept the worktree");

    command(&["ask", "sh", "echo made >file; say ok", "--run-id", "unnamed"]).ok();
    assert_eq!(command(&["files", "get", "--run", "unn", "file"]).ok(), "made\n");
}
