//! What agents can and cannot do in the units' sandbox.

use serde_json::json;

use super::{CLAUDE_ALONE, install};
use crate::support::{AS_ME, Client, Guest, Model, eventually};

#[test]
fn everyday_work_succeeds_in_the_sandbox_and_a_directory_outside_it_is_named() {
    let repositories = format!(
        "install -d -o me -g me '/tmp/a 100%' /var/projects /var/undeclared /tmp/undeclared
         {AS_ME} sh -ec 'git config --global user.name Me; git config --global user.email me@example.com
           git init -q --bare /var/projects/remote; git clone -q /var/projects/remote \"/tmp/a 100%/clone\"'"
    );
    let Some((guest, _model)) = install(
        "--run-as me",
        "workspaces = ['/tmp/a 100%', '/var/projects']\njail.write = ['/var/projects/remote']",
        &repositories,
    ) else {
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
    let refresh =
        "@@shell echo new >~/.claude/login.tmp && mv ~/.claude/login.tmp ~/.claude/login; touch /etc/x";
    assert!(
        guest
            .chat("claude", refresh)
            .with("builtin_tools", true)
            .send()
            .answer()
            .contains("Read-only file system")
    );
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
fn the_default_account_commits_in_a_shared_workspace_whatever_tmux_is_installed_later() {
    let repository = format!(
        "install -d -o me -g me /var/shared; {AS_ME} git init -q --shared /var/shared; chmod -R g+rwXs /var/shared"
    );
    let Some((guest, _model)) =
        install("", "backends = ['claude']\nworkspaces = ['/var/shared']", &repository)
    else {
        return;
    };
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

/// A program that its user cannot read is not dumpable, like ssh-agent. `ProtectProc=` would hide it from its worker.
#[test]
fn a_cancel_kills_a_child_that_is_not_dumpable() {
    let unreadable = "mkdir /opt/unreadable; install -m 111 /bin/sleep /opt/unreadable/";
    let Some((guest, _model)) = install("--run-as me", CLAUDE_ALONE, unreadable) else { return };
    let command = "@@shell setsid sh -c '/opt/unreadable/sleep 600 &' >/dev/null 2>&1; sleep 600";
    let _stream = guest.chat("claude", command).session("s").run("r").stream();
    let is_running = || guest.attempt("pgrep -f ^/opt/unreadable").is_ok();
    eventually("it runs", is_running);
    assert_eq!(guest.call("POST", "/v1/runs/r/cancel?wait_ms=30000").send().body["cancelled"], true);
    assert!(!is_running());
}

#[test]
fn the_jail_holds_under_the_units_of_each_kind_of_install() {
    for (options, home) in
        [("--run-as me", "/home/me"), ("", "/var/lib/cli-bridge/home"), ("--user", "/home/me")]
    {
        let installed =
            if options == "--user" { install_for_me() } else { install(options, CLAUDE_ALONE, "") };
        let Some((guest, _model)) = installed else { return };
        // The link has to be pinned, which the worker does from outside the jail.
        guest.run(&format!(
            "cd {home}; mkdir -p .ssh .claude project; echo secret >.ssh/id; echo {{}} >dotfile; git init -q project
             ln -sf ../dotfile .claude/settings.json; chown -hR --reference=. ."
        ));
        let attempts = [
            "grep secret ~/.ssh/id",
            "rm ~/.claude/settings.json",
            "test -e /var/lib/cli-bridge/bridge.sqlite -o -e ~/.local/state/cli-bridge/bridge.sqlite",
            // Claude Code has one of its own there.
            "find /run -type s | grep -v cc-socks",
            &format!("curl -sf 127.0.0.1:{}/ui", guest.port),
            "touch made",
        ];
        let script =
            String::from_iter(attempts.map(|it| format!("({it}) >/dev/null 2>&1 && printf y || printf n; ")));
        for cwd in [Some(format!("{home}/project")), None] {
            let turn = guest.chat("claude", &format!("@@shell {script}")).with("builtin_tools", true);
            assert_eq!(turn.with("cwd", cwd).send().answer(), "result: nnnnny", "{options}");
        }
        // The service's own account still gets in while those jails exist. Only a unit is in one of the guest's cgroups.
        let user = if options.is_empty() { "cli-bridge" } else { "me" };
        let call = format!("/usr/bin/curl -sf 127.0.0.1:{}/v1/models", guest.port);
        guest.write(
            "/etc/systemd/system/call.service",
            &format!("[Service]\nType=oneshot\nUser={user}\nExecStart={call}"),
        );
        guest.run("systemctl start call");
    }
}

fn install_for_me() -> Option<(Guest, Model)> {
    let (guest, model) = (Guest::boot()?, Model::start()?);
    guest.configure("/home/me/.config/cli-bridge", CLAUDE_ALONE, &model);
    guest.start_user_manager();
    guest.run(&format!("{AS_ME} /opt/cli-bridge install --user"));
    Some((guest, model))
}
