//! Commands and their errors, with a plain shell as the CLI.

use std::io::Write;

use serde_json::json;

use super::{shell, start_shell, with_tmux};
use crate::support::{Setup, eventually, installed, is_alive, kinds};

#[test]
fn a_session_is_created_used_listed_and_killed() {
    let Some((bridge, mut client)) = start_shell("") else { return };
    assert_eq!(
        client.greeting,
        json!({ "event": "monitor_ready", "sessions": 0, "session_info": {}, "buffered": 0 })
    );
    assert_eq!(
        client.heard,
        [json!({ "session": "s", "event": "ready", "state": "idle", "resumed": false })]
    );
    assert_eq!(client.ask("create", shell("s"), "ready")["reused"], true);

    client.heard.clear();
    assert_eq!(client.turn("echo é; echo two"), "é\ntwo");
    assert_eq!(kinds(&client.heard), ["thinking", "responding", "replace", "jsonl_text", "idle", "complete"]);
    client.ask("input", json!({ "content": "X=typed" }), "input_sent");
    let keys = json!(["echo $X", ";", "echo keys", "Enter"]);
    assert_eq!(client.ask("keystroke", json!({ "keys": keys }), "keystroke_sent")["keys"], keys);
    eventually("it has run", || {
        client.ask("dump", json!({}), "dump")["capture"].as_str().unwrap().contains("\ntyped\nkeys\n")
    });

    let row = json!({ "name": "s", "state": "idle", "alive": true, "message_count": 2 });
    assert_eq!(client.ask("list", json!({}), "sessions")["sessions"], json!([row]));
    let status = client.ask("status", json!({ "id": { "any": ["json"] } }), "status");
    assert_eq!(
        [&status["parser"], &status["errors"], &status["id"]],
        [&json!("generic"), &json!([]), &json!({ "any": ["json"] })]
    );

    let detached: u32 = client.turn("setsid -w sh -c 'sleep 600 >/dev/null & echo $!'").parse().unwrap();
    client.ask("kill", json!({}), "killed");
    assert!(!is_alive(detached) && bridge.setup.pane_dirs().is_empty());
    for cmd in ["send", "input", "keystroke", "answer", "dump", "status", "kill"] {
        let fields = json!({ "content": "x", "keys": "x", "digit": 1 });
        assert_eq!(client.refusal(cmd, fields), "session not found", "{cmd}");
    }
}

#[test]
fn a_programs_output_is_whole_however_long_or_wide() {
    let Some((_bridge, mut client)) = start_shell("") else { return };
    let numbers = Vec::from_iter((1..=5000).map(|number| number.to_string()));
    for _ in 0..2 {
        assert_eq!(client.turn("seq 5000"), numbers.join("\n"));
    }
    assert_eq!(client.turn("seq -s ' ' 5000"), numbers.join(" "));
    assert_eq!(
        [client.turn("true"), client.turn("printf no-newline"), client.turn("echo next")],
        ["", "no-newline", "next"]
    );
    assert_eq!(client.turn("(read a; read b; echo $b$a)\nab\ncd\n"), "cdab");
    assert!(client.refusal("send", json!({ "content": "x".repeat(5000) })).contains("at most 4095 bytes"));
    assert!(
        client
            .refusal("send", json!({ "content": "seq 60000" }))
            .contains("longer than the terminal's scrollback")
    );
}

#[test]
fn a_program_is_followed_by_its_prompt_or_else_by_stillness() {
    let Some(bridge) = with_tmux("").map(Setup::start) else { return };
    let mut client = bridge.connect();
    let mut create = shell("s");
    (create["env"]["PS1"], create["prompt"]) = (json!("yes master"), json!("^yes master$"));
    client.ask("create", create, "ready");
    assert_eq!(client.turn("echo hi"), "hi");

    client.ask("create", json!({ "session": "rev", "cli": "rev" }), "ready");
    let complete = client.ask("send", json!({ "session": "rev", "content": "abc" }), "complete");
    assert_eq!([&complete["content"], &complete["reason"]], ["cba", "quiescence"]);

    let exited = client.ask("send", json!({ "content": "echo bye; exit 3" }), "error");
    assert_eq!(exited["content"], "bye");
    assert!(exited["message"].as_str().unwrap().starts_with("the CLI exited 3"));
}

#[test]
fn channels_are_windows_of_one_session_and_names_stay_text() {
    let Some(bridge) = with_tmux("").map(Setup::start) else { return };
    let mut client = bridge.connect();
    let (name, team) = ("-a.b c", "#(touch made);");
    for channel in [json!("one;"), json!(2)] {
        let mut create = shell(name);
        (create["channel_id"], create["team"], create["env"]["MINE"]) =
            (channel.clone(), team.into(), channel);
        client.ask("create", create, "ready");
    }
    let windows = bridge.setup.tmux(&[
        "list-windows",
        "-a",
        "-F",
        "#{session_name} #{window_name} #{window_width}x#{window_height}",
    ]);
    assert_eq!(windows, format!("-a-b-c {team}:one; 200x50\n-a-b-c {team}:2 200x50\n"));
    let complete = client.ask(
        "send",
        json!({ "session": name, "channel_id": "2", "content": "echo $MINE" }),
        "complete",
    );
    let fields = ["session", "channel_id", "team", "content"].map(|field| complete[field].as_str().unwrap());
    assert_eq!(fields, ["-a.b c:2", "2", team, "2"]);
    client.ask("kill", json!({ "session": "-a.b c:one;" }), "killed");

    client.ask("create", shell("s"), "ready");
    let bare = client.ask("send", json!({ "channel_id": "none", "content": "echo bare" }), "complete");
    assert_eq!(bare["session"], "s");
    assert_eq!(client.refusal("kill", json!({ "channel_id": "none" })), "session not found");
}

#[test]
fn the_cli_gets_its_directory_arguments_and_variables_and_no_secret_is_in_argv() {
    let Some(setup) = with_tmux("") else { return };
    let bridge = setup
        .env("BRIDGE_BEARER", "secret")
        .env("TMUX", "/tmp/users-own,1,0")
        .env("INHERITED", "yes")
        .start();
    let dir = bridge.setup.write("a #{dir}/file", "").parent().unwrap().to_owned();
    let mut client = bridge.connect();
    let env = json!({ "PS1": "$ ", "KEY": "MARK-key", "NOTES": "~/notes" });
    client.ask(
        "create",
        json!({ "cli": "sh", "args": ["-s", "a;", "$b"], "env": env, "working_dir": "~/a #{dir}" }),
        "ready",
    );
    let seen = client.turn("echo \"$PWD|$1|$2|$KEY|$INHERITED|$BRIDGE_BEARER$TMUX\"");
    assert_eq!(seen, format!("{}|a;|$b|MARK-key|yes|", dir.display()));
    assert_eq!(client.turn("echo \"$NOTES\""), bridge.setup.path("notes").to_str().unwrap());
    assert_eq!(client.turn("cat /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'MARK-[k]ey'"), "0");
    assert_eq!(bridge.connect().greeting["session_info"], json!({ "s": { "working_dir": "~/a #{dir}" } }));
}

#[test]
fn a_slow_create_holds_up_its_own_sessions_commands_and_no_others() {
    let settings = "[harnesses.slow]\nkind = 'claude'\ncommand = ['sh', '-c', 'read _ <$HOME/gate']";
    let Some((_bridge, mut client)) = start_shell(settings) else { return };
    client.tell("create", json!({ "session": "slow", "cli": "slow" }));
    client.tell("status", json!({ "session": "slow" }));
    assert_eq!(client.turn("echo meanwhile"), "meanwhile");
    assert_eq!(client.ask("list", json!({}), "sessions")["sessions"][1]["state"], "starting");
    assert!(client.heard.iter().all(|event| event["session"] != "slow"));
}

#[test]
fn commands_that_come_at_once_run_in_order() {
    let Some(bridge) = with_tmux("").map(Setup::start) else { return };
    let mut client = bridge.connect();
    client.tell("create", shell("s"));
    (0..5).for_each(|id| client.tell("send", json!({ "content": format!("echo $((X += {id}))"), "id": id })));
    for (id, sum) in ["0", "1", "3", "6", "10"].into_iter().enumerate() {
        let complete = client.expect("complete");
        assert_eq!((&complete["id"], &complete["content"]), (&json!(id), &json!(sum)));
    }
}

#[test]
fn a_mistake_gets_an_error_that_names_it_and_the_connection_goes_on() {
    let Some((_bridge, mut client)) = start_shell("[terminal]\nmax_sessions = 2") else { return };
    for (line, cause) in [
        ("{nope", "invalid JSON"),
        ("[null,\"ping\",null,null]", "invalid JSON"),
        (r#"{"cmd":"ping"} {"cmd":"ping"}"#, "invalid JSON: trailing"),
        (r#"{"session":"s"}"#, "cmd required"),
        (r#"{"cmd":"dance"}"#, "unknown command: dance"),
        (r#"{"cmd":"create"}"#, "session name required"),
        (r#"{"cmd":"send","session":"s"}"#, "content required"),
        (r#"{"cmd":"create","session":"a\nb"}"#, "session must be one line"),
        (r#"{"cmd":"create","session":"n","args":"-x"}"#, "args: invalid type"),
        (r#"{"cmd":"create","session":"n","parser":"vim"}"#, "unknown parser: vim"),
        (r#"{"cmd":"create","session":"n","cli":"no-such"}"#, "CLI not found: no-such"),
        (r#"{"cmd":"create","session":"n","cli":"sh","prompt":"("}"#, "invalid prompt pattern"),
        (
            r#"{"cmd":"create","session":"n","cli":"sh","working_dir":"/no/such"}"#,
            "working_dir /no/such is not",
        ),
        (r#"{"cmd":"create","session":"n","cli":"sh","args":["\u0000"]}"#, "spawn failed"),
        (
            r#"{"cmd":"create","session":"n","cli":"sh","args":["-c","echo oh no"]}"#,
            "died during startup: the CLI exited 0: oh no",
        ),
        (r#"{"cmd":"answer","session":"s","digit":1}"#, "no dialog is waiting on this session"),
        (r#"{"cmd":"replay","after":99}"#, "past the last event"),
    ] {
        client.write(line);
        let error = client.next().unwrap();
        assert!(
            error["event"] == "error" && error["message"].as_str().unwrap().contains(cause),
            "{line}: {error}"
        );
    }
    client.stream.get_mut().write_all(b"{\"cmd\":\"\xff\"}\n").unwrap();
    client.expect("error");
    client.write(json!({ "cmd": "send", "session": "s", "content": "x".repeat(33 << 20) }));
    assert!(client.expect("error")["message"].as_str().unwrap().contains("limit of 32 MiB"));

    client.write("\n  \r\n\u{feff}{\"cmd\":\"ping\",\"id\":1,\"new_field\":true}\r");
    assert_eq!(client.next().unwrap(), json!({ "event": "pong", "id": 1 }));
    client.ask("create", shell("second"), "ready");
    assert!(client.refusal("create", shell("third")).contains("terminal.max_sessions"));
    assert_eq!(client.ask("list", json!({}), "sessions")["sessions"].as_array().unwrap().len(), 2);
}

#[test]
fn without_tmux_a_create_says_so() {
    let bridge = Setup::new("").env("PATH", "/nowhere").start();
    assert!(bridge.connect().refusal("create", json!({ "cli": "/bin/sh" })).contains("`tmux` not found"));
}

#[test]
fn a_setting_can_name_the_users_own_tmux_server() {
    let Some(bridge) = with_tmux("[terminal]\ntmux_socket = '~/own'").map(Setup::start) else { return };
    let own = |args: &[&str]| {
        let mut command = std::process::Command::new(installed("bin/tmux").unwrap());
        let output = command
            .env_clear()
            .args(["-f", "/dev/null", "-S"])
            .arg(bridge.setup.path("own"))
            .args(args)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let mut client = bridge.connect();
    assert!(client.refusal("create", shell("s")).starts_with("create_window failed"));
    own(&["new-session", "-d", "-s", "mine", "cat"]);
    client.ask("create", shell("s"), "ready");
    let (answer, sessions) =
        (client.turn("echo hi"), own(&["list-sessions", "-F", "#{session_name} #{history-limit}"]));
    own(&["kill-server"]);
    assert_eq!((answer.as_str(), sessions.as_str()), ("hi", "mine 2000\ns 2000\n"));
}
