//! Keeping the containers as the settings have them.

use std::os::unix::fs::symlink;

use super::{HOLD, on_both_engines, shell_pool};
use crate::support::{Bridge, Engine, IMAGE, POOL, Setup, StandIn, eventually, test_tool, text_of};

on_both_engines!(
    a_new_image_and_size_cut_no_turn_and_touch_no_other_container,
    what_is_missing_is_named_with_its_fix
);

fn change(bridge: &mut Bridge, old: &str, new: &str) {
    const FILE: &str = ".config/cli-bridge/config.toml";
    let settings = bridge.setup.read(FILE);
    assert!(settings.contains(old));
    bridge.setup.write(FILE, &settings.replace(old, new));
    bridge.restart();
}

fn trouble(bridge: &Bridge) -> String {
    let health = bridge.health_of("sh");
    let detail = health["detail"].as_str().unwrap_or_default();
    assert_eq!(health["state"], "unavailable");
    assert_eq!(bridge.chat("echo", "hi").send().answer(), "hi");
    detail.into()
}

fn a_new_image_and_size_cut_no_turn_and_touch_no_other_container(engine: Engine) {
    let mut bridge = shell_pool(&engine, "pool.size = 3").start();
    let other = engine.run(&[
        "run",
        "--detach",
        "--network=host",
        "--name=cli-bridge-sh-pool-7",
        IMAGE,
        "sleep",
        "600",
    ]);
    for session in ["a", "b", "c"] {
        bridge.chat("sh", "say hi").session(session).send().answer();
    }
    let before = engine.containers();
    bridge.in_root(HOLD).session("c").run("held").stream().events(1);

    engine.import(&[test_tool("shell_agent.sh"), test_tool("forge_stand_in.sh")]);
    change(&mut bridge, "pool.size = 3", "pool.size = 1");
    assert_eq!(bridge.health_of("sh")["state"], "ready");
    let during = engine.containers();
    assert!(!before.contains(&during[0]) && during[1..] == before[2..], "{before:?} {during:?}");
    bridge.open_pools_gate();
    assert_eq!(bridge.result("held").answer(), "held through ");
    eventually("the last old one is gone", || engine.containers().len() == 2);
    assert!(other[0].starts_with(&engine.containers()[1]));

    let moved = bridge.chat("sh", "say $(cd /bin; ls *.sh)").session("c").run("moved").send();
    assert_eq!((moved.answer(), bridge.slot_of("moved")), ("forge_stand_in.sh shell_agent.sh ", 0.into()));

    change(&mut bridge, "pool.size = 1", "pool.size = 8");
    assert!(trouble(&bridge).contains("cli-bridge-sh-pool-7 is not this bridge's"));
    assert!(other[0].starts_with(&engine.containers()[7]));
}

fn what_is_missing_is_named_with_its_fix(engine: Engine) {
    let mut bridge = shell_pool(&engine, "pool.size = 1").start();
    symlink("/", bridge.setup.path("top")).unwrap();
    let agent = test_tool("shell_agent.sh").display().to_string();
    for (old, new, fix) in [
        (IMAGE, "localhost/other:1", "build -f docker/Dockerfile.cli-runtime -t localhost/other:1"),
        ("'host'", "'nowhere'", "network create nowhere"),
        (
            "pool.size",
            "pool.host = 'unix:///none'\npool.size",
            "start it, let the bridge's account use its socket",
        ),
        ("~/work", "~/none", "make it"),
        ("~/work", "~/top", "leads to /"),
        (&agent, "absent", "`absent` not found in the image"),
    ] {
        change(&mut bridge, old, new);
        assert!(trouble(&bridge).contains(fix), "{}", trouble(&bridge));
        assert!(bridge.chat("sh", "say hi").run("r").send().error(503, "cli_missing").contains(fix));
        change(&mut bridge, new, old);
    }

    change(&mut bridge, IMAGE, "localhost/later:1");
    trouble(&bridge);
    engine.run(&["tag", IMAGE, "localhost/later:1"]);
    assert_eq!(bridge.chat("sh", "say hi").run("r").send().answer(), "hi ");
}

#[test]
fn an_engine_that_is_not_installed_never_means_the_host() {
    let setup = Setup::new("executor = 'podman'");
    let bridge = setup.env("PATH", "/nowhere").start();
    assert!(trouble(&bridge).contains("`podman` not found; install it"));
    bridge.chat("sh", "say hi").send().error(503, "cli_missing");
    assert_eq!(bridge.prompts(), [""; 0]);
}

#[test]
fn a_scratch_directory_outlives_its_container_and_not_its_session() {
    let Some(engine) = Engine::docker() else { return };
    let mut bridge =
        shell_pool(&engine, "pool.size = 1").env("BRIDGE_RUN_REPLAY_RETENTION_MS", "1000").start();
    for session in ["gone", "kept"] {
        bridge.chat("sh", &format!("touch {session}; say made")).session(session).stream().rest();
    }
    change(&mut bridge, "pool.size", "pool.user = '1234:1234'\npool.size");
    let moved = bridge.chat("sh", "touch kept && say $(id -u)").session("kept").stream().rest();
    assert_eq!(text_of(&moved), "1234 ");
    bridge.call("DELETE", "/v1/sessions/gone").send();
    let files =
        || engine.run(&["exec", &engine.containers()[0], "sh", "-c", "cd /scratch; echo */*"]).concat();
    eventually("one has been swept", || !files().contains("gone"));
    assert!(files().ends_with("/kept"));
}

#[test]
fn limits_reach_the_engine() {
    let Some(engine) = Engine::docker() else { return };
    let setup = shell_pool(&engine, "pool.size = 1");
    // What the kernel does with them depends on the machine, so the client's arguments are what is checked.
    let client = setup.write(
        "bin/docker",
        &format!("#!/bin/sh\necho \"$*\" >>~/asked\nexec {} \"$@\"", engine.program().display()),
    );
    std::fs::set_permissions(&client, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut bridge = setup.env("PATH", client.parent().unwrap()).start();
    change(&mut bridge, "pool.memory = 0\npool.cpus = 0", "pool.memory = '512m'");
    bridge.health_of("sh");
    assert!(bridge.setup.read("asked").contains(" --memory=512m --cpus=2 "));
}

#[test]
fn two_bridges_with_one_prefix_share_no_scratch_files() {
    let Some(engine) = Engine::docker() else { return };
    let [first, second] = [1, 2].map(|size| shell_pool(&engine, &format!("pool.size = {size}")));
    let first = first.start();
    first.chat("sh", "touch mine; say made").session("s").send().answer();
    let second = second.start();
    second.chat("sh", "say hi").send().error(503, "cli_missing");
    assert_eq!(second.chat("sh", "say $(ls .. | wc -l)").send().answer(), "1 ");
}

#[test]
fn a_workspace_root_that_is_made_again_is_mounted_again() {
    let Some(engine) = Engine::docker() else { return };
    let bridge = shell_pool(&engine, "pool.size = 1").start();
    bridge.in_root("say hi").session("s").send().answer();
    std::fs::remove_dir_all(bridge.setup.path("work")).unwrap();
    bridge.setup.write("work/note", "new");
    assert_eq!(bridge.in_root("say $(cat note)").session("s").send().answer(), "new ");
}

#[test]
fn an_engine_that_never_answers_holds_up_no_other_harness() {
    let Some(docker) = crate::support::installed("bin/docker") else { return };
    let silent = StandIn::start();
    let host = silent.url.replace("http", "tcp");
    let setup =
        Setup::new(&format!("{POOL}\npool.host = '{host}'\n[admission]\nmax_active = 1\nmax_queue = 0"));
    let bridge = setup.env("PATH", docker.parent().unwrap()).start();
    std::thread::scope(|scope| {
        let stuck = scope.spawn(|| bridge.chat("sh", "say hi").send());
        eventually("it has its seat", || bridge.get("/health").text.contains(r#""busy":1"#));
        assert_eq!(bridge.chat("echo", "hi").send().answer(), "hi");
        drop(silent);
        stuck.join().unwrap().error(503, "cli_missing");
    });
}
