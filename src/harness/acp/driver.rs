use std::path::PathBuf;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::output::{
    Capabilities, Envelope, Initialized, ModelSwitch, Notification, Opened, Prompted, Update,
};
use super::tools::{Tools, Trespass};
use super::{content_block, prompt_parts};
use crate::harness::json::part;
use crate::harness::{Driver, Launch, Protocol, Step};
use crate::turn::{Event, Failure, FailureKind, Finish, Part, Permissions, Turn};

pub struct Acp {
    protocol: Protocol,
    permissions: Permissions,
    cwd: PathBuf,
    resume: Option<String>,
    /// `None` until the agent has answered `initialize`.
    capabilities: Option<Capabilities>,
    session: Option<Session>,
    /// One request is open at a time; its id is `requests_sent`.
    awaited: Option<Call>,
    requests_sent: u64,
    turn: Option<ActiveTurn>,
}

struct Session {
    id: String,
    model_switch: ModelSwitch,
    first_model: Option<String>,
    model: Option<String>,
}

#[derive(PartialEq, Eq)]
enum Call {
    Initialize,
    Open,
    SetModel(String),
    Prompt,
}

struct ActiveTurn {
    model: Option<String>,
    /// The prompt, until it is sent.
    unsent: Vec<Part>,
    tools: Tools,
    interrupted: bool,
    has_output: bool,
}

impl Driver for Acp {
    fn can_take(&self, _: &Turn) -> bool {
        self.awaited.is_none()
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        self.turn = Some(ActiveTurn {
            model: turn.model.clone(),
            unsent: prompt_parts(self.protocol, turn),
            tools: Tools::new(self.permissions),
            interrupted: false,
            has_output: false,
        });
        self.advance(steps);
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        match (&mut self.turn, &self.session, &self.awaited) {
            (Some(turn), Some(session), Some(Call::Prompt)) => {
                turn.interrupted = true;
                let params = json!({ "sessionId": session.id });
                steps.push(Step::write(
                    &json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": params }),
                ));
            }
            _ => self.end(Step::Interrupted, steps),
        }
    }

    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        let Ok(message) = serde_json::from_slice::<Envelope<'_>>(line) else { return };
        match (message.method.as_deref(), message.id) {
            (Some(method), Some(id)) => steps.push(self.answer(method, id, message.params)),
            // Anything before the prompt is a loaded session's old output.
            (Some("session/update"), None) if self.awaited == Some(Call::Prompt) => {
                if let Some(Notification { update }) = part(message.params) {
                    self.on_update(update, steps);
                }
            }
            (None, id) if part(id) == Some(self.requests_sent) => {
                let response = message.error.map_or(Ok(message.result), |error| Err(error.failure()));
                self.on_response(response, steps);
            }
            _ => {}
        }
    }
}

impl Acp {
    pub fn new(launch: &Launch, resume: Option<&str>) -> Self {
        Self {
            protocol: launch.protocol,
            permissions: launch.permissions,
            cwd: launch.cwd.clone(),
            resume: resume.map(String::from),
            capabilities: None,
            session: None,
            awaited: None,
            requests_sent: 0,
            turn: None,
        }
    }

    /// Sends the next request that the turn needs.
    fn advance(&mut self, steps: &mut Vec<Step>) {
        match self.next_request() {
            None => {}
            Some(Err(last)) => self.end(last, steps),
            Some(Ok((call, method, params))) => {
                if let (Call::Prompt, Some(session)) = (&call, &self.session) {
                    steps.push(Step::Session(session.id.clone()));
                }
                self.awaited = Some(call);
                self.requests_sent += 1;
                let id = self.requests_sent;
                steps.push(Step::write(
                    &json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }),
                ));
            }
        }
    }

    fn next_request(&mut self) -> Option<Result<(Call, &'static str, Value), Step>> {
        let turn = self.turn.as_mut()?;
        let Some(capabilities) = &self.capabilities else {
            let client = json!({ "name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION") });
            let params = json!({ "protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client });
            return Some(Ok((Call::Initialize, "initialize", params)));
        };
        if !capabilities.takes_images() && turn.unsent.iter().any(|part| matches!(part, Part::Image(_))) {
            return Some(Err(Step::failed(FailureKind::InvalidRequest, "this agent does not take images")));
        }
        let Some(session) = &self.session else {
            let cwd = self.cwd.to_string_lossy();
            return Some(match (&self.resume, capabilities.resume_method()) {
                (None, _) => Ok((Call::Open, "session/new", json!({ "cwd": cwd, "mcpServers": [] }))),
                (Some(id), Some(method)) => {
                    Ok((Call::Open, method, json!({ "sessionId": id, "cwd": cwd, "mcpServers": [] })))
                }
                (Some(_), None) => Err(Step::SessionLost),
            });
        };
        let wanted = turn.model.as_ref().or(session.first_model.as_ref());
        if let Some(model) = wanted.filter(|model| session.model.as_ref() != Some(model)) {
            return Some(session.set_model(model));
        }
        let prompt: Vec<Value> = turn.unsent.drain(..).map(content_block).collect();
        Some(Ok((Call::Prompt, "session/prompt", json!({ "sessionId": session.id, "prompt": prompt }))))
    }

    fn on_response(&mut self, response: Result<Option<&RawValue>, Failure>, steps: &mut Vec<Step>) {
        let Some(call) = self.awaited.take() else { return };
        match (call, response) {
            (Call::Prompt, response) => self.on_prompted(response, steps),
            (Call::Initialize, Ok(result)) => {
                self.capabilities = Some(part::<Initialized>(result).unwrap_or_default().agent_capabilities);
            }
            (Call::Open, Ok(result)) => self.on_opened(part(result).unwrap_or_default(), steps),
            (Call::SetModel(model), Ok(_)) => {
                if let Some(session) = &mut self.session {
                    session.model = Some(model);
                }
            }
            (_, Err(failure)) if failure.kind != FailureKind::Provider => {
                self.end(Step::Failed(failure), steps)
            }
            // Agents have no common way to say "no such session".
            (Call::Open, Err(_)) if self.resume.is_some() => self.end(Step::SessionLost, steps),
            (Call::SetModel(_), Err(failure)) => {
                self.end(Step::failed(FailureKind::UnknownModel, failure.message), steps);
            }
            (_, Err(failure)) => self.end(Step::Failed(failure), steps),
        }
        self.advance(steps);
    }

    fn on_opened(&mut self, mut opened: Opened, steps: &mut Vec<Step>) {
        let Some(id) = opened.session_id.take().or(self.resume.clone()) else {
            return self.end(Step::failed(FailureKind::Crashed, "the agent opened no session"), steps);
        };
        let (model_switch, model) = opened.model_switch();
        self.session = Some(Session { id, model_switch, first_model: model.clone(), model });
    }

    fn on_prompted(&mut self, response: Result<Option<&RawValue>, Failure>, steps: &mut Vec<Step>) {
        let Some(turn) = &self.turn else { return };
        let last = match response.map(|result| part::<Prompted>(result).unwrap_or_default()) {
            // Some agents report a cancelled turn as a finished one.
            _ if turn.interrupted => Step::Interrupted,
            Err(failure) => Step::Failed(failure),
            Ok(prompted) => match prompted.finish() {
                None => Step::failed(FailureKind::Provider, "the agent gave up the turn"),
                // And some report a provider's error that way.
                Some(Finish::Stop) if !turn.has_output => Step::failed(
                    FailureKind::Provider,
                    "the agent ended the turn with no output; see its own log",
                ),
                Some(finish) => Step::Done { finish, usage: prompted.usage() },
            },
        };
        self.end(last, steps);
    }

    fn on_update(&mut self, update: Update<'_>, steps: &mut Vec<Step>) {
        let Some(turn) = &mut self.turn else { return };
        let before = steps.len();
        match update.session_update {
            "agent_message_chunk" => steps.extend(update.chunk_text().map(Event::Text).map(Step::Event)),
            "agent_thought_chunk" => steps.extend(update.chunk_text().map(Event::Reasoning).map(Step::Event)),
            "tool_call" | "tool_call_update" => {
                if let Err(Trespass(tool)) = turn.tools.on_update(update, steps) {
                    let message = format!(
                        "the agent used the tool `{tool}` without asking, which this harness's permissions \
                         forbid; set the agent to ask first"
                    );
                    return self.end(Step::failed(FailureKind::Crashed, message), steps);
                }
            }
            _ => {}
        }
        turn.has_output |= steps.len() > before;
    }

    /// The agent waits for an answer to each of its requests, so even an unknown one gets one.
    fn answer(&mut self, method: &str, id: &RawValue, params: Option<&RawValue>) -> Step {
        let (key, value) = if method == "session/request_permission" {
            let turn = self.turn.as_mut().filter(|turn| !turn.interrupted);
            let outcome = match turn.zip(part(params)).and_then(|(turn, request)| turn.tools.choose(request))
            {
                Some(option) => json!({ "outcome": "selected", "optionId": option }),
                None => json!({ "outcome": "cancelled" }),
            };
            ("result", json!({ "outcome": outcome }))
        } else {
            ("error", json!({ "code": -32601, "message": "Method not found" }))
        };
        Step::Write(format!(r#"{{"jsonrpc":"2.0","id":{id},"{key}":{value}}}"#))
    }

    fn end(&mut self, last: Step, steps: &mut Vec<Step>) {
        if self.turn.take().is_some() {
            steps.push(last);
        }
    }
}

impl Session {
    fn set_model(&self, model: &str) -> Result<(Call, &'static str, Value), Step> {
        let (method, params) = match &self.model_switch {
            ModelSwitch::ConfigOption(id) => {
                ("session/set_config_option", json!({ "sessionId": self.id, "configId": id, "value": model }))
            }
            ModelSwitch::SetModel => ("session/set_model", json!({ "sessionId": self.id, "modelId": model })),
            ModelSwitch::Absent => {
                let message = "this agent offers no choice of model; use the harness's name alone";
                return Err(Step::failed(FailureKind::UnknownModel, message));
            }
        };
        Ok((Call::SetModel(model.to_owned()), method, params))
    }
}
