//! The NixOS module, evaluated with nixpkgs' `lib`, which `NIXPKGS_LIB` names.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Setup, test_tool};

/// `options` is the inside of `services.cli-bridge`; `rest` is the rest of the machine.
fn evaluate(options: &str, rest: &str) -> Option<Result<Value, String>> {
    let Ok(lib) = std::env::var("NIXPKGS_LIB") else {
        let name = std::thread::current().name().unwrap().to_owned();
        let _ =
            writeln!(std::io::stderr(), "skipped {name}: set NIXPKGS_LIB to the lib directory of a nixpkgs");
        return None;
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
    let output =
        setup.command().args(["check-config", "--file-only", "--config"]).arg(file).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

#[test]
fn enabling_it_is_enough_and_a_switch_restarts_only_the_daemon() {
    let Some(system) = evaluate("", "").map(Result::unwrap) else { return };
    assert_eq!(system["failures"], json!([]));
    assert!(system["warnings"][0].as_str().unwrap().contains("every user of this machine can run commands"));
    assert!(check_config(&system).unwrap().contains("claude, claude-tui, echo"));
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
    assert_eq!(check_config(&system).unwrap(), "the settings are valid; harnesses: claude, claude-tui, oc\n");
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
    let worker = "BindPaths=\"-/srv/a 100%%\"\nMemoryMax=4G\nReadWritePaths=\"-/home/me\"\nUser=me\n";
    assert_eq!(system["dropIns"]["cli-bridge-worker@"], worker);
    let daemon = system["dropIns"]["cli-bridge"].as_str().unwrap();
    for line in [
        "--env-file %d/env",
        "=bearer:/run/secrets/bearer",
        "=OPENAI_API_KEY:/run/secrets/openai",
        "=harness-claude:/run/secrets/c",
    ] {
        assert!(daemon.contains(line), "{line} in {daemon}");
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
        ("settings.http.port = 1;", "", "Use listen"),
        (r#"user = "nobody-knows";"#, "users.users = { };", "Add it to users.users"),
        (pool, "", "Set virtualisation.docker.enable"),
        (pool, "virtualisation.podman.enable = true;", "cannot run a CLI in a container"),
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
