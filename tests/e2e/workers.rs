//! What a worker does about a CLI that fails, hangs or leaves things running.

use serde_json::json;

use crate::support::{Bridge, Setup, eventually, is_alive, text_of};

fn agent_of(bridge: &Bridge, session: &str) -> u32 {
    bridge.chat("sh", "say $ME").session(session).send().pid()
}

#[test]
fn crashed_timed_out_and_missing_clis_are_distinct_errors() {
    let bridge = Bridge::start(
        "[harnesses.stuck]\nkind = 'acp'\nbuiltin_tools = true\ncommand = ['sleep', '600']\ntimeout_ms = 50",
    );
    let crashed = bridge.chat("sh", "echo oh no >&2; exit 3").send();
    assert_eq!(crashed.error(502, "upstream"), "sh: exited 3: oh no");
    assert_eq!(crashed.body["error"]["reason"], "cli_crashed");
    let stuck = bridge.chat("stuck", "hi").send();
    assert!(stuck.error(504, "timeout").contains("50ms"));
    let missing = bridge.chat("claude/sonnet", "hi").run("r").with("stream", true).send();
    assert!(missing.error(503, "cli_missing").contains("npm install"));
    assert_eq!(bridge.get("/v1/runs/r").status, 404);
    for reply in [crashed, stuck, missing] {
        assert_eq!(reply.header("X-Should-Retry"), "false");
    }
}

#[test]
fn a_crash_in_mid_stream_is_an_error_frame_and_the_session_goes_on() {
    let bridge = Bridge::start("");
    let frames = bridge.chat("sh", "say a; kill -9 $$").session("s").stream().rest();
    assert_eq!(text_of(&frames), "a ");
    assert_eq!(frames[1].data["error"]["message"], "sh: was killed by signal 9");
    assert_eq!(bridge.chat("sh", "say b").session("s").send().answer(), "b ");
}

#[test]
fn lines_that_are_not_protocol_are_skipped() {
    let bridge = Bridge::start("");
    let noise = "echo Welcome; echo [1]; echo {}; head -c 100000 /dev/urandom; echo; seq 100000 >&2; say a";
    assert_eq!(bridge.chat("sh", noise).send().answer(), "a ");
}

#[test]
fn endless_output_is_cut_off() {
    let bridge = Bridge::start("[runs]\nmax_output_bytes = 10000");
    bridge.chat("sh", "while :; do say more; done").run("r").send();
    assert!(bridge.result("r").error(502, "output_too_large").contains("runs.max_output_bytes"));
}

#[test]
fn a_cancel_kills_what_the_turn_started_and_spares_what_earlier_turns_left() {
    let bridge = Bridge::start("");
    let server = bridge.chat("sh", "detach; sleep 0.02").session("s").send().pid();
    let mut stream = bridge.chat("sh", "detach; say $ME; hold").session("s").run("r").stream();
    let (detached, deaf_agent) = (stream.pid(), stream.pid());
    bridge.cancel("r");
    assert_eq!([server, detached, deaf_agent].map(is_alive), [true, false, false]);
    assert_ne!(agent_of(&bridge, "s"), deaf_agent);

    bridge.call("DELETE", "/v1/sessions/s").send();
    eventually("the server has died with its worker", || !is_alive(server));
}

#[test]
fn idle_workers_are_bounded_and_those_with_a_server_go_last() {
    let bridge = Bridge::start("[workers]\nmax_idle = 2");
    let with_server = bridge.chat("sh", "detach; used execute").session("server").stream().pid();
    assert_eq!(bridge.chat("sh", "say done").session("server").send().answer(), "done ");
    let [oldest, newest] = ["a", "b"].map(|session| agent_of(&bridge, session));
    eventually("the oldest has left", || !is_alive(oldest));
    assert!(is_alive(with_server));
    assert_eq!(agent_of(&bridge, "b"), newest);
}

#[test]
fn one_off_requests_do_not_evict_a_named_session() {
    let mut bridge = Bridge::start("[workers]\nmax_idle = 3");
    let named = agent_of(&bridge, "s");
    bridge.restart();
    for code in ["say", "detach; used execute"] {
        let one_off = |_| bridge.chat("sh", &format!("say $ME; {code}")).with("builtin_tools", true).send();
        let agents = [0; 4].map(|number| one_off(number).pid());
        eventually("the older ones have left", || agents.map(is_alive) == [false, false, true, true]);
        assert!(is_alive(named));
    }
    assert_eq!(agent_of(&bridge, "s"), named);
}

#[test]
fn max_tokens_applies_to_each_message_in_every_dialect() {
    let bridge = Bridge::start("");
    let code = "say one two; used execute; say six ten; used execute; say the end";
    for (call, text) in [
        (bridge.chat("sh", code).with("max_tokens", 2), "/choices/0/message/content"),
        (bridge.call("POST", "/v1/messages").asking("sh", code).with("max_tokens", 2), "/content/0/text"),
        (
            bridge
                .call("POST", "/v1/responses")
                .with("model", "sh")
                .with("input", code)
                .with("max_output_tokens", 2),
            "/output/0/content/0/text",
        ),
    ] {
        let reply = call.with("builtin_tools", true).send();
        assert_eq!(
            reply.body.pointer(text),
            Some(&json!("one two \n\nsix ten \n\nthe end ")),
            "{}",
            reply.body
        );
    }
}

#[test]
fn the_worker_of_a_turn_that_cannot_be_resumed_stays_only_as_long_as_what_it_left_running() {
    let bridge = Bridge::start("resume_by_history = false\n[harnesses.echo]\nresume_by_history = false");
    let server = bridge.chat("sh", "detach; used execute").send().pid();
    assert_eq!(bridge.chat("echo", "hi").send().answer(), "hi");
    assert!(is_alive(server));
    crate::support::signal(server, rustix::process::Signal::KILL);
    eventually("it has left", || bridge.setup.worker_dirs().is_empty());
}

#[test]
fn an_agent_that_goes_on_working_after_its_turn_is_stopped() {
    let bridge = Bridge::start("");
    let reply = bridge.chat("sh", "say $ME; { hold; say more; } &").session("s").send();
    let agent = reply.pid();
    assert!(is_alive(agent));
    bridge.open_gate();
    eventually("it has been stopped", || !is_alive(agent));
    assert_eq!(bridge.chat("sh", "say next").session("s").send().answer(), "next ");
}

#[test]
fn an_idle_worker_leaves_in_time_and_its_session_is_resumed() {
    let bridge = Bridge::start("[workers]\nidle_ms = 20");
    let mut stream = bridge.chat("sh", "say $ME; hold").session("s").stream();
    let agent = stream.pid();
    bridge.open_gate();
    stream.rest();
    eventually("it has left", || !is_alive(agent) && bridge.setup.worker_dirs().is_empty());
    assert_eq!(bridge.chat("sh", "say a").session("s").send().header("X-Session-Resumed"), "true");
}

#[test]
fn a_cli_inherits_the_shells_variables_and_no_secret_of_the_bridge() {
    let setup = Setup::new("env = { OWN = 'own' }\nenv_files = ['~/more.env']");
    setup.write(".env", "GH_TOKEN=gh\nANTHROPIC_API_KEY=metered\nBRIDGE_SSE_HEARTBEAT_MS=9000\n");
    setup.write("more.env", "OPENAI_API_KEY=meant\n");
    let bridge =
        setup.env("SHELLS", "shell").env("BRIDGE_BEARER", "sesame").env("NOTIFY_SOCKET", "/x").start();
    let code =
        "say $SHELLS $GH_TOKEN $OWN $OPENAI_API_KEY $ANTHROPIC_API_KEY $NOTIFY_SOCKET $(env | grep ^BRIDGE_)";
    let reply = bridge.chat("sh", code).header("Authorization", "Bearer sesame").send();
    assert_eq!(reply.answer(), "shell gh own meant ");
}

#[test]
fn an_acp_agent_that_oversteps_its_permissions_is_stopped() {
    let bridge = Bridge::start("permissions = 'read-only'");
    assert_eq!(bridge.chat("sh", "used read; say a").send().answer(), "a ");
    assert!(bridge.chat("sh", "used execute; hold").send().error(424, "upstream").contains("without asking"));
    assert!(bridge.setup.read("log").contains("ACP cannot remove an agent's tools"));
}

#[test]
fn an_opencode_that_loses_the_race_for_its_database_is_started_again_but_not_for_ever() {
    let script = "case $1$PWD in acp*/probes/*) exec $0 ;; acp*) ;; *) exit ;; esac; echo >>~/out/starts; [ $(wc -l <~/out/starts) = 5 ] && exec $0; \
                  echo Error: Failed query: CREATE TABLE >&2; exit 1";
    let agent = crate::support::test_tool("shell_agent.sh");
    let bridge = Bridge::start(&format!(
        "[harnesses.opencode]\ncommand = ['sh', '-c', '{script}', {agent:?}]\njail.write = ['~/prompts']"
    ));
    let ask = || bridge.chat("opencode", "say hi").with("builtin_tools", true).send();
    assert!(ask().error(502, "upstream").contains("Failed query"));
    assert_eq!(bridge.setup.read("out/starts").len(), 3);
    assert_eq!((ask().answer(), bridge.prompts().len()), ("hi ", 1));
}

#[test]
fn a_cli_that_failed_to_list_its_models_is_soon_asked_again() {
    let script = "[ $1 = acp ] && exec $0; [ $1 = models ] || exit 0; \
                  [ -e ~/asked ] && echo some/model || { touch ~/asked; exit 1; }";
    let agent = crate::support::test_tool("shell_agent.sh");
    let bridge =
        Bridge::start(&format!("[harnesses.opencode]\ncommand = ['sh', '-c', '{script}', {agent:?}]"));
    eventually("they are listed", || bridge.get("/v1/models").text.contains("opencode/some/model"));
}
