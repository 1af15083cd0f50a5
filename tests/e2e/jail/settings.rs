use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{project, setup, tries};
use crate::support::{Model, passes};

const CONFIG: &str = ".config/cli-bridge/config.toml";
/// `off` allows both, `write-jail` only the first, and `fs-jail` neither.
const READ_AND_WRITE: [&str; 2] = ["cat ~/notes/a", "echo x >~/notes/a"];

#[test]
fn a_request_tightens_the_jail_for_its_session_and_never_loosens_it() {
    for (variable, in_project, in_scratch) in [
        ("", "yes no ", "no no "),
        ("off", "yes yes ", "yes yes "),
        ("write-jail", "yes no ", "yes no "),
        ("fs-jail", "no no ", "no no "),
    ] {
        let Some(setup) = setup("") else { return };
        setup.write("notes/a", "");
        let (cwd, mut bridge) = (project(&setup), setup.env("BRIDGE_JAIL_MODE", variable).start());
        let asking = |mode: &str| json!({ "kind": "host", "jail": { "mode": mode } });
        let turn = |bridge: &_| tries(bridge, &READ_AND_WRITE).with("cwd", cwd.to_str()).session("s");
        assert_eq!(tries(&bridge, &READ_AND_WRITE).send().answer(), in_scratch, "{variable}");
        assert_eq!(turn(&bridge).with("execution", asking("off")).send().answer(), in_project, "{variable}");
        assert_eq!(turn(&bridge).with("execution", asking("fs-jail")).send().answer(), "no no ");
        bridge.restart();
        assert_eq!(turn(&bridge).send().answer(), "no no ");
        assert_eq!(turn(&bridge).with("execution", asking("write-jail")).send().answer(), "no no ");
    }
}

#[test]
fn a_root_is_the_only_writable_part_of_its_directory() {
    let Some(setup) = setup("") else { return };
    let (cwd, bridge) = (project(&setup), setup.start());
    let turn = |root: &str| {
        let call = tries(&bridge, &["touch build/a", "touch a", "touch .git/a"]).with("cwd", cwd.to_str());
        call.with("execution", json!({ "jail": { "mode": "write-jail", "root": root } }))
    };
    assert_eq!(turn("build").send().answer(), "yes no no ");
    assert!(turn("../elsewhere").send().error(400, "invalid_request_error").contains("not inside cwd"));
    bridge.setup.write("project/file", "kept");
    for root in [".git/hooks", ".claude", ".claude/hooks", "file/below"] {
        turn(root).send().error(400, "invalid_request_error");
    }
    assert_eq!(bridge.setup.read("project/file"), "kept");
    let key =
        passes(bridge.setup.command().args(["keys", "create", "app", "--agent", "--workspace"]).arg(&cwd));
    let in_hooks =
        bridge.chat("sh", "say").key(key.trim()).with("cwd", cwd.join(".git/hooks").to_str()).send();
    assert!(
        in_hooks.error(400, "invalid_request_error").contains("which the jail protects"),
        "{}",
        in_hooks.text
    );
    let unknown = bridge.chat("sh", "").with("execution", json!({ "jail": { "mode": "tight" } })).send();
    assert!(unknown.error(400, "invalid_request_error").contains("execution.jail.mode"));
}

#[test]
fn settings_add_paths_and_the_ssh_agent_but_a_key_gets_no_agent() {
    let Some(setup) = setup("jail.read = ['~/.aws', '~/notes']\njail.ssh_agent = true") else { return };
    for path in [".aws/config", "notes/a", ".ssh/known_hosts", ".ssh/id_ed25519"] {
        setup.write(path, "text");
    }
    let (cwd, socket) = (project(&setup), setup.path("agent"));
    let _agent = UnixListener::bind(&socket).unwrap();
    let bridge = setup.env("SSH_AUTH_SOCK", socket).start();
    let attempts = [
        "grep text ~/.aws/config",
        "grep text ~/notes/a",
        "touch ~/notes/a",
        "grep text ~/.ssh/id_ed25519",
        "grep text ~/.ssh/known_hosts",
        "socat -u /dev/null UNIX-CONNECT:$SSH_AUTH_SOCK",
    ];
    for cwd in [None, cwd.to_str()] {
        assert_eq!(tries(&bridge, &attempts).with("cwd", cwd).send().answer(), "yes yes no no yes yes ");
    }
    let key = passes(bridge.setup.command().args(["keys", "create", "app", "--agent"]));
    assert_eq!(tries(&bridge, &attempts).key(key.trim()).send().answer(), "yes yes no no no no ");
}

#[test]
fn a_directory_that_the_jail_hides_is_refused() {
    let Some(setup) = setup("") else { return };
    setup.write(".ssh/keys/a", "");
    let bridge = setup.start();
    for dir in [".ssh", ".ssh/keys", ".local/state/cli-bridge"] {
        let reply = bridge.chat("sh", "say hi").with("cwd", bridge.setup.path(dir).to_str()).send();
        assert!(reply.error(400, "invalid_request_error").contains("which the jail hides"));
    }
}

#[test]
fn without_namespaces_an_agent_is_refused_and_a_plain_chat_works() {
    let (Some(setup), Some(model)) = (setup(""), Model::start()) else { return };
    let Some(setup) = model.behind_claude(setup) else { return };
    // The real bubblewrap, in a namespace that may make no other.
    let forbid = "#!/bin/sh\nexec unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; exec /usr/bin/bwrap \"$@\"' - \"$@\"";
    setup.write("bin/.keep", "");
    setup.install("bin/bwrap", forbid);
    let path = format!("{}:{}", setup.path("bin").display(), setup.variable("PATH"));
    let mut bridge = setup.env("PATH", path).start();
    let agent = |bridge: &crate::support::Bridge| {
        bridge.chat("claude", "@@shell touch ~/out/ran").session("s").run("r")
    };

    let refusal = agent(&bridge).send();
    let why = refusal.error(503, "cli_missing");
    assert!(
        ["bwrap: ", "namespace", "AppArmor", "jail = \"off\""].iter().all(|part| why.contains(part)),
        "{why}"
    );
    assert_eq!(bridge.get("/v1/runs/r").status, 404);
    assert_eq!(bridge.chat("claude", "@@say hi").send().answer(), "hi");
    let checks = bridge.call("POST", "/v1/checks").send();
    let jail = checks.body["data"].as_array().unwrap().iter().find(|check| check["name"] == "jail").unwrap();
    assert!(jail["grade"] == "failed" && jail["detail"].to_string().contains("namespace"), "{jail}");

    bridge.setup.write(CONFIG, &format!("jail.mode = 'off'\n{}", bridge.setup.read(CONFIG)));
    bridge.restart();
    let key = passes(bridge.setup.command().args(["keys", "create", "app", "--agent"]));
    assert!(agent(&bridge).key(key.trim()).send().error(503, "cli_missing").contains("A key's agent never"));
    assert!(!bridge.setup.path("out/ran").exists());
    agent(&bridge).send().answer();
    assert!(bridge.setup.path("out/ran").exists());
}
