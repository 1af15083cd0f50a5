//! `ask`.

use rustix::process::Signal;

use super::*;
use crate::support::{eventually, host_pid, is_alive, signal};

#[test]
fn a_prompt_comes_from_arguments_and_standard_input_and_stays_text() {
    let bridge = start("");
    let ask = |args: &[&str], input: &[u8]| {
        run_with_input(&bridge.setup, &[&["ask", "echo"], args].concat(), input)
    };
    assert_eq!(ask(&["two", "words"], b"").ok(), "two words\n");
    assert_eq!(ask(&[], "\u{feff}é \x1b[2J $(id)\r\n".as_bytes()).ok(), "é \x1b[2J $(id)\r\n");
    assert_eq!(ask(&["review:"], b"a diff\n").ok(), "review:\n\na diff\n");
    assert_eq!(ask(&["--", "--help"], b"").ok(), "--help\n");
    let result = ask(&["--json", "--run-id", "r", "-"], b"hi").json();
    assert_eq!([&result["choices"][0]["message"]["content"], &result["run_id"]], ["hi", "r"]);
    ask(&[], b" \n").fails(2, "there is no prompt");
    ask(&[], b"\xff").fails(2, "not UTF-8");
    ask(&[], &vec![b'x'; 33 << 20]).fails(2, "limit of 32 MiB");
    ask(&["hi", "--run-id", ""], b"").fails(2, "--run-id");
    ask(&["hi", "--timeout", "soon"], b"").fails(2, "--timeout");
}

#[test]
fn a_session_keeps_its_directory_and_a_run_id_runs_once() {
    let bridge = start("");
    bridge.setup.write("project/file", "");
    let ask = |args: &[&str]| run(&bridge.setup, &[&["ask", "sh", "--session", "a/b c"], args].concat());
    for dir in ["project", "./project/"] {
        assert_eq!(ask(&["say $(ls)", "--cwd", dir, "--run-id", "r"]).ok(), "file \n");
    }
    ask(&["say other", "--run-id", "r"]).fails(2, "belongs to a different request");
    assert_eq!(ask(&["say $(ls) again"]).ok(), "file again \n");
    assert_eq!(bridge.prompts().len(), 2);
}

#[test]
fn it_rides_through_a_crash_and_a_stop_by_either_way_in() {
    let mut bridge = start("");
    let url = bridge.url.clone();
    for way in [&[][..], &["--url", &url]] {
        let mut client = Client::start(
            &bridge.setup,
            &[&["ask", "sh", "say a; hold; say b; hold; say c"], way].concat(),
            b"",
        );
        client.word();
        bridge.restart();
        bridge.open_gate();
        client.word();
        bridge.stop(Signal::TERM);
        bridge.open_gate();
        bridge.restart();
        assert_eq!(client.end().ok(), "a b c \n");
    }
    assert_eq!(bridge.prompts().len(), 2);
}

#[test]
fn ctrl_c_cancels_what_ask_began_but_not_what_is_followed() {
    let bridge = start("");
    let mut asker = Client::start(&bridge.setup, &["ask", "sh", "detach; hold", "--run-id", "r"], b"");
    let started = host_pid(&asker.word());
    let mut follower = Client::start(&bridge.setup, &["runs", "follow", "r"], b"");
    follower.word();
    signal(follower.child.id(), Signal::INT);
    eventually("it has left", || follower.child.try_wait().unwrap().is_some());
    assert_eq!(bridge.get("/v1/runs/r").body["cancelRequestedAt"], Value::Null);

    signal(asker.child.id(), Signal::INT);
    asker.end().fails(130, "the run was cancelled");
    assert!(!is_alive(started));
    assert_eq!(bridge.get("/v1/runs/r").body["status"], "cancelled");
}

#[test]
fn each_kind_of_failure_has_its_exit_code_and_keeps_the_output_so_far() {
    let mut bridge = start("[admission]\nmax_active = 1\nmax_queue = 0");
    let ask = |args: &[&str]| run(&bridge.setup, &[&["ask"], args].concat());
    assert_eq!(ask(&["sh", "say part; exit 3"]).fails(1, "exited"), "part \n");
    ask(&["nothing/known", "hi"]).fails(2, "no backend matches");
    ask(&["claude", "hi"]).fails(1, "claude");
    ask(&["sh", "hold", "--timeout", "200ms"]).fails(124, "");

    let mut client = Client::start(&bridge.setup, &["ask", "sh", "say part; hold", "--run-id", "r"], b"");
    client.word();
    ask(&["echo", "hi"]).fails(5, "nothing was started");
    bridge.power_off();
    bridge.restart();
    assert_eq!(client.end().fails(3, ""), "part \n");
    assert_eq!(run(&bridge.setup, &["runs", "follow", "r"]).fails(3, ""), "part \n");
    assert!(run(&bridge.setup, &["runs", "follow", "r", "--json"]).fails(3, "").contains("run_interrupted"));
    bridge.crash();
    run(&bridge.setup, &["ask", "echo", "hi"]).fails(5, "no daemon answers");
}

#[test]
fn an_answer_is_whole_when_its_first_events_are_no_longer_kept() {
    let bridge = start("[runs]\nmax_replay_deltas = 2");
    bridge.chat("sh", "say a b c d e").run("r").send().answer();
    assert_eq!(run(&bridge.setup, &["runs", "follow", "r"]).ok(), "a b c d e \n");
}

#[test]
fn by_its_port_it_needs_the_bearer_which_it_takes_from_the_settings() {
    let bridge = start("[http]\nbearer = 'sesame'");
    let url = format!("{}/v1/", bridge.url);
    assert_eq!(run(&bridge.setup, &["ask", "echo", "hi", "--url", &url]).ok(), "hi\n");
    let stranger = Setup::new("").with_own_port();
    run(&stranger, &["ask", "echo", "hi", "--url", &url]).fails(2, "BRIDGE_BEARER");
    let elsewhere = stranger.env("BRIDGE_BEARER", "sesame").env("BRIDGE_PORT", bridge.setup.port.to_string());
    assert_eq!(run(&elsewhere, &["ask", "echo", "hi"]).ok(), "hi\n");
}

#[test]
fn a_projects_env_file_neither_stops_it_nor_sends_it_elsewhere() {
    let bridge = start("");
    let stranger = Setup::new("").env("BRIDGE_PORT", crate::support::own_port().to_string());
    stranger.write(".env", &format!("APP_NAME=My App\nBRIDGE_DATA_DIR={}", bridge.setup.state("").display()));
    assert_eq!(run(&stranger, &["ask", "echo", "hi"]).ok(), "hi\n");
    stranger.write(".env", "BRIDGE_HOST=127.0.0.2\nBRIDGE_DATA_DIR=none");
    run(&stranger, &["status"]).fails(5, "http://127.0.0.1:");
    run(&stranger, &["status", "--env-file", ".env"]).fails(5, "http://127.0.0.2:");
}

#[test]
fn a_providers_refusal_has_one_exit_code_however_it_is_read() {
    let Some(model) = Model::start() else { return };
    let setup = Setup::new("").with_own_port().env("OPENAI_BASE_URL", format!("{}/v1", model.url));
    let bridge = setup.env("OPENAI_API_KEY", "dummy").env("BRIDGE_BACKENDS", "openai").start();
    for (status, code) in [("401", 1), ("429", 4), ("500", 1)] {
        run(&bridge.setup, &["ask", "openai/m", "@@status", status, "--run-id", status]).fails(code, "");
        run(&bridge.setup, &["runs", "follow", status]).fails(code, "");
    }
}

#[test]
fn the_flags_that_are_not_given_leave_a_run_ids_request_as_it_was() {
    let bridge = start("");
    let call = |id: &str| bridge.chat("echo", "hi").run(id).with("stream", true);
    call("bare").with("mode", "byob").stream().rest();
    let cwd = bridge.setup.path("out").display().to_string();
    call("full")
        .session("s")
        .with("cwd", &*cwd)
        .with("execution", json!({ "timeoutMs": 90_000 }))
        .stream()
        .rest();
    for flags in [&["bare"][..], &["full", "--session", "s", "--cwd", &cwd, "--timeout", "90"]] {
        let again = run(&bridge.setup, &[&["ask", "echo", "hi", "--run-id"], flags].concat());
        assert_eq!(again.fails(0, "so nothing new is started"), "hi\n");
    }
}

#[test]
fn its_flags_reach_the_model_and_a_session_forks_to_another_harness() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_claude(Setup::new("").with_own_port()) else { return };
    let bridge = setup.start();
    let ask = |words: &str| run(&bridge.setup, &Vec::from_iter(["ask"].into_iter().chain(words.split(' '))));
    for way in ["--json", "--detach"] {
        let ended = ask(&format!("claude hi --read-only --effort low --system MARK{way} {way}"));
        bridge.result(ended.errors.trim().strip_prefix("cli-bridge: run ").unwrap()).answer();
        let tools = model.last_tools();
        assert!(tools.contains(&"read".into()) && !tools.contains(&"bash".into()), "{tools:?}");
        assert!(model.last_request()["system"].to_string().contains(&format!("MARK{way}")));
        assert_eq!(model.last_request()["output_config"]["effort"], "low");
    }
    ask("claude hi --read-only --permissions full").fails(2, "cannot be used with");

    ask("echo MARK-old --session work").ok();
    assert!(!ask("echo again --session work").errors.contains("--fork-from"));
    let blank = ask("claude @@recall --session work");
    assert!(!blank.fails(0, "--fork-from \"work\" --fork-harness echo").contains("MARK-old"));
    assert!(
        ask("claude @@recall --session next --fork-from wo --fork-harness echo").ok().contains("MARK-old")
    );
}

#[test]
fn a_pipe_that_got_text_which_the_model_took_back_is_a_failure() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_claude(Setup::new("").with_own_port()) else { return };
    let bridge = setup.start();
    run(&bridge.setup, &["ask", "claude", "@@waver error", "--run-id", "r"]).fails(1, "runs show r");
    assert_eq!(run(&bridge.setup, &["runs", "show", "r", "--json"]).json()["answer"], "a b c ");
}

#[test]
fn a_prompt_does_not_go_to_a_port_that_another_user_has_taken() {
    let setup = Setup::new("").with_own_port();
    let port = setup.port;
    let bind = move || {
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(4321)).ok()?;
        Some(std::net::TcpListener::bind(("127.0.0.1", port)).unwrap())
    };
    let taken = std::thread::spawn(bind).join().unwrap();
    let Some(listener) = taken.or_else(|| crate::support::unavailable("it needs root")) else { return };
    let ended = run(&setup, &["ask", "echo", "hi"]);
    assert!(ended.code != 0 && ended.errors.contains("user 4321 listens there"), "{ended:?}");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn json_has_no_hidden_character_and_the_same_value() {
    let bridge = start("");
    let text = "a\u{9b}2J\u{202e}\u{e0041}é";
    for args in [&["ask", "echo", text, "--run-id", "r"][..], &["runs", "show", "r"], &["runs", "list"]] {
        let ended = run(&bridge.setup, &[args, &["--json"]].concat());
        assert!(!ended.ok().contains(['\u{9b}', '\u{202e}', '\u{e0041}']), "{ended:?}");
        assert!(ended.json().to_string().contains(text), "{ended:?}");
    }
}
