//! How a prompt is escaped and typed in.

use super::*;

#[test]
fn only_what_a_cli_would_act_on_is_escaped() {
    for (parser, text, typed) in [
        ("claude", " /clear now", "\\/clear now "),
        ("claude", "// a comment", "// a comment "),
        ("claude", "\nexit\n", "\\exit "),
        ("claude", "exit now", "exit now "),
        ("claude", "\u{feff}/exit", "\\\u{feff}/exit "),
        ("claude", "ex\u{200b}it", "\\ex\u{200b}it "),
        (
            "claude",
            "@src/notes.txt#L1, @\"src\" a@src @notes @Override",
            "\\@src/notes.txt#L1, \\@\"src\" a@src @notes @Override ",
        ),
        ("claude", "\u{200b}@src @agent-x @server:file://a", "\u{200b}\\@src \\@agent-x \\@server:file://a "),
        ("gemini", "a@Notes, (@src) @* a@b.c", "a\\@Notes, (\\@src) \\@* a@b.c "),
        ("codex", "\n!ls\n", " \\!ls "),
        ("codex", "/new !", " /new ! "),
    ] {
        assert_eq!(start(parser, "").parser.escape_prompt(text, &Project), typed, "{parser}");
    }
}

#[test]
fn enter_is_pressed_only_on_a_draft_and_a_send_that_is_never_taken_fails() {
    let (idle, draft) = ("────\n› \n────\n  model\n  hint", "────\n› hi\n────\n  model\n  hint");
    let mut codex = Terminal::new("codex", idle);
    codex.tracker.on_request(1, Request::Send("hi".into()));
    assert_eq!(codex.show(idle, 0), ["began ", r#"Paste(" hi ")"#]);
    assert!(codex.show(idle, 1000).is_empty() && codex.show(draft, 10).is_empty());
    assert_eq!(
        [codex.show(draft, 100), codex.show(draft, 100), codex.show(draft, 1000)].concat(),
        [r#"Key("Enter")"#; 2]
    );
    assert_eq!(codex.show(draft, 60_000), [r#"Ok("")"#, "Crashed"]);
}

#[test]
fn a_tmux_timeout_fails_a_send_only_if_its_enter_cannot_arrive_later() {
    let (idle, draft) = ("────\n >   Type your message", "────\n > hi");
    let time_out_after = |screens: &[&str]| {
        let mut gemini = Terminal::new("gemini", idle);
        gemini.tracker.on_request(1, Request::Send("hi".into()));
        screens.iter().for_each(|screen| drop(gemini.show(screen, 100)));
        gemini.now += Duration::from_secs(60);
        gemini.tracker.on_tmux_timeout(RequestError::Other("timeout".into()), gemini.now);
        [gemini.actions(), gemini.show(idle, 100)].concat()
    };
    assert_eq!(time_out_after(&[idle, draft]), [r#"Ok("")"#, "Crashed"]);
    assert_eq!(time_out_after(&[idle, draft, draft]), [r#"Ok("")"#]);
}

#[test]
fn a_cli_that_takes_a_prompt_and_freezes_is_not_thought_to_have_answered() {
    let (idle, draft) = ("────\n >   Type your message", "────\n > hi");
    let mut gemini = Terminal::new("gemini", idle);
    gemini.tracker.on_request(1, Request::Send("hi".into()));
    for screen in [idle, draft, draft, idle] {
        gemini.show(screen, 100);
    }
    assert!(gemini.show(idle, 80_000).is_empty());
    assert_eq!(gemini.show(idle, 20_000), ["TimedOut"]);
}
