use std::time::Instant;

use serde_json::{Value, json};

use super::*;
use crate::harness::replay::recording;
use crate::turn::terminal::link::{self, Report, Request};

const LONG: Duration = Duration::from_secs(9);
const CLAUDE_IDLE: &str = "────\n❯ \n────\n  ? for shortcuts";
const CLAUDE_BUSY: &str = "────\n❯ \n────\n  esc to interrupt";

/// A directory that holds `src/notes.txt`.
struct Project;

impl Files for Project {
    fn read(&self, _: &str) -> std::io::Result<String> {
        Err(std::io::ErrorKind::NotFound.into())
    }

    fn exists(&self, path: &str) -> bool {
        ["src", "src/notes.txt"].contains(&path)
    }

    fn all(&self) -> Option<Vec<String>> {
        Some(vec!["src".into(), "src/notes.txt".into()])
    }
}

fn start(parser: &str, version: &str) -> Invocation {
    try_start(parser, version).unwrap()
}

fn try_start(parser: &str, version: &str) -> Result<Invocation, String> {
    let (spec, version) = (&Spec::default(), crate::harness::Version::find_in(version));
    let start = Start { spec, version, dir: Path::new("/pane"), hook_command: "hook", files: &Project };
    Family::named(parser).unwrap().start(&start)
}

fn screen(text: &str) -> Screen {
    Screen { lines: text.lines().map(String::from).collect(), ..Screen::default() }
}

/// A tracker on a made-up clock.
struct Terminal {
    tracker: Tracker,
    now: Instant,
    preview: String,
}

impl Terminal {
    fn new(parser: &str, idle: &str) -> Self {
        let now = Instant::now();
        let mut terminal = Self {
            tracker: Tracker::new(start(parser, "").parser, false, None, now),
            now,
            preview: String::new(),
        };
        terminal.look(idle, 0);
        terminal.look(idle, 9000);
        terminal
    }

    fn look(&mut self, text: &str, millis_later: u64) -> Vec<String> {
        self.now += Duration::from_millis(millis_later);
        self.tracker.on_screen(screen(text), &Project, self.now);
        self.told()
    }

    fn hook(&mut self, event: &str, mut fields: Value) -> Vec<String> {
        fields["hook_event_name"] = event.into();
        self.tracker.on_hook(fields.to_string().as_bytes(), self.now);
        self.told()
    }

    fn record(&mut self, line: impl ToString) -> Vec<String> {
        self.tracker.on_record(line.to_string().as_bytes(), self.now);
        self.told()
    }

    /// In short, and without changes of state.
    fn told(&mut self) -> Vec<String> {
        let describe = |action| match action {
            Action::Report(Report::Preview { keep, add, .. }) => {
                link::splice(&mut self.preview, keep, &add);
                Some(format!("preview {}", self.preview))
            }
            Action::Report(Report::Began { prompt, .. }) => Some(format!("began {prompt:.12}")),
            Action::Report(Report::Event(Event::Text(text))) => Some(format!("text {text:.12}")),
            Action::Report(Report::Event(Event::ToolUse { name, .. })) => Some(format!("tool {name}")),
            Action::Report(Report::Event(_)) => Some("result".into()),
            Action::Report(Report::Ended { ending: Ending::Failed(failure), .. }) => {
                Some(format!("{:?}", failure.kind))
            }
            Action::Report(Report::Ended { ending, .. }) => Some(format!("{ending:?}")),
            Action::Report(Report::Reply(_, reply)) => Some(format!("{reply:?}")),
            Action::Report(_) => None,
            other => Some(format!("{other:?}")),
        };
        self.tracker.take_actions().into_iter().filter_map(describe).collect()
    }
}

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
        let read = match parser.view(&screen(&recording(&format!("{name}.txt"))), LONG).activity {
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
    assert!(claude.view(&screen("─── ↑ 5 more ───\n  f\n  g\n  h\n────\n  hint"), LONG).has_draft);
    let wrapped = "────\n Proceed?\n ❯ 1. Yes, and allow\n      /etc\n   2. No\n\n esc to cancel";
    let Activity::Dialog(question) = claude.view(&screen(wrapped), LONG).activity else { panic!() };
    assert_eq!(
        Vec::from_iter(question.options.iter().map(|option| &option.label)),
        ["Yes, and allow /etc", "No"]
    );
}

#[test]
fn output_that_looks_like_a_prompt_is_not_at_once_the_end() {
    let mut generic = start("generic", "").parser;
    let mut view = |text: &str, millis| {
        generic.view(&Screen { cursor_column: 2, ..screen(text) }, Duration::from_millis(millis)).activity
    };
    assert_eq!(
        [view("$ ", 100), view("$ x\nLoading: ", 1500), view("$ x\nout$ ", 100)],
        [Activity::AtPrompt, Activity::Unknown, Activity::AtPrompt]
    );
}

#[test]
fn a_box_that_is_drawn_early_is_not_yet_ready() {
    for name in ["codex/tui-first-run.txt", "gemini/tui-working.txt"] {
        let mut parser = start(name.split('/').next().unwrap(), "").parser;
        assert_eq!(
            parser.view(&screen(&recording(name)), Duration::from_secs(1)).activity,
            Activity::Unknown,
            "{name}"
        );
    }
}

#[test]
fn a_reply_cannot_pose_as_a_dialog() {
    let posing = recording("claude/tui-dialog-trust.txt").trim_end().to_owned() + "\n" + CLAUDE_IDLE;
    assert_eq!(start("claude", "").parser.view(&screen(&posing), LONG).activity, Activity::Idle);
}

#[test]
fn the_parser_follows_the_program_and_its_version() {
    let names =
        ["claude", "/opt/bin/codex", "gemini", "python3"].map(|program| Family::for_program(program).name);
    assert_eq!(names, ["claude-code", "codex", "gemini", "generic"]);
    for (version, has_hook) in
        [("2.1.151 (Claude Code)", false), ("2.1.152", true), ("2.10.0", true), ("", true)]
    {
        assert_eq!(
            start("claude-code", version).files[0].1.contains("MessageDisplay"),
            has_hook,
            "{version}"
        );
    }
}

#[test]
fn codex_gets_only_what_its_version_takes() {
    for (version, has_flag, typed) in
        [("0.155.1", false, " \\!ls "), ("0.156.0", true, " \\!ls "), ("0.177.3", true, " !ls ")]
    {
        let Invocation { mut parser, args, .. } = start("codex", version);
        assert_eq!(args.contains(&"--no-daemon".into()), has_flag, "{version}");
        assert_eq!(parser.prepare("!ls", &Project), typed, "{version}");
    }
}

#[test]
fn a_cli_that_is_too_old_is_refused_with_both_versions() {
    for (parser, version, oldest) in [("claude", "2.1.147", "2.1.148"), ("codex", "0.132.0", "0.133.0")] {
        let why = try_start(parser, version).err().unwrap();
        assert!(why.contains(version) && why.contains(oldest), "{why}");
        assert!(try_start(parser, oldest).is_ok());
    }
}

#[test]
fn a_dialog_that_lingers_once_it_is_accepted_is_no_question() {
    let ticked = "────\n Trust?\n ❯ 1. Yes, I trust this folder ✔\n   2. No, exit\n\n Enter to confirm";
    let view = |text: &str| start("claude", "2.1.148").parser.view(&screen(text), Duration::ZERO).activity;
    assert_eq!(view(ticked), Activity::Unknown);
    assert!(matches!(view(&ticked.replace(" ✔", "")), Activity::Dialog(_)));
}

#[test]
fn a_dialog_that_a_hook_may_answer_is_a_question_only_if_it_stays() {
    let unattended =
        super::Unattended { permissions: crate::turn::Permissions::Full, system: None, is_plain_chat: false };
    let spec = &Spec { unattended: Some(unattended), ..Spec::default() };
    let start = Start { spec, version: None, dir: Path::new("/pane"), hook_command: "hook", files: &Project };
    let began = Instant::now();
    let mut tracker = Tracker::new(super::claude::start(&start).unwrap().parser, false, None, began);
    tracker.on_hook(br#"{"hook_event_name":"UserPromptSubmit"}"#, began);
    let is_asked = [0, 2, 11].map(|seconds| {
        let dialog = screen(&recording("claude/tui-permission-dialog.txt"));
        tracker.on_screen(dialog, &Project, began + Duration::from_secs(seconds));
        tracker.take_actions().iter().any(|action| matches!(action, Action::Report(Report::Question(_))))
    });
    assert_eq!(is_asked, [false, false, true]);
}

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
fn an_old_codex_in_shell_mode_has_no_input_box() {
    let view = |last: &str| {
        let text = format!("› hi\n\n• ok\n\n{last}\n\n  scripted default · ~/p");
        start("codex", "0.133.0").parser.view(&screen(&text), Duration::ZERO).activity
    };
    assert_eq!([view("›"), view("! ls")], [Activity::Idle, Activity::Unknown]);
}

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
        assert_eq!(start(parser, "").parser.prepare(text, &Project), typed, "{parser}");
    }
}

#[test]
fn each_recorded_transcript_is_told_turn_by_turn() {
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
        let mut told = Vec::from_iter(recording(transcript).lines().flat_map(|line| terminal.record(line)));
        told.extend(terminal.look(idle, 100));
        assert_eq!(told.join("|"), expected);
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
    assert!(claude.look(CLAUDE_IDLE, 1000).is_empty());

    claude.record(json!({ "type": "user", "promptId": "p", "message": { "content": "hi" } }));
    let answer =
        json!({ "type": "assistant", "message": { "content": [{ "type": "text", "text": "a\nb\nc " }] } });
    assert_eq!(claude.record(answer), ["text a\nb\nc "]);
    assert!(claude.look(CLAUDE_BUSY, 10).is_empty(), "a hook of the user's may yet tell it to go on");
    assert_eq!(claude.look(CLAUDE_IDLE, 10), ["Done"]);

    claude.hook("UserPromptSubmit", json!({ "prompt_id": "next", "prompt": "more" }));
    assert!(claude.hook("MessageDisplay", piece(0, "late")).is_empty());
    assert!(claude.record(json!({ "type": "system", "subtype": "turn_duration" })).is_empty());
}

#[test]
fn with_no_transcript_claudes_hooks_still_give_the_text() {
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    claude.hook("SessionStart", json!({ "transcript_path": "/t" }));
    claude.hook("UserPromptSubmit", json!({ "prompt": "hi" }));
    claude.hook("Stop", json!({ "last_assistant_message": "**a**" }));
    assert_eq!(claude.look(CLAUDE_IDLE, 3000), ["text **a**", "Done"]);
}

#[test]
fn enter_is_pressed_only_on_a_draft_and_a_send_that_is_never_taken_fails() {
    let (idle, draft) = ("────\n› \n────\n  model\n  hint", "────\n› hi\n────\n  model\n  hint");
    let mut codex = Terminal::new("codex", idle);
    codex.tracker.on_request(1, Request::Send("hi".into()));
    assert_eq!(codex.look(idle, 0), ["began ", r#"Paste(" hi ")"#]);
    assert!(codex.look(idle, 1000).is_empty() && codex.look(draft, 10).is_empty());
    assert_eq!(
        [codex.look(draft, 100), codex.look(draft, 100), codex.look(draft, 1000)].concat(),
        [r#"Key("Enter")"#; 2]
    );
    assert_eq!(codex.look(draft, 60_000), [r#"Ok("")"#, "Crashed"]);
}

#[test]
fn a_cli_that_takes_a_prompt_and_freezes_is_not_thought_to_have_answered() {
    let (idle, draft) = ("────\n >   Type your message", "────\n > hi");
    let mut gemini = Terminal::new("gemini", idle);
    gemini.tracker.on_request(1, Request::Send("hi".into()));
    for screen in [idle, draft, draft, idle] {
        gemini.look(screen, 100);
    }
    assert!(gemini.look(idle, 80_000).is_empty());
    assert_eq!(gemini.look(idle, 20_000), ["TimedOut"]);
}

#[test]
fn a_turn_that_is_escaped_before_any_hook_has_run_was_interrupted() {
    let (idle, draft) = ("────\n >   Type your message", "────\n > hi");
    let mut gemini = Terminal::new("gemini", idle);
    gemini.tracker.on_request(1, Request::Send("hi".into()));
    gemini.tracker.on_request(2, Request::Keys(vec!["Escape".into()]));
    let told = [idle, draft, draft, idle, idle, idle, idle].map(|screen| gemini.look(screen, 100)).concat();
    assert!(told.contains(&r#"Key("Escape")"#.into()), "{told:?}");
    assert_eq!(gemini.look(idle, 3000), ["Interrupted"]);
}

#[test]
fn a_panel_with_no_options_is_a_question_although_something_above_it_blinks() {
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    for dot in ["●", " ", "●", " "] {
        claude.look(&format!("{dot} Running\n────\n Stay?\n enter to stay · esc to cancel"), 400);
    }
    claude.tracker.on_request(1, Request::Send("hi".into()));
    assert!(claude.look("────\n Stay?\n enter to stay · esc to cancel", 0)[0].contains("in dialog state"));
}

fn menu(title: &str, cursor: usize) -> String {
    let [one, two] = [1, 2].map(|digit| if digit == cursor { '❯' } else { ' ' });
    format!("────\n {title}\n {one} 1. Yes\n {two} 2. No\n\n esc to cancel")
}

const CHANGED: &str = r#"Err("the dialog changed before it was answered")"#;

fn at_a_menu() -> Terminal {
    let mut claude = Terminal::new("claude", CLAUDE_IDLE);
    claude.look(&menu("Read?", 1), 0);
    claude.look(&menu("Read?", 1), 1000);
    claude
}

#[test]
fn an_answer_is_not_given_to_another_dialog() {
    let mut claude = at_a_menu();
    claude.tracker.on_request(1, Request::AnswerTo { question: 1, digit: 2 });
    assert!(claude.look(&menu("Read?", 1), 0).is_empty() && claude.tracker.is_answering());
    assert_eq!(claude.look(&menu("Read?", 1), 300), [r#"Key("Down")"#]);
    assert_eq!(claude.look(&menu("Delete?", 2), 10), [CHANGED]);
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
            claude.look(&same, 0);
        }
        sign(&mut claude);
        assert_eq!(claude.look(&same, 2000), [CHANGED]);
        claude.tracker.on_request(2, Request::AnswerTo { question: 1, digit: 1 });
        assert_eq!(claude.look(&same, 0), [CHANGED]);
        claude.tracker.on_request(3, Request::AnswerTo { question: 2, digit: 1 });
        claude.look(&same, 0);
        // It may be the first dialog, answered and still drawn, until its cursor is seen to move.
        assert_eq!(claude.look(&same, 300), [r#"Key("Down")"#]);
        assert!(claude.look(&same, 300).is_empty());
        assert_eq!(claude.look(&menu("Read?", 2), 10), [r#"Key("Up")"#]);
        assert_eq!(claude.look(&same, 10), [r#"Key("Enter")"#]);
    }
}

#[test]
fn a_question_stays_the_same_when_a_person_only_moves_its_cursor() {
    let mut claude = at_a_menu();
    claude.tracker.on_keys(claude.now);
    claude.look(&menu("Read?", 2), 1000);
    claude.tracker.on_request(1, Request::AnswerTo { question: 1, digit: 1 });
    claude.look(&menu("Read?", 2), 0);
    assert_eq!(claude.look(&menu("Read?", 2), 300), [r#"Key("Up")"#]);
    assert_eq!(claude.look(&menu("Read?", 1), 10), [r#"Key("Enter")"#]);
}

#[test]
fn a_question_stays_the_same_when_a_person_attaches() {
    let mut claude = at_a_menu();
    claude.tracker.on_keys(claude.now);
    claude.tracker.on_request(1, Request::AnswerTo { question: 1, digit: 2 });
    claude.tracker.on_screen(Screen { viewers: 1, ..screen(&menu("Read?", 1)) }, &Project, claude.now);
    claude.tracker.on_keys(claude.now);
    assert_eq!(claude.look(&menu("Read?", 1), 300), [r#"Key("Down")"#]);
}
