//! What a run has changed.

use std::fs;

use serde_json::json;

use super::{NAME_PROGRAMS, agent, agent_in, by_hand, changes, diff, key_for, setup, succeeds};
use crate::support::{Bridge, Model, Setup, eventually, holders_of};

#[test]
fn a_diff_is_what_its_run_changed_and_nothing_from_before_or_after() {
    let Some(setup) = setup("") else { return };
    by_hand(&setup, "cd project; echo dirty >>a; echo mine >untracked; git add a; cp -a . ../before");
    let mut bridge = setup.start();
    let work = "echo agent >>a; mv b moved; rm part/c; echo new >new; echo x >build.log; touch untracked
                git add -A; git commit -qm work; echo later >uncommitted; chmod +x new; echo untracked >>.gitignore";
    succeeds(&bridge, agent_in(&bridge, "project", "first", work));
    let expected = [
        "modified .gitignore +1 -0",
        "modified a +1 -0",
        "renamed moved +0 -0",
        "added new +1 -0",
        "deleted part/c +0 -1",
        "added uncommitted +1 -0",
    ];
    assert_eq!(changes(&bridge, "first"), expected);
    let first = diff(&bridge, "first");
    assert_eq!(json!([first["is_final"], first["truncated"], first["branch"]]), json!([true, false, null]));
    bridge.setup.write("patch", first["diff"].as_str().unwrap());
    by_hand(
        &bridge.setup,
        "cd before; git apply ../patch; mkdir -p part; diff -r -x .git -x '*.log' -x '.[a-fh-z]*' -x .gemini . ../project",
    );

    by_hand(&bridge.setup, "echo person >>project/a; echo d >project/part/d");
    succeeds(&bridge, agent_in(&bridge, "project/part", "second", "echo more >>d; touch x.log"));
    assert_eq!(changes(&bridge, "second"), ["modified d +1 -0"]);
    bridge.restart();
    assert_eq!(diff(&bridge, "first"), first);
    assert_eq!(bridge.get("/v1/runs/unknown/diff").status, 404);
}

#[test]
fn a_file_that_is_no_longer_ignored_is_not_new_and_a_renamed_directory_is_seen() {
    let Some(setup) = setup("") else { return };
    setup.write("project/mine.log", "SECRET");
    let bridge = setup.start();
    succeeds(&bridge, agent_in(&bridge, "project", "r", "rm .gitignore; mv part moved; echo x >new.log"));
    assert_eq!(
        changes(&bridge, "r"),
        ["deleted .gitignore +0 -1", "renamed moved/c +0 -0", "added new.log +1 -0"]
    );
}

#[test]
fn a_key_whose_limits_are_lowered_loses_diffs_and_uploads() {
    const KEY: &str = "cbk_0123456789abcdef0123456789abcdef";
    const SETTINGS: &str = ".config/cli-bridge/config.toml";
    let limits = "workspaces = ['~/project']";
    let Some(setup) = setup(&format!("[keys.app]\nkey_file = '~/app.key'\nagent = true\n{limits}")) else {
        return;
    };
    setup.write("app.key", KEY);
    let (settings, mut bridge) = (setup.read(SETTINGS), setup.start());
    let read =
        |bridge: &Bridge, run: &str| bridge.call("GET", &format!("/v1/runs/{run}/diff")).key(KEY).send();
    succeeds(&bridge, agent(&bridge, "scratch", "echo x >a").key(KEY));
    succeeds(&bridge, agent_in(&bridge, "project", "ended", "echo 4 >>a").session("s").key(KEY));
    let live = bridge.chat("sh", "echo 5 >>a; say begun; hold").run("live").key(KEY);
    let _stream = live.with("cwd", bridge.setup.path("project").to_str()).stream();
    eventually("the change shows", || read(&bridge, "live").body["files"][0]["additions"] == 1);
    for (changed, expected, upload) in [
        (format!("{limits}\npermissions = 'full'"), [200; 3], 200),
        (format!("{limits}\npermissions = 'ask'"), [200; 3], 403),
        ("workspaces = ['~/out']".to_owned(), [200, 403, 403], 403),
        (format!("{limits}\npermissions = 'none'"), [403; 3], 403),
    ] {
        bridge.setup.write(SETTINGS, &settings.replace(limits, &changed));
        bridge.restart();
        assert_eq!(["scratch", "ended", "live"].map(|run| read(&bridge, run).status), expected);
        assert_eq!(
            bridge.call("PUT", "/v1/sessions/s/files/new").key(KEY).raw_body("x").send().status,
            upload
        );
    }
}

#[test]
fn a_keys_diff_has_nothing_from_a_repository_that_its_own_borrows_from() {
    let Some(setup) = setup("") else { return };
    by_hand(&setup, "git clone -q --shared project borrowing; git clone -q project whole");
    let bridge = setup.start();
    for (dir, has_lines) in [("borrowing", false), ("whole", true)] {
        let key = key_for(&bridge, dir, bridge.setup.path(dir), &[]);
        succeeds(&bridge, agent_in(&bridge, dir, dir, "rm b").key(&key));
        let diff = bridge.call("GET", &format!("/v1/runs/{dir}/diff")).key(&key).send().body;
        assert_eq!(diff["files"][0]["path"], "b");
        assert_eq!(diff["diff"].as_str().unwrap().contains("\n-20\n"), has_lines, "{diff}");
    }
}

#[test]
fn a_diff_can_be_read_while_its_run_goes_on_and_spans_a_crash() {
    let Some(mut bridge) = setup("").map(Setup::start) else { return };
    let _stream = agent_in(&bridge, "project", "r", "echo 4 >>a; hold; echo 5 >>a").stream();
    eventually("the first change shows", || changes(&bridge, "r") == ["modified a +1 -0"]);
    assert_eq!(diff(&bridge, "r")["is_final"], false);
    bridge.restart();
    bridge.open_gate();
    bridge.result("r").answer();
    assert_eq!(changes(&bridge, "r"), ["modified a +2 -0"]);
    assert_eq!(fs::read_dir(bridge.setup.state("snapshots")).unwrap().count(), 1, "only `tmp` is left");
}

#[test]
fn a_diff_spans_the_attempts_of_a_run_that_waits_out_a_limit() {
    let subscription =
        "[harnesses.claude]\nenv = { ANTHROPIC_API_KEY = '', CLAUDE_CODE_OAUTH_TOKEN = 'dummy' }";
    let (Some(setup), Some(model)) = (setup(subscription), Model::start()) else { return };
    let Some(bridge) = model.behind_claude(setup).map(Setup::start) else { return };
    let prompt = r#"@@script ["narrate echo x >early", "until 1 say Done."]"#;
    let turn = bridge.chat("claude", prompt).run("r").with("builtin_tools", true).with("on_limit", "wait");
    let in_worktree = turn.with("cwd", bridge.setup.path("project").to_str()).with("worktree", true);
    let answer = in_worktree.send();
    assert_eq!((answer.answer(), answer.header("x-session-resumed")), ("Checking.\n\nDone.", "true"));
    assert_eq!(changes(&bridge, "r"), ["added early +1 -0"]);
}

#[test]
fn a_diff_runs_no_program_and_changes_nothing_in_the_repository() {
    let Some(setup) = setup("") else { return };
    by_hand(&setup, NAME_PROGRAMS);
    // git would have to read this file, through its filter, to learn that it is the same.
    by_hand(&setup, "touch -d yesterday project/b");
    let state = |setup: &Setup| {
        by_hand(setup, "find project/.git -type f ! -name commondir -printf '%p %C@\n' | sort")
    };
    let (before, bridge) = (state(&setup), setup.start());
    succeeds(&bridge, agent_in(&bridge, "project", "r", "echo 4 >>a; echo new >new"));
    assert_eq!(changes(&bridge, "r"), ["modified a +1 -0", "added new +1 -0"]);
    assert_eq!((state(&bridge.setup), bridge.setup.read("out/ran")), (before, String::new()));
}

#[test]
fn a_scratch_directory_has_diffs_whatever_is_in_it() {
    let Some(bridge) = setup("").map(Setup::start) else { return };
    let odd = r#"printf 'a\0b' >binary; echo x >'-q "é"'; echo x >"$(printf 'two\nlines\377')"; mkfifo pipe
                 mkdir node_modules; touch node_modules/a; git init -q inner; echo 1 >inner/a
                 head -c 3000000 /dev/zero | tr '\0' x >large; printf 'caf\351\n' >'latin [1]é'"#;
    succeeds(&bridge, agent(&bridge, "first", odd).session("s"));
    let expected = [
        "added -q \"é\" +1 -0",
        "added binary +0 -0",
        "added inner/a +1 -0",
        "added large +0 -0",
        "added latin [1]é +0 -0",
        "added two\nlines\u{fffd} +1 -0",
    ];
    assert_eq!(changes(&bridge, "first"), expected);
    let first = diff(&bridge, "first");
    assert!(first["truncated"] == true && !first["diff"].as_str().unwrap().contains('\u{fffd}'), "{first}");

    let more = "echo 2 >>inner/a; rm binary; mkdir binary; echo x >binary/a";
    succeeds(&bridge, agent(&bridge, "second", more).session("s"));
    assert_eq!(
        changes(&bridge, "second"),
        ["deleted binary +0 -0", "added binary/a +1 -0", "modified inner/a +1 -0"]
    );

    succeeds(
        &bridge,
        agent(&bridge, "third", "for n in 1 2 3 4 5; do seq ${n}00000 ${n}99999 | sed s/^/line/ >$n; done"),
    );
    let cut = diff(&bridge, "third");
    assert_eq!((changes(&bridge, "third").len(), &cut["truncated"]), (5, &json!(true)));
    assert!(cut["diff"].as_str().unwrap().ends_with("\n+line399999\n"), "it ends with a whole file");
}

#[test]
fn files_that_git_converts_or_names_otherwise_are_compared_as_they_were() {
    let Some(setup) = setup("") else { return };
    by_hand(
        &setup,
        "git init -q --object-format=sha256 other; cd other; echo '*.txt text eol=crlf' >.gitattributes; seq 9 >a.txt
         git clone -q ../project library; git -C library -c protocol.file.allow=always submodule -q add ~/project sub
         git add .gitattributes a.txt; git commit -qm first; rm a.txt; git checkout -q a.txt
         git clone -q ../project split; git -C split update-index --split-index
         git clone -q ../project sparse; git -C sparse sparse-checkout set --sparse-index none",
    );
    let bridge = setup.start();
    succeeds(
        &bridge,
        agent_in(
            &bridge,
            "other",
            "r",
            r"printf '10\r\n' >>a.txt; echo 4 | tee -a library/sub/a sparse/a split/a",
        ),
    );
    let paths = ["a.txt", "library/sub/a", "sparse/a", "split/a"];
    assert_eq!(changes(&bridge, "r"), paths.map(|path| format!("modified {path} +1 -0")));
}

#[test]
fn a_diff_shows_nothing_that_is_hidden_or_behind_a_link() {
    let Some(setup) = setup("") else { return };
    by_hand(&setup, "mkdir -p .ssh .config/gh; echo SECRET >.ssh/c; echo SECRET >.config/gh/token");
    let bridge = setup.start();
    succeeds(
        &bridge,
        agent_in(&bridge, "project", "links", "rm -r part; ln -s ~/.ssh part; ln -s ~/.ssh/c key"),
    );
    assert_eq!(changes(&bridge, "links"), ["added key +1 -0", "added part +1 -0", "deleted part/c +0 -1"]);

    let _stream = agent_in(&bridge, ".config", "beside", "echo x >note; hold").stream();
    by_hand(
        &bridge.setup,
        "echo SECRET >>.config/gh/token; echo '# SECRET' >>.config/cli-bridge/config.toml",
    );
    assert!(holders_of("SECRET", &bridge.setup.state("snapshots")).is_empty());
    bridge.open_gate();
    bridge.result("beside").answer();
    assert_eq!(changes(&bridge, "beside"), ["added note +1 -0"]);
    assert!(!diff(&bridge, "links").to_string().contains("SECRET"));

    succeeds(&bridge, agent_in(&bridge, "", "home", "echo x >note"));
    assert!(bridge.get("/v1/runs/home/diff").error(409, "diff_unavailable").contains("home"));
}

#[test]
fn git_is_not_started_for_a_chat_or_an_empty_directory_and_a_turn_runs_without_it() {
    let Some(setup) = setup("") else { return };
    fs::create_dir(setup.path("tools")).unwrap();
    by_hand(&setup, "for tool in bwrap readlink date; do ln -s /usr/bin/$tool tools; done");
    let path = setup.path("tools");
    let bridge = setup.env("PATH", path).start();
    bridge.chat("echo", "hi").run("chat").send().answer();
    succeeds(&bridge, agent(&bridge, "idle", "true"));
    let reads = bridge.chat("echo", "hi").run("reads").with("cwd", bridge.setup.path("project").to_str());
    reads.with("mode", "hosted-safe").send().answer();
    assert_eq!(["chat", "idle", "reads"].map(|run| changes(&bridge, run).len()), [0; 3]);

    succeeds(&bridge, agent_in(&bridge, "project", "writes", "echo 4 >>a"));
    assert!(bridge.get("/v1/runs/writes/diff").error(409, "diff_unavailable").contains("git is not on"));
    let refused = agent_in(&bridge, "project", "w", "true").with("worktree", true).send();
    assert!(refused.error(503, "cli_missing").contains("git is not on"));
}

#[test]
fn a_diff_expires_with_its_runs_result() {
    let Some(bridge) = setup("[runs]\nreplay_retention_ms = 200").map(Setup::start) else { return };
    let stored =
        || bridge.setup.database().query_row("SELECT count(*) FROM diffs", [], |row| row.get(0)) == Ok(1);
    succeeds(&bridge, agent(&bridge, "r", "echo x >a"));
    eventually("it is deleted", || !stored());
    assert_eq!(["diff", "files"].map(|part| bridge.get(&format!("/v1/runs/r/{part}")).status), [410; 2]);
}
