//! When a dialog becomes a question, and which dialog gets an answer.

use super::*;

#[test]
fn a_dialog_that_lingers_once_it_is_accepted_is_no_question() {
    let ticked = "────\n Trust?\n ❯ 1. Yes, I trust this folder ✔\n   2. No, exit\n\n Enter to confirm";
    let parse =
        |text: &str| start("claude", "2.1.148").parser.parse_screen(&screen(text), Duration::ZERO).activity;
    assert_eq!(parse(ticked), Activity::Unknown);
    assert!(matches!(parse(&ticked.replace(" ✔", "")), Activity::Dialog(_)));
}

#[test]
fn a_dialog_that_a_hook_may_answer_is_a_question_only_if_it_stays() {
    let began = Instant::now();
    let mut tracker = Tracker::new(start_unattended_claude().parser, false, None, began);
    tracker.on_hook(br#"{"hook_event_name":"UserPromptSubmit"}"#, began);
    let is_asked = [0, 2, 11].map(|seconds| {
        let dialog = screen(&recording("claude/tui-permission-dialog.txt"));
        tracker.on_screen(dialog, &Project, began + Duration::from_secs(seconds));
        tracker.take_actions().iter().any(|action| matches!(action, Action::Report(Report::Question(_))))
    });
    assert_eq!(is_asked, [false, false, true]);
}

#[test]
fn a_panel_with_no_options_is_a_question_although_something_above_it_blinks() {
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    for dot in ["●", " ", "●", " "] {
        claude.show(&format!("{dot} Running\n────\n Stay?\n enter to stay · esc to cancel"), 400);
    }
    claude.tracker.on_request(1, Request::Send("hi".into()));
    assert!(claude.show("────\n Stay?\n enter to stay · esc to cancel", 0)[0].contains("in dialog state"));
}

fn menu(title: &str, cursor: usize) -> String {
    let [one, two] = [1, 2].map(|digit| if digit == cursor { '❯' } else { ' ' });
    format!("────\n {title}\n {one} 1. Yes\n {two} 2. No\n\n esc to cancel")
}

const CHANGED: &str = r#"Err("the dialog changed before it was answered")"#;

fn at_a_menu() -> Terminal {
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    claude.show(&menu("Read?", 1), 0);
    claude.show(&menu("Read?", 1), 1000);
    claude
}

#[test]
fn an_answer_is_not_given_to_another_dialog() {
    let mut claude = at_a_menu();
    claude.tracker.on_request(1, Request::AnswerTo { question: 1, digit: 2 });
    assert!(claude.show(&menu("Read?", 1), 0).is_empty() && claude.tracker.is_answering());
    assert_eq!(claude.show(&menu("Read?", 1), 300), [r#"Key("Down")"#]);
    assert_eq!(claude.show(&menu("Delete?", 2), 10), [CHANGED]);
    assert!(!claude.tracker.is_answering());
}

#[test]
fn an_answer_is_not_given_to_the_next_dialog_with_the_same_text() {
    let result =
        json!({ "type": "user", "message": { "content": [{ "type": "tool_result", "tool_use_id": "t" }] } });
    let signs: [&dyn Fn(&mut Terminal); 2] = [&|claude| claude.tracker.on_keys(claude.now), &|claude| {
        claude.tracker.on_record(result.to_string().as_bytes(), claude.now);
    }];
    for (sign, is_under_way) in signs.into_iter().flat_map(|sign| [(sign, false), (sign, true)]) {
        let (mut claude, same) = (at_a_menu(), menu("Read?", 1));
        claude.tracker.on_request(1, Request::AnswerTo { question: 1, digit: 1 });
        if is_under_way {
            claude.show(&same, 0);
        }
        sign(&mut claude);
        assert_eq!(claude.show(&same, 2000), [CHANGED]);
        claude.tracker.on_request(2, Request::AnswerTo { question: 1, digit: 1 });
        assert_eq!(claude.show(&same, 0), [CHANGED]);
        claude.tracker.on_request(3, Request::AnswerTo { question: 2, digit: 1 });
        claude.show(&same, 0);
        // This may be the first dialog, answered and still drawn, until its cursor is seen to move.
        assert_eq!(claude.show(&same, 300), [r#"Key("Down")"#]);
        assert!(claude.show(&same, 300).is_empty());
        assert_eq!(claude.show(&menu("Read?", 2), 10), [r#"Key("Up")"#]);
        assert_eq!(claude.show(&same, 10), [r#"Key("Enter")"#]);
    }
}

#[test]
fn a_question_stays_the_same_when_a_person_only_moves_its_cursor() {
    let mut claude = at_a_menu();
    claude.tracker.on_keys(claude.now);
    claude.show(&menu("Read?", 2), 1000);
    claude.tracker.on_request(1, Request::AnswerTo { question: 1, digit: 1 });
    claude.show(&menu("Read?", 2), 0);
    assert_eq!(claude.show(&menu("Read?", 2), 300), [r#"Key("Up")"#]);
    assert_eq!(claude.show(&menu("Read?", 1), 10), [r#"Key("Enter")"#]);
}

#[test]
fn a_question_stays_the_same_when_a_person_attaches() {
    let mut claude = at_a_menu();
    claude.tracker.on_keys(claude.now);
    claude.tracker.on_request(1, Request::AnswerTo { question: 1, digit: 2 });
    claude.tracker.on_screen(Screen { viewers: 1, ..screen(&menu("Read?", 1)) }, &Project, claude.now);
    claude.tracker.on_keys(claude.now);
    assert_eq!(claude.show(&menu("Read?", 1), 300), [r#"Key("Down")"#]);
}
