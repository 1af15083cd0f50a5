//! The shipped units, installed by `cli-bridge install` under a real systemd.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;

use crate::support::{Client, Guest, HELD_TEXT, Model, eventually, text_of};

const AS_ME: &str =
    "setpriv --reuid me --regid me --clear-groups env HOME=/home/me XDG_RUNTIME_DIR=/run/user/1000";
const SERVICES: &str = "cli-bridge.service cli-bridge-tmux.service cli-bridge-worker@x.service";

/// `before` runs as root ahead of the installer.
fn install(options: &str, settings: &str, before: &str) -> Option<(Guest, Model)> {
    let (guest, model) = (Guest::boot()?, Model::start()?);
    guest.configure("/etc/cli-bridge", settings, &model);
    guest.prepare_home(&model);
    guest.run(&format!("chmod 600 /etc/cli-bridge/env; {before}\n/opt/cli-bridge install {options}"));
    Some((guest, model))
}

fn property(guest: &Guest, unit: &str, name: &str) -> String {
    guest.run(&format!("systemctl show --value -p {name} {unit}"))
}

fn assert_hardened(scores: &str) {
    let scores = scores
        .lines()
        .filter_map(|line| line.split_once(".service: ")?.1.split(' ').next()?.parse::<f64>().ok());
    let scores = Vec::from_iter(scores);
    assert!(scores.len() == 3 && scores.iter().all(|score| *score <= 3.5), "{scores:?}");
}

#[test]
fn either_socket_starts_it_and_a_full_stop_leaves_nothing() {
    let Some((guest, _model)) = install("", "", "") else { return };
    assert_hardened(&guest.run(&format!("systemd-analyze security {SERVICES} | grep Overall")));
    guest.run("systemctl stop cli-bridge.service");
    assert_eq!(
        guest.chat("claude", "@@shell id -un").session("s").run("r").send().answer(),
        "result: cli-bridge"
    );
    guest.run("systemctl stop cli-bridge.service");
    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    client.turn("setsid -w sh -c 'sleep 600 >/dev/null &'");
    eventually("its status is live", || {
        property(&guest, "cli-bridge", "StatusText").ends_with("terminals: 1")
    });

    let units = || guest.run("journalctl RUN_ID=r -o cat --output-fields=_SYSTEMD_UNIT");
    eventually("the journal has the run from both sides", || {
        units().contains("cli-bridge.service") && units().contains("cli-bridge-worker@")
    });
    assert!(guest.run("journalctl RUN_ID=r STATUS=done -o cat").contains("run ended: r, done"));

    guest.run("systemctl stop 'cli-bridge*'");
    assert_eq!(guest.run("systemctl list-units --no-legend 'cli-bridge*'"), "");
    assert_eq!(guest.run("find /proc -maxdepth 1 -user cli-bridge; find /run/cli-bridge* -type s"), "");
}

#[test]
fn turns_of_both_kinds_survive_a_restart_a_kill_and_an_upgrade() {
    let Some((guest, model)) = install("--run-as me", "", "") else { return };
    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "claude" }), "ready");
    client.turn("hi");
    for (run, disturbance) in [
        ("restart", "systemctl restart cli-bridge"),
        ("kill", "systemctl kill -s KILL cli-bridge"),
        ("upgrade", "/opt/cli-bridge install"),
    ] {
        let (daemon, calls) = (property(&guest, "cli-bridge", "MainPID"), model.requests().len());
        let mut frames = guest.chat("claude", "@@hold").run(run).stream().events(2);
        client.tell("send", json!({ "content": "@@hold", "id": run }));
        client.find(|event| event["event"] == "replace" && event["id"] == run);
        guest.run(disturbance);
        eventually("it is another daemon", || {
            ![&daemon, "0"].contains(&property(&guest, "cli-bridge", "MainPID").as_str())
        });
        client = guest.connect();
        model.release();
        model.release();
        frames.extend(guest.chat("claude", "@@hold").run(run).after(2).stream().rest());
        let complete = client.find(|event| event["event"] == "complete" && event["id"] == run);
        assert_eq!(
            [text_of(&frames).as_str(), complete["content"].as_str().unwrap()],
            [HELD_TEXT; 2],
            "{run}"
        );
        assert_eq!(model.requests().len(), calls + 2, "{run}");
    }
    assert_eq!(property(&guest, "cli-bridge", "User"), "me");
    assert!(guest.run("ls -l /proc/[0-9]*/exe 2>/dev/null; true").contains("cli-bridge (deleted)"));
    assert_eq!(client.turn("@@say **still exact**"), "**still exact**");
}

#[test]
fn its_clients_need_no_flags() {
    let Some((guest, _model)) =
        install("--run-as me", "", "(umask 077; echo sesame >/etc/cli-bridge/bearer)")
    else {
        return;
    };
    for (who, dir) in [("", "/root"), (AS_ME, "/home/me")] {
        guest.run("systemctl stop cli-bridge.service");
        assert_eq!(guest.run(&format!("{who} cli-bridge ask claude @@say hello </dev/null")), "hello");
        let report = guest.run(&format!("{who} cli-bridge doctor"));
        assert!(report.contains("one started and answered"), "{report}");
        guest.run(&format!(
            "{who} cli-bridge status && {who} cli-bridge backup {dir}/copy && test -s {dir}/copy"
        ));
    }
    let refusal = guest.attempt("setpriv --reuid nobody env HOME=/nowhere cli-bridge status").unwrap_err();
    assert!(refusal.contains("wants its bearer"), "{refusal}");
}

#[test]
fn no_request_fails_across_ten_restarts() {
    let Some((guest, _model)) = install("", "", "") else { return };
    let is_over = AtomicBool::new(false);
    let repeat = |request: fn(&Guest)| {
        std::iter::repeat_with(|| request(&guest)).take_while(|()| !is_over.load(Ordering::Relaxed)).count()
    };
    thread::scope(|scope| {
        let chats =
            scope.spawn(|| repeat(|guest| assert_eq!(guest.chat("echo", "hi").send().answer(), "hi")));
        let pings = scope.spawn(|| repeat(|guest| drop(guest.connect().ask("ping", json!({}), "pong"))));
        let restarted = guest.attempt("for _ in $(seq 10); do systemctl restart cli-bridge || exit; done");
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(restarted.as_deref(), Ok(""));
        assert!(chats.join().unwrap() > 0 && pings.join().unwrap() > 0);
    });
}

#[test]
fn a_killed_worker_takes_only_its_own_run_and_a_reboot_interrupts_the_rest() {
    let Some((mut guest, _model)) = install("", "", "") else { return };
    guest.chat("claude", "MARK-one").session("s").send().answer();
    guest.chat("claude", "@@hold").session("s").run("r").stream().events(1);
    guest.chat("claude", "@@hold").run("victim").stream().events(1);
    let unit =
        || guest.run("journalctl RUN_ID=victim -o cat --output-fields=_SYSTEMD_UNIT | grep worker@ || true");
    eventually("its unit is known", || !unit().is_empty());
    // As the kernel does when memory runs out.
    guest.run(&format!("kill -KILL {}", property(&guest, &unit(), "MainPID")));
    guest.result("victim").error(502, "run_interrupted");
    assert_eq!(guest.call("GET", "/v1/runs/r").send().body["status"], "running");

    guest.reboot();
    // What sockets.target would start.
    guest.run("systemctl start $(ls /etc/systemd/system/sockets.target.wants | grep cli-bridge)");
    let interrupted = guest.result("r");
    interrupted.error(502, "run_interrupted");
    assert!(interrupted.text.contains("- w0"));
    let next = guest.chat("claude", "@@recall").session("s").send();
    assert_eq!((next.answer(), next.header("X-Session-Resumed")), ("recall: MARK-one", "true"));
}

#[test]
fn everyday_work_succeeds_in_the_sandbox_and_a_directory_outside_it_is_named() {
    let repositories = format!(
        "install -d -o me -g me '/tmp/a 100%' /var/projects /var/undeclared /tmp/undeclared
         {AS_ME} sh -ec 'git config --global user.name Me; git config --global user.email me@example.com
           git init -q --bare /var/projects/remote; git clone -q /var/projects/remote \"/tmp/a 100%/clone\"'"
    );
    let Some((guest, _model)) =
        install("--run-as me", "workspaces = ['/tmp/a 100%', '/var/projects']", &repositories)
    else {
        return;
    };
    let clone = "/tmp/a 100%/clone";
    let push = |file: &str| {
        format!(
            "@@shell echo x >{file} && git add . && git commit -qm {file} && git push -q origin HEAD && echo pushed"
        )
    };
    assert_eq!(guest.chat("claude", &push("claude")).with("cwd", clone).send().answer(), "result: pushed");

    let codex = |text: &str| guest.chat("codex", text).with("cwd", clone);
    assert!(codex(&push("headless")).send().answer().contains("pushed"));
    let read_only = codex("@@shell cat claude; touch y").with("mode", "hosted-safe").send();
    assert!(read_only.answer().contains("x\n") && read_only.answer().contains("Read-only file system"));

    let mut client = guest.connect();
    let open_codex = |client: &mut Client, sandbox: &str| {
        client.ask(
            "create",
            json!({ "cli": "codex", "args": ["-s", sandbox, "-a", "never"], "working_dir": clone }),
            "ready",
        );
    };
    open_codex(&mut client, "danger-full-access");
    assert!(client.turn(&push("codex")).contains("pushed"));
    client.ask("kill", json!({}), "killed");
    open_codex(&mut client, "workspace-write");
    assert!(client.turn("@@shell touch in-its-own-sandbox && echo made-$((6*7))").contains("made-42"));
    let log = guest.run(&format!(
        "{AS_ME} sh -ec 'cd \"{clone}\"; echo mine >>claude; git -C /var/projects/remote log --format=%s'"
    ));
    assert_eq!(log, "codex\nheadless\nclaude");

    // A CLI replaces its login's file in this way.
    let refresh = "@@shell echo new >~/.claude/login.tmp && mv ~/.claude/login.tmp ~/.claude/login; touch /var/undeclared/x";
    assert!(guest.chat("claude", refresh).send().answer().contains("Read-only file system"));
    assert_eq!(guest.run("stat -c %U /home/me/.claude/login"), "me");
    for dir in ["/var/undeclared", "/tmp/undeclared"] {
        assert!(
            guest
                .chat("claude", "hi")
                .with("cwd", dir)
                .send()
                .error(400, "invalid_request_error")
                .contains("`workspaces` setting")
        );
        assert!(
            client
                .refusal("create", json!({ "session": "n", "cli": "sh", "working_dir": dir }))
                .contains("`workspaces` setting")
        );
    }
}

#[test]
fn a_daemon_that_refuses_to_start_says_why_and_does_not_loop() {
    let Some((guest, _model)) = install("", "", "") else { return };
    guest.chat("echo", "kept").run("r").send().answer();
    guest.run("systemctl stop cli-bridge");
    // As a newer version would leave things.
    let path = guest.on_disk("var/lib/cli-bridge/bridge.sqlite");
    let database = rusqlite::Connection::open(&path).unwrap();
    database
        .execute_batch(&format!("VACUUM INTO '{}.schema-2'; PRAGMA user_version = 99", path.display()))
        .unwrap();
    drop(database);
    guest.run("chown cli-bridge /var/lib/cli-bridge/*");

    let mut turned_away = std::net::TcpStream::connect(("127.0.0.1", guest.port)).unwrap();
    assert_eq!(std::io::Read::read(&mut turned_away, &mut [0]).unwrap(), 0);
    eventually("it has given up", || property(&guest, "cli-bridge", "ActiveState") == "failed");
    assert_eq!(
        [property(&guest, "cli-bridge", "NRestarts"), property(&guest, "cli-bridge.socket", "SubState")],
        ["0", "listening"]
    );
    let status = property(&guest, "cli-bridge", "StatusText");
    guest.run(status.split('`').nth(1).unwrap());
    assert_eq!(guest.result("r").answer(), "kept");
}

#[test]
fn an_inherited_port_beyond_loopback_needs_the_bearer_credential() {
    let Some((guest, _model)) = install("", "", "") else { return };
    guest.run(r#"printf '\nhost = "0.0.0.0"' >>/etc/cli-bridge/config.toml"#);
    assert!(guest.attempt("/opt/cli-bridge install").unwrap_err().contains("journalctl -u cli-bridge"));
    assert!(property(&guest, "cli-bridge", "StatusText").contains("0.0.0.0 is not a loopback address"));

    guest.run("umask 077; echo sesame >/etc/cli-bridge/bearer; /opt/cli-bridge install");
    guest.chat("echo", "hi").send().error(401, "invalid_authentication_error");
    assert_eq!(guest.chat("echo", "hi").header("Authorization", "Bearer sesame").send().answer(), "hi");

    guest.attempt("rm /etc/cli-bridge/bearer; systemctl restart cli-bridge").unwrap_err();
    assert!(property(&guest, "cli-bridge", "StatusText").contains("the credential bearer does not exist"));
    assert_eq!(property(&guest, "cli-bridge", "ActiveState"), "failed");
}

#[test]
fn http_is_served_on_several_inherited_sockets_and_a_misnamed_one_is_refused() {
    let Some((guest, _model)) = install("", "", "") else { return };
    let listen = |lines: &str| {
        guest.write("/etc/systemd/system/cli-bridge.socket.d/test.conf", &format!("[Socket]\n{lines}"));
        guest.attempt("systemctl daemon-reload; systemctl stop cli-bridge cli-bridge.socket; systemctl start cli-bridge")
    };
    listen("ListenStream=/run/http.sock").unwrap();
    assert!(guest.run("curl -s --unix-socket /run/http.sock localhost/v1/models").contains("echo/fast"));
    assert_eq!(guest.chat("echo", "hi").send().answer(), "hi");
    // Without a restart of the socket, systemd closes the old addresses and opens no new one.
    guest.write(
        "/etc/systemd/system/cli-bridge.socket.d/test.conf",
        "[Socket]\nListenStream=\nListenStream=/run/b.sock",
    );
    let _ = guest.attempt("systemctl daemon-reload; systemctl restart cli-bridge");
    assert!(property(&guest, "cli-bridge", "StatusText").contains("systemd passed no HTTP socket"));
    for (name, cause) in [("web", "set FileDescriptorName="), ("terminal", "must be a file, not a port")] {
        listen(&format!("FileDescriptorName={name}")).unwrap_err();
        assert!(property(&guest, "cli-bridge", "StatusText").contains(cause));
    }
}

#[test]
fn the_default_account_commits_in_a_shared_workspace_whatever_tmux_is_installed_later() {
    let repository = format!(
        "install -d -o me -g me /var/shared; {AS_ME} git init -q --shared /var/shared; chmod -R g+rwXs /var/shared"
    );
    let Some((guest, _model)) = install("", "workspaces = ['/var/shared']", &repository) else { return };
    guest.run(
        "usermod -aG me cli-bridge; systemctl stop 'cli-bridge*'; systemctl start cli-bridge
         git config --file ~cli-bridge/.gitconfig --add safe.directory /var/shared",
    );
    let commit =
        "@@shell git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m a && echo done";
    assert_eq!(guest.chat("claude", commit).with("cwd", "/var/shared").send().answer(), "result: done");

    guest.run("ln -s /bin/false /usr/local/bin/tmux");
    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    assert!(client.turn("echo $((6*7))").contains("42"));
}

/// The NixOS module relies on this, with such a unit for the account and another for the addresses.
#[test]
fn a_switch_that_stops_a_marker_unit_opens_the_new_address_and_loses_no_turn() {
    let Some((guest, model)) = install("", "", "") else { return };
    let marker = "[Unit]\nWants=cli-bridge.service\nDefaultDependencies=no\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c :";
    guest.write("/etc/systemd/system/marker.service", marker);
    for unit in ["cli-bridge.service", "cli-bridge.socket", "cli-bridge-terminal.socket"] {
        guest.write(
            &format!("/etc/systemd/system/{unit}.d/test.conf"),
            "[Unit]\nPartOf=marker.service\nAfter=marker.service",
        );
    }
    guest.run("systemctl daemon-reload; systemctl start marker");
    let verified = guest.run("systemd-analyze verify multi-user.target marker.service 2>&1 || true");
    assert!(!verified.contains("cycle"), "{verified}");
    guest.chat("claude", "@@hold").run("r").stream().events(1);

    guest.write("/etc/systemd/system/cli-bridge.socket.d/z.conf", "[Socket]\nListenStream=/run/new.sock");
    guest.run("systemctl stop marker; ! systemctl is-active cli-bridge.socket");
    guest.run("systemctl daemon-reload; systemctl start marker");
    eventually("it listens there", || {
        guest.attempt("curl -sf --unix-socket /run/new.sock localhost/").is_ok()
    });
    model.release();
    assert_eq!(guest.result("r").answer(), HELD_TEXT);
}

#[test]
fn a_mistake_in_the_env_file_leaves_the_running_service_alone() {
    let Some((guest, _model)) = install("", "", "") else { return };
    let daemon = property(&guest, "cli-bridge", "MainPID");
    let refused = guest.attempt("printf '\\nBRIDGE_PORT=x' >>/etc/cli-bridge/env; /opt/cli-bridge install");
    assert!(refused.unwrap_err().contains("http.port (from BRIDGE_PORT)"));
    assert_eq!(property(&guest, "cli-bridge", "MainPID"), daemon);
}

#[test]
fn the_watchdog_ends_a_daemon_whose_store_is_stuck() {
    let shorten = "mkdir -p /etc/systemd/system/cli-bridge.service.d; printf '[Service]\\nWatchdogSec=8s\\nRestart=no' >/etc/systemd/system/cli-bridge.service.d/test.conf";
    let Some((guest, _model)) = install("", "", shorten) else { return };
    let last_ping = || property(&guest, "cli-bridge", "WatchdogTimestampMonotonic");
    let first = last_ping();
    eventually("it has pinged", || last_ping() != first);
    let lock = rusqlite::Connection::open(guest.on_disk("var/lib/cli-bridge/bridge.sqlite")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    eventually("the watchdog has fired", || property(&guest, "cli-bridge", "Result") == "watchdog");
}

#[test]
fn the_user_units_serve_both_protocols_from_a_persons_home() {
    let (Some(guest), Some(model)) = (Guest::boot(), Model::start()) else { return };
    guest.configure("/home/me/.config/cli-bridge", "", &model);
    guest.prepare_home(&model);
    // What logind would start, having made this directory for its own sandbox.
    guest.run("mkdir -p /run/systemd/unit-root");
    let manager = "[Service]\nType=notify\nUser=me\nDelegate=yes\nRuntimeDirectory=user/1000\n\
                   Environment=XDG_RUNTIME_DIR=/run/user/1000\nExecStart=/usr/lib/systemd/systemd --user";
    guest.write("/etc/systemd/system/manager.service", manager);
    guest.run(&format!("systemctl start manager && {AS_ME} /opt/cli-bridge install --user"));
    assert_hardened(
        &guest.run(&format!("{AS_ME} systemd-analyze --user security {SERVICES} | grep Overall")),
    );

    let connect = || Client::connect(&guest.path("/run/user/1000/cli-bridge/terminal.sock"));
    let mut client = connect();
    client.ask("create", json!({ "cli": "claude" }), "ready");
    assert_eq!(client.turn("@@shell id -un"), "result: me");
    guest.chat("claude", "@@hold").run("r").stream().events(1);
    guest.run(&format!("{AS_ME} /opt/cli-bridge install --user"));
    model.release();
    assert_eq!((guest.result("r").answer(), connect().turn("@@say **on**").as_str()), (HELD_TEXT, "**on**"));
    assert!(guest.path("/home/me/.local/state/cli-bridge/bridge.sqlite").exists());
}
