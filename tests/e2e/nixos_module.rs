//! The NixOS module, evaluated with nixpkgs' `lib`, which `NIXPKGS_LIB` names.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Setup, test_tool, unavailable};

/// `options` is the inside of `services.cli-bridge`; `rest` is the rest of the machine.
fn evaluate(options: &str, rest: &str) -> Option<Result<Value, String>> {
    let Ok(lib) = std::env::var("NIXPKGS_LIB") else {
        return unavailable("set NIXPKGS_LIB to the lib directory of a nixpkgs");
    };
    let setup = Setup::new("");
    let machine =
        format!("{{ pkgs, ... }}: {{ services.cli-bridge = {{ enable = true; {options} }}; {rest} }}");
    let mut command = Command::new("nix-instantiate");
    command.args(["--store", "dummy://", "--eval", "--strict", "--json"]).arg(test_tool("eval_module.nix"));
    command.args(["--argstr", "libPath", &lib, "--argstr", "package", "/package", "--argstr", "machine"]);
    let output = command.arg(setup.write("machine.nix", &machine)).output().unwrap();
    Some(serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into()))
}

/// As the system's build does.
fn check_config(system: &Value) -> Result<String, String> {
    assert!(
        system["buildScript"]
            .as_str()
            .unwrap()
            .contains("/package/bin/cli-bridge check-config --file-only --config")
    );
    let setup = Setup::new("");
    let file = setup.write("rendered.toml", system["toml"].as_str().unwrap());
    let output = setup
        .command()
        .env_remove("BRIDGE_BACKENDS")
        .args(["check-config", "--file-only", "--config"])
        .arg(file)
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

#[test]
fn enabling_it_is_enough_and_a_switch_restarts_only_the_daemon() {
    let Some(system) = evaluate("", "").map(Result::unwrap) else { return };
    assert_eq!(system["failures"], json!([]));
    assert!(system["warnings"][0].as_str().unwrap().contains("every user of this machine can run commands"));
    assert!(check_config(&system).unwrap().contains("claude, claude-tui, claudish, codex"));
    assert!(!system.to_string().contains("claude-code"), "which is unfree");
    assert_eq!(system["users"]["users"]["cli-bridge"]["isSystemUser"], true);
    let services = &system["systemd"]["services"];
    let switch = [
        &services["cli-bridge"]["stopIfChanged"],
        &services["cli-bridge-tmux"]["restartIfChanged"],
        &services["cli-bridge-worker@"]["restartIfChanged"],
    ];
    assert_eq!(switch, [false; 3]);
}

#[test]
fn each_option_reaches_its_unit_or_the_settings() {
    let options = r#"
        user = "me"; listen = [ "127.0.0.1:1" "172.17.0.1:3344" "/run/http.sock" ]; openFirewall = true;
        socket = { path = "/run/t.sock"; group = "users"; };
        bearerFile = "/run/secrets/bearer"; environmentFile = "/run/secrets/env";
        providerKeyFiles.OPENAI_API_KEY = "/run/secrets/openai";
        workspaces = [ "/srv/a 100%" ]; workerMemoryMax = "4G"; settings.admission.max_active = 2;
        harnesses.claude = { package = pkgs.claude-code; permissions = "read-only"; environmentFile = "/run/secrets/c"; };
        harnesses.oc = { package = pkgs.opencode; kind = "acp"; args = [ "acp" ]; environment.Mixed = "x"; };
        harnesses.echo.enable = false;"#;
    let Some(system) = evaluate(options, r#"users.users.me.home = "/home/me";"#).map(Result::unwrap) else {
        return;
    };
    assert_eq!([&system["failures"], &system["warnings"]], [&json!([]); 2]);
    assert!(
        check_config(&system).unwrap().ends_with("codex, factory, forge, gemini, kimi, oc, opencode, pi\n")
    );
    assert!(
        system["toml"].as_str().unwrap().contains(r#""command" = ["/pkgs/opencode/bin/opencode", "acp"]"#)
    );
    assert_eq!(system["networking"]["firewall"]["allowedTCPPorts"], json!([3344]));
    assert_eq!(system["users"]["users"].as_object().unwrap().len(), 1);

    let terminal = &system["systemd"]["sockets"]["cli-bridge-terminal"];
    assert_eq!(terminal["listenStreams"], json!(["", "/run/t.sock"]));
    assert_eq!(
        terminal["socketConfig"],
        json!({ "SocketUser": "me", "SocketGroup": "users", "SocketMode": "0660" })
    );
    let worker =
        "BindPaths=\"-/srv/a 100%%\"\nMemoryMax=4G\nReadWritePaths=\"-/home/me\"\nUMask=0022\nUser=me\n";
    assert_eq!(system["dropIns"]["cli-bridge-worker@"], worker);
    let daemon = system["dropIns"]["cli-bridge"].as_str().unwrap();
    for line in [
        "--env-file %d/env",
        "=bearer:/run/secrets/bearer",
        "SetCredential=bearer:cli-bridge:missing",
        "=OPENAI_API_KEY:/run/secrets/openai",
        "=harness-claude:/run/secrets/c",
    ] {
        assert!(daemon.contains(line), "{line} in {daemon}");
    }
}

#[test]
fn a_declared_harness_gets_its_package_from_nixpkgs() {
    let options = r#"harnesses = {
        claude = { }; claudish = { }; work.kind = "codex"; gemini.package = null; opencode.enable = false; kimi = { };
    };"#;
    let Some(system) = evaluate(options, "").map(Result::unwrap) else { return };
    let commands = system["toml"].as_str().unwrap().split(r#""command" = ["/pkgs/"#).skip(1);
    // The stand-in for nixpkgs has no kimi-code, as an older one would not.
    assert_eq!(Vec::from_iter(commands.filter_map(|rest| rest.split('/').next())), ["claude-code", "codex"]);
    assert!(check_config(&system).unwrap().contains("work"));
}

#[test]
fn only_a_new_account_or_address_changes_the_units_that_stop_the_rest() {
    let markers = |options| {
        let units =
            evaluate(options, r#"users.users.me.home = "/home/me";"#)?.unwrap()["systemd"]["units"].take();
        Some(
            ["account", "addresses"]
                .map(|name| units[format!("cli-bridge-{name}.service")]["text"].to_string()),
        )
    };
    let Some(before) = markers("") else { return };
    assert!(before.iter().all(|text| text.contains("RemainAfterExit") && !text.contains("/pkgs/")));
    let system = evaluate("", "").unwrap().unwrap();
    let units = ["sockets", "services"].map(|kind| system["systemd"][kind].as_object().unwrap());
    for (name, unit) in units.into_iter().flatten() {
        assert!(unit["partOf"].is_array() && unit["after"] == unit["partOf"], "{name} must stop first");
    }
    for (options, changed) in [
        (r#"user = "me";"#, [true, false]),
        (r#"listen = [ "/run/x" ];"#, [false, true]),
        (r#"socket.group = "users";"#, [false, true]),
        (r#"workspaces = [ "/srv" ];"#, [false, false]),
    ] {
        let after = markers(options).unwrap();
        assert_eq!([0, 1].map(|n| before[n] != after[n]), changed, "{options}");
    }
}

#[test]
fn a_mistake_stops_the_build_and_names_its_fix() {
    let pool = r#"harnesses.claude.executor = "docker";"#;
    for (options, rest, fix) in [
        (r#"listen = [ "0.0.0.0:3344" ];"#, "", "Set bearerFile"),
        (r#"listen = [ "3344" ];"#, "", "Set bearerFile"),
        (r#"bearerFile = builtins.toFile "bearer" "x";"#, "", "is in the Nix store"),
        (r#"settings.http.bearer = "x";"#, "", "Use bearerFile"),
        (r#"harnesses.codex.environment.OPENAI_API_KEY = "x";"#, "", "Use harnesses.codex.environmentFile"),
        (r#"harnesses.forge.args = [ "-v" ];"#, "", "Set harnesses.forge.package"),
        (r#"harnesses.forge.permissions = "none";"#, "", "tools cannot be taken away"),
        ("settings.http.port = 1;", "", "Use listen"),
        (r#"user = "nobody-knows";"#, "users.users = { };", "Add it to users.users"),
        (pool, "", "Set virtualisation.docker.enable"),
        ("harnesses.claude.pool.size = 2;", "", "its CLI would run on the host"),
        (r#"harnesses.claude.permissions = "some";"#, "", r#"one of "full", "read-only", "none""#),
        ("settings.admision.max_active = 1;", "", "unknown field `admision`"),
    ] {
        let Some(evaluated) = evaluate(options, rest) else { return };
        let complaint = match evaluated {
            Ok(system) if system["failures"] == json!([]) => check_config(&system).unwrap_err(),
            Ok(system) => system["failures"].to_string(),
            Err(error) => error,
        };
        assert!(complaint.contains(fix), "{options}: {complaint}");
    }
}

#[test]
fn a_pool_gets_its_engine_and_cad_its_programs() {
    let options = r#"cad.enable = true;
        harnesses.claude = { executor = "docker"; pool = { size = 2; cpus = 1.5; login = "per-slot"; workspaceRoot = "/tmp/work"; }; };
        harnesses.codex = { executor = "docker"; pool.host = "ssh://big"; };"#;
    for engine in ["docker", "podman"] {
        let Some(system) = evaluate(options, &format!("virtualisation.{engine}.enable = true;")) else {
            return;
        };
        let system = system.unwrap();
        assert_eq!(system["failures"], json!([]));
        check_config(&system).unwrap();
        let (toml, services) = (system["toml"].as_str().unwrap(), &system["systemd"]["services"]);
        assert_eq!(toml.contains("unix:///run/podman/podman.sock"), engine == "podman");
        assert!(!toml.contains("command") && toml.contains(r#"cad" = { "enabled" = true }"#), "{toml}");
        let daemon = &services["cli-bridge"];
        assert_eq!(daemon["after"][2], format!("{engine}.socket"));
        assert_eq!(daemon["serviceConfig"]["BindPaths"], json!([r#""-/tmp/work""#]));
        for program in [engine, "openscad", "bubblewrap", "xvfb-run"] {
            assert!(daemon["path"].to_string().contains(&format!("/pkgs/{program}")), "{program}");
        }
        let groups = ["cli-bridge", "cli-bridge-worker@", "cli-bridge-tmux"]
            .map(|unit| &services[unit]["serviceConfig"]["SupplementaryGroups"]);
        assert_eq!(json!(groups), json!([[engine], [engine], null]));
    }
}
