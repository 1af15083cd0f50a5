//! The HTTP harness `claude-tui`: chat turns in the interactive Claude Code.

use serde_json::json;

use crate::conformance::own_files::OwnFiles;
use crate::support::{Bridge, Call, HELD_TEXT, Model, Release, Setup, eventually, is_alive, text_of};

/// Each case runs on the pinned CLI, and in the given tier on the oldest.
macro_rules! cases {
    ($($test:ident: #[$tier:meta];)*) => {
        $(mod $test {
            use crate::support::Release;

            #[test]
            fn pinned() { super::$test(Release::Pinned) }
            #[$tier]
            fn oldest() { super::$test(Release::Oldest) }
        })*
    };
}

cases! {
    a_turn_is_a_durable_run_and_its_session_outlives_a_reboot: #[test(long)];
    tools_run_unasked_and_a_person_can_join_in: #[test(long)];
    the_next_turn_sees_a_turn_made_by_hand: #[test(long)];
    the_next_turn_sees_a_turn_made_in_another_terminal: #[test(long)];
    a_cancel_kills_what_the_turn_started_and_the_session_goes_on: #[test(long)];
    a_failure_is_an_error_and_a_turn_that_cannot_be_resumed_leaves_no_process: #[test(long)];
    a_plain_chat_gets_only_what_its_client_sent: #[test(long)];
    the_limits_set_on_claude_hold_for_its_terminal_too: #[test];
    a_refused_prompt_is_seen_once: #[test(long)];
}

fn start(release: Release, settings: &str) -> Option<(Bridge, Model)> {
    let model = Model::start()?;
    Some((model.behind_tuis_of(release, Setup::new(settings))?.start(), model))
}

fn turn(bridge: &Bridge, text: &str) -> Call {
    bridge.chat("claude-tui/sonnet", text).session("s")
}

fn a_turn_is_a_durable_run_and_its_session_outlives_a_reboot(release: Release) {
    let Some((mut bridge, model)) = start(release, "") else { return };
    let first = |bridge: &Bridge| {
        let messages = json!([{ "role": "system", "content": "MARK-system" }, { "role": "user", "content": "MARK-one @@hold" }]);
        turn(bridge, "").with("messages", messages).run("r")
    };
    // The oldest has no exact text until a block is whole.
    let streamed = u8::from(release != Release::Oldest);
    let mut frames = first(&bridge).stream().events(streamed.into());
    eventually("the model is asked", || !model.requests().is_empty());
    bridge.restart();
    model.release();
    frames.extend(first(&bridge).after(streamed.into()).stream().rest());
    assert_eq!((text_of(&frames).as_str(), model.requests().len()), (HELD_TEXT, 1));
    assert_eq!(frames.last().unwrap().data["usage"]["total_tokens"], 18);
    assert!(model.last_request()["model"].as_str().unwrap().contains("sonnet"));

    for (resumed, loses_transcript) in [("true", false), ("false", true)] {
        bridge.crash();
        bridge.setup.kill_workers();
        if loses_transcript {
            for dir in [".claude/projects", ".claude/.cli-bridge"] {
                std::fs::remove_dir_all(bridge.setup.path(dir)).unwrap();
            }
        }
        bridge.restart();
        let next = turn(&bridge, "@@recall").send();
        assert_eq!(
            (next.answer(), next.header("X-Session-Resumed")),
            ("recall: MARK-one MARK-system", resumed)
        );
    }
}

fn tools_run_unasked_and_a_person_can_join_in(release: Release) {
    let Some((bridge, _model)) = start(release, "") else { return };
    let frames = turn(&bridge, "@@narrate touch made; echo ran").with("max_tokens", 3).stream().rest();
    assert_eq!(text_of(&frames), "Checking.\n\nresult: ran");
    let activity = Vec::from_iter(frames.iter().filter_map(|frame| frame.data["bridge"]["type"].as_str()));
    assert_eq!(activity, ["tool_use", "tool_result"]);

    let (person, cli) = (bridge.setup.attach("s"), bridge.setup.clis());
    person.wait_for("result: ran");
    person.type_line("MARK-person says hi");
    person.wait_for("● ok");
    assert_eq!(turn(&bridge, "@@recall").send().answer(), "recall: MARK-person");
    assert!(cli.iter().all(|pid| is_alive(*pid)));
    assert_eq!(
        bridge.chat("claude-tui/opus", "@@recall").session("s").send().answer(),
        "recall: MARK-person"
    );
}

fn the_next_turn_sees_a_turn_made_by_hand(release: Release) {
    let Some((bridge, model)) = start(release, "") else { return };
    let project = bridge.setup.write("project/file", "").parent().unwrap().to_owned();
    turn(&bridge, "MARK-one").with("cwd", project.to_str()).send().answer();
    let mut claude = std::process::Command::new(release.program("claude").unwrap());
    claude.args(["--resume", &bridge.setup.cli_session("s"), "--print", "MARK-hand"]).current_dir(project);
    claude
        .env_clear()
        .env("HOME", bridge.setup.path(""))
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    claude.env("ANTHROPIC_BASE_URL", &model.url).env("ANTHROPIC_API_KEY", "dummy");
    assert!(claude.output().unwrap().status.success());
    assert_eq!(turn(&bridge, "@@recall").send().answer(), "recall: MARK-hand MARK-one");
}

fn the_next_turn_sees_a_turn_made_in_another_terminal(release: Release) {
    let Some((bridge, _model)) = start(release, "") else { return };
    let project = bridge.setup.write("project/file", "").parent().unwrap().to_owned();
    turn(&bridge, "MARK-one").with("cwd", project.to_str()).send().answer();
    let (mut other, args) =
        (bridge.connect(), ["--resume", &bridge.setup.cli_session("s")].map(String::from));
    other.ask(
        "create",
        json!({ "session": "other", "cli": "claude", "args": args, "working_dir": project }),
        "ready",
    );
    other.ask("send", json!({ "session": "other", "content": "MARK-hand" }), "complete");
    other.ask("kill", json!({ "session": "other" }), "killed");
    // Looking at the idle terminal wakes its host, which then reads the other turn's records.
    bridge.setup.attach("s").wait_for("MARK-one");
    assert_eq!(turn(&bridge, "@@recall").send().answer(), "recall: MARK-hand MARK-one");
}

fn a_cancel_kills_what_the_turn_started_and_the_session_goes_on(release: Release) {
    let Some((bridge, _model)) = start(release, "") else { return };
    turn(&bridge, "MARK-one").send().answer();
    let command = "@@shell setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!@$(readlink /proc/self/ns/pid) >~/out/pid'; sleep 600";
    turn(&bridge, command).run("r").stream().events(1);
    let started = bridge.setup.reported_pid("pid");
    assert_eq!(bridge.cancel("r").body["run"]["status"], "cancelled");
    assert!(!is_alive(started));
    assert_eq!(turn(&bridge, "@@recall").send().answer(), "recall: MARK-one");
}

fn a_failure_is_an_error_and_a_turn_that_cannot_be_resumed_leaves_no_process(release: Release) {
    let Some((bridge, _model)) = start(release, "[harnesses.claude-tui]\nresume_by_history = false") else {
        return;
    };
    assert!(bridge.chat("claude-tui", "@@status 400").send().error(502, "upstream").contains("scripted 400"));
    assert_eq!(
        bridge.chat("claude-tui", "@@shell echo hi").with("builtin_tools", true).send().answer(),
        "result: hi"
    );
    eventually("the workers have left", || bridge.setup.worker_dirs().is_empty());

    let image = json!([{ "role": "user", "content": [{ "type": "image_url", "image_url": "data:image/png;base64,AAAA" }] }]);
    assert!(
        turn(&bridge, "")
            .with("messages", image)
            .send()
            .error(400, "invalid_request_error")
            .contains("takes no images")
    );
}

fn the_limits_set_on_claude_hold_for_its_terminal_too(release: Release) {
    let Some((bridge, _model)) = start(release, "[harnesses.claude]\npermissions = 'read-only'") else {
        return;
    };
    let answer = turn(&bridge, "@@shell touch made").send();
    assert!(
        answer.answer().starts_with("no such tool among:") && answer.answer().contains("Read"),
        "{}",
        answer.body
    );
}

fn a_plain_chat_gets_only_what_its_client_sent(release: Release) {
    // The default jail would hide some of these files by itself, but a plain chat may have to do without it.
    let Some((bridge, model)) = start(release, "[harnesses.claude-tui]\njail = 'write-jail'") else { return };
    let (own, has_seen) = (OwnFiles::of("claude-tui", release), |text: &str| model.has_seen(text));
    own.add_to(&bridge.setup);
    let chat = |text, system| turn(&bridge, text).with("builtin_tools", false).instructed(system).send();
    assert_eq!(chat("MARK-one", "MARK-system").answer(), "ok");
    assert!(model.last_tools().is_empty() && has_seen("MARK-system"));
    let second = chat("@@recall", "MARK-other");
    assert_eq!((second.answer(), second.resumed()), ("recall: MARK-one MARK-other", true));
    // Usage comes from its transcript, which only the bridge's own hook can name.
    assert_eq!([&second.body["usage"]["prompt_tokens"], &second.body["usage"]["context_tokens"]], [11, 11]);
    assert_eq!(own.loaded(&bridge.setup, has_seen), own.unavoidable);
    assert!(!has_seen(own.coding_prompt) && !has_seen(".local/state"), "{}", model.last_request());

    turn(&bridge, "hi").with("builtin_tools", true).send().answer();
    eventually("an agent has loaded each file", || own.loaded(&bridge.setup, has_seen) == own.names());
    assert!(has_seen(own.coding_prompt));
}

fn a_refused_prompt_is_seen_once(release: Release) {
    let Some((bridge, model)) = start(release, "") else { return };
    turn(&bridge, "MARK-one").send().answer();
    model.refuse(429);
    turn(&bridge, "MARK-two").send().error(429, "rate_limit_error");
    model.refuse(200);
    turn(&bridge, "MARK-two").send().answer();
    let request = model.last_request().to_string();
    assert_eq!(["MARK-one", "MARK-two"].map(|mark| request.matches(mark).count()), [1, 1]);
}

#[test(long)]
fn a_subscriptions_limit_has_its_time() {
    let subscription =
        "[harnesses.claude-tui]\nenv = { ANTHROPIC_API_KEY = '', CLAUDE_CODE_OAUTH_TOKEN = 'dummy' }";
    let Some((bridge, _model)) = start(Release::Pinned, subscription) else { return };
    turn(&bridge, "MARK-one").send().answer();
    for _ in 0..2 {
        let reply = turn(&bridge, "@@limit 7200").send();
        assert!(reply.error(429, "rate_limit_error").contains("the limit lifts at"), "{}", reply.body);
    }
}
