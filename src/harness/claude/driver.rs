use std::collections::VecDeque;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::functions;
use super::output::{ControlRequest, ControlResponse, Line, RateLimit, TurnResult};
use super::rewind::{Found, Search};
use super::turn::ActiveTurn;
use crate::harness::driver::schema_slot;
use crate::harness::json::part;
use crate::harness::{Driver, FUNCTION_SERVER, Start, Step, Toolbox, prompt};
use crate::turn::{self, Effort, FailureKind, Format, Image, Part, Permissions, Timestamp, Turn};

/// A provider refuses a blank block.
const END_OF_PROMPT: &str = "[end of message]";

pub struct Claude {
    tools: Toolbox,
    is_plain_chat: bool,
    /// It acts on a `/command` or an `@file` whatever it is told.
    interprets_prompts: bool,
    cuts_descriptions: bool,
    /// Until they are sent. As a request and not a file, so that it says which of them failed.
    mcp_servers: Map<String, Value>,
    /// Fixed by the first `initialize`.
    system: Option<String>,
    format: Option<Format>,
    initialized: bool,
    model: Option<String>,
    effort: Option<Effort>,
    /// Requests that were sent and not yet answered, with their ids. A prompt waits for them all.
    unanswered: VecDeque<(String, Control)>,
    requests_sent: u64,
    /// A prompt waits for this too.
    search: Option<Search>,
    /// Of the session so far. A resumed one may have brought a cost along.
    total_cost: Option<f64>,
    /// The CLI tells of a limit only when that changes, so a later turn may hear nothing of it.
    limit_lifts_at: Option<Timestamp>,
    turn: Option<ActiveTurn>,
}

enum Control {
    Initialize,
    /// To before the prompt of this id.
    Rewind(String),
    SetServers,
    SetModel(String),
    SetEffort(Option<Effort>),
}

impl Driver for Claude {
    fn can_take(&self, turn: &Turn) -> bool {
        self.system == turn.system && self.format == turn.format && self.unanswered.is_empty()
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        if !std::mem::replace(&mut self.initialized, true) {
            (self.system, self.format) = (turn.system.clone(), turn.format.clone());
            self.request(Control::Initialize, steps);
        }
        if let Some(prompt) = &turn.unanswered_prompt {
            self.request(Control::Rewind(prompt.clone()), steps);
        }
        if !self.mcp_servers.is_empty() {
            self.request(Control::SetServers, steps);
        }
        // With none it keeps the session's, as it does when it resumes.
        if let Some(model) = turn.model.as_ref().filter(|_| self.model != turn.model) {
            self.request(Control::SetModel(model.clone()), steps);
        }
        if self.effort != turn.effort {
            self.request(Control::SetEffort(turn.effort), steps);
        }
        let prompt_id = uuid::Uuid::new_v4().to_string();
        let mut parts = prompt::flatten(None, &turn.messages);
        // It looks for them in the last block alone, so one more keeps the user's text as it was written.
        let would_act = |text: &str| text.trim_start().starts_with('/') || text.contains('@');
        if self.interprets_prompts && parts.iter().filter_map(Part::as_text).any(would_act) {
            parts.push(Part::Text(END_OF_PROMPT.into()));
        }
        let content = Vec::from_iter(parts.into_iter().map(content_block));
        // `client_composed` keeps `/command` and `@file` as plain text.
        let unsent = json!({
            "type": "user",
            "message": { "role": "user", "content": content },
            "client_composed": true,
            "uuid": prompt_id,
        });
        self.turn = Some(ActiveTurn::new(unsent, prompt_id));
        self.send_prompt_when_ready(steps);
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        let Some(turn) = &mut self.turn else { return };
        turn.interrupted = true;
        if turn.unsent.is_some() {
            self.end(Step::Interrupted, steps);
        } else {
            steps.push(interrupt_request());
        }
    }

    fn read(&mut self, bytes: &[u8], steps: &mut Vec<Step>) {
        let Ok(line) = serde_json::from_slice::<Line<'_>>(bytes) else { return };
        match line.kind {
            "control_request" => self.on_request(&line, steps),
            "control_response" => self.on_response(part(line.response), steps),
            "result" => self.on_result(bytes, steps),
            "rate_limit_event" => {
                self.limit_lifts_at =
                    part::<RateLimit>(line.rate_limit_info).and_then(|limit| limit.lifts_at());
            }
            _ => {
                let offered = part::<Vec<String>>(line.tools).filter(|_| line.subtype == Some("init"));
                if let Some(why) = offered.and_then(|it| functions::left_out(&self.tools.functions, &it)) {
                    self.end(Step::failed(FailureKind::InvalidRequest, why), steps);
                    // It is already asking the model.
                    return steps.push(Step::Unasked);
                }
                if let Some(turn) = self.turn.as_mut().filter(|turn| turn.unsent.is_none()) {
                    turn.read(line, &self.tools.functions, steps);
                }
            }
        }
    }

    fn on_file(&mut self, log: &[u8], steps: &mut Vec<Step>) {
        let Some(mut search) = self.search.take() else { return };
        match search.read(log) {
            Found::NothingYet => {
                self.search = Some(search);
                steps.extend([Step::Pause, Step::ReadLog]);
            }
            Found::LaterAnswer => self.send_prompt_when_ready(steps),
            Found::End(last) => self.end(last, steps),
        }
    }

    fn reply(&mut self, result: turn::Message, steps: &mut Vec<Step>) {
        if let Some(turn) = &mut self.turn {
            turn.calls.reply(result, steps);
        }
    }
}

impl Claude {
    pub fn new(
        &Start { launch, resume, turn: first, .. }: &Start<'_>,
        mcp_servers: Map<String, Value>,
    ) -> Self {
        Self {
            tools: launch.tools.clone(),
            is_plain_chat: launch.is_plain_chat,
            interprets_prompts: launch.is_before(super::COMPOSED_PROMPTS),
            cuts_descriptions: launch.is_before(super::LONG_DESCRIPTIONS),
            mcp_servers,
            system: None,
            format: None,
            initialized: false,
            model: first.model.clone(),
            effort: None,
            unanswered: VecDeque::new(),
            requests_sent: 0,
            search: None,
            total_cost: resume.is_none().then_some(0.0),
            limit_lifts_at: None,
            turn: None,
        }
    }

    fn request(&mut self, control: Control, steps: &mut Vec<Step>) {
        let request = match &control {
            Control::Initialize => {
                let mut request = Map::from_iter([("subtype".into(), "initialize".into())]);
                let descriptions =
                    functions::long_descriptions(&self.tools.functions).filter(|_| self.cuts_descriptions);
                let system = Vec::from_iter(self.system.clone().into_iter().chain(descriptions)).join("\n\n");
                let system = Some(system).filter(|system| !system.is_empty());
                request.extend(match self.is_plain_chat {
                    true => Some(("systemPrompt".into(), Vec::from_iter(system).into())),
                    false => system.map(|system| ("appendSystemPrompt".into(), system.into())),
                });
                request.extend(self.format.as_ref().map(|_| ("jsonSchema".into(), schema_slot())));
                request.extend(
                    self.tools.has_functions().then(|| ("sdkMcpServers".into(), json!([FUNCTION_SERVER]))),
                );
                request.into()
            }
            Control::Rewind(prompt) => {
                json!({ "subtype": "rewind_conversation", "target_message_uuid": prompt })
            }
            Control::SetServers => {
                // It drops a server that this leaves out.
                let mut servers = std::mem::take(&mut self.mcp_servers);
                let own = (FUNCTION_SERVER.into(), json!({ "type": "sdk", "name": FUNCTION_SERVER }));
                servers.extend(self.tools.has_functions().then_some(own));
                json!({ "subtype": "mcp_set_servers", "servers": servers })
            }
            Control::SetModel(model) => {
                json!({ "subtype": "set_model", "model": model })
            }
            Control::SetEffort(effort) => {
                json!({ "subtype": "apply_flag_settings", "settings": { "effortLevel": effort.map(super::effort_level) } })
            }
        };
        self.requests_sent += 1;
        let id = self.requests_sent.to_string();
        let format = self.format.as_ref().filter(|_| matches!(control, Control::Initialize));
        steps.push(control_request(&id, &request).with_schema(format));
        self.unanswered.push_back((id, control));
    }

    fn on_response(&mut self, response: Option<ControlResponse>, steps: &mut Vec<Step>) {
        let Some(response) = response else { return };
        let position = self.unanswered.iter().position(|(id, _)| *id == response.request_id);
        let Some((_, control)) = position.and_then(|position| self.unanswered.remove(position)) else {
            return;
        };
        match (control, response.error) {
            (Control::SetModel(_), Some(error)) => {
                self.end(Step::failed(FailureKind::UnknownModel, error.0), steps)
            }
            (Control::Rewind(prompt), Some(_)) => {
                self.search = Some(Search::new(prompt));
                steps.push(Step::ReadLog);
            }
            (Control::Rewind(_), None) => {
                match response.response.reason.as_ref().map(|reason| reason.0.as_str()) {
                    // It never recorded the prompt, or a person has gone on from there.
                    None | Some("target_not_found" | "stale_target") => {}
                    Some(_) => self.end(Step::SessionLost, steps),
                }
            }
            (_, Some(error)) => self.end(Step::failed(FailureKind::Crashed, error.0), steps),
            (Control::SetModel(model), None) => self.model = Some(model),
            (Control::SetEffort(effort), None) => self.effort = effort,
            (Control::SetServers, None) => {
                if let Some((name, why)) = response.response.errors.first_key_value() {
                    self.end(Step::mcp_failed(name, &why.0), steps);
                }
            }
            (Control::Initialize, None) => {}
        }
        self.send_prompt_when_ready(steps);
    }

    fn send_prompt_when_ready(&mut self, steps: &mut Vec<Step>) {
        if self.unanswered.is_empty() && self.search.is_none() {
            steps.extend(
                self.turn.as_mut().and_then(|turn| turn.unsent.take()).map(|prompt| Step::write(&prompt)),
            );
        }
    }

    /// The CLI waits for an answer to each of its requests, so even an unknown one gets one.
    fn on_request(&mut self, line: &Line<'_>, steps: &mut Vec<Step>) {
        let Some(id) = line.request_id else { return };
        let turn = self.turn.as_mut().filter(|turn| !turn.queued && !turn.interrupted);
        let wanted = turn.is_some();
        // Written by hand so that the tool's input goes back byte for byte.
        let verdict = match part::<ControlRequest<'_>>(line.request) {
            Some(ControlRequest { subtype: "mcp_message", message: Some(message), .. }) => {
                return functions::serve(
                    &self.tools.functions,
                    id,
                    message,
                    turn.map(|turn| &mut turn.calls),
                    steps,
                );
            }
            Some(ControlRequest { subtype: "can_use_tool", input, tool_name, .. })
                if wanted && self.allows(&tool_name) =>
            {
                let input = input.map_or("{}", RawValue::get);
                format!(r#""subtype":"success","response":{{"behavior":"allow","updatedInput":{input}}}"#)
            }
            Some(ControlRequest { subtype: "can_use_tool", .. }) => {
                r#""subtype":"success","response":{"behavior":"deny","message":"Not permitted here."}"#.into()
            }
            _ => r#""subtype":"error","error":"Not supported.""#.into(),
        };
        steps.push(Step::Write(format!(
            r#"{{"type":"control_response","response":{{"request_id":{id},{verdict}}}}}"#
        )));
    }

    /// With `read-only` it asks only to read outside its directory, which is refused.
    fn allows(&self, tool: &str) -> bool {
        self.tools.permissions == Permissions::Full
            || self.tools.server_names().any(|server| tool.starts_with(&format!("mcp__{server}__")))
    }

    fn on_result(&mut self, bytes: &[u8], steps: &mut Vec<Step>) {
        let result = serde_json::from_slice::<TurnResult>(bytes);
        let cost_before =
            std::mem::replace(&mut self.total_cost, result.as_ref().ok().and_then(|it| it.total_cost_usd));
        let Some(turn) = self.turn.as_mut().filter(|turn| !turn.queued) else { return };
        steps.extend(result.as_ref().ok().and_then(|it| it.usage(cost_before)).map(Step::Spent));
        let last = match result {
            Err(error) => Step::failed(FailureKind::Crashed, format!("its result cannot be read: {error}")),
            Ok(result) if result.is_lost_session() => Step::SessionLost,
            Ok(result) if result.is_error && turn.interrupted => Step::Interrupted,
            Ok(result) if result.is_error => {
                Step::Failed(result.failure(turn.complaint.as_deref(), self.limit_lifts_at))
            }
            Ok(_) if turn.unsent.is_some() => return,
            Ok(result) => {
                steps.extend(turn.second_try.settle().map(Step::Event));
                steps
                    .extend(result.structured_output.as_ref().map(|json| Step::Structured(json.to_string())));
                Step::Done { finish: result.finish(), usage: result.usage(cost_before) }
            }
        };
        self.end(last, steps);
    }

    fn end(&mut self, last: Step, steps: &mut Vec<Step>) {
        if self.turn.take().is_some() {
            steps.push(last);
        }
    }
}

fn control_request(id: &str, request: &Value) -> Step {
    Step::write(&json!({ "type": "control_request", "request_id": id, "request": request }))
}

pub fn interrupt_request() -> Step {
    control_request("interrupt", &json!({ "subtype": "interrupt" }))
}

fn content_block(part: Part) -> Value {
    match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "image", "source": { "type": "base64", "media_type": media_type, "data": data } })
        }
        Part::Image(Image::Url(url)) => json!({ "type": "image", "source": { "type": "url", "url": url } }),
    }
}
