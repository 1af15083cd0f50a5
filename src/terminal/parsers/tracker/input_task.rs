//! Types a text, presses keys, answers a dialog or stops a turn. Each step follows a fresh capture, so no key is pressed blind.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::dialogs::DIALOG_DELAY;
use super::status::{Action, CliStatus};
use crate::terminal::link::RequestError;
use crate::terminal::parsers::parser::{Activity, ClearKey, InputMethod, ParsedScreen};
use crate::terminal::parsers::text;
use crate::terminal::protocol::Question;

const KEY_PAUSE: Duration = Duration::from_millis(100);
/// An Enter that follows a paste at once is taken for part of the paste.
const PASTE_PAUSE: Duration = Duration::from_millis(80);
/// A key that has had no effect for this long is pressed again.
const KEY_RETRY: Duration = Duration::from_millis(700);
const EDITOR_RETRY: Duration = Duration::from_secs(3);
const EDITOR_TRIES: u32 = 3;
const PASTE_RETRY: Duration = Duration::from_secs(6);
/// A command such as `/clear` goes on after its text has left the box, and can wipe what is typed next. So raw input
/// waits for a screen that is still for this long, up to [`COMMAND_TIMEOUT`].
const COMMAND_STILL_TIME: Duration = Duration::from_millis(300);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(2);
const RAW_ENTER_TRIES: u32 = 3;
/// Two presses of Escape in quick succession open a menu in an idle CLI.
const INTERRUPT_RETRY: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(45);

pub struct InputTask {
    /// The request to reply to when the task is done.
    pub request: Option<u64>,
    input: Input,
    began: Instant,
    /// When a key was last pressed, and how many were in this stage.
    pressed: Option<Instant>,
    presses: u32,
    /// Set when tmux has timed out. The wait for it counts towards no retry and no timeout of the task.
    pub was_stalled: bool,
}

enum Input {
    Typing {
        text: String,
        method: InputMethod,
        is_raw: bool,
        stage: Stage,
    },
    Keys(VecDeque<String>),
    Choosing(Selection),
    /// Lasts until the cancelled turn has ended.
    Interrupting,
}

#[derive(Default)]
struct Selection {
    question: Question,
    digit: u32,
    moved_from: Option<u32>,
    /// The cursor must be seen to move before Enter. A CLI takes keys in order, so a move proves that the dialog is
    /// still open, and not merely still drawn.
    needs_move: bool,
    /// A key was pressed again, so the cursor may move once more.
    has_repeated: bool,
    is_entered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The text has yet to be put in the input box.
    Placing,
    /// The text has been pasted or given to the editor. Holds when it was first seen in the box.
    Placed(Option<Instant>),
    Entered,
}

type Progress = Poll<Result<(), RequestError>>;

impl InputTask {
    pub fn prompt(request: Option<u64>, text: String, method: InputMethod, now: Instant) -> Self {
        Self::new(request, Input::Typing { text, method, is_raw: false, stage: Stage::Placing }, now)
    }

    /// Raw text goes wherever the keyboard's focus is, and need not start a turn.
    pub fn raw_text(request: u64, text: String, reads_lines: bool, now: Instant) -> Self {
        let method = if reads_lines { InputMethod::Line } else { InputMethod::Paste { clear_key: None } };
        Self::new(Some(request), Input::Typing { text, method, is_raw: true, stage: Stage::Placing }, now)
    }

    pub fn keys(request: u64, keys: Vec<String>, now: Instant) -> Self {
        Self::new(Some(request), Input::Keys(keys.into()), now)
    }

    pub fn choosing(request: Option<u64>, question: Question, digit: u32, now: Instant) -> Self {
        Self::new(request, Input::Choosing(Selection { question, digit, ..Selection::default() }), now)
    }

    pub fn interrupting(request: u64, now: Instant) -> Self {
        Self::new(Some(request), Input::Interrupting, now)
    }

    fn new(request: Option<u64>, input: Input, now: Instant) -> Self {
        Self { request, input, began: now, pressed: None, presses: 0, was_stalled: false }
    }

    pub fn is_prompt(&self) -> bool {
        matches!(self.input, Input::Typing { is_raw: false, .. })
    }

    pub fn is_choice(&self) -> bool {
        matches!(self.input, Input::Choosing(_))
    }

    /// Whether this is a choice that a client asked for, and not an automatic one at start-up.
    pub fn is_answer(&self) -> bool {
        self.is_choice() && self.request.is_some()
    }

    pub fn has_begun_to_choose(&self) -> bool {
        self.is_choice() && self.presses > 0
    }

    pub fn require_cursor_move(&mut self) {
        if let Input::Choosing(selection) = &mut self.input {
            selection.needs_move = selection.question.options.len() > 1;
        }
    }

    pub fn has_pressed_enter(&self) -> bool {
        match &self.input {
            Input::Typing { stage, .. } => *stage == Stage::Entered,
            Input::Choosing(selection) => selection.is_entered,
            Input::Keys(_) | Input::Interrupting => false,
        }
    }

    /// Whether the CLI may yet act on a key for this prompt: its Enter, or the Ctrl-G that asks for its text.
    pub fn may_have_delivered_prompt(&self) -> bool {
        let uses_editor = matches!(self.input, Input::Typing { method: InputMethod::Editor, .. });
        self.is_prompt() && (uses_editor || self.has_pressed_enter())
    }

    /// What the CLI's editor should leave in its file, if it was opened for this task.
    pub fn text_for_editor(&mut self, now: Instant) -> Option<String> {
        let Input::Typing { text, method: InputMethod::Editor, stage, .. } = &mut self.input else {
            return None;
        };
        (*stage, self.pressed, self.presses) = (Stage::Placed(None), Some(now), 0);
        Some(text.clone())
    }

    /// Takes the next step, given the screen that was captured `now`.
    pub fn step(&mut self, cli: &mut CliStatus, now: Instant) -> Progress {
        if std::mem::take(&mut self.was_stalled) {
            (self.began, self.pressed) = (now, Some(now));
        }
        if now - self.began > TIMEOUT && !matches!(self.input, Input::Keys(_) | Input::Interrupting) {
            return Poll::Ready(Err(RequestError::NotTaken));
        }
        let waited = self.pressed.map_or(Duration::MAX, |pressed| now - pressed);
        let is_received = self.is_prompt() && cli.turn.as_ref().is_some_and(|turn| turn.is_received);
        let before = cli.actions.len();
        let progress = match &mut self.input {
            Input::Keys(_) if waited < KEY_PAUSE => Poll::Pending,
            Input::Keys(keys) => match keys.pop_front() {
                Some(key) => push(&mut cli.actions, Action::Key(key)),
                None => Poll::Ready(Ok(())),
            },
            // A person's last keys, from before the pane was locked, need time to show on the screen.
            Input::Choosing(_) if self.request.is_some() && now - self.began < DIALOG_DELAY => Poll::Pending,
            Input::Choosing(selection) => selection.step(&cli.parsed, waited, &mut cli.actions),
            Input::Typing { stage: Stage::Entered, .. } if is_received => Poll::Ready(Ok(())),
            Input::Typing { .. } => self.type_text(cli, waited, now),
            Input::Interrupting => self.interrupt(cli, waited, now),
        };
        if cli.actions.len() > before {
            (self.pressed, self.presses) = (Some(now), self.presses + 1);
        }
        progress
    }

    fn interrupt(&self, cli: &mut CliStatus, waited: Duration, now: Instant) -> Progress {
        // In an idle CLI the key has another meaning. A program that reads lines shows only when it is idle.
        let is_at_work = match cli.parsed.activity {
            Activity::Busy | Activity::Dialog(_) => true,
            Activity::Idle | Activity::Unknown => cli.reads_lines(),
            Activity::AtPrompt => false,
        };
        let may_press =
            is_at_work && if cli.reads_lines() { self.presses == 0 } else { waited > INTERRUPT_RETRY };
        let key = cli.parser.interrupt_key(self.presses);
        match cli.turn.as_mut().filter(|turn| turn.is_cancelled) {
            None => Poll::Ready(Ok(())),
            Some(_) if now - self.began > TIMEOUT => Poll::Ready(Err(RequestError::NotStopped)),
            Some(turn) if may_press => {
                turn.was_escaped |= key == "Escape";
                push(&mut cli.actions, press(key))
            }
            Some(_) => Poll::Pending,
        }
    }

    fn type_text(&mut self, cli: &mut CliStatus, waited: Duration, now: Instant) -> Progress {
        let (screen, actions, still) = (&cli.parsed, &mut cli.actions, waited.min(now - cli.still_since));
        let Input::Typing { text, method, is_raw, stage } = &mut self.input else { return Poll::Pending };
        let has_box = matches!(screen.activity, Activity::Idle | Activity::Busy);
        match (*stage, *method) {
            (Stage::Placing, InputMethod::Line) => {
                *stage = Stage::Entered;
                push(actions, Action::Line(std::mem::take(text)))
            }
            (_, InputMethod::Line) => Poll::Ready(Ok(())),
            _ if !has_box && !*is_raw && *stage != Stage::Entered => Poll::Pending,
            (Stage::Placing, InputMethod::Editor) if waited < EDITOR_RETRY => Poll::Pending,
            (Stage::Placing, InputMethod::Editor) if self.presses < EDITOR_TRIES => {
                push(actions, press("C-g"))
            }
            (Stage::Placing, InputMethod::Paste { clear_key: Some(key) }) if screen.has_draft => {
                // The key is repeated only slowly, since a second press on an empty box may mean exit.
                if waited > EDITOR_RETRY {
                    clear(actions, key);
                }
                Poll::Pending
            }
            (Stage::Placing, _) => {
                (*stage, self.presses) = (Stage::Placed(None), 0);
                paste(actions, text, *is_raw)
            }
            // Pastes again. The first paste may yet arrive, so the box is cleared between the two.
            (Stage::Placed(None), InputMethod::Paste { clear_key: Some(key) })
                if !screen.has_draft && waited > PASTE_RETRY && self.presses == 1 =>
            {
                clear(actions, key);
                paste(actions, text, *is_raw)
            }
            (Stage::Placed(None), _) => {
                if screen.has_draft || (*is_raw && waited > KEY_RETRY) {
                    *stage = Stage::Placed(Some(now));
                }
                Poll::Pending
            }
            (Stage::Placed(Some(seen)), InputMethod::Paste { .. }) if now - seen < PASTE_PAUSE => {
                Poll::Pending
            }
            (Stage::Placed(Some(_)), _) => {
                (*stage, self.presses) = (Stage::Entered, 0);
                push(actions, press("Enter"))
            }
            (Stage::Entered, _) if *is_raw && still < COMMAND_STILL_TIME && waited < COMMAND_TIMEOUT => {
                Poll::Pending
            }
            (Stage::Entered, _) if !screen.has_draft || (*is_raw && self.presses >= RAW_ENTER_TRIES) => {
                Poll::Ready(Ok(()))
            }
            (Stage::Entered, _) if waited > KEY_RETRY => push(actions, press("Enter")),
            (Stage::Entered, _) => Poll::Pending,
        }
    }
}

impl Selection {
    fn step(&mut self, screen: &ParsedScreen, waited: Duration, actions: &mut Vec<Action>) -> Progress {
        let selected = match &screen.activity {
            Activity::Dialog(shown) if shown.is_same(&self.question) => shown.selected(),
            _ if self.is_entered => return Poll::Ready(Ok(())),
            Activity::Unknown => return Poll::Pending,
            _ => return Poll::Ready(Err(RequestError::DialogChanged)),
        };
        self.needs_move &= self.moved_from.is_none_or(|from| selected == Some(from));
        let is_there = selected == Some(self.digit) && !self.needs_move;
        match selected {
            // The same question again may be a new one, so it is asked anew and never answered twice.
            _ if self.is_entered && waited > KEY_RETRY * 2 => Poll::Ready(Ok(())),
            _ if self.is_entered || (selected == self.moved_from && waited < KEY_RETRY) => Poll::Pending,
            _ if is_there && self.has_repeated && waited < KEY_RETRY * 2 => Poll::Pending,
            _ if is_there => {
                self.is_entered = true;
                push(actions, press("Enter"))
            }
            _ => {
                self.has_repeated |= selected.is_some() && selected == self.moved_from;
                self.moved_from = selected;
                let is_last = selected == self.question.options.last().map(|option| option.digit);
                push(actions, press(if selected > Some(self.digit) || is_last { "Up" } else { "Down" }))
            }
        }
    }
}

fn paste(actions: &mut Vec<Action>, text: &str, is_raw: bool) -> Progress {
    if is_raw || !text::may_be_dropped_file(text) {
        return push(actions, Action::Paste(text.into()));
    }
    // With one more word the text is not a path. That word is then deleted.
    actions.push(Action::Paste(format!("{text}~")));
    push(actions, press("BSpace"))
}

fn clear(actions: &mut Vec<Action>, key: ClearKey) {
    // A half-drawn screen can show a draft where there is none, so make sure that the box is not empty.
    actions.extend(key.may_exit.then(|| Action::Paste("x".into())));
    actions.push(press(key.name));
}

fn press(key: &str) -> Action {
    Action::Key(key.into())
}

fn push(actions: &mut Vec<Action>, action: Action) -> Progress {
    actions.push(action);
    Poll::Pending
}
