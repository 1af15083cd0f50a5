//! How each parser reads a screen.

use super::*;

#[test]
fn each_recorded_screen_is_read() {
    for (name, expected) in [
        ("claude/tui-done", "Idle"),
        ("claude/tui-thinking", "Busy"),
        ("claude/tui-dialog-trust", "Trust this folder? 1/2 No, exit"),
        ("claude/tui-permission-dialog", "Bash command 1/4 Yes"),
        ("claude/tui-model-picker", "Select model 1/5 Default"),
        ("codex/tui-done", "Idle"),
        ("codex/tui-working", "Busy"),
        ("codex/tui-approval", "Would you like to run the following command? 1/3 Yes, proceed"),
        ("codex/tui-hooks-review", "Hooks need review 1/3 Review hooks"),
        ("codex/tui-login", "Welcome to Codex, OpenAI's command-line coding agent 1/3 Sign in with ChatGPT"),
        ("gemini/tui-working", "Busy"),
        ("gemini/tui-approval", "? Shell  touch z 1/3 Allow once"),
        ("gemini/tui-login", "? Get started 1/3 Sign in with Google"),
    ] {
        let mut parser = start(name.split('/').next().unwrap(), "").parser;
        let read = match parser.parse_screen(&screen(&recording(&format!("{name}.txt"))), LONG).activity {
            Activity::Dialog(question) => {
                let (title, options) = (question.text.lines().next().unwrap(), &question.options);
                format!("{title} {}/{} {}", question.selected().unwrap(), options.len(), options[0].label)
            }
            other => format!("{other:?}"),
        };
        assert!(read.starts_with(expected), "{name}: {read}");
    }
}

#[test]
fn a_small_window_hides_neither_a_draft_nor_the_end_of_an_option() {
    let mut claude = start("claude", "").parser;
    assert!(claude.parse_screen(&screen("─── ↑ 5 more ───\n  f\n  g\n  h\n────\n  hint"), LONG).has_draft);
    let wrapped = "────\n Proceed?\n ❯ 1. Yes, and allow\n      /etc\n   2. No\n\n esc to cancel";
    let Activity::Dialog(question) = claude.parse_screen(&screen(wrapped), LONG).activity else { panic!() };
    assert_eq!(
        Vec::from_iter(question.options.iter().map(|option| &option.label)),
        ["Yes, and allow /etc", "No"]
    );
}

#[test]
fn output_that_looks_like_a_prompt_is_not_at_once_the_end() {
    let mut generic = start("generic", "").parser;
    let mut parse = |text: &str, millis| {
        generic
            .parse_screen(&Screen { cursor_column: 2, ..screen(text) }, Duration::from_millis(millis))
            .activity
    };
    assert_eq!(
        [parse("$ ", 100), parse("$ x\nLoading: ", 1500), parse("$ x\nout$ ", 100)],
        [Activity::AtPrompt, Activity::Unknown, Activity::AtPrompt]
    );
}

#[test]
fn a_box_that_is_drawn_early_is_not_yet_ready() {
    for name in ["codex/tui-first-run.txt", "gemini/tui-working.txt"] {
        let mut parser = start(name.split('/').next().unwrap(), "").parser;
        assert_eq!(
            parser.parse_screen(&screen(&recording(name)), Duration::from_secs(1)).activity,
            Activity::Unknown,
            "{name}"
        );
    }
}

#[test]
fn a_reply_cannot_pose_as_a_dialog() {
    let posing = recording("claude/tui-dialog-trust.txt").trim_end().to_owned() + "\n" + CLAUDE_IDLE;
    assert_eq!(start("claude", "").parser.parse_screen(&screen(&posing), LONG).activity, Activity::Idle);
}

#[test]
fn an_old_codex_in_shell_mode_has_no_input_box() {
    let parse = |last: &str| {
        let text = format!("› hi\n\n• ok\n\n{last}\n\n  scripted default · ~/p");
        start("codex", "0.133.0").parser.parse_screen(&screen(&text), Duration::ZERO).activity
    };
    assert_eq!([parse("›"), parse("! ls")], [Activity::Idle, Activity::Unknown]);
}
