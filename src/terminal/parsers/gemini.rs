//! Gemini CLI. Its hooks can be set only in the user's settings, so text comes from its transcript, and
//! the end of a turn from its window title.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::invocation::{Invocation, StartContext};
use super::parser::{
    Activity, ClearKey, FileSystem, InputMethod, ParsedScreen, Parser, TranscriptLocation, Update,
};
use super::screen::{self, Screen};
use super::{dialog, text};
use crate::harness::json::{Text, part, text_of};
use crate::model::{Event, FailureKind};
use crate::terminal::protocol::{Ending, Tokens};

/// A message is written first without its tool calls, and at once again with them.
const TOOL_CALL_DELAY: Duration = Duration::from_millis(30);
/// After an empty message, Gemini may ask the model again.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The input box is drawn well before a prompt can be taken, or a resumed history is loaded. So start-up is over
/// when the transcript has been opened, and the screen is then still for this long.
const STARTED_AFTER: Duration = Duration::from_millis(500);
/// The same, if no transcript appears.
const SURELY_STARTED_AFTER: Duration = Duration::from_secs(8);
/// Ends every session id that a bridge chose, so that no terminal takes another's transcript for its own.
const ID_SUFFIX: &str = "c11b";

#[derive(Default)]
struct Gemini {
    projects: PathBuf,
    session: Option<String>,
    stage: Stage,
    typed: Option<String>,
    /// What has been reported in this turn, by id. Gemini writes a message again each time that it changes.
    reported: HashSet<(Part, String)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Starting,
    HasTranscript,
    /// With how long the screen had been still before the transcript appeared.
    Settling(Duration),
    Started,
}

#[derive(PartialEq, Eq, Hash)]
enum Part {
    Text,
    Call,
    Result,
}

pub fn start(context: &StartContext<'_>) -> Result<Invocation> {
    let spec = context.spec;
    let mut args = Vec::from_iter((!spec.has_option(&["--skip-trust"])).then(|| "--skip-trust".to_owned()));
    let (option, id) = match &spec.resume {
        Some(id) => ("--resume", id.clone()),
        None => ("--session-id", format!("{:.32}{ID_SUFFIX}", uuid::Uuid::new_v4().to_string())),
    };
    let session = (!spec.has_option(&["--resume", "-r", "--session-id", "--session-file"])).then_some(id);
    args.extend(session.iter().map(|id| format!("{option}={id}")).chain(spec.args.iter().cloned()));
    let home = spec.env.get("GEMINI_CLI_HOME").or(spec.env.get("HOME")).map_or(Path::new(""), Path::new);
    let resumes = session.is_some() && spec.resume.is_some();
    let parser = Gemini { projects: home.join(".gemini/tmp"), session, ..Gemini::default() };
    Ok(Invocation { parser: Box::new(parser), args, resumes, files: Vec::new() })
}

impl Parser for Gemini {
    fn parse_screen(&mut self, screen: &Screen, still: Duration) -> ParsedScreen {
        let lines = screen.drawn();
        if lines.last().is_some_and(|line| line.ends_with("Resuming session...")) {
            return ParsedScreen::default();
        }
        if let Some((margin, _)) = lines.last().and_then(|line| line.split_once('╰')) {
            let top = lines.iter().rposition(|line| line.starts_with(&format!("{margin}╭")));
            return dialog::parse(&lines[top.unwrap_or(0)..]);
        }
        let Some((rule, row)) = input_row(lines) else { return dialog::parse_unknown(screen, still) };
        self.stage = match self.stage {
            Stage::Starting if still >= SURELY_STARTED_AFTER => Stage::Started,
            Stage::HasTranscript => Stage::Settling(still),
            Stage::Settling(before) if still < before => Stage::Settling(Duration::ZERO),
            Stage::Settling(before) if still >= before * 2 + STARTED_AFTER => Stage::Started,
            stage => stage,
        };
        if self.stage != Stage::Started {
            return ParsedScreen::default();
        }
        let is_busy = screen.title.starts_with(['✦', '⏲'])
            || screen::contains(&lines[rule.saturating_sub(2)..rule], "esc to cancel");
        let first_line = &lines[row][2..];
        // A prompt is trimmed, so it never starts with these spaces.
        let has_draft =
            !first_line.starts_with("   Type your message") && screen.is_typed(first_line, row, 3);
        ParsedScreen { activity: if is_busy { Activity::Busy } else { Activity::Idle }, has_draft }
    }

    fn reply_text(&self, screen: &Screen, _: &Screen) -> String {
        let lines = screen.drawn();
        screen::last_reply(&lines[..input_row(lines).map_or(0, |(rule, _)| rule)], " > ", "✦ ")
    }

    fn escape_prompt(&mut self, text: &str, files: &dyn FileSystem) -> String {
        // Gemini attaches a file for any `@` that is followed by a part of the file's path.
        let paths = LazyCell::new(|| files.list().map(|paths| paths.join("\n").to_lowercase()));
        let is_mention = |before, after: &str| {
            let ends_path = |c: char| c.is_whitespace() || ",;!?()[]{}".contains(c);
            let path =
                after.split(ends_path).next().unwrap_or_default().trim_end_matches('.').trim_matches('"');
            let is_found = || paths.as_ref().is_none_or(|paths| paths.contains(&path.to_lowercase()));
            before != Some('@')
                && !path.is_empty()
                && (path.contains('*') || files.exists(path) || is_found())
        };
        let guard = if text::starts_with_command(text) { "\\" } else { "" };
        let typed = format!("{guard}{}", text::escape_mentions(text.trim(), is_mention));
        self.typed = Some(serde_json::Value::from(typed.as_str()).to_string());
        text::with_trailing_space(&typed)
    }

    fn input_method(&self) -> InputMethod {
        InputMethod::Paste { clear_key: Some(ClearKey { name: "C-c", may_exit: false }) }
    }

    /// `/clear` and `/resume` silently move to another file, which is then found by searching for the last prompt.
    fn transcript(&self, is_lost: bool) -> TranscriptLocation {
        TranscriptLocation::Search {
            root: self.projects.clone(),
            subdirectory: "chats",
            text: self.typed.clone().filter(|_| is_lost),
            suffix: self.session.as_ref().map(|id| format!("-{id:.8}.jsonl")),
        }
    }

    fn session_of(&self, first_line: &[u8]) -> Option<String> {
        let id = serde_json::from_slice::<Record<'_>>(first_line).ok()?.session_id?;
        (!id.ends_with(ID_SUFFIX) || self.session.as_ref().is_none_or(|own| *own == id)).then_some(id)
    }

    fn on_record(&mut self, line: &[u8], updates: &mut Vec<Update>) {
        let Ok(record) = serde_json::from_slice::<Record<'_>>(line) else { return };
        if self.stage == Stage::Starting {
            self.stage = Stage::HasTranscript;
        }
        let text = text_of(record.content);
        match record.kind {
            "user" if !text.is_empty() && !text.starts_with("<session_context>") => {
                updates.push(Update::Prompt(text))
            }
            "gemini" => self.on_message(record, text, updates),
            "info" if text == "Request cancelled." => {
                updates.push(Update::EndsIfIdle(Ending::Interrupted, Duration::ZERO))
            }
            "error" => {
                updates.push(Update::EndsIfIdle(Ending::failed(FailureKind::Provider, text), Duration::ZERO))
            }
            _ => {}
        }
    }

    fn on_turn_ended(&mut self) {
        self.reported.clear();
        self.typed = None;
    }
}

impl Gemini {
    fn on_message(&mut self, message: Record<'_>, text: String, updates: &mut Vec<Update>) {
        if message.tool_calls.is_empty() && self.reported.contains(&(Part::Text, message.id.clone())) {
            return;
        }
        let wait = if text.is_empty() { RETRY_DELAY } else { TOOL_CALL_DELAY };
        if self.reported.insert((Part::Text, message.id.clone())) {
            updates.push(Update::Event(Event::Text(text)));
            if let Some(Usage { input, output, cached }) = message.tokens {
                let (input, model) = (input.saturating_sub(cached), message.model);
                let tokens = Tokens { input, output, cache_read: cached, cache_create: 0, calls: 1, model };
                updates.push(Update::ModelCall { id: message.id, tokens });
            }
        }
        if message.tool_calls.is_empty() {
            updates.push(Update::EndsIfIdle(Ending::Done, wait));
        }
        for ToolCall { id, name, args, status, result } in message.tool_calls {
            if self.reported.insert((Part::Call, id.clone())) {
                updates.push(Update::Event(Event::ToolUse { id: id.clone(), name, input: args }));
            }
            if result.is_some() && self.reported.insert((Part::Result, id.clone())) {
                let responses = part::<Vec<ResultPart>>(result).into_iter().flatten();
                let texts = responses.filter_map(|part| Some(part.function_response?.response.output?.0));
                updates.push(Update::Event(Event::tool_result(id, texts.collect(), status != "success")));
            }
        }
    }
}

/// The rule above the input box, and the box's first row. A box in shell mode is not recognised, on purpose.
fn input_row(lines: &[String]) -> Option<(usize, usize)> {
    let row = lines.iter().rposition(|line| line.starts_with(" >") || line.starts_with(" *"))?;
    let rule = lines.iter().rposition(|line| screen::is_rule(line))?;
    (rule < row).then_some((rule, row))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record<'a> {
    session_id: Option<String>,
    id: String,
    #[serde(rename = "type")]
    kind: &'a str,
    content: Option<&'a RawValue>,
    tool_calls: Vec<ToolCall<'a>>,
    tokens: Option<Usage>,
    model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolCall<'a> {
    id: String,
    name: String,
    args: Option<Box<RawValue>>,
    status: String,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultPart {
    function_response: Option<FunctionResponse>,
}

#[derive(Deserialize)]
struct FunctionResponse {
    response: Response,
}

#[derive(Deserialize)]
struct Response {
    #[serde(alias = "error")]
    output: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    input: u64,
    output: u64,
    cached: u64,
}
