//! Turns Claude Code's hooks and transcript lines into updates.
//!
//! The transcript is the authority, but it is written about 100 ms late. So `Stop` ends a turn once the
//! transcript has caught up with the last message that it names.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::live_text::LiveText;
use crate::harness::ToolSet;
use crate::harness::claude::{self, Block};
use crate::harness::json::{Text, field, part, text_of};
use crate::harness::permission::Reason;
use crate::model::{Event, Failure};
use crate::terminal::parsers::parser::Update;
use crate::terminal::protocol::{Ending, Tokens};
use crate::worker::policy;

const TRANSCRIPT_TIMEOUT: Duration = Duration::from_secs(3);
/// The status line runs about 300 ms after `Stop`.
const STATUS_LINE_TIMEOUT: Duration = Duration::from_secs(1);
/// A smaller change in the context is not worth waiting for the status line.
const NOTABLE_TOKENS: u64 = 10_000;
const MAX_PENDING_PROMPTS: usize = 64;
const PROMPT_START_CHARS: usize = 200;
const ALLOW: &str =
    r#"{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}"#;
/// How the records of local commands start, which look like prompts but start no turn.
const NOT_PROMPTS: &[&str] = &["<command-", "<local-command-", "<bash-"];

#[derive(Default)]
pub struct TurnDecoder {
    pub transcript: Option<PathBuf>,
    /// The tools of an unattended turn. `None` where a person answers requests for permission.
    granted: Option<ToolSet>,
    /// The size of the context, according to the last model call and to the last status line.
    context_tokens: u64,
    shown_context_tokens: Option<u64>,
    turn: Option<Turn>,
    /// The start of each prompt that this CLI has been given, and that its transcript does not have yet.
    pending_prompts: VecDeque<String>,
    /// Identifies late pieces of live text in older versions, whose hooks have no `prompt_id`.
    past_turn_id: Option<String>,
    first_prompt: FirstPrompt,
}

/// Version 2.1.148 can record its first prompt after the answer. That record must not begin another turn.
#[derive(Default)]
enum FirstPrompt {
    #[default]
    NotSubmitted,
    Submitted(String),
    Answered(String),
    /// A prompt has been recorded, or a second one submitted.
    Past,
}

#[derive(Default)]
struct Turn {
    /// Separates this turn's pieces of live text from late pieces of the previous turn.
    prompt_id: Option<String>,
    /// The `turn_id` in those pieces.
    id: Option<String>,
    live_text: LiveText,
    is_recorded: bool,
    last_block: String,
    /// The last message, trimmed, once the `Stop` hook has given it.
    final_message: Option<String>,
    is_recorded_to_the_end: bool,
    /// An error or Escape ended the turn. Neither runs the `Stop` hook.
    is_cut_short: bool,
}

impl TurnDecoder {
    pub fn new(granted: Option<ToolSet>) -> Self {
        Self { granted, ..Self::default() }
    }

    /// Whether the hook allows a use of this tool. Otherwise Claude Code shows its dialog.
    pub fn allows(&self, tool: &str) -> bool {
        let Some(granted) = &self.granted else { return false };
        policy::allows(granted, &claude::classify_tool(tool.into(), granted), Reason::Escalation)
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// Notes that this CLI has been given `prompt`. It may record it much later, or never.
    pub fn expect_prompt(&mut self, prompt: &str) {
        self.pending_prompts.truncate(MAX_PENDING_PROMPTS - 1);
        let start = start_of(prompt);
        if !start.is_empty() {
            self.pending_prompts.push_front(start);
        }
    }

    pub fn end_turn(&mut self) {
        self.past_turn_id = self.turn.take().and_then(|turn| turn.id).or(self.past_turn_id.take());
    }

    pub fn on_hook(&mut self, payload: &[u8], updates: &mut Vec<Update>) -> &'static str {
        let Ok(hook) = serde_json::from_slice::<Hook>(payload) else { return "" };
        match hook.hook_event_name.as_str() {
            "PermissionRequest" if self.allows(&hook.tool_name) => return ALLOW,
            _ if hook.agent_id.is_some() => {}
            "SessionStart" => {
                self.transcript = hook.transcript_path;
                updates.extend(hook.session_id.map(Update::Session));
            }
            "UserPromptSubmit" => {
                self.expect_prompt(&hook.prompt.0);
                self.first_prompt = match self.first_prompt {
                    FirstPrompt::NotSubmitted if !hook.prompt.0.trim().is_empty() => {
                        FirstPrompt::Submitted(start_of(&hook.prompt.0))
                    }
                    _ => FirstPrompt::Past,
                };
                self.turn.get_or_insert_with(|| Turn { prompt_id: hook.prompt_id, ..Turn::default() });
                updates.push(Update::Submitted(hook.prompt.0));
            }
            "MessageDisplay" => {
                let is_late = hook.turn_id.is_some() && hook.turn_id == self.past_turn_id;
                let is_of_turn = |turn: &&mut Turn| match (&turn.prompt_id, &hook.prompt_id) {
                    _ if turn.is_caught_up() => false,
                    (Some(own), Some(named)) => own == named,
                    _ => !is_late,
                };
                if let Some(turn) = self.turn.as_mut().filter(|_| !is_late) {
                    turn.id.clone_from(&hook.turn_id);
                }
                if let Some(turn) = self.turn.as_mut().filter(is_of_turn) {
                    turn.live_text.add(&hook.message_id, hook.index, hook.delta.0);
                    updates.push(Update::Preview(turn.live_text.preview().into()));
                } else if self.turn.is_none() {
                    self.past_turn_id = hook.turn_id;
                }
            }
            "Stop" => {
                if let Some(turn) = &mut self.turn {
                    turn.final_message = Some(hook.last_assistant_message.unwrap_or_default().0);
                }
                self.check_for_end(updates);
            }
            // The status line, which has no event name.
            "" => {
                let Some(context) = hook.context_window else { return "" };
                self.shown_context_tokens = Some(context.total_input_tokens);
                updates.extend(context.remaining_percentage.map(|left| Update::ContextLeft(left as u8)));
                self.check_for_end(updates);
            }
            _ => {}
        }
        ""
    }

    pub fn on_record(&mut self, line: &[u8], updates: &mut Vec<Update>) {
        let Ok(record) = serde_json::from_slice::<Record<'_>>(line) else { return };
        if self.is_of_other_process(&record)
            || record.is_sidechain
            || record.is_meta
            || record.is_compact_summary
        {
            return;
        }
        match (record.kind, part::<Message<'_>>(record.message)) {
            ("user", Some(message)) => self.on_user(&message, record.prompt_id, updates),
            ("assistant", Some(message)) if record.is_api_error_message => {
                let (code, text) = (part::<String>(record.error), text_of(message.content));
                let retry_at =
                    part::<claude::RateLimit>(record.quota_limits).and_then(|limit| limit.lifts_at());
                let failure = Failure {
                    retry_at,
                    ..claude::failure_of(code.as_deref(), record.api_error_status, text)
                };
                self.cut_short(Ending::Failed(failure), updates);
            }
            ("assistant", Some(message)) if message.model.as_deref() != Some("<synthetic>") => {
                self.on_assistant(message, updates);
            }
            ("system", _) if record.subtype == "turn_duration" => {
                if let Some(turn) = self.turn.as_mut().filter(|turn| turn.is_recorded) {
                    turn.is_recorded_to_the_end = true;
                    turn.final_message.get_or_insert_default();
                    self.check_for_end(updates);
                }
            }
            _ => {}
        }
    }

    /// A `claude --resume` elsewhere appends to the same transcript, and its turn must not be taken for this CLI's.
    fn is_of_other_process(&self, record: &Record<'_>) -> bool {
        let is_pending_prompt = || {
            let text = text_of(field(record.message, "content"));
            record.kind == "user" && self.pending_prompts.iter().any(|start| text.contains(start))
        };
        // An unattended CLI has no background tasks, so it starts no turn without a prompt.
        self.turn.is_none()
            && (record.entrypoint.starts_with("sdk") || self.granted.is_some() && !is_pending_prompt())
    }

    fn on_user(&mut self, message: &Message<'_>, prompt_id: Option<String>, updates: &mut Vec<Update>) {
        let results = message.blocks().filter(|block| block.kind == "tool_result");
        updates.extend(results.filter_map(|block| block.tool_event()).map(Update::Event));
        let text = text_of(message.content);
        if text.starts_with("[Request interrupted by user") && part::<Text>(message.content).is_none() {
            self.cut_short(Ending::Interrupted, updates);
        } else if !text.is_empty() && !NOT_PROMPTS.iter().any(|start| text.starts_with(start)) {
            self.pending_prompts.retain(|start| !text.contains(start));
            let first_prompt = std::mem::replace(&mut self.first_prompt, FirstPrompt::Past);
            if matches!(first_prompt, FirstPrompt::Answered(start) if text.contains(&start)) {
                return;
            }
            if self.turn.as_ref().is_some_and(Turn::is_over) {
                self.end_turn();
            }
            let turn = self.turn.get_or_insert_default();
            (turn.is_recorded, turn.prompt_id) = (true, prompt_id);
            updates.push(Update::Prompt(text));
            self.check_for_end(updates);
        }
    }

    fn on_assistant(&mut self, message: Message<'_>, updates: &mut Vec<Update>) {
        if let FirstPrompt::Submitted(start) = &self.first_prompt {
            self.first_prompt = FirstPrompt::Answered(start.clone());
        }
        let turn = self.turn.get_or_insert_default();
        if turn.is_caught_up() {
            // A hook of the user's has told Claude Code to go on.
            turn.final_message = None;
        }
        (turn.is_recorded, turn.is_cut_short) = (true, false);
        for block in message.blocks() {
            match block.text.as_ref().filter(|_| block.kind == "text") {
                Some(Text(text)) => {
                    turn.live_text.record(text);
                    turn.last_block.clone_from(text);
                    updates.push(Update::Event(Event::Text(text.clone())));
                }
                None => updates.extend(block.tool_event().map(Update::Event)),
            }
        }
        updates.push(Update::Preview(turn.live_text.preview().into()));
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
        updates.push(Update::ModelCall { id: message.id, tokens });
        self.check_for_end(updates);
    }

    fn cut_short(&mut self, ending: Ending, updates: &mut Vec<Update>) {
        self.turn.iter_mut().for_each(|turn| turn.is_cut_short = true);
        updates.push(Update::EndsIfIdle(ending, Duration::ZERO));
    }

    fn check_for_end(&self, updates: &mut Vec<Update>) {
        let Some(turn @ Turn { final_message: Some(final_message), is_cut_short: false, .. }) = &self.turn
        else {
            return;
        };
        if !turn.is_recorded_to_the_end && !turn.is_caught_up() {
            if turn.live_text.preview().trim() != final_message {
                updates.push(Update::Preview(final_message.clone()));
            }
            return updates.push(Update::EndsIfIdle(Ending::Done, TRANSCRIPT_TIMEOUT));
        }
        updates.push(Update::Preview(String::new()));
        let is_stale = |shown: u64| self.context_tokens.abs_diff(shown) > NOTABLE_TOKENS;
        updates.push(match self.shown_context_tokens {
            Some(shown) if is_stale(shown) => Update::EndsIfIdle(Ending::Done, STATUS_LINE_TIMEOUT),
            _ if turn.is_recorded_to_the_end => Update::Ended(Ending::Done),
            _ => Update::EndsIfIdle(Ending::Done, Duration::ZERO),
        });
    }
}

fn start_of(prompt: &str) -> String {
    prompt.trim().chars().take(PROMPT_START_CHARS).collect()
}

impl Turn {
    fn is_over(&self) -> bool {
        self.is_recorded && (self.final_message.is_some() || self.is_cut_short)
    }

    fn is_caught_up(&self) -> bool {
        let last_block = self.last_block.trim();
        let is_last =
            |text: &String| text.is_empty() || (!last_block.is_empty() && text.ends_with(last_block));
        self.is_recorded && self.final_message.as_ref().is_some_and(is_last)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    hook_event_name: String,
    tool_name: String,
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
    entrypoint: &'a str,
    prompt_id: Option<String>,
    is_sidechain: bool,
    is_meta: bool,
    is_compact_summary: bool,
    is_api_error_message: bool,
    api_error_status: Option<u16>,
    quota_limits: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(default)]
    id: String,
    model: Option<String>,
    usage: Option<claude::Tokens>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    fn blocks(&self) -> impl Iterator<Item = Block<'a>> + use<'a> {
        part::<Vec<Block<'a>>>(self.content).into_iter().flatten()
    }
}
