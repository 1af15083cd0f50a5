use serde_json::{Value, json};

use super::output::{McpTools, Notice, Notification, Opened, Rewound};
use super::{PLAIN_CHAT_DIR, TURNS, in_envelope, request, tool_settings};
use crate::harness::claude::output::Message;
use crate::harness::driver::{kind_of_status, leading_status};
use crate::harness::json::{Text, part, text_of};
use crate::harness::rpc::{self, Calls, Envelope, Response};
use crate::harness::second_try::SecondTry;
use crate::harness::{Driver, Launch, Start, Step, prompt};
use crate::turn::{Event, Failure, FailureKind, Finish, Image, Part, Turn};

const SESSION_NOT_FOUND: i64 = -32004;

pub struct Droid {
    launch: Launch,
    resume: Option<String>,
    system: Option<String>,
    mcp_servers: Vec<Value>,
    /// With its `session_id` filled in.
    opened: Option<Opened>,
    /// The last that it was sent.
    settings: Value,
    calls: Calls<Call>,
    turn: Option<ActiveTurn>,
}

enum Call {
    Open,
    Rewind,
    ListMcpTools,
    Configure(Value),
    Prompt,
}

#[derive(Default)]
struct ActiveTurn {
    unsent: Option<Turn>,
    interrupted: bool,
    was_at_work: bool,
    second_try: SecondTry,
    complaint: Option<String>,
}

impl Driver for Droid {
    fn can_take(&self, turn: &Turn) -> bool {
        self.calls.awaited.is_none() && self.opened.is_some() && self.system == turn.system
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        self.turn = Some(ActiveTurn { unsent: Some(turn.clone()), ..ActiveTurn::default() });
        if let Err(last) = self.advance(steps) {
            self.end(last, steps);
        }
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        match &mut self.turn {
            Some(turn) if turn.unsent.is_none() => {
                turn.interrupted = true;
                steps.push(Step::write(&request("interrupt", "interrupt_session", json!({}))));
            }
            _ => self.end(Step::Interrupted, steps),
        }
    }

    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        let Ok(message) = serde_json::from_slice::<Envelope<'_>>(line) else { return };
        let last = match (message.method.as_deref(), message.id) {
            (Some(method), Some(id)) => {
                let is_wanted = self.turn.as_ref().is_some_and(|turn| !turn.interrupted);
                let choice = json!({ "selectedOption": if is_wanted { "proceed_once" } else { "cancel" } });
                let answer = rpc::answer(id, (method == "droid.request_permission").then_some(choice));
                return steps.push(Step::write(&in_envelope("response", answer)));
            }
            (Some(_), None) => part(message.params).and_then(|notice| self.on_notice(notice, steps)),
            (None, id) => {
                self.calls.close(id).and_then(|call| self.on_response(call, message.response(), steps).err())
            }
        };
        last.into_iter().for_each(|last| self.end(last, steps));
    }
}

impl Droid {
    pub fn new(start: &Start<'_>, mcp_servers: Vec<Value>) -> Self {
        Self {
            launch: start.launch.clone(),
            resume: start.resume.map(String::from),
            system: start.turn.system.clone(),
            mcp_servers,
            opened: None,
            settings: Value::Null,
            calls: Calls::default(),
            turn: None,
        }
    }

    /// Sends the next request that the turn needs. An error is the turn's last step.
    fn advance(&mut self, steps: &mut Vec<Step>) -> Result<(), Step> {
        let Some(ActiveTurn { unsent: slot @ Some(_), .. }) = &mut self.turn else { return Ok(()) };
        let (call, method, params) = match (&self.opened, &self.resume, slot.as_mut()) {
            (Some(opened), _, Some(Turn { unanswered_prompt: prompt @ Some(_), .. })) => {
                let params = json!({
                    "sessionId": opened.session_id,
                    "messageId": prompt.take(),
                    "filesToRestore": [],
                    "filesToDelete": [],
                    "forkTitle": self.launch.name,
                });
                (Call::Rewind, "execute_rewind", params)
            }
            (Some(opened), _, Some(turn)) => {
                let settings = session_settings(&self.launch, opened, turn)?;
                if settings == self.settings {
                    let params = message(&self.launch, prompt::flatten(None, &turn.messages));
                    *slot = None;
                    steps.extend(opened.session_id.clone().map(Step::Session));
                    (Call::Prompt, "add_user_message", params)
                } else {
                    (Call::Configure(settings.clone()), "update_session_settings", settings)
                }
            }
            (_, Some(id), _) => {
                let mut params = json!({ "sessionId": id, "mcpServers": self.mcp_servers });
                if self.launch.is_plain_chat {
                    params["disableBuiltinSkills"] = true.into();
                }
                (Call::Open, "load_session", params)
            }
            (.., turn) => {
                // Without a title, it asks the model for one.
                let mut params = json!({
                    "machineId": "default",
                    "cwd": self.launch.cwd.to_string_lossy(),
                    "title": self.launch.name,
                    "mcpServers": self.mcp_servers,
                    "blockOnMcpLoad": !self.mcp_servers.is_empty(),
                    "skipPermissionsUnsafe": true,
                });
                if let Some(turn) = turn.filter(|_| self.launch.is_plain_chat) {
                    params["disableBuiltinSkills"] = true.into();
                    params["cwd"] = PLAIN_CHAT_DIR.into();
                    params["systemPrompt"] = prompt::plain_system(turn).into();
                }
                (Call::Open, "initialize_session", params)
            }
        };
        steps.push(Step::write(&request(self.calls.open(call), method, params)));
        Ok(())
    }

    fn on_response(&mut self, call: Call, response: Response<'_>, steps: &mut Vec<Step>) -> Result<(), Step> {
        let result = response.map_err(|error| match (&call, error.code) {
            (Call::Open, SESSION_NOT_FOUND) | (Call::Rewind, _) => Step::SessionLost,
            (Call::Prompt, _) => Step::failed(FailureKind::InvalidRequest, error.message.0),
            _ => Step::failed(FailureKind::Crashed, error.message.0),
        })?;
        match call {
            Call::Open => {
                let mut opened = part::<Opened>(result).unwrap_or_default();
                let id = opened.session_id.take().or(self.resume.clone());
                let id = id.ok_or(Step::failed(FailureKind::Crashed, "it opened no session"))?;
                self.opened = Some(Opened { session_id: Some(id), ..opened });
                // It says nothing of a server that did not start.
                if !self.mcp_servers.is_empty() {
                    steps.push(Step::write(&request(
                        self.calls.open(Call::ListMcpTools),
                        "list_mcp_tools",
                        json!({}),
                    )));
                    return Ok(());
                }
            }
            // It makes a copy of the session, which then has to be loaded.
            Call::Rewind => {
                self.resume = Some(part::<Rewound>(result).ok_or(Step::SessionLost)?.new_session_id);
                (self.opened, self.settings) = (None, Value::Null);
            }
            Call::ListMcpTools => {
                let tools = part::<McpTools>(result).map(|listed| listed.tools).unwrap_or_default();
                let is_absent = |name: &&String| tools.iter().all(|tool| tool.server_name != **name);
                if let Some(name) = self.launch.tools.mcp.keys().find(is_absent) {
                    return Err(Step::mcp_failed(name, "Droid got no tool from it"));
                }
            }
            Call::Configure(settings) => self.settings = settings,
            Call::Prompt => {}
        }
        self.advance(steps)
    }

    /// Returns the turn's last step, if this is its end.
    fn on_notice(
        &mut self,
        Notice { session_id, notification }: Notice<'_>,
        steps: &mut Vec<Step>,
    ) -> Option<Step> {
        if let Some(own) =
            notification.servers.iter().find(|own| self.launch.tools.mcp.contains_key(&own.name))
        {
            let why = "Droid's own settings have a server of that name, which would take its place";
            return Some(Step::mcp_failed(&own.name, why));
        }
        // A sub-agent has a session of its own.
        let is_ours = session_id.is_none() || session_id == self.opened.as_ref()?.session_id;
        let turn = self.turn.as_mut().filter(|turn| is_ours && turn.unsent.is_none())?;
        // An older version would keep the message that it is told to rewind to.
        if notification.kind == "create_message"
            && notification.request_id.is_some()
            && !self.launch.is_before(TURNS)
        {
            steps.extend(part::<Message<'_>>(notification.message).and_then(|it| it.id).map(Step::Prompted));
        }
        if let Some(tokens) =
            notification.token_usage.as_ref().filter(|_| notification.kind == "agent_turn_completed")
        {
            steps.push(Step::Spent(tokens.usage()));
        }
        match notification.new_state.filter(|_| self.launch.is_before(TURNS)) {
            Some(state) => turn.on_state(state, steps),
            None => turn.read(notification, steps),
        }
    }

    fn end(&mut self, last: Step, steps: &mut Vec<Step>) {
        steps.extend(self.turn.take().map(|_| last));
    }
}

impl ActiveTurn {
    fn read(&mut self, notice: Notification<'_>, steps: &mut Vec<Step>) -> Option<Step> {
        match notice.kind {
            "assistant_text_delta" => self.second_try.tell(0, Event::Text(notice.text_delta?.0), steps),
            "thinking_text_delta" => steps.push(Step::Event(Event::Reasoning(notice.text_delta?.0))),
            // Its `tool_call` notices are repeated as the input grows; the whole message has each call once.
            "create_message" => {
                let blocks = part::<Message<'_>>(notice.message)?.content;
                let calls = blocks
                    .iter()
                    .filter(|block| block.kind == "tool_use")
                    .filter_map(|block| block.tool_event());
                calls.for_each(|call| self.second_try.tell(0, call, steps));
            }
            "tool_result" => {
                self.second_try.begin_message();
                steps.push(Step::Event(Event::tool_result(
                    notice.tool_use_id,
                    text_of(notice.content),
                    notice.is_error,
                )));
            }
            "llm_retry" => {
                self.second_try.drop_message();
                let reason = notice.reason.unwrap_or("unknown");
                let kind =
                    if reason == "rate_limited" { FailureKind::RateLimited } else { FailureKind::Provider };
                steps
                    .push(Step::Retrying(Failure::new(kind, format!("the provider's answer was: {reason}"))));
            }
            "error" => self.complaint = part::<Text>(notice.message).map(|text| text.0),
            "agent_turn_completed" if self.interrupted => return Some(Step::Interrupted),
            "agent_turn_completed" if notice.reason == Some("completed") => {
                steps.extend(self.second_try.settle().map(Step::Event));
                return Some(Step::Done {
                    finish: Finish::Stop,
                    usage: notice.token_usage.map(|tokens| tokens.usage()),
                });
            }
            "agent_turn_completed" => return Some(self.failure(notice.reason.unwrap_or("unknown"))),
            _ => {}
        }
        None
    }

    /// For a version that shows the end of a turn only by going idle.
    fn on_state(&mut self, state: &str, steps: &mut Vec<Step>) -> Option<Step> {
        self.was_at_work |= state != "idle";
        if state != "idle" || !(self.was_at_work || self.complaint.is_some()) {
            return None;
        }
        Some(match self.complaint {
            _ if self.interrupted => Step::Interrupted,
            Some(_) => self.failure("an error"),
            None => {
                steps.extend(self.second_try.settle().map(Step::Event));
                Step::Done { finish: Finish::Stop, usage: None }
            }
        })
    }

    fn failure(&mut self, reason: &str) -> Step {
        let message = self.complaint.take().unwrap_or_else(|| format!("the turn ended as {reason}"));
        let kind = match reason {
            "model_authentication_failed" => FailureKind::NotLoggedIn,
            "model_rate_limited" => FailureKind::RateLimited,
            _ if message.starts_with("No access token") => FailureKind::NotLoggedIn,
            _ => kind_of_status(leading_status(&message)),
        };
        Step::failed(kind, message)
    }
}

/// It would take an unknown model, or an image that the model cannot see, without a word.
fn session_settings(launch: &Launch, opened: &Opened, turn: &Turn) -> Result<Value, Step> {
    let id = turn.model.as_ref().unwrap_or(&opened.settings.model_id);
    let model = opened.available_models.iter().find(|model| model.id == *id);
    let model =
        model.ok_or_else(|| Step::failed(FailureKind::UnknownModel, format!("it has no model {id:?}")))?;
    let mut parts = turn.messages.iter().flat_map(|message| &message.parts);
    if model.no_image_support && parts.any(|part| matches!(part, Part::Image(_))) {
        return Err(Step::failed(FailureKind::InvalidRequest, format!("the model {id} takes no images")));
    }
    let mut settings = tool_settings(&launch.tools);
    settings["modelId"] = id.as_str().into();
    if let Some(level) = turn.effort.and_then(|effort| effort.nearest(&model.supported_reasoning_efforts)) {
        settings["reasoningEffort"] = level.into();
    }
    Ok(settings)
}

fn message(launch: &Launch, parts: Vec<Part>) -> Value {
    // As `text`, a prompt could attach a file or run a project's command, whatever the tools.
    if !launch.is_before(TURNS) {
        return json!({ "text": "", "content": Vec::from_iter(parts.into_iter().map(content_block)) });
    }
    let (text, images) = prompt::text_and_images(prompt::without_commands(parts));
    let image = |(media_type, data)| json!({ "type": "base64", "mediaType": media_type, "data": data });
    json!({ "text": prompt::without_mentions(&text), "images": Vec::from_iter(images.into_iter().map(image)) })
}

fn content_block(part: Part) -> Value {
    match part {
        Part::Text(text) | Part::Image(Image::Url(text)) => json!({ "type": "text", "text": text }),
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "image", "source": { "type": "base64", "mediaType": media_type, "data": data } })
        }
    }
}
