//! With Nix: a build from its store outlives garbage collection, and hints name the modules' options.

use serde_json::json;

use super::{CLAUDE_ALONE, configure_echo};
use crate::support::{AS_ME, Guest, HELD_TEXT, Model, installed, test_tool};

/// With an empty store that belongs to `owner`.
fn boot_with_nix(owner: &str) -> Option<Guest> {
    let guest = installed("bin/nix-store").and(installed("bin/gcc")).and_then(|_| Guest::boot())?;
    guest.write(
        "/etc/nix/nix.conf",
        "build-users-group =\nsandbox = false\nsubstituters =\nfsync-metadata = false",
    );
    std::fs::copy(test_tool("store_package.nix"), guest.path("/etc/package.nix")).unwrap();
    guest.run(&format!("mkdir -p /nix; chown -R {owner} /nix"));
    Some(guest)
}

/// Returns its store path, which has no root.
fn build(guest: &Guest, who: &str, version: &str) -> String {
    guest.run(&format!(
        "{who} nix-build --quiet --no-out-link /etc/package.nix --argstr version {version} | tail -1"
    ))
}

/// The names of what is left, without their hashes.
fn collect_garbage(guest: &Guest, who: &str) -> String {
    guest.run(&format!("{who} nix-store --gc"));
    guest.run("ls /nix/store | grep -v '[.]drv$' | cut -d - -f 2- | sort | xargs")
}

#[test]
fn a_system_service_from_the_store_outlives_garbage_collection_until_it_is_uninstalled() {
    let Some(guest) = boot_with_nix("root") else { return };
    configure_echo(&guest, "/etc/cli-bridge");
    guest.run(&format!("{}/bin/cli-bridge install", build(&guest, "", "1")));
    // The installed command, as after a change of settings. What still ran would be a root itself.
    guest.run("cli-bridge install; systemctl stop 'cli-bridge*'");
    assert_eq!(collect_garbage(&guest, ""), "cli-bridge-1 library-1 tmux-1");

    guest.run("systemctl start cli-bridge");
    assert!(guest.run("systemctl show -p ExecStart cli-bridge-tmux").contains("-tmux-1/bin/tmux"));
    assert_eq!(guest.chat("echo", "hi").send().answer(), "hi");
    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    assert!(client.turn("command -v tmux").contains("-tmux-1/bin/tmux"));

    guest.run("cli-bridge uninstall");
    assert_eq!(collect_garbage(&guest, ""), "");
}

/// A user's own collector cannot see what a worker runs, so here the roots alone keep it.
#[test]
fn an_upgrade_keeps_the_old_version_in_the_store_while_a_worker_may_run_it() {
    let (Some(guest), Some(model)) = (boot_with_nix("me"), Model::start()) else { return };
    guest.configure("/home/me/.config/cli-bridge", CLAUDE_ALONE, &model);
    guest.prepare_home(&model);
    guest.start_user_manager();
    let install = |program: &str| guest.run(&format!("{AS_ME} {program} install --user"));
    install(&format!("{}/bin/cli-bridge", build(&guest, AS_ME, "1")));
    guest.chat("claude", "@@hold").run("r").stream().events(1);

    install(&format!("{}/bin/cli-bridge", build(&guest, AS_ME, "2")));
    install("/home/me/.local/bin/cli-bridge");
    let both = "cli-bridge-1 cli-bridge-2 library-1 library-2 tmux-1 tmux-2";
    assert_eq!(collect_garbage(&guest, AS_ME), both);
    model.release();
    assert_eq!(guest.result("r").answer(), HELD_TEXT);

    guest.run(&format!("{AS_ME} systemctl --user stop 'cli-bridge*'"));
    install("/home/me/.local/bin/cli-bridge");
    assert_eq!(collect_garbage(&guest, AS_ME), "cli-bridge-2 library-2 tmux-2");
    guest.run(&format!("{AS_ME} /home/me/.local/bin/cli-bridge uninstall --user"));
    assert_eq!(collect_garbage(&guest, AS_ME), "");
}

#[test]
fn on_nixos_and_under_home_manager_hints_name_the_modules_options() {
    let Some(guest) = Guest::boot() else { return };
    let settings = "[harnesses.2nd]\nkind = 'codex'\n[harnesses.pi]\nexecutor = 'podman'";
    guest.write("/etc/cli-bridge/config.toml", &format!("{settings}\n[http]\nport = {}", guest.port));
    let refusal = |who: &str, command: &str| {
        guest.attempt(&format!("{who} PATH=/var/programs /opt/cli-bridge {command}")).unwrap_err()
    };
    let assert_says = |said: String, parts: &[&str]| {
        assert!(parts.iter().all(|part| said.contains(part)), "{said}");
        assert!(["npm ", "apt ", "harness install"].iter().all(|other| !said.contains(other)), "{said}");
    };
    let hints = [
        "`services.cli-bridge.harnesses.codex = { };`",
        "`services.cli-bridge.harnesses.forge.package`",
        r#"`services.cli-bridge.harnesses."2nd".package`"#,
        "`pkgs.tmux` to `services.cli-bridge.extraPackages`",
    ];
    let to_add = "switch`:\n  services.cli-bridge.harnesses.codex = { };";
    assert!(refusal(AS_ME, "doctor").contains("npm install -g @openai/codex"));

    guest.run("mkdir -p /home/me/.config/systemd/user; cd /home/me/.config/systemd/user; ln -s /nix/store/a/cli-bridge.service");
    assert_says(refusal(AS_ME, "doctor"), &hints);
    assert_says(refusal(AS_ME, "harness install codex"), &["`home-manager switch`", to_add]);
    assert_says(
        refusal(AS_ME, "install --user"),
        &["`services.cli-bridge.enable = true;`", "`home-manager switch`"],
    );

    guest.write("/etc/NIXOS", "");
    let as_root = "env HOME=/root";
    assert_says(refusal(as_root, "doctor"), &hints);
    assert_says(refusal(as_root, "harness login pi"), &["`virtualisation.podman.enable = true;`"]);
    guest.run("mkdir /var/programs; printf '#!/bin/sh\\n[ $1 = ps ]' >/var/programs/podman; chmod +x /var/programs/podman");
    assert_says(
        refusal(as_root, "harness login pi"),
        &["no image", "`services.cli-bridge.harnesses.pi.package`"],
    );
    assert_says(refusal(as_root, "harness install codex"), &["`nixos-rebuild switch`", to_add]);
    assert_says(
        refusal(as_root, "install"),
        &["`services.cli-bridge.enable = true;`", "`nixos-rebuild switch`"],
    );
    assert_says(refusal(as_root, "uninstall"), &["`services.cli-bridge.enable = false;`"]);

    let serve = "[Service]\nType=notify\nEnvironment=PATH=/var/programs HOME=/home/me\nExecStart=/opt/cli-bridge serve";
    guest.write("/etc/systemd/system/by-hand.service", serve);
    guest.run("systemctl start by-hand");
    let render = guest.call("POST", "/cad/render").with("code", "cube(1);").send();
    assert_says(render.text, &["`services.cli-bridge.cad.enable = true;`"]);
}
