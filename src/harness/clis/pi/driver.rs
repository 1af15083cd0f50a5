//! The driver for pi's RPC mode.

use std::collections::BTreeSet;

use serde_json::json;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::output::{Call, Line, Message, Prompt, State};
use super::since;
use crate::harness::description::settings_of;
use crate::harness::json::{Text, field, part, text_of};
use crate::harness::shared::errors::{contains_any, failure_of_status, leading_status};
use crate::harness::shared::functions::{OpenCalls, mcp};
use crate::harness::shared::prompt;
use crate::harness::shared::text_dedup::TextDedup;
use crate::harness::{Driver, Exit, StartContext, Step};
use crate::model::{self, Event, Failure, FailureKind, Finish, Part, Turn, Usage};

/// The title of the dialog by which `functions.js` asks for a result.
pub const CALL_DIALOG: &str = "cli-bridge: call";

/// The id of the `get_state` request that checks whether a turn has really ended.
const IS_OVER: &str = "is-over";

#[derive(Default)]
pub struct Pi {
    /// Whether pi sends `agent_settled`. An older version has to be asked whether a turn is over.
    reports_settled: bool,
    must_resume: bool,
    request_servers: BTreeSet<String>,
    functions: Vec<String>,
    /// The model, effort and system prompt, which are fixed on the command line.
    settings: Turn,
    /// `None` until pi has answered `get_state`.
    state: Option<State>,
    has_started: bool,
    turn: Option<ActiveTurn>,
}

#[derive(Default)]
struct ActiveTurn {
    unsent: Option<Vec<Part>>,
    unanswered_prompt: Option<String>,
    interrupted: bool,
    has_run: bool,
    may_be_over: bool,
    dedup: TextDedup,
    /// Each holds the id of the dialog that asks for its result.
    calls: OpenCalls<Box<RawValue>>,
    usage: Option<Usage>,
    /// How the last call of the model ended.
    ending: Option<Result<Finish, Failure>>,
}

impl Driver for Pi {
    fn can_take(&self, turn: &Turn) -> bool {
        self.state.is_some() && self.settings == settings_of(turn)
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        let unsent = Some(prompt::without_commands(prompt::flatten(None, &turn.messages)));
        let unanswered_prompt = turn.unanswered_prompt.clone();
        self.turn = Some(ActiveTurn { unsent, unanswered_prompt, ..ActiveTurn::default() });
        match self.state {
            None => steps.push(Step::write(&json!({ "type": "get_state" }))),
            Some(_) => self.send_prompt(steps),
        }
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        match &mut self.turn {
            Some(turn) if turn.unsent.is_none() => {
                turn.interrupted = true;
                steps.push(abort());
            }
            _ => self.end(Step::Interrupted, steps),
        }
    }

    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        let Ok(line) = serde_json::from_slice::<Line<'_>>(line) else { return };
        match (line.kind, &mut self.turn) {
            ("response", _) => self.on_response(&line, steps),
            ("extension_ui_request", _) => self.on_extension(&line, steps),
            ("agent_start", Some(turn)) => {
                // pi's MCP servers are up by now, and no tool has run.
                steps.extend((!self.has_started).then_some(Step::StartupFinished));
                self.has_started = true;
                (turn.has_run, turn.may_be_over) = (true, false);
                steps.extend(turn.interrupted.then(abort));
            }
            ("agent_settled", _) => self.on_settled(steps),
            // pi may still compact the conversation and go on.
            ("agent_end" | "compaction_end" | "auto_retry_end", Some(turn)) if !self.reports_settled => {
                turn.may_be_over = turn.has_run && !line.will_retry && !line.success;
                let request = json!({ "type": "get_state", "id": IS_OVER });
                steps.extend(turn.may_be_over.then(|| Step::write(&request)));
            }
            (_, Some(turn)) if turn.unsent.is_none() => turn.read(line, &self.functions, steps),
            _ => {}
        }
    }

    fn steer(&mut self, text: String, steps: &mut Vec<Step>) {
        if let Some(turn) = &mut self.turn {
            turn.calls.holds_results = true;
            let (text, _) = prompt::text_and_images(prompt::without_commands(vec![Part::Text(text)]));
            steps.push(Step::write(&json!({ "type": "steer", "message": text })));
        }
    }

    fn reply(&mut self, result: model::Message, steps: &mut Vec<Step>) {
        if let Some(turn) = &mut self.turn {
            turn.calls.reply(result);
            turn.advance_calls(steps);
        }
    }

    fn on_exit(&mut self, exit: &Exit, steps: &mut Vec<Step>) {
        if let Some(error_text) = exit.stderr_tail.lines().find(|line| line.contains("Error: Model \"")) {
            self.end(Step::failed(FailureKind::UnknownModel, error_text), steps);
        }
        let not_found = ["No session found matching", "Session found in different project"];
        if contains_any(&exit.stderr_tail, &not_found) && self.must_resume && self.state.is_none() {
            self.end(Step::SessionLost, steps);
        }
    }
}

impl Pi {
    pub fn new(start: &StartContext<'_>) -> Self {
        Self {
            reports_settled: !start.launch.is_before(since::AGENT_SETTLED),
            must_resume: start.resume.is_some(),
            request_servers: start.launch.tools.mcp.keys().cloned().collect(),
            functions: start.launch.tools.functions.iter().map(|function| function.name.clone()).collect(),
            settings: settings_of(start.turn),
            ..Self::default()
        }
    }

    fn on_settled(&mut self, steps: &mut Vec<Step>) {
        let Some(turn) = self.turn.as_mut().filter(|turn| turn.unsent.is_none()) else { return };
        let last = match turn.ending.take() {
            _ if turn.interrupted => Step::Interrupted,
            Some(Ok(finish)) => Step::Done { finish, usage: turn.usage.take() },
            Some(Err(failure)) => Step::Failed(failure),
            None => Step::failed(FailureKind::Provider, "it ended the turn without calling the model"),
        };
        self.end(last, steps);
    }

    fn on_response(&mut self, line: &Line<'_>, steps: &mut Vec<Step>) {
        match (line.command, part::<Text>(line.error)) {
            (Some("get_state"), None) if part(line.id) == Some(IS_OVER) => {
                let is_idle =
                    part::<State>(line.data).is_some_and(|state| !state.is_streaming && !state.is_compacting);
                if is_idle && self.turn.as_ref().is_some_and(|turn| turn.may_be_over) {
                    self.on_settled(steps);
                }
            }
            (Some("get_state"), None) => {
                let state = self.state.insert(part(line.data).unwrap_or_default());
                // For an unknown id, pi starts an empty session.
                match self.must_resume && state.message_count == 0 {
                    true => self.end(Step::SessionLost, steps),
                    false => self.send_prompt(steps),
                }
            }
            (Some("get_fork_messages"), None) => {
                let unanswered = self.turn.as_mut().and_then(|turn| turn.unanswered_prompt.take());
                let last = field::<Vec<Prompt>>(line.data, "messages").unwrap_or_default().pop();
                // If the ids differ, pi never recorded the prompt, or a person has continued the session.
                match last.filter(|last| Some(prompt_id(&last.text.0)) == unanswered) {
                    Some(last) => {
                        steps.push(Step::write(&json!({ "type": "fork", "entryId": last.entry_id })))
                    }
                    None => self.send_prompt(steps),
                }
            }
            // The fork is a session with another id.
            (Some("fork"), None) => steps.push(Step::write(&json!({ "type": "get_state" }))),
            (Some("get_fork_messages" | "fork"), Some(_)) => self.end(Step::SessionLost, steps),
            (Some("steer"), None) => {
                if let Some(turn) = &mut self.turn {
                    turn.calls.holds_results = false;
                    turn.advance_calls(steps);
                }
            }
            (Some("get_state" | "prompt" | "steer"), Some(Text(error))) => {
                let kind = if error.starts_with("No API key") {
                    FailureKind::NotLoggedIn
                } else {
                    FailureKind::Crashed
                };
                self.end(Step::failed(kind, error.lines().next().unwrap_or_default()), steps);
            }
            _ => {}
        }
    }

    fn send_prompt(&mut self, steps: &mut Vec<Step>) {
        if self.turn.as_ref().is_some_and(|turn| turn.unanswered_prompt.is_some()) {
            return steps.push(Step::write(&json!({ "type": "get_fork_messages" })));
        }
        let Some(parts) = self.turn.as_mut().and_then(|turn| turn.unsent.take()) else { return };
        let (text, images) = prompt::text_and_images(parts);
        // pi would silently send the model a placeholder in place of each image.
        if let Some(model) = self.state.as_ref().and_then(|state| state.model.as_ref())
            && !images.is_empty()
            && !model.input.iter().any(|kind| kind == "image")
        {
            let message = format!("the model {} takes no images", model.id);
            return self.end(Step::failed(FailureKind::InvalidRequest, message), steps);
        }
        let image = |(media_type, data)| json!({ "type": "image", "mimeType": media_type, "data": data });
        let images = Vec::from_iter(images.into_iter().map(image));
        steps.extend(self.state.as_ref().and_then(|state| state.session_id.clone()).map(Step::Session));
        steps.push(Step::write(&json!({ "type": "prompt", "message": text, "images": images })));
    }

    fn on_extension(&mut self, line: &Line<'_>, steps: &mut Vec<Step>) {
        if let (Some(Text(title)), Some(Text(asked)), Some(id)) = (&line.title, &line.placeholder, line.id)
            && title == CALL_DIALOG
            && let Ok(call) = serde_json::from_str::<Call<'_>>(asked)
            && let Some(turn) = self.turn.as_mut().filter(|turn| !turn.interrupted)
        {
            turn.calls.request(Some(&call.id), &call.name, call.arguments, id.to_owned());
            return turn.advance_calls(steps);
        }
        match (line.method, part::<Text>(line.message)) {
            (Some("select" | "confirm" | "input" | "editor"), _) => {
                let response = json!({ "type": "extension_ui_response", "id": line.id, "cancelled": true });
                steps.push(Step::write(&response));
            }
            (Some("notify"), Some(Text(notice))) => {
                let errors = notice.strip_prefix("MCP servers need attention:").unwrap_or_default().lines();
                let mut errors = errors.filter_map(|error| error.trim().split_once(": "));
                // A server of the user's that is down does not fail the turn.
                if let Some((name, why)) = errors.find(|(name, _)| self.request_servers.contains(*name)) {
                    self.end(Step::mcp_failed(name, why), steps);
                }
            }
            _ => {}
        }
    }

    fn end(&mut self, last: Step, steps: &mut Vec<Step>) {
        steps.extend(self.turn.take().map(|_| last));
    }
}

impl ActiveTurn {
    fn read(&mut self, line: Line<'_>, functions: &[String], steps: &mut Vec<Step>) {
        let event = match line.kind {
            "message_update" => line.assistant_message_event.and_then(|event| match event.kind.as_str() {
                "text_delta" => Some(Event::Text(event.delta?.0)),
                "thinking_delta" => Some(Event::Reasoning(event.delta?.0)),
                _ => None,
            }),
            "tool_execution_start" if functions.contains(&line.tool_name) => None,
            "tool_execution_end" if self.calls.close(&line.tool_call_id) => None,
            "tool_execution_start" => {
                Some(Event::ToolUse { id: line.tool_call_id, name: line.tool_name, input: line.args })
            }
            "tool_execution_end" => {
                let output = text_of(part::<Message<'_>>(line.result).and_then(|result| result.content));
                Some(Event::tool_result(line.tool_call_id, output, line.is_error))
            }
            "message_end" => match part::<Message<'_>>(line.message) {
                Some(Message { role: Some("user"), content, .. }) => {
                    return steps.push(Step::PromptRecorded(prompt_id(&text_of(content))));
                }
                Some(message @ Message { role: Some("assistant"), .. }) => {
                    return self.on_call_ended(message, functions, steps);
                }
                _ => None,
            },
            "auto_retry_start" => return steps.push(Step::Retrying(failure(line.error_message))),
            _ => None,
        };
        event.into_iter().for_each(|event| self.dedup.push(0, event, steps));
    }

    fn advance_calls(&mut self, steps: &mut Vec<Step>) {
        for (id, result) in self.calls.take_results() {
            let value = mcp::tool_result(result).to_string();
            steps.push(Step::write(&json!({ "type": "extension_ui_response", "id": id, "value": value })));
        }
        steps.extend(self.calls.take_batch(self.usage.as_ref()));
    }

    fn on_call_ended(&mut self, message: Message<'_>, functions: &[String], steps: &mut Vec<Step>) {
        message.usage.as_ref().inspect(|tokens| self.usage.get_or_insert_default().add(&tokens.usage()));
        steps.extend(self.usage.clone().map(Step::Usage));
        let Some(finish) = message.finish() else {
            self.ending = Some(Err(failure(message.error_message)));
            return self.dedup.drop_message();
        };
        let blocks = part::<Vec<Call<'_>>>(message.content).unwrap_or_default();
        let calls = Vec::from_iter(blocks.iter().filter(|call| functions.contains(&call.name)));
        calls.iter().for_each(|call| self.calls.announce(&call.id, &call.name, call.arguments));
        self.ending = Some(Ok(finish));
        self.dedup.end_message().into_iter().for_each(|event| self.dedup.push(0, event, steps));
        // pi ends its turn at a cut text, but goes on after a cut call.
        if finish == Finish::Length && !calls.is_empty() {
            self.calls.refuse(|_| true);
            steps.push(Step::CutShort(finish));
        }
    }
}

/// pi's events give a prompt no id, so a hash of the text stands for one.
fn prompt_id(text: &str) -> String {
    hex::encode(Sha256::digest(text.trim()))
}

fn failure(message: Option<Text>) -> Failure {
    let Text(message) = message.unwrap_or_default();
    // Some of pi's providers begin with `OpenAI API error (429):`.
    let status = leading_status(message.split_once(" API error (").map_or(&message, |(_, rest)| rest));
    failure_of_status(leading_status(&message).or(status), message)
}

fn abort() -> Step {
    Step::write(&json!({ "type": "abort" }))
}
