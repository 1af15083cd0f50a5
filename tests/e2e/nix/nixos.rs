//! The NixOS module's units, under a real systemd.

use std::fs;

use serde_json::json;

use super::invocation;
use crate::support::{Engine, HELD_TEXT, NixGuest, Release, nix_example, own_port};
use crate::systemd::callers::{add_accounts, admitted};
use crate::systemd::jobs;

const BEARER: &str = r#"services.cli-bridge.bearerFile = "/etc/secrets/bearer";"#;

#[test]
fn the_readmes_example_serves_both_clis_and_a_switch_loses_no_turn() {
    let Some(guest) = NixGuest::boot() else { return };
    guest.switch_to_readme("");
    let verified =
        guest.run("systemd-analyze verify multi-user.target /etc/systemd/system/*.service || true");
    assert!(!verified.contains("cli-bridge"), "{verified}");
    let shell = |cli| guest.chat(cli, "@@shell id -un | tee -a who").with("cwd", "/srv/projects").send();
    assert_eq!(shell("claude").answer(), "result: me");
    shell("codex").answer();
    assert_eq!(guest.run("cat /srv/projects/who; stat -c %U:%a /srv/projects"), "me\nme\nme:700");

    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    client.turn("kept=$((6*7))");
    guest.chat("claude", "@@hold").run("r").stream().events(1);
    let started = || ["cli-bridge", "cli-bridge.socket"].map(|unit| invocation(&guest, "systemctl", unit));
    let before = started();

    // Every service changes, and the directories are of each kind: new, in a home, a link, and someone else's.
    guest.run("install -d -m 751 /var/theirs; ln -s theirs /var/link");
    let upgrade =
        r#"services.cli-bridge.workspaces = [ "/srv/a 100%" "/home/me/a/b" "/var/link" "/var/theirs" ];"#;
    guest.switch_to_readme(upgrade);
    let after = started();
    assert!(after[0] != before[0] && after[1] == before[1], "only the daemon restarts");
    let owners = guest.run("stat -c %U:%a '/srv/a 100%' /home/me/a /home/me/a/b /var/theirs");
    assert_eq!(owners, "me:700\nme:700\nme:700\nroot:751");

    guest.switch_to_readme(&format!(r#"{upgrade} services.cli-bridge.listen = [ "/run/new.sock" ];"#));
    guest.run("curl -sf --unix-socket /run/new.sock localhost/v1/models");
    guest.model.release();
    assert_eq!(guest.result("r").answer(), HELD_TEXT);
    assert!(guest.connect().turn("echo $kept").contains("42"));
}

#[test]
fn the_readmes_example_works_on_the_oldest_clis() {
    let Some(guest) = NixGuest::boot_with_clis(&format!("{}/.bin", Release::Oldest.modules())) else {
        return;
    };
    guest.switch_to_readme("");
    ["claude", "codex"].iter().for_each(|cli| jobs::do_each(&guest, &guest.model, cli));
}

#[test]
fn a_switch_after_a_full_stop_still_changes_the_account_and_the_address() {
    let Some(guest) = NixGuest::boot() else { return };
    let switch = |options: &str| {
        guest.switch(&[&format!(
            "services.cli-bridge = {{ enable = true; backup.enable = true; {options} }};"
        )]);
    };
    switch(r#"workspaces = [ "/srv/shared" ];"#);
    assert_eq!(guest.run("stat -c %U:%G:%a /srv/shared"), "cli-bridge:cli-bridge:2770");
    for unit in ["cli-bridge-terminal.socket", "cli-bridge.service", "cli-bridge.socket"] {
        guest.run(&format!("systemctl stop 'cli-bridge*'; systemctl start {unit}"));
        guest.connect().ask("ping", json!({}), "pong");
        for companion in ["account.service", "addresses.service", "backup.timer"] {
            assert_eq!(guest.run(&format!("systemctl is-active cli-bridge-{companion}")), "active");
        }
    }

    switch(r#"user = "me"; listen = [ "/run/new.sock" ];"#);
    guest.run("curl -sf --unix-socket /run/new.sock localhost/v1/models");
    assert_eq!(guest.chat("echo", "hi").send().answer(), "hi");
    assert_eq!(
        guest.run("find /proc -maxdepth 1 -user cli-bridge; stat -c %U /run/cli-bridge/worker.sock"),
        "me"
    );
}

#[test]
fn wheel_and_the_sockets_group_may_call() {
    let Some(guest) = NixGuest::boot() else { return };
    add_accounts(&guest);
    guest.run("printf 'g wheel\nm ann wheel' | systemd-sysusers -");
    guest.switch(&[r#"services.cli-bridge = { enable = true; socket.group = "team"; };"#]);
    assert_eq!(admitted(&guest, ""), ["root", "ann", "bob"]);
}

/// The least that `nix-shell -p` needs of a nixpkgs, and a shell for `nix develop`.
const NIXPKGS: &str = r#"{ ... }: rec {
  make = name: script: more: derivation ({
    inherit name; system = builtins.currentSystem; builder = "/bin/bash"; args = [ "-ec" "${script}\nexit" ]; PATH = "/usr/bin";
  } // more);
  bashInteractive = make "bash" "mkdir -p $out/bin; ln -s /bin/bash $out/bin/" { };
  greet = make "greet" "mkdir -p $out/bin; echo 'echo from-nix' >$out/bin/greet; chmod +x $out/bin/greet" { };
  stdenv = make "stdenv" "mkdir $out; echo 'export PATH=$buildInputs/bin:$PATH' >$out/setup" { };
  runCommand = name: more: script: make name script (more // { inherit stdenv; outputs = [ "out" ]; });
  pkgs = { inherit runCommand; };
  shell = runCommand "shell" { buildInputs = [ greet ]; } "";
}"#;

#[test]
fn agents_have_a_login_shells_variables_its_nix_and_its_proxy() {
    let Some(guest) = NixGuest::boot() else { return };
    guest.write("/opt/nixpkgs/default.nix", NIXPKGS);
    // Nothing listens there, so a turn works only if its model is called directly.
    let proxy = format!("http://me:hunter2@127.0.0.1:{}", own_port());
    guest.switch_to_readme(&format!(
        r#"networking.proxy = {{ default = "{proxy}"; noProxy = ".corp"; }};
           nix.nixPath = [ "nixpkgs=/opt/nixpkgs" ];
           environment.variables = {{ IN_HOME = "$HOME/x"; CHOSEN = "no"; BRIDGE_BEARER = "a client's"; }};
           environment.variables.ANTHROPIC_BASE_URL = "{proxy}";
           services.cli-bridge.environment.CHOSEN = "100% \"$mine\"";"#
    ));
    let units = "/run/systemd/system/test-nix";
    guest.write(&format!("{units}.socket"), "[Socket]\nListenStream=/nix/var/nix/daemon-socket/socket");
    guest.write(&format!("{units}.service"), "[Service]\nExecStart=/usr/bin/nix-daemon");
    guest.run("systemctl start test-nix.socket");

    let variables = r#"echo "$IN_HOME $CHOSEN $no_proxy $https_proxy""#;
    let expected = format!(r#"/home/me/x 100% "$mine" .corp,localhost,127.0.0.1,::1 {proxy}"#);
    let nix = "{ nix-shell -p greet --run greet && nix develop -f /opt/nixpkgs shell -c greet; } 2>~/log";
    // What an agent writes is stored in its run's diff, where the search for the password would find it.
    let masked = format!(r#"all=$({variables}); echo "${{all/hunter/masked}}""#);
    let answer = guest
        .chat("claude", &format!("@@shell {nix} || cat ~/log; {masked} >seen"))
        .with("builtin_tools", true)
        .send();
    assert_eq!(answer.answer(), "result: from-nix\nfrom-nix");
    assert_eq!(
        guest.run("cd /var/lib/cli-bridge/workspaces; cat */seen; rm */seen"),
        expected.replace("hunter", "masked")
    );
    assert!(
        guest
            .chat("codex", "@@shell nix-shell -p greet --run greet")
            .with("builtin_tools", true)
            .send()
            .answer()
            .contains("from-nix")
    );

    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    assert!(
        client
            .turn(&format!("{variables} >~/seen-there; nix-shell -p greet --run greet"))
            .contains("from-nix")
    );
    assert_eq!(guest.run("cat /home/me/seen-there"), expected);

    let holders = guest.run(
        "systemctl show 'cli-bridge*' >/run/cli-bridge.shown; journalctl -o export >/run/cli-bridge.logged
         grep -RlsD skip 'hunter[2]' /etc/systemd /etc/cli-bridge /var/lib/cli-bridge /run/cli-bridge* /proc/[0-9]*/cmdline
         grep -rl --exclude='*.drv' 'hunter[2]' /nix/store",
    );
    assert!(holders.ends_with("-set-environment") && holders.lines().count() == 1, "{holders}");
}

#[test]
fn the_timer_keeps_private_backups_and_a_failure_deletes_none() {
    let Some(guest) = NixGuest::boot() else { return };
    guest.write("/etc/secrets/bearer", "sesame");
    let example = nix_example("docs/nixos.md", "## Backups").replace("keep = 7", "keep = 2");
    guest.switch(&["services.cli-bridge.enable = true;", BEARER, &example]);
    guest.chat("echo", "remember-me").header("Authorization", "Bearer sesame").send().answer();
    assert_eq!(
        guest.run("systemctl show --value -p SubState -p Unit cli-bridge-backup.timer").replace('\n', " "),
        "cli-bridge-backup.service waiting"
    );

    let (old, future) = ("bridge-20200101T000000Z.sqlite", "bridge-29990101T000000Z.sqlite");
    guest.run(&format!("cd /var/backup/cli-bridge; touch {old} {future} notes"));
    let listing = || guest.run("ls -A /var/backup/cli-bridge");
    let before = listing();
    guest.run("mv /etc/secrets/bearer /etc/secrets/away; systemctl stop cli-bridge.service");
    guest.attempt("systemctl start cli-bridge-backup").unwrap_err();
    assert_eq!(listing(), before);

    guest.run("mv /etc/secrets/away /etc/secrets/bearer; systemctl restart cli-bridge.service");
    guest.run("systemctl stop cli-bridge.service; systemctl start cli-bridge-backup");
    let after = listing();
    let new = after.lines().next().unwrap();
    assert!(new != old && after == format!("{new}\n{future}\nnotes"), "{after}");
    assert_eq!(guest.run(&format!("cd /var/backup/cli-bridge; stat -c %U:%a . {new}")), "root:700\nroot:600");
    let copy = rusqlite::Connection::open(guest.on_disk(&format!("var/backup/cli-bridge/{new}"))).unwrap();
    assert_eq!(copy.query_row("SELECT count(*) FROM runs", [], |row| row.get(0)), Ok(1));
}

#[test]
fn a_pool_that_names_no_image_runs_claude_in_the_one_that_nix_made() {
    let Some(guest) = NixGuest::boot() else { return };
    let Some(engine) = Engine::docker() else { return };
    // The engine stands beside the guest, so it is shown the same home and given a socket there.
    engine.inside(&format!("mount --bind {} /home", guest.on_disk("home").display()));
    fs::hard_link(engine.socket(), guest.on_disk("var/docker.sock")).unwrap();
    guest.run(
        "echo 'g docker' | systemd-sysusers -; chown :docker /var/docker.sock
         ln -sfn /run /var/run; ln -s /var/docker.sock /run/docker.sock
         mkdir -p /run/systemd/system; ln -s /dev/null /run/systemd/system/docker.socket",
    );
    guest.switch_to_readme(
        r#"virtualisation.docker.enable = true;
           services.cli-bridge.harnesses.claude = {
             executor = "docker";
             pool = { size = 1; network = "host"; memory = "0"; cpus = 0; workspaceRoot = "/home/me/work"; };
           };"#,
    );
    let command = "@@shell id -un | /usr/bin/env tee /tmp/who who";
    assert_eq!(guest.chat("claude", command).with("cwd", "/home/me/work").send().answer(), "result: agent");
    assert_eq!(guest.run("stat -c %U /home/me/work/who"), "me");
}
