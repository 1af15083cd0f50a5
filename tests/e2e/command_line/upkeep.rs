//! `doctor`, `backup`, completions and the man page.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;

#[test]
fn doctor_sees_as_the_daemon_does_and_gives_each_fix() {
    let Some(model) = Model::start() else { return };
    let settings = "[harnesses.work]\nkind = 'claude'\nenv = { ANTHROPIC_API_KEY = '' }";
    let Some(setup) = model.behind_claude(Setup::new(settings).with_own_port()) else { return };
    let bridge = setup.start();
    // This user's PATH has no claude.
    let state = bridge.setup.state("");
    let report = run(&Setup::new(""), &["doctor", "--state-dir", state.to_str().unwrap()]);
    let table = report.fails(1, "failed: work");
    for sound in ["daemon", "settings", "callers", "store", "tmux", "workers", "claude", "sh"] {
        row(table, &format!("ok {sound} "));
    }
    assert!(row(table, "FAILED work").contains("login"), "{table}");
}

#[test]
fn doctor_names_an_engine_that_is_down() {
    let bridge = start("executor = 'docker'\npool = { host = 'unix:///nowhere' }");
    let report = run(&bridge.setup, &["doctor"]);
    assert!(row(report.fails(1, "engine of sh"), "FAILED engine of sh").contains("docker"));
}

#[test]
fn doctor_still_helps_when_the_daemon_cannot_start() {
    let mut bridge = Setup::new("").with_own_port().env("BRIDGE_BACKENDS", "sh").start();
    let checks = run(&bridge.setup, &["doctor", "--json"]).json();
    assert_eq!([&checks["data"][0]["name"], &checks["data"][0]["grade"]], ["daemon", "ok"]);
    bridge.stop(rustix::process::Signal::TERM);
    // SQLite has removed it already if its last connection closed before the daemon's exit.
    let _ = fs::remove_file(bridge.setup.state("bridge.sqlite-wal"));
    fs::write(bridge.setup.state("bridge.sqlite"), "no database".repeat(1000)).unwrap();
    let report = run(&bridge.setup, &["doctor"]);
    assert!(row(report.fails(1, "failed: daemon, store"), "FAILED daemon").contains("cli-bridge serve"));
    assert!(row(&report.output, "FAILED store").contains("backup"), "{report:?}");
    bridge.setup.write(".config/cli-bridge/config.toml", "[http]\nprot = 1");
    assert!(row(run(&bridge.setup, &["doctor"]).fails(1, "settings"), "FAILED settings").contains("prot"));
}

#[test]
fn doctor_and_status_say_when_the_settings_have_changed_since_the_start() {
    let mut bridge = Setup::new("").with_own_port().env("BRIDGE_BACKENDS", "sh").start();
    let (file, written) =
        (".config/cli-bridge/config.toml", bridge.setup.read(".config/cli-bridge/config.toml"));
    bridge.setup.write(file, &format!("# A note.\n{written}"));
    row(run(&bridge.setup, &["doctor"]).ok(), "ok settings");

    bridge.setup.write(file, &format!("{written}\npermissions = 'none'"));
    let said = "the settings have changed since the start (harnesses.sh.permissions), and the old ones still hold; restart";
    row(run(&bridge.setup, &["doctor"]).fails(1, "settings"), &format!("FAILED settings {said}"));
    row(run(&bridge.setup, &["status"]).ok(), &format!("warning {said}"));
    bridge.restart();
    assert_eq!(bridge.get("/v1/status").body.get("settingsChanged"), Some(&Value::Null));
}

#[test]
fn doctor_does_not_hang_with_the_daemon() {
    let bridge = start("");
    crate::support::signal(bridge.pid(), rustix::process::Signal::STOP);
    let report = run(&bridge.setup, &["doctor"]);
    assert!(row(report.fails(1, "daemon"), "FAILED daemon").contains("does not answer"));
    row(&report.output, "ok store");
}

#[test]
fn the_quota_of_an_unknown_harness_cannot_be_forgotten() {
    run(&start("").setup, &["harness", "forget-quota", "nobody"]).fails(2, "nobody");
}

#[test]
fn check_config_refuses_an_open_address_with_no_bearer() {
    let setup = Setup::new("[http]\nhost = '0.0.0.0'");
    run(&setup, &["check-config"]).fails(1, "not a loopback address");
    run(&setup, &["check-config", "--file-only"]).ok();
}

#[test]
fn check_config_of_the_file_alone_finds_the_files_that_its_flags_name() {
    let setup = Setup::new("");
    setup.write("c.toml", "backends = ['echo']");
    setup.write("bad.env", "BRIDGE_PORT=none");
    // The working directory's `.env` file is not the service's, so it is not read.
    setup.write(".env", "BRIDGE_PORT=none");
    for file in ["c.toml", "./c.toml", "~/c.toml"] {
        run(&setup, &["check-config", "--file-only", "--config", file]).ok();
    }
    run(&setup, &["check-config", "--file-only", "--env-file", "bad.env"]).fails(1, "from BRIDGE_PORT");
}

#[test]
fn a_backup_taken_under_load_serves_another_daemon() {
    let bridge = start("");
    bridge.chat("echo", "kept").run("before").session("s").send().answer();
    let mut flood = bridge.chat("sh", "while say x; do sleep 0.001; done").run("during").stream();
    flood.events(100);
    let backup = |file: &str| run(&bridge.setup, &["backup", file]);
    for _ in 0..2 {
        assert!(backup("copy.sqlite").ok().starts_with("wrote"));
    }
    backup(bridge.setup.state("bridge.sqlite").to_str().unwrap()).fails(2, "in use");
    backup("no/such/dir").fails(1, "cannot write no/such/dir");
    backup(".").fails(2, "not a regular file");
    bridge.cancel("during");
    let copy = bridge.setup.path("copy.sqlite");
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let other = Setup::new("");
    fs::create_dir_all(other.state("")).unwrap();
    fs::copy(copy, other.state("bridge.sqlite")).unwrap();
    let partial = other.write(".local/state/cli-bridge/bridge.sqlite.partial", "of a daemon that died");
    let other = other.start();
    assert!(!partial.exists());
    assert_eq!(other.result("before").answer(), "kept");
    let cut = other.result("during");
    cut.error(502, "run_interrupted");
    assert!(cut.body["error"]["partial_content"].as_str().unwrap().starts_with(&"x ".repeat(100)));
}

#[test]
fn bash_completes_the_subcommands_and_man_shows_them() {
    let setup = Setup::new("");
    let script = setup.write("completions", run(&setup, &["completions", "bash"]).ok());
    let complete = |words: &str| {
        let line = format!(
            r#". "$0"; COMP_WORDS=(cli-bridge {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _cli__bridge cli-bridge "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        passes(Command::new("bash").args(["-c", &line]).arg(&script))
    };
    assert_eq!(
        ["doc", "runs f", "ask --se", "pane"].map(complete),
        ["doctor\n", "follow\n", "--session\n", "\n"]
    );

    let Some(man) = installed("bin/man") else { return };
    let page = setup.write("cli-bridge.1", run(&setup, &["man"]).ok());
    let shown = passes(Command::new(man).env("LC_ALL", "C").arg("-l").arg(page));
    assert!(
        shown.contains("cli-bridge sessions import")
            && shown.contains("--run-id")
            && !shown.contains("pane-hook"),
        "{shown}"
    );
}
