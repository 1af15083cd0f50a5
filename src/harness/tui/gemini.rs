//! Gemini CLI. Its hooks can be set only in the user's settings, so text comes from its transcript, and
//! the end of a turn from its window title.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Activity, ClearKey, Files, Invocation, Parser, Route, Screen, Signal, Start, View, Whereabouts, dialog,
    screen, text,
};
use crate::harness::json::{Text, part, text_of};
use crate::turn::terminal::{Ending, Tokens};
use crate::turn::{Event, Failure, FailureKind};

/// A message is written first without its tool calls, and at once again with them.
const TOOL_CALL_TIME: Duration = Duration::from_millis(30);
/// After an empty message it may ask the model again.
const RETRY_TIME: Duration = Duration::from_secs(1);
/// The input box is drawn well before a prompt can be taken, or a resumed history is loaded. So start-up is
/// over when the transcript has been opened and the screen then rests for the first of these times; with no
/// sign of a transcript, for the second.
const STARTED_TIME: Duration = Duration::from_millis(500);
const SURELY_STARTED_TIME: Duration = Duration::from_secs(8);
/// Ends every session id that a bridge chose, so that no terminal takes another's transcript for its own.
const ID_MARK: &str = "c11b";

struct Gemini {
    projects: PathBuf,
    session: Option<String>,
    stage: Stage,
    typed: Option<String>,
    /// What has been told of this turn. A message is written again each time that it changes.
    told: HashSet<(Told, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Starting,
    HasTranscript,
    /// With how long the screen had been still before the transcript appeared.
    Settling(Duration),
    Started,
}

#[derive(PartialEq, Eq, Hash)]
enum Told {
    Text,
    Call,
    Result,
}

pub fn start(start: &Start<'_>) -> Result<Invocation, String> {
    let spec = start.spec;
    let mut args = Vec::from_iter((!spec.has_option(&["--skip-trust"])).then(|| "--skip-trust".to_owned()));
    let (option, id) = match &spec.resume {
        Some(id) => ("--resume", id.clone()),
        None => ("--session-id", format!("{:.32}{ID_MARK}", uuid::Uuid::new_v4().to_string())),
    };
    let session = (!spec.has_option(&["--resume", "-r", "--session-id", "--session-file"])).then_some(id);
    args.extend(session.iter().map(|id| format!("{option}={id}")).chain(spec.args.iter().cloned()));
    let home = spec.env.get("GEMINI_CLI_HOME").or(spec.env.get("HOME")).map_or(Path::new(""), Path::new);
    let resumes = session.is_some() && spec.resume.is_some();
    let parser = Gemini {
        projects: home.join(".gemini/tmp"),
        session,
        stage: Stage::Starting,
        typed: None,
        told: HashSet::new(),
    };
    Ok(Invocation { parser: Box::new(parser), args, resumes, files: Vec::new() })
}

impl Parser for Gemini {
    fn view(&mut self, screen: &Screen, still: Duration) -> View {
        let lines = screen.drawn();
        if lines.last().is_some_and(|line| line.ends_with("Resuming session...")) {
            return View::default();
        }
        if let Some((margin, _)) = lines.last().and_then(|line| line.split_once('╰')) {
            let top = lines.iter().rposition(|line| line.starts_with(&format!("{margin}╭")));
            return dialog::view(&lines[top.unwrap_or(0)..]);
        }
        let Some((rule, row)) = input_row(lines) else { return dialog::view_of_strange(screen, still) };
        self.stage = match self.stage {
            Stage::Starting if still >= SURELY_STARTED_TIME => Stage::Started,
            Stage::HasTranscript => Stage::Settling(still),
            Stage::Settling(before) if still < before => Stage::Settling(Duration::ZERO),
            Stage::Settling(before) if still >= before * 2 + STARTED_TIME => Stage::Started,
            stage => stage,
        };
        if self.stage != Stage::Started {
            return View::default();
        }
        let is_busy = screen.title.starts_with(['✦', '⏲'])
            || screen::contains(&lines[rule.saturating_sub(2)..rule], "esc to cancel");
        let first_line = &lines[row][2..];
        // A prompt is trimmed, so it never starts with these spaces.
        let has_draft =
            !first_line.starts_with("   Type your message") && screen.is_typed(first_line, row, 3);
        View { activity: if is_busy { Activity::Busy } else { Activity::Idle }, has_draft }
    }

    fn reply_on(&self, screen: &Screen, _: &Screen) -> String {
        let lines = screen.drawn();
        screen::last_reply(&lines[..input_row(lines).map_or(0, |(rule, _)| rule)], " > ", "✦ ")
    }

    fn prepare(&mut self, text: &str, files: &dyn Files) -> String {
        // It attaches a file for any `@` that is followed by a part of the file's path.
        let paths = LazyCell::new(|| files.all().map(|paths| paths.join("\n").to_lowercase()));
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
        text::submittable(&typed)
    }

    fn route(&self) -> Route {
        Route::Paste { clear_key: Some(ClearKey { name: "C-c", may_exit: false }) }
    }

    /// `/clear` and `/resume` move to another file without a word, so then it is found by what was typed.
    fn transcript(&self, is_lost: bool) -> Whereabouts {
        Whereabouts::Among {
            root: self.projects.clone(),
            subdirectory: "chats",
            text: self.typed.clone().filter(|_| is_lost),
            suffix: self.session.as_ref().map(|id| format!("-{id:.8}.jsonl")),
        }
    }

    fn session_of(&self, first_line: &[u8]) -> Option<String> {
        let id = serde_json::from_slice::<Record<'_>>(first_line).ok()?.session_id?;
        (!id.ends_with(ID_MARK) || self.session.as_ref().is_none_or(|own| *own == id)).then_some(id)
    }

    fn on_record(&mut self, line: &[u8], signals: &mut Vec<Signal>) {
        let Ok(record) = serde_json::from_slice::<Record<'_>>(line) else { return };
        if self.stage == Stage::Starting {
            self.stage = Stage::HasTranscript;
        }
        let text = text_of(record.content);
        match record.kind {
            "user" if !text.is_empty() && !text.starts_with("<session_context>") => {
                signals.push(Signal::Prompt(text))
            }
            "gemini" => self.on_message(record, text, signals),
            "info" if text == "Request cancelled." => {
                signals.push(Signal::Closing(Ending::Interrupted, Duration::ZERO))
            }
            "error" => {
                let failure = Failure::new(FailureKind::Provider, text);
                signals.push(Signal::Closing(Ending::Failed(failure), Duration::ZERO));
            }
            _ => {}
        }
    }

    fn on_turn_ended(&mut self) {
        self.told.clear();
        self.typed = None;
    }
}

impl Gemini {
    fn on_message(&mut self, message: Record<'_>, text: String, signals: &mut Vec<Signal>) {
        if message.tool_calls.is_empty() && self.told.contains(&(Told::Text, message.id.clone())) {
            return;
        }
        let wait = if text.is_empty() { RETRY_TIME } else { TOOL_CALL_TIME };
        if self.told.insert((Told::Text, message.id.clone())) {
            signals.push(Signal::Event(Event::Text(text)));
            if let Some(Usage { input, output, cached }) = message.tokens {
                let (input, model) = (input.saturating_sub(cached), message.model);
                let tokens = Tokens { input, output, cache_read: cached, cache_create: 0, calls: 1, model };
                signals.push(Signal::Call { id: message.id, tokens });
            }
        }
        if message.tool_calls.is_empty() {
            signals.push(Signal::Closing(Ending::Done, wait));
        }
        for ToolCall { id, name, args, status, result } in message.tool_calls {
            if self.told.insert((Told::Call, id.clone())) {
                signals.push(Signal::Event(Event::ToolUse { id: id.clone(), name, input: args }));
            }
            if result.is_some() && self.told.insert((Told::Result, id.clone())) {
                let responses = part::<Vec<ResultPart>>(result).into_iter().flatten();
                let texts = responses.filter_map(|part| Some(part.function_response?.response.output?.0));
                signals.push(Signal::Event(Event::tool_result(id, texts.collect(), status != "success")));
            }
        }
    }
}

/// The rule above the input box, and the box's first row. In shell mode there is none, on purpose.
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
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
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
