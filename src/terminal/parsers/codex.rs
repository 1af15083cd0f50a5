//! Codex. Its hooks need the user's trust and miss failures, so everything comes from its rollout file.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::invocation::{Invocation, StartContext};
use super::parser::{
    Activity, ClearKey, FileSystem, InputMethod, ParsedScreen, Parser, TranscriptLocation, Update,
};
use super::screen::{self, InputBox, Screen};
use super::{dialog, text};
use crate::harness::Version;
use crate::harness::json::{Text, field, part, text_of};
use crate::model::{Event, FailureKind};
use crate::terminal::protocol::{Ending, Question, Tokens};

/// If Codex's status line is turned off, only a screen that is still for this long shows that it has started.
const STARTED_AFTER: Duration = Duration::from_secs(3);
/// Time for an error to be drawn, once the rollout has the end of its turn.
const ERROR_DELAY: Duration = Duration::from_millis(300);

/// The first version known to write errors to its rollout.
const RECORDS_ERRORS_SINCE: Version = Version(0, 145, 0);
const HEARS_ESCAPE_SINCE: Version = Version(0, 150, 0);
const SHARED_SERVER_SINCE: Version = Version(0, 156, 0);
/// In older versions, a `!` starts a shell line even after a space.
const LITERAL_BANG_SINCE: Version = Version(0, 177, 3);

#[derive(Default)]
struct Codex {
    records_errors: bool,
    takes_bang_as_text: bool,
    may_ignore_escape: bool,
    /// According to the rollout.
    is_in_turn: bool,
    has_started: bool,
    model: Option<String>,
    /// The session's total when a call was last counted. An aborted turn repeats that total.
    counted_tokens: u64,
}

pub fn start(context: &StartContext<'_>) -> Result<Invocation> {
    let spec = context.spec;
    let dir = serde_json::Value::from(spec.cwd.to_string_lossy());
    let mut args = vec!["-c".into(), format!(r#"projects={{{dir}={{trust_level="trusted"}}}}"#)];
    // Otherwise Codex installs and starts a shared server, which outlives the terminal.
    if !SHARED_SERVER_SINCE.is_after(context.version) && !spec.has_option(&["--no-daemon"]) {
        args.push("--no-daemon".into());
    }
    let resume = spec.resume.as_ref().filter(|_| !spec.has_option(&["resume", "fork"]));
    args.extend(resume.into_iter().flat_map(|id| ["resume".into(), id.clone()]));
    args.extend(spec.args.iter().cloned());
    // Where a wrong guess would run a command or hide a failure, a version that is not known counts as old.
    let surely_has = |first| context.version.is_some_and(|version| version >= first);
    let parser = Codex {
        records_errors: surely_has(RECORDS_ERRORS_SINCE),
        takes_bang_as_text: surely_has(LITERAL_BANG_SINCE),
        may_ignore_escape: !surely_has(HEARS_ESCAPE_SINCE),
        ..Codex::default()
    };
    Ok(Invocation { parser: Box::new(parser), args, resumes: resume.is_some(), files: Vec::new() })
}

/// Older versions draw no rules around the box.
fn input_box(screen: &Screen) -> Option<InputBox<'_>> {
    screen.bare_input_box('›').or_else(|| screen.input_box('›'))
}

impl Parser for Codex {
    fn parse_screen(&mut self, screen: &Screen, still: Duration) -> ParsedScreen {
        if dialog::ends_in_hint(screen) || screen.title.contains("Action Required") {
            let lines = screen.drawn();
            let cursor = lines.iter().rposition(|line| line.starts_with(['›', '>'])).unwrap_or(lines.len());
            let is_history = |line: &String| line.trim_start().starts_with(['›', '•', '▸', '■']);
            let top = lines[..cursor].iter().rposition(is_history).map_or(0, |row| row + 1);
            return dialog::parse(&lines[top..]);
        }
        let Some(input) = input_box(screen) else { return dialog::parse_unknown(screen, still) };
        // The box is drawn before it can be used; the status line comes after.
        let is_bare = screen.bare_input_box('›').is_some();
        let has_status_line = input.footer.len() > 1 || (is_bare && screen::contains(input.footer, " · "));
        self.has_started |= has_status_line || still >= STARTED_AFTER;
        let is_spinning = screen.title.starts_with(|c| ('\u{2800}'..='\u{28ff}').contains(&c));
        // A box with no rules has no footer that shows that text is streaming.
        let is_working =
            if is_bare { self.is_in_turn } else { screen::contains(input.footer, "esc to interrupt") };
        let activity = match is_spinning || is_working {
            _ if !self.has_started => Activity::Unknown,
            true => Activity::Busy,
            false => Activity::Idle,
        };
        ParsedScreen { activity, has_draft: input.has_draft }
    }

    fn reply_text(&self, screen: &Screen, _: &Screen) -> String {
        let above = input_box(screen).map_or(&[][..], |input| input.above);
        let is_progress =
            |line: &String| line.contains("esc to interrupt") || line.starts_with("  Worked for ");
        let lines = Vec::from_iter(above.iter().filter(|line| !is_progress(line)).cloned());
        screen::last_reply(&lines, "› ", "• ")
    }

    fn escape_prompt(&mut self, text: &str, _: &dyn FileSystem) -> String {
        // After a space, `/` and `!` are text. Codex trims the space.
        if !self.takes_bang_as_text && text::visible(text).trim_start().starts_with('!') {
            return text::with_trailing_space(&format!(" \\{}", text.trim_start()));
        }
        text::with_trailing_space(&format!(" {text}"))
    }

    fn input_method(&self) -> InputMethod {
        InputMethod::Paste { clear_key: Some(ClearKey { name: "C-c", may_exit: true }) }
    }

    /// Up to 0.149, Codex ignores Escape while text streams. Ctrl-C comes second, since it makes an idle Codex exit.
    fn interrupt_key(&self, tries: u32) -> &'static str {
        if tries > 0 && self.may_ignore_escape && self.is_in_turn { "C-c" } else { "Escape" }
    }

    fn auto_answer(&self, question: &Question) -> Option<&'static str> {
        [("Trust this folder?", "Trust"), ("Do you trust the contents of this directory?", "Yes")]
            .into_iter()
            .find_map(|(asked, answer)| question.text.contains(asked).then_some(answer))
    }

    fn transcript(&self, _: bool) -> TranscriptLocation {
        TranscriptLocation::HeldOpen("rollout-")
    }

    fn session_of(&self, first_line: &[u8]) -> Option<String> {
        let header = serde_json::from_slice::<Record<'_>>(first_line).ok()?.payload;
        // A sub-agent's source is an object.
        part::<String>(header.source).and(header.id)
    }

    fn on_record(&mut self, line: &[u8], updates: &mut Vec<Update>) {
        let Ok(Record { kind, payload }) = serde_json::from_slice(line) else { return };
        let call_id = payload.call_id.unwrap_or_default();
        let text_block = |content| Update::Event(Event::Text(text_of(content)));
        match (kind, payload.kind) {
            ("turn_context", _) => self.model = payload.model,
            ("event_msg", "task_started") => self.is_in_turn = true,
            // Older versions write these two in place of items.
            ("event_msg", "user_message") => updates.push(Update::Prompt(text_of(payload.message))),
            ("event_msg", "agent_message") => updates.push(text_block(payload.message)),
            ("event_msg", "item_completed") => match part(payload.item) {
                Some(Item { kind: "UserMessage", content }) => updates.push(Update::Prompt(text_of(content))),
                Some(Item { kind: "AgentMessage", content }) => updates.push(text_block(content)),
                _ => {}
            },
            ("response_item", "function_call" | "custom_tool_call") => {
                // A function's arguments are JSON in a string; a custom tool's input is free text.
                let arguments =
                    part(payload.arguments).and_then(|json: Text| RawValue::from_string(json.0).ok());
                let input = arguments.or(payload.input.map(RawValue::to_owned));
                let name = payload.name.unwrap_or_default();
                updates.push(Update::Event(Event::ToolUse { id: call_id, name, input }));
            }
            ("response_item", "function_call_output" | "custom_tool_call_output") => {
                updates.push(Update::Event(Event::tool_result(call_id, text_of(payload.output), false)));
            }
            ("event_msg", "token_count") => self.count_call(part(payload.info), updates),
            ("event_msg", "turn_aborted") => {
                self.is_in_turn = false;
                updates.push(Update::Ended(Ending::Interrupted));
            }
            ("event_msg", "task_complete") => {
                self.is_in_turn = false;
                let failed = |message: String| Ending::failed(FailureKind::Provider, message);
                updates.push(match field(payload.error, "message") {
                    Some(Text(message)) => Update::Ended(failed(message)),
                    None if self.records_errors || payload.last_agent_message.is_some() => {
                        Update::Ended(Ending::Done)
                    }
                    // The missing message is the only trace of an error.
                    None => Update::EndsIfIdle(failed("the turn ended with no reply".into()), ERROR_DELAY),
                });
            }
            _ => {}
        }
    }

    fn error_text(&self, screen: &Screen) -> Option<String> {
        let above = input_box(screen).filter(|_| !self.records_errors)?.above;
        let lines = &above[above.iter().rposition(|line| line.starts_with(['›', '■']))?..];
        // The error's lines are wrapped with no indent.
        let paragraph = lines.iter().map(|line| line.trim()).take_while(|line| !line.is_empty());
        Vec::from_iter(paragraph).join(" ").strip_prefix("■ ").map(String::from)
    }

    fn on_turn_ended(&mut self) {
        self.is_in_turn = false;
    }
}

impl Codex {
    fn count_call(&mut self, info: Option<TokenInfo>, updates: &mut Vec<Update>) {
        let Some(TokenInfo { total_token_usage: total, last_token_usage: last, model_context_window }) = info
        else {
            return;
        };
        if std::mem::replace(&mut self.counted_tokens, total.total_tokens) == total.total_tokens {
            return;
        }
        let tokens = Tokens {
            input: last.input_tokens.saturating_sub(last.cached_input_tokens),
            output: last.output_tokens,
            cache_read: last.cached_input_tokens,
            cache_create: last.cache_write_input_tokens,
            calls: 1,
            model: self.model.clone(),
        };
        updates.push(Update::ModelCall { id: total.total_tokens.to_string(), tokens });
        let used =
            model_context_window.and_then(|window| last.total_tokens.saturating_mul(100).checked_div(window));
        updates.extend(used.map(|used| Update::ContextLeft(100 - used.min(100) as u8)));
    }
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    payload: Payload<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    id: Option<String>,
    model: Option<String>,
    name: Option<String>,
    call_id: Option<String>,
    source: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    last_agent_message: Option<&'a RawValue>,
    item: Option<&'a RawValue>,
    arguments: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    info: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct TokenInfo {
    total_token_usage: Usage,
    last_token_usage: Usage,
    model_context_window: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_input_tokens: u64,
    output_tokens: u64,
    total_tokens: u64,
}
