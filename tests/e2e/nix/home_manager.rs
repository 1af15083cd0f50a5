//! The Home Manager module's units, under a real `systemd --user`.

use serde_json::json;

use super::invocation;
use crate::support::{AS_ME, Client, HELD_TEXT, NixGuest, nix_example};
use crate::systemd::callers::{add_accounts, admitted};

#[test]
fn the_docs_example_serves_a_person_and_a_switch_loses_no_turn() {
    let Some(guest) = NixGuest::boot() else { return };
    guest.write("/home/me/.secrets/cli-bridge", "sesame");
    guest.write("/home/me/.secrets/claude", "OWN=claudes");
    let key = format!("cbk_{}", "0".repeat(32));
    guest.write("/home/me/.secrets/app", &key);
    guest.run("chown -R me /etc/secrets");
    guest.start_user_manager();
    let switch = |more: &str| {
        let claude = r#"nixpkgs.config.allowUnfreePredicate = _: true; home.sessionVariables.LOGIN = "$HOME";
                        services.cli-bridge.keys.app.keyFile = "/home/me/.secrets/app";
                        services.cli-bridge.models.test = { target = "echo/fast"; fallback = [ "claude" ]; };
                        services.cli-bridge.harnesses.claude.environmentFile = "/home/me/.secrets/claude";"#;
        guest.switch_home(&[&nix_example("docs/nixos.md", "## Home Manager"), claude, more]);
    };
    let chat = |text| guest.chat("claude", text).header("Authorization", "Bearer sesame");
    let connect = || Client::connect(&guest.path("/run/user/1000/cli-bridge/terminal.sock"));
    let systemctl = format!("{AS_ME} systemctl --user");
    let started = || ["cli-bridge", "cli-bridge.socket"].map(|unit| invocation(&guest, &systemctl, unit));

    switch("");
    guest.chat("echo", "hi").send().error(401, "invalid_authentication_error");
    assert_eq!(guest.chat("test", "hi").key(&key).send().answer(), "hi");
    assert_eq!(
        chat("@@shell echo $(id -un) $LOGIN $OWN").with("builtin_tools", true).send().answer(),
        "result: me /home/me claudes"
    );
    let mut client = connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    client.turn("kept=$((6*7))");
    chat("@@hold").run("r").stream().events(1);

    let before = started();
    let upgrade = r#"services.cli-bridge.workspaces = [ "/var/tmp/a 100%" ];"#;
    switch(upgrade);
    let after = started();
    assert!(after[0] != before[0] && after[1] == before[1], "only the daemon restarts");
    chat("@@shell touch made").with("cwd", "/var/tmp/a 100%").send().answer();
    assert_eq!(guest.run("stat -c %U '/var/tmp/a 100%/made'"), "me");

    switch(&format!(r#"{upgrade} services.cli-bridge.listen = [ "/run/user/1000/new.sock" ];"#));
    guest.run("curl -sf --unix-socket /run/user/1000/new.sock localhost/ui");
    guest.model.release();
    let result =
        guest.call("GET", "/v1/runs/r/result?wait_ms=30000").header("Authorization", "Bearer sesame");
    assert_eq!(result.send().answer(), HELD_TEXT);
    assert!(connect().turn("echo $kept").contains("42"));

    guest.run(&format!("{systemctl} start cli-bridge-backup"));
    assert_eq!(guest.run("cd /home/me/.local/share/cli-bridge/backups; stat -c %a . bridge-*"), "700\n600");
}

#[test]
fn with_no_bearer_it_tells_accounts_apart() {
    let Some(guest) = NixGuest::boot() else { return };
    add_accounts(&guest);
    guest.run("chown -R me /etc/secrets");
    guest.start_user_manager();
    guest.switch_home(&[
        r#"services.cli-bridge = { enable = true; settings.http.allowed_users = [ "ann" ]; };"#,
    ]);
    assert_eq!(admitted(&guest, ""), ["root", "me", "ann"]);
}
