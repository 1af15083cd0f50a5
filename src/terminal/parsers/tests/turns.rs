//! Where turns begin and end, according to hooks and transcripts.

use super::*;

#[test]
fn pieces_that_name_no_prompt_are_shown_unless_their_turn_is_over() {
    let mut terminal = Terminal::new("claude", &recording("claude/tui-done.txt"));
    let piece = |turn: &str| json!({ "turn_id": turn, "message_id": turn, "index": 0, "delta": turn });
    let prompt = |id: &str| json!({ "type": "user", "promptId": id, "message": { "content": "hi" } });
    terminal.record(prompt("p1"));
    assert_eq!(terminal.hook("MessageDisplay", piece("one")), ["preview one"]);
    terminal.record(json!({ "type": "system", "subtype": "turn_duration" }));
    terminal.record(prompt("p2"));
    assert!(terminal.hook("MessageDisplay", piece("one")).is_empty());
    assert_eq!(terminal.hook("MessageDisplay", piece("two")), ["preview two"]);
}

#[test]
fn each_recorded_transcript_is_reported_turn_by_turn() {
    for (parser, idle, transcript, expected) in [
        (
            "codex",
            "────\n› \n────\n  model\n  hint",
            "codex/tui-rollout.jsonl",
            "began line one\nlin|text w0 w1 w2 w3 |Done|began @@tool exec_|tool exec_command|result|text result: Chun|Done|\
             began @@status 400|Provider",
        ),
        (
            "gemini",
            "────\n >   Type your message",
            "gemini/tui-transcript.jsonl",
            "began line one\nlin|text w0 w1 w2 w3 |Done|began @@shell touc|tool run_shell_command|result|text result: <unt|Done|\
             began big ... \n@@c|Interrupted|began @@status 400|Provider",
        ),
    ] {
        let mut terminal = Terminal::new(parser, idle);
        let mut actions =
            Vec::from_iter(recording(transcript).lines().flat_map(|line| terminal.record(line)));
        actions.extend(terminal.show(idle, 100));
        assert_eq!(actions.join("|"), expected);
    }
}

#[test]
fn claudes_turn_ends_when_its_transcript_has_caught_up_whatever_order_the_hooks_come_in() {
    let piece = |index: u8, delta: &str| json!({ "prompt_id": "p", "message_id": "m", "index": index, "delta": delta });
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    claude.hook("SessionStart", json!({ "transcript_path": "/t" }));
    assert_eq!(claude.hook("UserPromptSubmit", json!({ "prompt_id": "p", "prompt": "hi" })), ["began hi"]);
    assert!(claude.hook("MessageDisplay", piece(1, "b\n")).is_empty());
    assert_eq!(claude.hook("MessageDisplay", piece(0, "a\n")), ["preview a\nb\n"]);
    claude.hook("Stop", json!({ "last_assistant_message": "a\nb\nc" }));
    assert!(claude.show(CLAUDE_IDLE, 1000).is_empty());

    claude.record(json!({ "type": "user", "promptId": "p", "message": { "content": "hi" } }));
    let answer =
        json!({ "type": "assistant", "message": { "content": [{ "type": "text", "text": "a\nb\nc " }] } });
    assert_eq!(claude.record(answer), ["text a\nb\nc "]);
    assert!(claude.show(CLAUDE_BUSY, 10).is_empty(), "a hook of the user's may yet tell it to go on");
    assert_eq!(claude.show(CLAUDE_IDLE, 10), ["Done"]);

    claude.hook("UserPromptSubmit", json!({ "prompt_id": "next", "prompt": "more" }));
    assert!(claude.hook("MessageDisplay", piece(0, "late")).is_empty());
    assert!(claude.record(json!({ "type": "system", "subtype": "turn_duration" })).is_empty());
}

#[test]
fn a_prompt_that_another_claude_adds_to_the_transcript_begins_no_turn() {
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    let prompt = |from| json!({ "type": "user", "entrypoint": from, "message": { "content": from } });
    assert_eq!(["sdk-cli", "cli"].map(|from| claude.record(prompt(from))).concat(), ["began cli"]);
}

#[test]
fn a_first_prompt_that_claude_records_after_its_answer_begins_no_second_turn() {
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    let prompt = json!({ "type": "user", "message": { "content": "hi" } });
    let end = json!({ "type": "system", "subtype": "turn_duration" });
    claude.hook("UserPromptSubmit", json!({ "prompt": "hi" }));
    claude
        .record(json!({ "type": "assistant", "message": { "content": [{ "type": "text", "text": "ok" }] } }));
    claude.hook("Stop", json!({ "last_assistant_message": "ok" }));
    assert_eq!([claude.record(&prompt), claude.record(&end)].concat(), ["Done"]);

    claude.hook("UserPromptSubmit", json!({ "prompt": "hi" }));
    claude.record(&prompt);
    assert_eq!(claude.record(&end), ["Done"]);
}

#[test]
fn an_unattended_claude_begins_a_turn_only_for_a_prompt_that_it_was_given() {
    let mut claude = Terminal::of(start_unattended_claude(), CLAUDE_IDLE);
    let prompt = |text| json!({ "type": "user", "entrypoint": "cli", "message": { "content": text } });
    let end = json!({ "type": "system", "subtype": "turn_duration" });
    assert!(claude.record(prompt("elsewhere")).is_empty());
    // A prompt that is typed during a turn is announced at once, and recorded after that turn, if at all.
    for text in ["first", "second", "withdrawn", "third"] {
        claude.hook("UserPromptSubmit", json!({ "prompt": text }));
    }
    claude.record(prompt("first"));
    for text in ["second", "third"] {
        assert_eq!(
            [claude.record(&end), claude.record(prompt(text))].concat(),
            ["Done", &format!("began {text}")]
        );
    }
    assert_eq!([claude.record(&end), claude.record(prompt("elsewhere"))].concat(), ["Done"]);
}

#[test]
fn with_no_transcript_claudes_hooks_still_give_the_text() {
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    claude.hook("SessionStart", json!({ "transcript_path": "/t" }));
    claude.hook("UserPromptSubmit", json!({ "prompt": "hi" }));
    claude.hook("Stop", json!({ "last_assistant_message": "**a**" }));
    assert_eq!(claude.show(CLAUDE_IDLE, 3000), ["text **a**", "Done"]);
}

#[test]
fn a_turn_that_is_escaped_before_any_hook_has_run_was_interrupted() {
    let (idle, draft) = ("────\n >   Type your message", "────\n > hi");
    let mut gemini = Terminal::new("gemini", idle);
    gemini.tracker.on_request(1, Request::Send("hi".into()));
    gemini.tracker.on_request(2, Request::Keys(vec!["Escape".into()]));
    let actions =
        [idle, draft, draft, idle, idle, idle, idle].map(|screen| gemini.show(screen, 100)).concat();
    assert!(actions.contains(&r#"Key("Escape")"#.into()), "{actions:?}");
    assert_eq!(gemini.show(idle, 3000), ["Interrupted"]);
}
