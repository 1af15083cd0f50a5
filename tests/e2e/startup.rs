//! What the daemon says on starting, and when it refuses to.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Bridge, Model, Setup, files_under, installed};

#[test]
fn the_banner_names_each_harness_with_its_fix_and_its_curl_line_works() {
    let mut bridge = Setup::new("enabled = false").start();
    let banner = bridge.banner();
    assert!(banner.contains("missing: claude, claude-tui; `cli-bridge harness list`"), "{banner}");
    assert!(banner.contains("echo: ready, a diagnostic"), "{banner}");

    let Some(curl) = installed("bin/curl") else { return };
    let line = banner.split_once("try it:").unwrap().1;
    let output =
        Command::new("/bin/sh").args(["-c", line]).env_clear().env("PATH", curl.parent().unwrap()).output();
    assert!(String::from_utf8(output.unwrap().stdout).unwrap().contains(r#""content":"there""#));
}

#[test]
fn echo_does_not_count_towards_health() {
    let health = Setup::new("enabled = false").start().get("/health");
    assert_eq!((health.status, health.body["status"].as_str()), (503, Some("degraded")));
    let states =
        [0, 2].map(|n| ["name", "state"].map(|key| health.body["backends"][n][key].as_str().unwrap()));
    assert_eq!(states, [["claude-code", "unavailable"], ["echo", "ready"]]);
}

#[test]
fn neither_health_nor_models_waits_on_a_slow_probe() {
    let settings = "[harnesses.slow]\nkind = 'claude'\ncommand = ['sh', '-c', 'read _ <$HOME/gate']\n\
                    [health]\nprobe_timeout_ms = 600000";
    let mut bridge = Bridge::start(settings);
    assert_eq!(bridge.get("/health").body["backends"][4]["state"], "checking");
    assert!(bridge.get("/v1/models").text.contains("slow/sonnet"));
    bridge.stop(rustix::process::Signal::TERM);
}

#[test]
fn a_second_daemon_is_refused_and_the_first_goes_on() {
    let bridge = Bridge::start("");
    let mut stream = bridge.chat("sh", "say a; hold; say b").run("r").stream();
    stream.events(1);
    assert!(bridge.setup.refusal().contains("another cli-bridge is using"));
    bridge.open_gate();
    assert_eq!(bridge.result("r").answer(), "a b ");
}

#[test]
fn a_newer_database_is_refused_untouched() {
    let setup = Setup::new("");
    fs::create_dir_all(setup.state("")).unwrap();
    let database = rusqlite::Connection::open(setup.state("bridge.sqlite")).unwrap();
    database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA user_version = 999").unwrap();
    drop(database);
    let contents =
        || Vec::from_iter(files_under(&setup.state("")).into_iter().map(|path| (fs::read(&path).ok(), path)));
    let before = contents();
    assert!(setup.refusal().contains("written by a newer cli-bridge"));
    assert_eq!(contents(), before);
}

#[test]
fn state_is_private_and_no_prompt_is_logged() {
    let bridge = Setup::new("").env("RUST_LOG", "trace").start();
    bridge.chat("echo", "MARK-private").session("s").send().answer();
    let state = bridge.setup.state("");
    let files = files_under(&state);
    assert!(files.iter().any(|path| path.ends_with("spool")));
    for path in files.iter().chain([&state]) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    let log = bridge.setup.read("log");
    assert!(log.contains("run ended") && !log.contains("MARK-private"));
}

#[test]
fn a_state_directory_may_have_a_long_path() {
    let setup = Setup::new("");
    let long = setup.path("long name ".repeat(20));
    assert_eq!(setup.env("BRIDGE_DATA_DIR", long).start().chat("echo", "hi").send().answer(), "hi");
}

#[test]
fn a_bad_setting_stops_start_up_with_its_key() {
    assert!(Setup::new("[http]\nprot = 1").refusal().contains("unknown field `prot`"));
    assert!(Setup::new("[http]\nallowed_origins = ['*']").refusal().contains("http.allowed_origins"));
    assert!(Setup::new("").env("BRIDGE_JAIL_MODE", "tight").refusal().contains("BRIDGE_JAIL_MODE"));
}

#[test]
fn a_file_of_variables_that_would_be_misread_is_refused_by_its_line() {
    for (text, cause) in [
        (&b"A=O'Brien\nBRIDGE_BEARER=sesame\nB=O'Brien"[..], "line 1: the value of A has a quote"),
        (b"\nbridge_bearer=sesame", "line 2: bridge_bearer would have no effect"),
        (b"\n\nBRIDGE_BEARER=open sesame", "line 3: the value of BRIDGE_BEARER has a space"),
        (b"A=1\nBRIDGE_BEARER=sesame\xe9", "line 2: this is not UTF-8"),
        (b"A\0=\0", "line 1: this is not UTF-8"),
    ] {
        for file in [".env", "own.env"] {
            let setup = Setup::new("env_files = ['~/own.env']");
            setup.write("own.env", "");
            fs::write(setup.path(file), text).unwrap();
            let said = setup.refusal();
            assert!(said.contains(&format!("/{file}, {cause}")) && !said.contains("sesame"), "{said}");
        }
    }
    let said = Setup::new("").env("bridge_bearer", "sesame").refusal();
    assert!(said.contains("set BRIDGE_BEARER") && !said.contains("sesame"), "{said}");
}

#[test]
fn a_tilde_in_a_variable_makes_no_folder_in_the_project() {
    let Some(model) = Model::start() else { return };
    let settings = "[harnesses.work]\nkind = 'claude'\nenv = { CLAUDE_CONFIG_DIR = '~/.claude-work' }";
    let Some(setup) = model.behind_claude(Setup::new(settings)) else { return };
    let (project, bridge) = (setup.write("project/notes", "").with_file_name(""), setup.start());
    assert_eq!(bridge.chat("work", "hi").with("cwd", project.to_str().unwrap()).send().answer(), "ok");
    assert!(bridge.setup.path(".claude-work/.claude.json").exists() && !project.join("~").exists());
}

#[test]
fn variables_that_were_exported_for_its_clients_reach_no_cli() {
    let setup = Setup::new("").with_own_port();
    let url = format!("http://localhost:{}", setup.port);
    let setup = setup.env("OPENAI_BASE_URL", format!("{url}/v1")).env("OPENAI_API_KEY", "none");
    let bridge = setup.env("ANTHROPIC_BASE_URL", url).env("ANTHROPIC_API_KEY", "none").start();
    let count = bridge.chat("sh", "say $(env | grep -c -e ^OPENAI -e ^ANTHROPIC)").session("s").send();
    assert_eq!(count.answer(), "0 ");
    let log = bridge.setup.read("log");
    assert!(
        log.contains("ANTHROPIC_BASE_URL is this bridge's own address") && !log.contains("may bill"),
        "{log}"
    );
}

#[test]
fn a_cli_that_its_own_settings_send_to_the_bridge_is_told_the_cause() {
    let Some(model) = Model::start() else { return };
    let cases = [
        ("sonnet", "", "off"),
        ("sonnet", "sesame", "off"),
        ("gpt-5.5", "", "off"),
        ("sonnet", "", "write-jail"),
    ];
    for (cli, bearer, jail) in cases {
        let Some(setup) = model.behind_tuis(Setup::new("[harnesses.codex]").with_own_port()) else { return };
        let url = format!("http://127.0.0.1:{}", setup.port);
        let settings = serde_json::json!({ "env": { "ANTHROPIC_BASE_URL": url } });
        setup.write(".claude/settings.json", &settings.to_string());
        setup.write(".codex/config.toml", &model.codex_settings().replace(&model.url, &url));
        let bridge = setup.env("BRIDGE_BEARER", bearer).env("BRIDGE_JAIL_MODE", jail).start();
        let reply = bridge.chat(cli, "hi").session("s").header("Authorization", "Bearer sesame").send();
        assert!(
            reply.status >= 400 && reply.text.contains("remove ANTHROPIC_BASE_URL"),
            "{cli}: {}",
            reply.text
        );
        let runs = bridge.call("GET", "/v1/runs").key("sesame").send().body;
        assert_eq!(runs["data"].as_array().unwrap().len(), 1, "{cli}");
    }
}
