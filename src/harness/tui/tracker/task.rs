//! Work at the keyboard. Each step is taken on a fresh look, so no key is pressed blind.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::Action;
use super::dialogs::{CHANGED, DIALOG_TIME};
use crate::harness::tui::{Activity, ClearKey, Route, View, text};
use crate::turn::terminal::Question;

const KEY_PAUSE: Duration = Duration::from_millis(100);
/// An Enter that follows a paste at once is taken for part of it.
const PASTE_PAUSE: Duration = Duration::from_millis(80);
/// A key that has had no effect by now was not heard.
const REPEAT_TIME: Duration = Duration::from_millis(700);
const EDITOR_REPEAT_TIME: Duration = Duration::from_secs(3);
const EDITOR_TRIES: u32 = 3;
const PASTE_REPEAT_TIME: Duration = Duration::from_secs(6);
/// A command such as `/clear` goes on after its text has left the box, and can wipe what is typed next.
const COMMAND_STILL_TIME: Duration = Duration::from_millis(300);
const COMMAND_PATIENCE: Duration = Duration::from_secs(2);
const RAW_ENTER_TRIES: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(45);

pub struct Task {
    /// The request that is answered when this is done.
    pub request: Option<u64>,
    work: Work,
    began: Instant,
    /// When a key was last pressed, and how often in this stage.
    pressed: Option<Instant>,
    presses: u32,
}

enum Work {
    Typing { text: String, route: Route, is_raw: bool, stage: Stage },
    Keys(VecDeque<String>),
    Choosing(Choice),
}

struct Choice {
    question: Question,
    digit: u32,
    moved_from: Option<u32>,
    /// The cursor must be seen to move before Enter. A CLI takes keys in order, so that proves that the dialog is
    /// not one that it has closed and has yet to erase.
    needs_move: bool,
    /// A key was pressed again, so the cursor may move once more.
    has_repeated: bool,
    is_entered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Placing,
    /// With the time at which the text was first seen in the box.
    Placed(Option<Instant>),
    Entered,
}

type Progress = Poll<Result<(), String>>;

impl Task {
    /// Raw text goes wherever the keyboard's focus is, and nothing has to come of it.
    pub fn typing(request: Option<u64>, text: String, route: Route, is_raw: bool, now: Instant) -> Self {
        Self::new(request, Work::Typing { text, route, is_raw, stage: Stage::Placing }, now)
    }

    pub fn keys(request: u64, keys: Vec<String>, now: Instant) -> Self {
        Self::new(Some(request), Work::Keys(keys.into()), now)
    }

    pub fn choosing(request: Option<u64>, question: Question, digit: u32, now: Instant) -> Self {
        let choice = Choice {
            question,
            digit,
            moved_from: None,
            needs_move: false,
            has_repeated: false,
            is_entered: false,
        };
        Self::new(request, Work::Choosing(choice), now)
    }

    fn new(request: Option<u64>, work: Work, now: Instant) -> Self {
        Self { request, work, began: now, pressed: None, presses: 0 }
    }

    pub fn is_prompt(&self) -> bool {
        matches!(self.work, Work::Typing { is_raw: false, .. })
    }

    pub fn is_choice(&self) -> bool {
        matches!(self.work, Work::Choosing(_))
    }

    /// A choice that a client asked for, unlike one at start-up.
    pub fn is_answer(&self) -> bool {
        self.is_choice() && self.request.is_some()
    }

    pub fn has_begun_to_choose(&self) -> bool {
        self.is_choice() && self.presses > 0
    }

    pub fn require_move(&mut self) {
        if let Work::Choosing(choice) = &mut self.work {
            choice.needs_move = choice.question.options.len() > 1;
        }
    }

    pub fn has_chosen(&self) -> bool {
        matches!(self.work, Work::Choosing(Choice { is_entered: true, .. }))
    }

    /// Whether a prompt that the CLI takes now can be this one.
    pub fn has_pressed_enter(&self) -> bool {
        matches!(self.work, Work::Typing { stage: Stage::Entered, .. })
    }

    /// What the CLI's editor should leave in its file, if it was opened for this task.
    pub fn text_for_editor(&mut self, now: Instant) -> Option<String> {
        let Work::Typing { text, route: Route::Editor, stage, .. } = &mut self.work else { return None };
        (*stage, self.pressed, self.presses) = (Stage::Placed(None), Some(now), 0);
        Some(text.clone())
    }

    pub fn step(
        &mut self,
        view: &View,
        still: Duration,
        is_received: bool,
        now: Instant,
        actions: &mut Vec<Action>,
    ) -> Progress {
        if now - self.began > PATIENCE && !matches!(self.work, Work::Keys(_)) {
            return Poll::Ready(Err("the CLI did not take it; `dump` shows its screen".into()));
        }
        let waited = self.pressed.map_or(Duration::MAX, |pressed| now - pressed);
        let before = actions.len();
        let progress = match &mut self.work {
            Work::Keys(_) if waited < KEY_PAUSE => Poll::Pending,
            Work::Keys(keys) => match keys.pop_front() {
                Some(key) => act(actions, Action::Key(key)),
                None => Poll::Ready(Ok(())),
            },
            // A person's last keys, from before they were held back, need time to show on the screen.
            Work::Choosing(_) if self.request.is_some() && now - self.began < DIALOG_TIME => Poll::Pending,
            Work::Choosing(choice) => choice.step(view, waited, actions),
            Work::Typing { stage: Stage::Entered, .. } if is_received => Poll::Ready(Ok(())),
            Work::Typing { .. } => self.type_text(view, still.min(waited), waited, now, actions),
        };
        if actions.len() > before {
            (self.pressed, self.presses) = (Some(now), self.presses + 1);
        }
        progress
    }

    fn type_text(
        &mut self,
        view: &View,
        still: Duration,
        waited: Duration,
        now: Instant,
        actions: &mut Vec<Action>,
    ) -> Progress {
        let Work::Typing { text, route, is_raw, stage } = &mut self.work else { return Poll::Pending };
        let has_box = matches!(view.activity, Activity::Idle | Activity::Busy);
        match (*stage, *route) {
            (Stage::Placing, Route::Line) => {
                actions.extend([Action::Line(std::mem::take(text)), press("Enter")]);
                *stage = Stage::Entered;
                Poll::Pending
            }
            (_, Route::Line) => Poll::Ready(Ok(())),
            _ if !has_box && !*is_raw && *stage != Stage::Entered => Poll::Pending,
            (Stage::Placing, Route::Editor) if waited < EDITOR_REPEAT_TIME => Poll::Pending,
            (Stage::Placing, Route::Editor) if self.presses < EDITOR_TRIES => act(actions, press("C-g")),
            (Stage::Placing, Route::Paste { clear_key: Some(key) }) if view.has_draft => {
                // A second one, on an empty box, may mean exit.
                if waited > EDITOR_REPEAT_TIME {
                    clear(actions, key);
                }
                Poll::Pending
            }
            (Stage::Placing, _) => {
                (*stage, self.presses) = (Stage::Placed(None), 0);
                paste(actions, text, *is_raw)
            }
            // The first may yet arrive, so the box is cleared between the two.
            (Stage::Placed(None), Route::Paste { clear_key: Some(key) })
                if !view.has_draft && waited > PASTE_REPEAT_TIME && self.presses == 1 =>
            {
                clear(actions, key);
                paste(actions, text, *is_raw)
            }
            (Stage::Placed(None), _) => {
                if view.has_draft || (*is_raw && waited > REPEAT_TIME) {
                    *stage = Stage::Placed(Some(now));
                }
                Poll::Pending
            }
            (Stage::Placed(Some(seen)), Route::Paste { .. }) if now - seen < PASTE_PAUSE => Poll::Pending,
            (Stage::Placed(Some(_)), _) => {
                (*stage, self.presses) = (Stage::Entered, 0);
                act(actions, press("Enter"))
            }
            (Stage::Entered, _) if *is_raw && still < COMMAND_STILL_TIME && waited < COMMAND_PATIENCE => {
                Poll::Pending
            }
            (Stage::Entered, _) if !view.has_draft || (*is_raw && self.presses >= RAW_ENTER_TRIES) => {
                Poll::Ready(Ok(()))
            }
            (Stage::Entered, _) if waited > REPEAT_TIME => act(actions, press("Enter")),
            (Stage::Entered, _) => Poll::Pending,
        }
    }
}

impl Choice {
    fn step(&mut self, view: &View, waited: Duration, actions: &mut Vec<Action>) -> Progress {
        let selected = match &view.activity {
            Activity::Dialog(shown) if shown.is_same(&self.question) => shown.selected(),
            _ if self.is_entered => return Poll::Ready(Ok(())),
            Activity::Unknown => return Poll::Pending,
            _ => return Poll::Ready(Err(CHANGED.into())),
        };
        self.needs_move &= self.moved_from.is_none_or(|from| selected == Some(from));
        let is_there = selected == Some(self.digit) && !self.needs_move;
        match selected {
            // The same question again may be a new one, so it is asked anew and never answered twice.
            _ if self.is_entered && waited > REPEAT_TIME * 2 => Poll::Ready(Ok(())),
            _ if self.is_entered || (selected == self.moved_from && waited < REPEAT_TIME) => Poll::Pending,
            _ if is_there && self.has_repeated && waited < REPEAT_TIME * 2 => Poll::Pending,
            _ if is_there => {
                self.is_entered = true;
                act(actions, press("Enter"))
            }
            _ => {
                self.has_repeated |= selected.is_some() && selected == self.moved_from;
                self.moved_from = selected;
                let is_last = selected == self.question.options.last().map(|option| option.digit);
                act(actions, press(if selected > Some(self.digit) || is_last { "Up" } else { "Down" }))
            }
        }
    }
}

fn paste(actions: &mut Vec<Action>, text: &str, is_raw: bool) -> Progress {
    if is_raw || !text::may_be_dropped_file(text) {
        return act(actions, Action::Paste(text.into()));
    }
    // With one more word it is no path, and that word is then deleted.
    actions.push(Action::Paste(format!("{text}~")));
    act(actions, press("BSpace"))
}

fn clear(actions: &mut Vec<Action>, key: ClearKey) {
    // A screen that is half drawn can show a draft where there is none.
    actions.extend(key.may_exit.then(|| Action::Paste("x".into())));
    actions.push(press(key.name));
}

fn press(key: &str) -> Action {
    Action::Key(key.into())
}

fn act(actions: &mut Vec<Action>, action: Action) -> Progress {
    actions.push(action);
    Poll::Pending
}
