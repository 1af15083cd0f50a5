//! The driver for Droid's JSON-RPC protocol.

use serde_json::{Value, json};

use super::input::{PLAIN_CHAT_DIR, TURN_EVENTS, message, request, respond, session_settings};
use super::output::{Notice, Notification, Opened};
use crate::harness::clis::claude::output::Message;
use crate::harness::json::{Text, field, field_of_each, part, text_of};
use crate::harness::permission::{Action, Decision, Owner, PermissionRequest, Reason, Tool};
use crate::harness::shared::errors::{failure_of_status, leading_status};
use crate::harness::shared::prompt;
use crate::harness::shared::rpc::{Envelope, Requests, Response};
use crate::harness::shared::text_dedup::TextDedup;
use crate::harness::{Driver, Launch, StartContext, Step};
use crate::model::{Event, Failure, FailureKind, Finish, Turn, Usage};

const SESSION_NOT_FOUND: i64 = -32004;
/// How Droid's message begins that asks the model to go on after the provider has cut its answer.
const GO_ON: &str = "Your previous response ended before completion.";

#[derive(Default)]
pub struct Droid {
    launch: Launch,
    resume: Option<String>,
    system: Option<String>,
    mcp_servers: Vec<Value>,
    /// The open session. Its `session_id` is always set.
    opened: Option<Opened>,
    /// The session settings that Droid last accepted.
    settings: Value,
    requests: Requests<Request>,
    turn: Option<ActiveTurn>,
}

enum Request {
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
    was_busy: bool,
    dedup: TextDedup,
    /// The id of the message whose text has begun, until Droid has stored it.
    streaming: Option<String>,
    /// The session's input tokens, as Droid last gave them during this turn.
    session_input: Option<u64>,
    error_text: Option<String>,
}

impl Driver for Droid {
    fn can_take(&self, turn: &Turn) -> bool {
        self.requests.pending.is_none() && self.opened.is_some() && self.system == turn.system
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
            // Droid is told to skip these requests, so their contents are not read.
            (Some("droid.request_permission"), Some(id)) => {
                let is_running = self.turn.as_ref().is_some_and(|turn| !turn.interrupted);
                let tool = Tool::unnamed(Action::Other, Owner::Unknown);
                let request =
                    PermissionRequest::new(tool, Reason::Confirmation, is_running, id, message.params);
                return steps.push(Step::Permission(request));
            }
            (Some(_), Some(id)) => return steps.push(respond(id, None)),
            (Some(_), None) => part(message.params).and_then(|notice| self.on_notice(notice, steps)),
            (None, id) => self
                .requests
                .close(id)
                .and_then(|purpose| self.on_response(purpose, message.response(), steps).err()),
        };
        last.into_iter().for_each(|last| self.end(last, steps));
    }

    fn answer_permission(&mut self, request: PermissionRequest, decision: Decision, steps: &mut Vec<Step>) {
        let option = if decision == Decision::Allow { "proceed_once" } else { "cancel" };
        steps.push(respond(&request.id, Some(json!({ "selectedOption": option }))));
    }
}

impl Droid {
    pub fn new(start: &StartContext<'_>, mcp_servers: Vec<Value>) -> Self {
        Self {
            launch: start.launch.clone(),
            resume: start.resume.map(String::from),
            system: start.turn.system.clone(),
            mcp_servers,
            ..Self::default()
        }
    }

    /// Sends the next request that the turn needs. An error is the turn's last step.
    fn advance(&mut self, steps: &mut Vec<Step>) -> Result<(), Step> {
        let Some(active) = &mut self.turn else { return Ok(()) };
        let Some(turn) = &mut active.unsent else { return Ok(()) };
        let (purpose, method, params) = match (&self.opened, &self.resume) {
            (Some(opened), _) if turn.unanswered_prompt.is_some() => {
                let params = json!({
                    "sessionId": opened.session_id,
                    "messageId": turn.unanswered_prompt.take(),
                    "filesToRestore": [],
                    "filesToDelete": [],
                    "forkTitle": self.launch.name,
                });
                (Request::Rewind, "execute_rewind", params)
            }
            (Some(opened), _) => {
                let mut settings = session_settings(&self.launch, opened, turn)?;
                if self.launch.client_owns_history() {
                    settings["compactionThresholdCheckEnabled"] = false.into();
                }
                if settings == self.settings {
                    let params = message(&self.launch, prompt::flatten(None, &turn.messages));
                    active.unsent = None;
                    steps.extend(opened.session_id.clone().map(Step::Session));
                    (Request::Prompt, "add_user_message", params)
                } else {
                    (Request::Configure(settings.clone()), "update_session_settings", settings)
                }
            }
            (None, Some(id)) => {
                let mut params = json!({ "sessionId": id, "mcpServers": self.mcp_servers });
                if self.launch.is_plain_chat {
                    params["disableBuiltinSkills"] = true.into();
                }
                (Request::Open, "load_session", params)
            }
            (None, None) => {
                // Without a title, Droid asks the model for one.
                let mut params = json!({
                    "machineId": "default",
                    "cwd": self.launch.cwd.to_string_lossy(),
                    "title": self.launch.name,
                    "mcpServers": self.mcp_servers,
                    "blockOnMcpLoad": !self.mcp_servers.is_empty(),
                    "skipPermissionsUnsafe": true,
                });
                if self.launch.is_plain_chat {
                    params["disableBuiltinSkills"] = true.into();
                    params["cwd"] = PLAIN_CHAT_DIR.into();
                    params["systemPrompt"] = prompt::plain_system(turn).into();
                }
                (Request::Open, "initialize_session", params)
            }
        };
        steps.push(Step::write(&request(self.requests.open(purpose), method, params)));
        Ok(())
    }

    fn on_response(
        &mut self,
        purpose: Request,
        response: Response<'_>,
        steps: &mut Vec<Step>,
    ) -> Result<(), Step> {
        let result = response.map_err(|error| match (&purpose, error.code) {
            (Request::Open, SESSION_NOT_FOUND) | (Request::Rewind, _) => Step::SessionLost,
            (Request::Prompt, _) => Step::failed(FailureKind::InvalidRequest, error.message.0),
            _ => Step::failed(FailureKind::Crashed, error.message.0),
        })?;
        match purpose {
            Request::Open => {
                let mut opened = part::<Opened>(result).unwrap_or_default();
                let id = opened.session_id.take().or(self.resume.clone());
                let id = id.ok_or(Step::failed(FailureKind::Crashed, "it opened no session"))?;
                self.opened = Some(Opened { session_id: Some(id), ..opened });
                // Droid does not report a server that did not start, so the bridge lists the tools to check.
                if !self.mcp_servers.is_empty() {
                    let id = self.requests.open(Request::ListMcpTools);
                    steps.push(Step::write(&request(id, "list_mcp_tools", json!({}))));
                    return Ok(());
                }
            }
            // A rewind makes a copy of the session, which then has to be loaded.
            Request::Rewind => {
                self.resume = Some(field(result, "newSessionId").ok_or(Step::SessionLost)?);
                (self.opened, self.settings) = (None, Value::Null);
            }
            Request::ListMcpTools => {
                let running = field_of_each::<String>(result, "tools", "serverName").unwrap_or_default();
                if let Some(name) = self.launch.tools.mcp.keys().find(|name| !running.contains(name)) {
                    return Err(Step::mcp_failed(name, "Droid got no tool from it"));
                }
            }
            Request::Configure(settings) => self.settings = settings,
            Request::Prompt => {}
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
            && !self.launch.is_before(TURN_EVENTS)
        {
            let prompt = part::<Message<'_>>(notification.message);
            steps.extend(prompt.and_then(|it| it.id).map(Step::PromptRecorded));
        }
        if notification.kind == "agent_turn_completed" {
            steps.extend(notification.token_usage.as_ref().map(|tokens| Step::Usage(tokens.usage())));
        }
        steps.extend((notification.new_state == Some("compacting_conversation")).then_some(Step::Compacting));
        match notification.new_state.filter(|_| self.launch.is_before(TURN_EVENTS)) {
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
            "assistant_text_delta" => {
                // After a refusal, Droid asks again with no notice of a retry.
                if self.streaming.is_some() && self.streaming != notice.message_id {
                    self.dedup.drop_message();
                }
                self.streaming = notice.message_id;
                self.dedup.push(0, Event::Text(notice.text_delta?.0), steps)
            }
            "thinking_text_delta" => steps.push(Step::Event(Event::Reasoning(notice.text_delta?.0))),
            // `tool_call` notices repeat as the input grows, while the whole message has each call once.
            "create_message" => {
                let blocks = part::<Message<'_>>(notice.message)?.content;
                self.streaming = None;
                let asks_to_go_on = field(notice.message, "role") == Some("system")
                    && blocks
                        .iter()
                        .filter_map(|block| block.text.as_ref())
                        .any(|text| text.0.starts_with(GO_ON));
                steps.extend(asks_to_go_on.then_some(Step::CutShort(Finish::Length)));
                let calls = blocks.iter().filter(|block| block.kind == "tool_use");
                calls.filter_map(|block| block.tool_event()).for_each(|call| self.dedup.push(0, call, steps));
            }
            "tool_result" => {
                self.dedup.begin_message();
                let result = Event::tool_result(notice.tool_use_id, text_of(notice.content), notice.is_error);
                steps.push(Step::Event(result));
            }
            "llm_retry" => {
                self.dedup.drop_message();
                self.streaming = None;
                let reason = notice.reason.unwrap_or("unknown");
                let kind =
                    if reason == "rate_limited" { FailureKind::RateLimited } else { FailureKind::Provider };
                let message = format!("the provider's answer was: {reason}");
                steps.push(Step::Retrying(Failure::new(kind, message)));
            }
            "error" => self.error_text = part::<Text>(notice.message).map(|text| text.0),
            "session_token_usage_changed" => {
                self.session_input = Some(notice.token_usage?.usage().input_tokens)
            }
            "agent_turn_completed" => {
                let reason = notice.reason.unwrap_or("unknown");
                // Droid reports each call's tokens, but the last one's only after the turn, so they are what is left.
                let session = notice.cumulative_token_usage.map(|tokens| tokens.usage().input_tokens);
                let last_call =
                    session.zip(self.session_input).map(|(now, before)| now.saturating_sub(before));
                let usage = notice.token_usage.map(|tokens| tokens.usage());
                let usage =
                    usage.map(|it| Usage { context_tokens: last_call.or(Some(it.input_tokens)), ..it });
                return Some(self.last_step((reason != "completed").then_some(reason), usage, steps));
            }
            _ => {}
        }
        None
    }

    /// For a version that shows the end of a turn only by going idle.
    fn on_state(&mut self, state: &str, steps: &mut Vec<Step>) -> Option<Step> {
        self.was_busy |= state != "idle";
        if state != "idle" || !(self.was_busy || self.error_text.is_some()) {
            return None;
        }
        Some(self.last_step(self.error_text.is_some().then_some("an error"), None, steps))
    }

    /// `failed_as` is Droid's reason for ending a turn that it did not complete.
    fn last_step(&mut self, failed_as: Option<&str>, usage: Option<Usage>, steps: &mut Vec<Step>) -> Step {
        if self.interrupted {
            return Step::Interrupted;
        }
        let is_refusal =
            self.error_text.as_ref().is_some_and(|text| text.contains("content moderation policy"));
        let Some(reason) = failed_as.filter(|_| !is_refusal) else {
            steps.extend(self.dedup.finish().map(Step::Event));
            // Droid counts no tokens for a call that was refused.
            let usage = usage.filter(|usage| failed_as.is_none() || usage.total_tokens() > 0);
            return Step::Done { finish: failed_as.map_or(Finish::Stop, |_| Finish::Refusal), usage };
        };
        let message = self.error_text.take().unwrap_or_else(|| format!("the turn ended as {reason}"));
        let status = leading_status(&message);
        let kind = match reason {
            "model_authentication_failed" => FailureKind::NotLoggedIn,
            "model_rate_limited" | "model_usage_exhausted" if status != Some(402) => FailureKind::RateLimited,
            "prompt_rejected" => FailureKind::InvalidRequest,
            _ if message.starts_with("No access token") => FailureKind::NotLoggedIn,
            _ => return Step::Failed(failure_of_status(status, message)),
        };
        Step::failed(kind, message)
    }
}
