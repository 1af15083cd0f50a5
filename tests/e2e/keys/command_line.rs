//! `cli-bridge keys`, and where else a key's name shows.

use serde_json::{Value, json};

use super::{column, create, endless, keys, start, under_way};
use crate::support::{Setup, holders_of, passes};

#[track_caller]
fn refusal(setup: &Setup, words: &str) -> String {
    let output = setup.command().args(words.split(' ')).output().unwrap();
    assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{words}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn squeezed(table: &str) -> String {
    Vec::from_iter(table.split_whitespace()).join(" ")
}

#[test]
fn a_key_is_printed_alone_and_kept_nowhere() {
    let bridge = start("");
    let printed = keys(&bridge.setup, &["create", "app"]);
    let key = printed.strip_suffix('\n').unwrap();
    assert!(key.len() == 68 && key.starts_with("cbk_"), "{printed:?}");
    bridge.chat("echo", "hi").key(key).send().answer();
    assert!(!keys(&bridge.setup, &["list", "--json"]).contains(&key[4..]));
    assert!(!refusal(&bridge.setup, &format!("keys revoke {key}")).contains(&key[4..]));
    assert_eq!(holders_of(&key[4..], &bridge.setup.path("")), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn it_works_alike_with_and_without_a_daemon() {
    let check = |setup: &Setup| {
        setup.write("project/file", "");
        create(
            setup,
            "app --agent --permissions read-only --workspace project --model echo --expires 2999-01-01 --tokens-per-day 5",
        );
        for (words, why) in [
            ("create app", "already"),
            ("create owner", "a key's name"),
            ("create App", "a key's name"),
            ("create x --workspace project", "--agent"),
            ("create x --agent --workspace project/file", "not a directory"),
            ("create x --expires 2001-01-01", "passed"),
            ("create x --expires soon", "a date"),
            ("create x --requests-per-day 0", "zero"),
            ("create x --model *o*", "only at the end"),
            ("revoke x", "no key"),
        ] {
            let said = refusal(setup, &format!("keys {words}"));
            assert!(said.contains(why), "{words}: {said}");
        }
        let project = setup.path("project").display().to_string();
        let row =
            format!("app active 0 0/5 - agents (read-only), echo, in {project}, until 2999-01-01T00:00Z");
        assert!(squeezed(&keys(setup, &["list"])).ends_with(&row), "{}", keys(setup, &["list"]));
        assert_eq!([(); 2].map(|()| keys(setup, &["revoke", "app"])), ["revoked app\n"; 2]);
        let listed: Value = serde_json::from_str(&keys(setup, &["list", "--json"])).unwrap();
        assert_eq!(listed["data"][0]["state"], "revoked");
    };
    check(&Setup::new("").with_own_port());
    check(&start("").setup);
}

#[test]
fn a_subcommand_that_is_given_a_key_has_only_its_power() {
    let bridge = start("");
    let key = create(&bridge.setup, "app");
    let as_key =
        |args: &[&str]| bridge.setup.command().env("BRIDGE_BEARER", &key).args(args).output().unwrap();
    assert!(as_key(&["runs", "list"]).status.success());
    assert!(String::from_utf8_lossy(&as_key(&["keys", "create", "more"]).stderr).contains("owner"));
    keys(&bridge.setup, &["revoke", "app"]);
    assert!(String::from_utf8_lossy(&as_key(&["runs", "list"]).stderr).contains("the key is revoked"));
}

#[test]
fn usage_runs_and_the_log_name_the_key() {
    let bridge = start("");
    let key = create(&bridge.setup, "app");
    let used = bridge.chat("echo", "hi there").key(&key).run("r").send().body["usage"].take();
    let (input, output) = (&used["prompt_tokens"], &used["completion_tokens"]);
    bridge.chat("echo", "hi").send().answer();
    assert_eq!(column(bridge.call("GET", "/v1/usage"), "key"), json!(["owner", "app"]));
    assert_eq!(column(bridge.call("GET", "/v1/usage?key=app"), "inputTokens"), json!([input]));
    assert_eq!(column(bridge.call("GET", "/v1/usage").key(&key), "key"), json!(["app"]));

    let metrics = bridge.call("GET", "/metrics").open().text().unwrap();
    for line in [
        r#"cli_bridge_runs_total{harness="echo",outcome="done"} 2"#.into(),
        r#"cli_bridge_key_runs_total{key="app",outcome="done"} 1"#.into(),
        format!(r#"cli_bridge_key_tokens_total{{key="app",kind="output"}} {output}"#),
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} in\n{metrics}");
    }

    let _stream = under_way(endless(&bridge, &key, "held"));
    let status = squeezed(&passes(bridge.setup.command().arg("status")));
    assert!(
        status.contains(&format!("app 1 0 {input} {output}")) && status.contains("held@app running"),
        "{status}"
    );
    assert_eq!(passes(bridge.setup.command().args(["runs", "cancel", "held@app"])), "cancelled\n");
    assert_eq!(passes(bridge.setup.command().args(["runs", "follow", "r@app"])), "hi there\n");
    let log = bridge.setup.read("log");
    assert!(log.contains("run accepted: r@app") && log.contains("run ended: r@app, done"), "{log}");
}

#[test]
fn without_a_daemon_nothing_is_migrated_and_only_create_makes_a_database() {
    let setup = Setup::new("").with_own_port();
    keys(&setup, &["list"]);
    refusal(&setup, "keys revoke app");
    assert!(!setup.state("").exists());

    let released =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/formats/schema-13-link-1/bridge.sqlite");
    let (released, database) = (std::fs::read(released).unwrap(), setup.state("bridge.sqlite"));
    std::fs::create_dir_all(setup.state("")).unwrap();
    std::fs::write(&database, &released).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&keys(&setup, &["list", "--json"])).unwrap()["data"], json!([]));
    refusal(&setup, "keys revoke app");
    let created = setup.command().args(["keys", "create", "app"]).output().unwrap();
    assert!(
        !created.status.success() && String::from_utf8_lossy(&created.stderr).contains("older cli-bridge")
    );
    assert!(std::fs::read(&database).unwrap() == released);
    assert_eq!(std::fs::read_dir(setup.state("")).unwrap().count(), 1);
}
