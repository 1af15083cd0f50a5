//! Who gets a slot, and what a turn can reach from it.

use std::os::unix::fs::symlink;
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use super::{HOLD, on_both_engines, shell_pool};
use crate::support::{Engine, eventually, signal, too_long_to_send_at_once};

on_both_engines!(a_slot_has_one_tenant_whose_processes_go_with_it, a_login_is_made_in_one_slot_alone);

#[test]
fn a_full_pool_queues_and_then_refuses_while_other_harnesses_work() {
    let Some(engine) = Engine::docker() else { return };
    let bridge =
        shell_pool(&engine, "pool.size = 1\n[pools]\nmax_queue = 1\n[admission]\nmax_active = 2").start();
    bridge.in_root(HOLD).stream().events(1);
    thread::scope(|scope| {
        let queued = scope.spawn(|| bridge.chat("sh", "say next").send());
        eventually("it waits", || {
            let backends = bridge.get("/health").body["backends"].take();
            backends.as_array().unwrap().iter().any(|it| it["pool"]["queued"] == 1 && it["pool"]["size"] == 1)
        });
        let refused = bridge.chat("sh", "say late").run("late").send();
        refused.error(429, "executor_saturated");
        let facts =
            ["capacity", "provider_dispatch", "executor", "in_flight", "max", "queued", "deadline_ms"];
        assert_eq!(
            json!(facts.map(|fact| &refused.body["error"][fact])),
            json!([true, "not_started", "docker", 1, 1, 1, 60000])
        );
        assert_eq!([refused.header("retry-after"), refused.header("x-should-retry")], ["5", ""]);
        assert_eq!(bridge.chat("echo", "hi").send().answer(), "hi");
        bridge.open_pools_gate();
        assert_eq!(queued.join().unwrap().answer(), "next ");
    });
    assert_eq!(bridge.chat("sh", "say again").run("late").send().answer(), "again ");
}

#[test]
fn one_off_requests_take_a_named_sessions_slot_last() {
    let Some(engine) = Engine::docker() else { return };
    let bridge = shell_pool(&engine, "pool.size = 2").start();
    bridge.chat("sh", "say hi").session("s").run("s").send().answer();
    for run in ["a", "b"] {
        bridge.chat("sh", "say hi").with("builtin_tools", true).run(run).send().answer();
    }
    assert_eq!(["s", "a", "b"].map(|run| bridge.slot_of(run)), [0, 1, 1]);
}

#[test]
fn a_session_waits_for_its_own_slot_until_the_deadline() {
    let Some(engine) = Engine::docker() else { return };
    let mut bridge =
        shell_pool(&engine, "pool.size = 2").env("BRIDGE_POOL_ACQUIRE_DEADLINE_MS", "50").start();
    for session in ["a", "b", "c"] {
        bridge.chat("sh", "say hi").session(session).run(session).send().answer();
    }
    assert_eq!(["a", "b", "c"].map(|run| bridge.slot_of(run)), [0, 1, 0]);
    bridge.in_root(HOLD).session("c").stream().events(1);
    bridge.restart();
    let refused = bridge.chat("sh", "say hi").session("a").send();
    assert_eq!((refused.status, &refused.body["error"]["in_flight"]), (429, &json!(1)));
    assert_eq!(bridge.chat("sh", "say hi").session("b").send().answer(), "hi ");
}

#[test]
fn an_unsent_job_whose_harness_has_gained_a_pool_waits_for_a_slot_without_blocking_its_holder() {
    const SETTINGS: &str = ".config/cli-bridge/config.toml";
    let Some(engine) = Engine::docker() else { return };
    let setup = shell_pool(&engine, "pool.size = 1\n[admission]\nmax_active = 1\nqueue_timeout_ms = 0");
    let with_pool = setup.read(SETTINGS);
    let is_of_pool = |line: &&str| line.starts_with("pool.") || line.starts_with("executor");
    setup.write(SETTINGS, &Vec::from_iter(with_pool.lines().filter(|line| !is_of_pool(line))).join("\n"));
    let path = format!("{}:/usr/bin:/bin", setup.variable("PATH"));
    let mut bridge = setup.env("PATH", path).start();
    bridge.in_root("say hi").session("s").send().answer();
    let worker = bridge.setup.workers()[0];
    signal(worker, Signal::STOP);
    let messages = too_long_to_send_at_once("say moved");
    let body = json!({ "model": "sh", "session_id": "s", "run_id": "r", "messages": messages });
    let _client = bridge.begin_post("/v1/chat/completions", &body.to_string());
    eventually("it is stored", || bridge.get("/v1/runs/r").status == 200);
    bridge.setup.write(SETTINGS, &with_pool);
    bridge.restart();

    thread::scope(|scope| {
        let holder = scope.spawn(|| bridge.chat("sh", "say first").send());
        eventually("it has the slot, and waits", || {
            bridge.get("/v1/status").body["admission"]["queued"] == 1
        });
        signal(worker, Signal::CONT);
        assert_eq!(holder.join().unwrap().answer(), "first ");
    });
    assert_eq!((bridge.result("r").answer(), bridge.slot_of("r")), ("moved ", json!(0)));
}

#[test]
fn a_cwd_cannot_leave_the_workspace_root_and_the_host_stays_out_of_sight() {
    let Some(engine) = Engine::docker() else { return };
    let setup = shell_pool(
        &engine,
        r#"pool.size = 1
        env = { ODD = "it's\n$HOME `x` \\" }"#,
    );
    let inner = setup.write("work/a, \"b\" 'c'/file", "");
    setup.write("work-too/file", "");
    setup.write(".env", "FROM_FILE=1\nOPENAI_API_KEY=metered");
    symlink(setup.path(""), setup.path("work/out")).unwrap();
    symlink(inner.parent().unwrap(), setup.path("way-in")).unwrap();
    let bridge = setup.env("OF_THE_HOST", "1").env("GH_TOKEN", "2").start();

    for cwd in ["work/..", "work/out", "work/out/work-too", "work-too", "work/none", "work/gate"] {
        let refused =
            bridge.chat("sh", "say ran").run("r").with("cwd", bridge.setup.path(cwd).to_str()).send();
        assert!(refused.error(400, "invalid_request_error").contains("workspace_root"), "{cwd}");
    }
    let code = "awk 'BEGIN { print ENVIRON[ARGV[1]] }' ODD >odd; \
                say $FROM_FILE$GH_TOKEN$OF_THE_HOST$OPENAI_API_KEY$DOCKER_HOST $(ls ../..)";
    let reply = bridge.chat("sh", code).run("r").with("cwd", bridge.setup.path("way-in").to_str()).send();
    assert_eq!(reply.answer(), "12 work ");
    assert_eq!(bridge.setup.read(inner.with_file_name("odd")), "it's\n$HOME `x` \\\n");
}

fn a_slot_has_one_tenant_whose_processes_go_with_it(engine: Engine) {
    let bridge = shell_pool(&engine, "pool.size = 1").start();
    bridge.chat("sh", "used execute; detach").session("a").send().answer();
    let container = &engine.containers()[0];
    // A cancel takes only what its own turn started, even after the agent has killed the worker's shell.
    let code = "kill -9 $(ps -o pid,args | awk 'NF == 2 && $2 ~ /^sh$/ { print $1 }'); env -i setsid sleep 700 >/dev/null & say started; wait";
    bridge.chat("sh", code).session("a").run("r").stream().events(1);
    bridge.cancel("r");
    assert_eq!([engine.runs(container, "sleep 600"), engine.runs(container, "sleep 700")], [true, false]);

    let mut stream =
        bridge.chat("sh", "say $(ps | grep -o 'slee[p] 600') clear; detach; sleep 800").session("b").stream();
    assert_eq!(stream.events(2)[0].delta()["content"], "clear ");
    let [worker] = bridge.setup.workers()[..] else { panic!("the first worker has stayed") };
    signal(worker, Signal::KILL);
    assert_eq!(stream.rest().last().unwrap().data["error"]["code"], "run_interrupted");
    eventually("its processes are gone", || {
        !engine.runs(container, "sleep 600") && !engine.runs(container, "sleep 800")
    });
    assert_eq!(&engine.containers()[0], container);
}

fn a_login_is_made_in_one_slot_alone(engine: Engine) {
    let settings = "pool.size = 2\npool.user = '1234:1234'\npool.home = '/home/agent'\npool.login = 'per-slot'\n\
                    pool.container_config_dir = '/home/agent/.config/sh'\nenv = { WHO = 'me' }";
    let setup = shell_pool(&engine, settings);
    let typed = r#"{"id":1,"method":"session/prompt","text":"echo $WHO-$(id -u) >~/.config/sh/login"}"#;
    let typed = setup.write("typed", &format!("{typed}\n"));
    let login = |args: &[&str]| {
        let mut command = setup.command();
        let output = command
            .args(["harness", "login", "sh"])
            .args(args)
            .stdin(std::fs::File::open(&typed).unwrap())
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert!(login(&["--", "login"]).1.contains("--slot for each of 0 to 1"));
    assert!(login(&["--slot", "2", "--", "login"]).1.contains("are 0 to 1"));
    assert!(login(&["--slot", "1", "--", "login"]).0);
    assert_eq!(engine.run(&["ps", "--all", "--quiet"]), [""; 0]);

    let bridge = setup.start();
    let ask = |session| bridge.chat("sh", "say $(cat ~/.config/sh/login) $(whoami)").session(session).send();
    assert_eq!([ask("a").answer(), ask("b").answer()], ["agent ", "me-1234 agent "]);
}
