//! A worktree, from its making to its removal.

use std::path::Path;

use serde_json::{Value, json};

use super::{NAME_PROGRAMS, agent, agent_in, by_hand, changes, column, diff, key_for, setup, succeeds};
use crate::support::{Bridge, Call, Model, Setup, eventually};

const COMMIT: &str = "echo work >>a; git commit -qam work";

/// The session and its first run have one name.
fn in_worktree(bridge: &Bridge, dir: &str, name: &str, script: &str) -> Call {
    agent_in(bridge, dir, name, script).session(name).with("worktree", true)
}

fn listed(bridge: &Bridge, field: &str) -> Value {
    column(bridge.call("GET", "/v1/worktrees"), field)
}

fn field_of(bridge: &Bridge, session: &str, field: &str) -> String {
    let list = bridge.get("/v1/worktrees").body;
    let found = list["data"].as_array().unwrap().iter().find(|it| it["session_id"] == session);
    found.unwrap()[field].as_str().unwrap().to_owned()
}

#[test]
fn claude_and_codex_commit_side_by_side_and_reach_no_other_checkout() {
    let (Some(setup), Some(model)) = (setup("[harnesses.codex]"), Model::start()) else { return };
    let Some(bridge) = model.behind_tuis(setup).map(Setup::start) else { return };
    let turn = |cli: &str, run: &str, script: &str| {
        let call = bridge.chat(cli, &format!("@@shell {script}")).session(cli).run(run);
        call.with("cwd", bridge.setup.path("project").to_str()).with("worktree", true).send()
    };
    std::thread::scope(|scope| {
        for cli in ["claude", "codex"] {
            scope.spawn(move || {
                turn(cli, cli, &format!("echo x >{cli}; git add {cli}; git commit -qm {cli}"))
            });
        }
    });
    for (cli, other) in [("claude", "codex"), ("codex", "claude")] {
        assert_eq!(changes(&bridge, cli), [format!("added {cli} +1 -0")]);
        let branch = diff(&bridge, cli)["branch"].as_str().unwrap().to_owned();
        assert!(branch.starts_with(&format!("cli-bridge/{cli}-")), "{branch}");
        assert_eq!(
            by_hand(&bridge.setup, &format!("git -C project log --format=%s {branch}")),
            format!("{cli}\nfirst\n")
        );

        let [path, id] = ["path", "id"].map(|field| field_of(&bridge, other, field));
        let places =
            format!("a ~/project/a {path}/a ~/project/.git/worktrees/{id}/HEAD ~/project/.git/config .git");
        let script = format!("for it in {places}; do touch $it 2>/dev/null && printf y- || printf n-; done");
        let reply = turn(cli, &format!("{cli}-2"), &script);
        assert!(reply.answer().contains("y-n-n-n-n-n-"), "{}", reply.answer());
    }
    assert_eq!(by_hand(&bridge.setup, "git -C project status -s; git -C project log --format=%s"), "first\n");
}

#[test]
fn a_session_keeps_its_worktree_through_other_directories_and_a_restart() {
    let Some(setup) = setup("") else { return };
    by_hand(&setup, "git clone -q project other; echo dirty >>project/part/c; mkdir project/untracked");
    let mut bridge = setup.start();
    let first = "[ \"$(cat c)\" = c ]; echo 1 >>c; git commit -qam work; [ -z \"$(git status -s)\" ]";
    let fs_jail = json!({ "jail": { "mode": "fs-jail" } });
    succeeds(&bridge, in_worktree(&bridge, "project/part", "s", first).with("execution", fs_jail));
    assert_eq!(changes(&bridge, "s"), ["modified c +1 -0"]);
    assert_eq!(bridge.call("GET", "/v1/sessions/s/files/c").open().text().unwrap(), "c\n1\n");
    assert_eq!(bridge.call("PUT", "/v1/sessions/s/files/sent").raw_body("x").send().status, 200);

    bridge.restart();
    succeeds(&bridge, agent(&bridge, "same", "grep 1 c; [ -e sent ]").session("s"));
    succeeds(&bridge, agent_in(&bridge, "other", "away", "[ ! -e part/sent ]").session("s"));
    succeeds(&bridge, agent_in(&bridge, "project/untracked", "back", "[ -e ../part/sent ]").session("s"));
    assert_eq!(listed(&bridge, "session_id"), json!(["s", "s"]));

    // A person removes it, and its branch is checked out again.
    by_hand(&bridge.setup, &format!("git -C project worktree remove -ff {}", field_of(&bridge, "s", "path")));
    succeeds(&bridge, agent_in(&bridge, "project", "again", "grep 1 part/c").session("s"));
}

#[test]
fn a_fork_shares_a_worktree_until_both_are_gone_unless_it_asks_for_its_own() {
    let Some(bridge) = setup("").map(Setup::start) else { return };
    let fork = |name: &str| bridge.chat("echo", "hi").run(name).session(name).with("fork_from", "s");
    let delete = |name: &str| bridge.call("DELETE", &format!("/v1/sessions/{name}")).send().body;
    let fetch = |name: &str| bridge.call("GET", &format!("/v1/sessions/{name}/files/new")).open().status();
    succeeds(&bridge, in_worktree(&bridge, "project", "s", "echo x >new"));
    fork("shares").send().answer();
    fork("apart").with("worktree", true).send().answer();
    assert_eq!(delete("s"), json!({ "deleted": 1 }));
    assert_eq!([fetch("shares"), fetch("apart")], [200, 404]);
    assert_eq!(delete("shares")["kept_worktrees"][0]["kept_because"], "it has uncommitted changes");

    succeeds(&bridge, in_worktree(&bridge, "project", "t", "echo x >new"));
    bridge.chat("echo", "hi").session("old").with("fork_from", "t").send().answer();
    delete("t");
    let by_age = bridge.call("DELETE", "/v1/sessions?older_than_ms=0").send().body;
    assert_eq!(by_age["kept_worktrees"][0]["session_id"], "old");
}

#[test]
fn a_turn_that_cannot_have_a_worktree_is_refused_and_makes_nothing() {
    let Some(setup) = setup("") else { return };
    by_hand(&setup, "mkdir plain; git init -q unborn; git clone -q project .password-store");
    let bridge = setup.start();
    for (dir, why) in [
        ("plain", "not in a git repository"),
        ("unborn", "no commit"),
        ("missing", "not a directory"),
        (".password-store", "hidden"),
    ] {
        let refused = in_worktree(&bridge, dir, "r", "true").send();
        assert!(refused.error(400, "invalid_request_error").contains(why), "{}", refused.text);
    }
    let refused = agent(&bridge, "r", "true").with("worktree", true).send();
    assert!(refused.error(400, "invalid_request_error").contains("cwd"));
    assert_eq!((listed(&bridge, "id"), bridge.prompts().len()), (json!([]), 0));
}

#[test]
fn only_a_worktree_with_nothing_to_lose_goes_with_its_session() {
    let Some(bridge) = setup("[runs]\nreplay_retention_ms = 200").map(Setup::start) else { return };
    let sessions = [
        ("clean", "echo x >ignored.log"),
        ("committed", COMMIT),
        ("detached", "git checkout -q --detach; git commit -q --allow-empty -m detached"),
        ("edited", "echo x >>a"),
        ("staged", "git rm -q a"),
        ("switched", "git checkout -qb own; git commit -q --allow-empty -m own"),
        ("untracked", "echo x >new"),
    ];
    for (name, script) in sessions {
        succeeds(&bridge, in_worktree(&bridge, "project", name, script));
        assert_eq!(bridge.call("DELETE", &format!("/v1/sessions/{name}")).send().body["deleted"], 1);
    }
    assert_eq!(listed(&bridge, "session_id"), json!(Vec::from_iter(sessions[1..].iter().map(|it| it.0))));
    assert_eq!(field_of(&bridge, "edited", "kept_because"), "it has uncommitted changes");
    assert_eq!(field_of(&bridge, "committed", "kept_because"), "it has commits that no other branch has");

    let [path, branch] = ["path", "branch"].map(|field| field_of(&bridge, "committed", field));
    by_hand(&bridge.setup, &format!("git -C project merge -q {branch}"));
    eventually("the merged one is removed", || listed(&bridge, "id").as_array().unwrap().len() == 5);
    let known = by_hand(&bridge.setup, "cd project; git branch; git worktree list");
    assert!(!Path::new(&path).exists() && !known.contains(&path) && !known.contains(&branch), "{known}");
    assert!(!known.contains("clean"), "{known}");
}

#[test]
fn the_last_branch_with_a_commit_is_kept_though_it_began_there() {
    let Some(bridge) = setup("").map(Setup::start) else { return };
    succeeds(&bridge, in_worktree(&bridge, "project", "first", COMMIT));
    succeeds(&bridge, in_worktree(&bridge, &field_of(&bridge, "first", "path"), "second", "true"));
    let delete = |name: &str| bridge.call("DELETE", &format!("/v1/sessions/{name}")).send().body;
    assert_eq!(delete("first"), json!({ "deleted": 1 }));
    assert_eq!(
        delete("second")["kept_worktrees"][0]["kept_because"],
        "it has commits that no other branch has"
    );
}

#[test]
fn a_run_whose_directory_is_being_prepared_has_no_changes_and_can_be_cancelled() {
    let Some(setup) = setup("") else { return };
    std::fs::create_dir(setup.path("tools")).unwrap();
    let stalling = "#!/bin/sh\nif mv \"HOME/stall-$1\" HOME/stalled 2>/dev/null; then
                    while [ -e HOME/stalled ]; do sleep 0.02; done; fi; exec /usr/bin/git \"$@\"";
    setup.install("tools/git", &stalling.replace("HOME", setup.path("").to_str().unwrap()));
    let path = format!("{}:/usr/bin:/bin", setup.path("tools").display());
    let bridge = setup.env("PATH", path).start();
    // Only a run that was queued is known, and so can be cancelled, before it has its directory.
    let queue = |name: &str| {
        let earlier = format!("before-{name}");
        let _stream = bridge.chat("sh", "say begun; hold").session(name).run(&earlier).stream();
        let turn = bridge.call("POST", "/v1/runs").with("model", "sh").with("prompt", "say sent");
        let turn = turn.with("run_id", name).with("session_id", name).with("worktree", true);
        let reply = turn.with("cwd", bridge.setup.path("project").to_str()).send();
        assert!(reply.status < 300, "{}", reply.text);
        bridge.open_gate();
        bridge.result(&earlier);
    };
    let stalled = bridge.setup.path("stalled");
    for step in ["read-tree", "ls-files"] {
        bridge.setup.write(&format!("stall-{step}"), "");
        queue(step);
        eventually("git has begun", || stalled.exists());
        assert_eq!(changes(&bridge, step), [""; 0]);
        if step == "read-tree" {
            queue("behind");
            bridge.cancel("behind");
            assert_eq!(bridge.get("/v1/runs/behind").body["status"], "cancelled");
        }
        bridge.call("POST", &format!("/v1/runs/{step}/cancel?wait_ms=0")).send();
        std::fs::remove_file(&stalled).unwrap();
        bridge.result(step);
        assert_eq!(bridge.get(&format!("/v1/runs/{step}")).body["status"], "cancelled");
        assert_eq!(bridge.chat("sh", "say next").session(step).send().answer(), "next ");
    }
    assert!(!bridge.prompts().iter().any(|it| it.contains("say sent")));
    assert!(!listed(&bridge, "session_id").to_string().contains("behind"));
}

#[test]
fn expiry_keeps_unmerged_work_and_nothing_runs_the_repositorys_programs() {
    let settings = "[runs]\nreplay_retention_ms = 200\n[sessions]\nretention_ms = 200";
    let Some(setup) = setup(settings) else { return };
    by_hand(&setup, NAME_PROGRAMS);
    let bridge = setup.start();
    succeeds(&bridge, in_worktree(&bridge, "project", "work", "echo x >>a"));
    succeeds(&bridge, in_worktree(&bridge, "project", "idle", "touch a"));
    succeeds(&bridge, agent_in(&bridge, "project", "unnamed", "true").with("worktree", true));
    eventually("they have expired", || {
        listed(&bridge, "kept_because") == json!(["it has uncommitted changes"])
    });
    assert_eq!(bridge.setup.read(Path::new(&field_of(&bridge, "work", "path")).join("a")), "1\n2\n3\nx\n");
    assert_eq!(bridge.setup.read("out/ran"), "");
}

#[test]
fn a_worktree_that_a_kill_left_half_made_is_made_again_or_removed() {
    let Some(setup) = setup("") else { return };
    std::fs::create_dir(setup.path("tools")).unwrap();
    let stalling = "#!/bin/sh\nif [ \"$1\" = read-tree ] && [ -e HOME/stall ]; then echo half >a; rm HOME/stall; exec sleep 600; fi
                    exec /usr/bin/git \"$@\"";
    setup.install("tools/git", &stalling.replace("HOME", setup.path("").to_str().unwrap()));
    let path = format!("{}:/usr/bin:/bin", setup.path("tools").display());
    let mut bridge = setup.env("PATH", path).start();
    bridge.chat("sh", "say hi").session("known").send().answer();
    for session in ["known", "new"] {
        let stall = bridge.setup.write("stall", "");
        let messages = json!([{ "role": "user", "content": "say hi" }]);
        let cwd = bridge.setup.path("project");
        let body = json!({ "model": "sh", "messages": messages, "session_id": session, "cwd": cwd, "worktree": true });
        let _client = bridge.begin_post("/v1/chat/completions", &body.to_string());
        eventually("the checkout has begun", || !stall.exists());
        bridge.restart();
    }
    eventually("the one with no session is removed", || listed(&bridge, "session_id") == json!(["known"]));
    succeeds(&bridge, in_worktree(&bridge, "project", "known", "[ -z \"$(git status -s)\" ]; grep 3 a"));
    assert_eq!(by_hand(&bridge.setup, "cd project; git branch | wc -l; git worktree list | wc -l"), "2\n2\n");
}

#[test]
fn a_key_gets_a_worktree_only_of_what_it_may_write() {
    let Some(setup) = setup("") else { return };
    // A repository such as a key's agent could make, whose one commit is in another.
    by_hand(&setup, "git clone -q --shared project borrowing/copy");
    let bridge = setup.start();
    let key = |name, dir, more| key_for(&bridge, name, bridge.setup.path(dir), more);
    let (whole, part) = (key("whole", "project", &[]), key("part", "project/part", &[]));
    let reader = key("reader", "project", &["--permissions", "read-only"]);
    succeeds(&bridge, in_worktree(&bridge, "project", "s", COMMIT).key(&whole));
    assert_eq!(bridge.call("GET", "/v1/runs/s/diff").key(&whole).send().body["files"][0]["path"], "a");
    assert_eq!(bridge.call("PUT", "/v1/sessions/s/files/new").key(&whole).raw_body("x").send().status, 200);
    let lists = [&whole, &part].map(|key| column(bridge.call("GET", "/v1/worktrees").key(key), "session_id"));
    assert_eq!(lists, [json!(["s"]), json!([])]);

    for key in [&part, &reader] {
        let turn = bridge.chat("echo", "hi").key(key).with("cwd", bridge.setup.path("project/part").to_str());
        assert!(turn.with("worktree", true).send().error(403, "permission_error").starts_with("worktree: "));
    }
    let borrows = in_worktree(&bridge, "borrowing/copy", "b", "true").key(&key("borrower", "borrowing", &[]));
    assert!(borrows.send().error(400, "invalid_request_error").starts_with("worktree: "));

    // A key that has all of the home still cannot name another's worktree.
    let (nosy, path) = (key("nosy", "", &[]), field_of(&bridge, "s", "path"));
    assert_ne!(agent_in(&bridge, &path, "n", "true").key(&nosy).session("n").send().status, 200);
    assert_eq!(bridge.call("GET", "/v1/sessions/n/files").key(&nosy).send().status, 403);
    assert_eq!(bridge.call("GET", "/v1/runs/n/diff").key(&nosy).send().status, 409);
}
