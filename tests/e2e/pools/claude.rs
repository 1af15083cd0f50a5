//! The real Claude Code, in an image.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::on_both_engines;
use crate::support::{
    Engine, Guest, HELD_TEXT, Model, POOL, Setup, eventually, installed, own_port, text_of,
};

on_both_engines!(a_session_keeps_its_slot_through_a_crash_a_cancel_and_a_killed_container);

fn import_claude(engine: &Engine) -> Option<Model> {
    engine.import(&[installed("node_modules/.bin/claude")?, "/bin/bash".into()]);
    Model::start()
}

fn pooled_claude(engine: &Engine, model: &Model, settings: &str) -> Option<Setup> {
    let setup =
        Setup::new(&format!("[harnesses.claude]\n{POOL}\n{settings}\n[health]\nprobe_timeout_ms = 120000"));
    Some(engine.serve(model.behind_claude(setup)?).env("BRIDGE_BACKENDS", "claude"))
}

fn a_session_keeps_its_slot_through_a_crash_a_cancel_and_a_killed_container(engine: Engine) {
    let Some(model) = import_claude(&engine) else { return };
    // With a login for each slot, only its own has a session's transcript.
    let mut bridge =
        pooled_claude(&engine, &model, "pool.size = 2\npool.login = 'per-slot'").unwrap().start();
    let health = bridge.health_of("claude");
    assert!(
        health["state"] == "ready" && health["version"].as_str().unwrap().contains("Claude Code"),
        "{health}"
    );
    let containers = engine.containers();
    assert_eq!(containers.len(), 2);
    for name in ["a", "b"] {
        bridge.chat("claude", &format!("MARK-{name}")).session(name).run(name).send().answer();
    }
    assert_eq!([bridge.slot_of("a"), bridge.slot_of("b")], [0, 1]);

    let held = bridge.chat("claude", "@@hold").session("b").run("held");
    let (mut frames, calls) = (held.stream().events(2), model.requests().len());
    bridge.restart();
    model.release();
    frames.extend(bridge.chat("claude", "@@hold").session("b").run("held").after(2).stream().rest());
    assert_eq!((text_of(&frames).as_str(), model.requests().len()), (HELD_TEXT, calls));
    assert_eq!(engine.containers(), containers);

    let command = "@@shell env -i setsid sh -c 'sleep 601 &' >/dev/null 2>&1; sleep 602";
    let _stream = bridge.chat("claude", command).session("b").run("tool").stream();
    eventually("the command runs", || {
        engine.run(&["exec", &containers[1], "ps"]).iter().any(|row| row.ends_with(" sleep 602"))
    });
    assert!(engine.runs(&containers[1], "sleep 601"));
    bridge.cancel("tool");
    assert!(!engine.runs(&containers[1], "sleep 60"));

    let mut stream = bridge.chat("claude", "@@hold").session("b").stream();
    stream.events(2);
    engine.run(&["kill", &containers[1]]);
    assert_eq!(stream.rest().last().unwrap().data["error"]["code"], "run_interrupted");
    let recall = bridge.chat("claude", "@@recall").session("b").run("recall").send();
    assert_eq!((recall.answer(), recall.header("x-session-resumed")), ("recall: MARK-b", "true"));
    assert_eq!(bridge.slot_of("recall"), 1);
    let after = engine.containers();
    assert!(after[0] == containers[0] && after[1] != containers[1]);
    assert!(!bridge.setup.path(".claude").exists());
}

#[test]
fn a_pool_runs_on_a_second_engine_whose_files_the_bridge_cannot_see() {
    let address = format!("tcp://127.0.0.1:{}", own_port());
    let Some((near, far)) =
        Engine::docker().zip(Engine::start("docker", &["--host", &address, "--tls=false"]))
    else {
        return;
    };
    let Some(model) = import_claude(&far) else { return };
    far.inside("mkdir -p /run/work/project; echo afar >/run/work/project/note; ln -s /etc /run/work/out");
    let settings = format!("pool.size = 1\npool.host = '{address}'\npool.workspace_root = '/run/work'");
    let mut bridge = pooled_claude(&near, &model, &settings).unwrap().start();

    let ask = |cwd| bridge.chat("claude", "@@shell cat note").with("cwd", cwd).send();
    assert_eq!(ask("/run/work/project").answer(), "result: afar");
    for cwd in ["/run/work/..", "/run/work/out", "/run/work/none"] {
        assert!(ask(cwd).error(400, "invalid_request_error").contains("cwd: "), "{cwd}");
    }
    bridge.chat("claude", "@@hold").run("r").stream().events(2);
    bridge.restart();
    model.release();
    assert_eq!(bridge.result("r").answer(), HELD_TEXT);
    assert_eq!((near.containers().len(), far.containers().len()), (0, 1));
}

#[test]
fn a_turn_runs_in_docker_under_the_units_and_its_files_are_the_users() {
    let Some((engine, guest)) = Engine::docker().zip(Guest::boot()) else { return };
    let Some(model) = import_claude(&engine) else { return };
    // The engine stands beside the guest, so it is shown the same home and given a socket there.
    engine.inside(&format!("mount --bind {} /home", guest.on_disk("home").display()));
    fs::hard_link(engine.socket(), guest.on_disk("var/docker.sock")).unwrap();
    let settings = format!(
        "backends = ['claude', 'echo']\n[harnesses.claude]\n{POOL}\npool.size = 1\npool.host = 'unix:///var/docker.sock'\n\
         pool.workspace_root = '/home/me/work'"
    );
    guest.configure("/etc/cli-bridge", &settings, &model);
    guest.run("echo 'g docker' | systemd-sysusers -; chown :docker /var/docker.sock; install -d -o me -g me /home/me/work");
    guest.run("/opt/cli-bridge install --run-as me");
    let ask =
        || guest.chat("claude", "@@shell id -u | tee made").session("s").with("cwd", "/home/me/work").send();
    assert!(ask().error(503, "cli_missing").contains("let the bridge's account use its socket"));

    guest.run("echo 'm me docker' | systemd-sysusers -; systemctl restart cli-bridge");
    assert_eq!(ask().answer(), "result: 1000");
    assert_eq!(fs::metadata(guest.path("/home/me/work/made")).unwrap().uid(), 1000);
    assert_eq!(guest.run("find /home/me/.claude/projects -name '*.jsonl' -printf %u"), "me");

    guest.chat("claude", "@@hold").session("s").run("r").stream().events(2);
    guest.run("systemctl restart cli-bridge");
    model.release();
    assert_eq!(guest.result("r").answer(), HELD_TEXT);
    guest.run("systemctl stop 'cli-bridge*'");
    assert!(!engine.runs(&engine.containers()[0], "claude"));
}
