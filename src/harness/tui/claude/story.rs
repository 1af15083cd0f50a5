//! What Claude Code's hooks and transcript say about a turn.
//!
//! The transcript is the authority, but it is written about 100 ms late. So `Stop` ends a turn once the
//! transcript has caught up with the last message that it names.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::displayed::Displayed;
use crate::harness::claude::output::{self, Block};
use crate::harness::json::{Text, part, text_of};
use crate::harness::tui::Signal;
use crate::turn::terminal::{Ending, Tokens};
use crate::turn::{Event, Failure};

const TRANSCRIPT_PATIENCE: Duration = Duration::from_secs(3);
/// The status line runs about 300 ms after `Stop`.
const STATUS_LINE_PATIENCE: Duration = Duration::from_secs(1);
/// A smaller change in the context is not worth waiting for the status line.
const NOTABLE_TOKENS: u64 = 10_000;
const ALLOW: &str =
    r#"{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}"#;
/// How the records of local commands start.
const NOT_PROMPTS: &[&str] = &["<command-", "<local-command-", "<bash-"];

#[derive(Default)]
pub struct Story {
    pub transcript: Option<PathBuf>,
    pub grants_permissions: bool,
    /// The size of the context, as the last call and the last status line had it.
    context_tokens: u64,
    shown_context_tokens: Option<u64>,
    turn: Option<Turn>,
    /// Tells late pieces in an older version, whose hooks name no prompt.
    past_turn_id: Option<String>,
}

#[derive(Default)]
struct Turn {
    /// Tells its pieces from late ones of the turn before.
    prompt_id: Option<String>,
    /// As its pieces have it.
    id: Option<String>,
    displayed: Displayed,
    is_recorded: bool,
    last_block: String,
    /// From `Stop` on: the last message, trimmed.
    last_words: Option<String>,
    is_recorded_to_the_end: bool,
    /// By an error or Escape, neither of which leads to `Stop`.
    is_cut_short: bool,
}

impl Story {
    pub fn new(grants_permissions: bool) -> Self {
        Self { grants_permissions, ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.turn.is_some()
    }

    pub fn close(&mut self) {
        self.past_turn_id = self.turn.take().and_then(|turn| turn.id).or(self.past_turn_id.take());
    }

    pub fn on_hook(&mut self, payload: &[u8], signals: &mut Vec<Signal>) -> &'static str {
        let Ok(hook) = serde_json::from_slice::<Hook>(payload) else { return "" };
        match hook.hook_event_name.as_str() {
            "PermissionRequest" if self.grants_permissions => return ALLOW,
            _ if hook.agent_id.is_some() => {}
            "SessionStart" => {
                self.transcript = hook.transcript_path;
                signals.extend(hook.session_id.map(Signal::Session));
            }
            "UserPromptSubmit" => {
                self.turn.get_or_insert_with(|| Turn { prompt_id: hook.prompt_id, ..Turn::default() });
                signals.push(Signal::Submitted(hook.prompt.0));
            }
            "MessageDisplay" => {
                let is_late = hook.turn_id.is_some() && hook.turn_id == self.past_turn_id;
                let is_its_turn = |turn: &&mut Turn| match (&turn.prompt_id, &hook.prompt_id) {
                    _ if turn.is_caught_up() => false,
                    (Some(own), Some(named)) => own == named,
                    _ => !is_late,
                };
                if let Some(turn) = self.turn.as_mut().filter(|_| !is_late) {
                    turn.id.clone_from(&hook.turn_id);
                }
                if let Some(turn) = self.turn.as_mut().filter(is_its_turn) {
                    turn.displayed.add(&hook.message_id, hook.index, hook.delta.0);
                    signals.push(Signal::Preview(turn.displayed.preview().into()));
                } else if self.turn.is_none() {
                    self.past_turn_id = hook.turn_id;
                }
            }
            "Stop" => {
                if let Some(turn) = &mut self.turn {
                    turn.last_words = Some(hook.last_assistant_message.unwrap_or_default().0);
                }
                self.conclude(signals);
            }
            // The status line, which has no event name.
            "" => {
                let Some(context) = hook.context_window else { return "" };
                self.shown_context_tokens = Some(context.total_input_tokens);
                signals.extend(context.remaining_percentage.map(|left| Signal::ContextLeft(left as u8)));
                self.conclude(signals);
            }
            _ => {}
        }
        ""
    }

    pub fn on_record(&mut self, line: &[u8], signals: &mut Vec<Signal>) {
        let Ok(record) = serde_json::from_slice::<Record<'_>>(line) else { return };
        if record.is_sidechain || record.is_meta || record.is_compact_summary {
            return;
        }
        match (record.kind, part::<Message<'_>>(record.message)) {
            ("user", Some(message)) => self.on_user(&message, record.prompt_id, signals),
            ("assistant", Some(message)) if record.is_api_error_message => {
                let kind =
                    output::failure_kind(part::<String>(record.error).as_deref(), record.api_error_status);
                let retry_at =
                    part::<output::RateLimit>(record.quota_limits).and_then(|limit| limit.lifts_at());
                let failure = Failure { retry_at, ..Failure::new(kind, text_of(message.content)) };
                self.cut_short(Ending::Failed(failure), signals);
            }
            ("assistant", Some(message)) if message.model.as_deref() != Some("<synthetic>") => {
                self.on_assistant(message, signals);
            }
            ("system", _) if record.subtype == "turn_duration" => {
                if let Some(turn) = self.turn.as_mut().filter(|turn| turn.is_recorded) {
                    turn.is_recorded_to_the_end = true;
                    turn.last_words.get_or_insert_default();
                    self.conclude(signals);
                }
            }
            _ => {}
        }
    }

    fn on_user(&mut self, message: &Message<'_>, prompt_id: Option<String>, signals: &mut Vec<Signal>) {
        let results = message.blocks().filter(|block| block.kind == "tool_result");
        signals.extend(results.filter_map(|block| block.tool_event()).map(Signal::Event));
        let text = text_of(message.content);
        if text.starts_with("[Request interrupted by user") && part::<Text>(message.content).is_none() {
            self.cut_short(Ending::Interrupted, signals);
        } else if !text.is_empty() && !NOT_PROMPTS.iter().any(|start| text.starts_with(start)) {
            if self
                .turn
                .as_ref()
                .is_some_and(|turn| turn.is_recorded && (turn.last_words.is_some() || turn.is_cut_short))
            {
                self.close();
            }
            let turn = self.turn.get_or_insert_default();
            (turn.is_recorded, turn.prompt_id) = (true, prompt_id);
            signals.push(Signal::Prompt(text));
            self.conclude(signals);
        }
    }

    fn on_assistant(&mut self, message: Message<'_>, signals: &mut Vec<Signal>) {
        let turn = self.turn.get_or_insert_default();
        if turn.is_caught_up() {
            // A hook of the user's has told it to go on.
            turn.last_words = None;
        }
        (turn.is_recorded, turn.is_cut_short) = (true, false);
        for block in message.blocks() {
            match block.text.as_ref().filter(|_| block.kind == "text") {
                Some(Text(text)) => {
                    turn.displayed.record(text);
                    turn.last_block.clone_from(text);
                    signals.push(Signal::Event(Event::Text(text.clone())));
                }
                None => signals.extend(block.tool_event().map(Signal::Event)),
            }
        }
        signals.push(Signal::Preview(turn.displayed.preview().into()));
        let usage = message.usage.unwrap_or_default();
        let tokens = Tokens {
            input: usage.input_tokens,
            output: usage.output_tokens,
            cache_read: usage.cache_read_input_tokens,
            cache_create: usage.cache_creation_input_tokens,
            calls: 1,
            model: message.model,
        };
        self.context_tokens = tokens.whole_input();
        signals.push(Signal::Call { id: message.id, tokens });
        self.conclude(signals);
    }

    fn cut_short(&mut self, ending: Ending, signals: &mut Vec<Signal>) {
        self.turn.iter_mut().for_each(|turn| turn.is_cut_short = true);
        signals.push(Signal::Closing(ending, Duration::ZERO));
    }

    fn conclude(&self, signals: &mut Vec<Signal>) {
        let Some(turn @ Turn { last_words: Some(last_words), is_cut_short: false, .. }) = &self.turn else {
            return;
        };
        if !turn.is_recorded_to_the_end && !turn.is_caught_up() {
            if turn.displayed.preview().trim() != last_words {
                signals.push(Signal::Preview(last_words.clone()));
            }
            return signals.push(Signal::Closing(Ending::Done, TRANSCRIPT_PATIENCE));
        }
        signals.push(Signal::Preview(String::new()));
        let is_stale = |shown: u64| self.context_tokens.abs_diff(shown) > NOTABLE_TOKENS;
        signals.push(match self.shown_context_tokens {
            Some(shown) if is_stale(shown) => Signal::Closing(Ending::Done, STATUS_LINE_PATIENCE),
            _ if turn.is_recorded_to_the_end => Signal::Ended(Ending::Done),
            _ => Signal::Closing(Ending::Done, Duration::ZERO),
        });
    }
}

impl Turn {
    fn is_caught_up(&self) -> bool {
        let last_block = self.last_block.trim();
        let is_last =
            |words: &String| words.is_empty() || (!last_block.is_empty() && words.ends_with(last_block));
        self.is_recorded && self.last_words.as_ref().is_some_and(is_last)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    hook_event_name: String,
    session_id: Option<String>,
    transcript_path: Option<PathBuf>,
    /// Set in the hooks of a sub-agent.
    agent_id: Option<String>,
    prompt_id: Option<String>,
    turn_id: Option<String>,
    prompt: Text,
    message_id: String,
    index: u64,
    delta: Text,
    last_assistant_message: Option<Text>,
    context_window: Option<ContextWindow>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContextWindow {
    total_input_tokens: u64,
    remaining_percentage: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    subtype: &'a str,
    prompt_id: Option<String>,
    is_sidechain: bool,
    is_meta: bool,
    is_compact_summary: bool,
    is_api_error_message: bool,
    api_error_status: Option<u16>,
    #[serde(borrow)]
    quota_limits: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(default)]
    id: String,
    model: Option<String>,
    usage: Option<output::Tokens>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    fn blocks(&self) -> impl Iterator<Item = Block<'a>> + use<'a> {
        part::<Vec<Block<'a>>>(self.content).into_iter().flatten()
    }
}
