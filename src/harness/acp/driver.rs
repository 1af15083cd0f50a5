use std::path::PathBuf;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::output::{Capabilities, Initialized, Notification, Opened, Prompted, Update};
use super::session::{self, Choice, Session};
use super::tools::{Tools, Trespass};
use super::{Quirks, initialize_params};
use crate::harness::functions::OpenCalls;
use crate::harness::functions::mcp::{self, Served, content_block};
use crate::harness::json::part;
use crate::harness::rpc::{self, Calls, Envelope};
use crate::harness::second_try::SecondTry;
use crate::harness::{Counting, Driver, Exit, FUNCTION_SERVER, Launch, Start, Step, describe};
use crate::turn::{
    self, Effort, Endpoint, Event, Failure, FailureKind, Finish, McpServer, McpServers, Message, Part,
    Timestamp, Turn, Usage,
};

const MAX_STATUS_BYTES: usize = 1 << 20;
/// Some seconds' worth. After that, the agent's own word on the turn stands.
const MAX_RECORD_READS: u32 = 200;
const QUIET_BARRIERS: u8 = 4;
const MAX_RESTARTS: u8 = 2;

pub struct Acp {
    quirks: Box<dyn Quirks>,
    launch: Launch,
    /// That of the turn that it was started for.
    system: Option<String>,
    /// The request's, and the relay.
    servers: McpServers,
    resume: Option<String>,
    /// `None` until the agent has answered `initialize`.
    capabilities: Option<Capabilities>,
    session: Option<Session>,
    calls: Calls<Call>,
    /// Whether the request's MCP servers are up, as far as the agent can be asked.
    servers_are_up: bool,
    /// It is opening its session ahead of its first turn.
    is_warming_up: bool,
    has_prompted: bool,
    /// Then one that it also tells of as a thought is the same.
    has_logged_a_retry: bool,
    restarts: u8,
    turn: Option<ActiveTurn>,
}

#[derive(PartialEq, Eq)]
enum Call {
    Initialize,
    Open,
    Close,
    Choose(Choice),
    /// With the answer so far.
    ServerStatus(String),
    Prompt,
    /// With how many more must pass with no output.
    Barrier(u8),
}

struct ActiveTurn {
    model: Option<String>,
    effort: Option<Effort>,
    /// The prompt, until it is sent.
    unsent: Vec<Part>,
    began: Timestamp,
    tools: Tools,
    /// With the id of the MCP request for each.
    functions: OpenCalls<Box<RawValue>>,
    second_try: SecondTry,
    interrupted: bool,
    has_output: bool,
    logged_failure: Option<Failure>,
    /// What the agent answered, while its output may still be coming.
    early_answer: Option<Result<Prompted, Failure>>,
    /// What the agent answered, while its record is being read, and how often that has been.
    answered: Option<(Step, u32)>,
}

impl Driver for Acp {
    fn can_take(&self, turn: &Turn) -> bool {
        self.calls.awaited.is_none()
            && (!self.quirks.got_system_prompt_at_start() || self.system == turn.system)
    }

    fn warm_up(&mut self, steps: &mut Vec<Step>) {
        self.is_warming_up = true;
        self.advance(steps);
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        self.is_warming_up = false;
        self.turn = Some(ActiveTurn {
            model: turn.model.clone(),
            effort: turn.effort,
            unsent: self.quirks.prompt(turn),
            began: turn::now(),
            tools: Tools::new(self.launch.tools.clone()),
            functions: OpenCalls::default(),
            second_try: SecondTry::default(),
            interrupted: false,
            has_output: false,
            logged_failure: None,
            early_answer: None,
            answered: None,
        });
        self.advance(steps);
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        match (&mut self.turn, &self.session, &self.calls.awaited) {
            (Some(turn), Some(session), Some(Call::Prompt)) => {
                turn.interrupted = true;
                steps.push(Step::write(&rpc::notification(
                    "session/cancel",
                    json!({ "sessionId": session.id }),
                )));
            }
            _ => self.end(Step::Interrupted, steps),
        }
    }

    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        let Ok(message) = serde_json::from_slice::<Envelope<'_>>(line) else {
            if self.quirks.is_login_prompt(&String::from_utf8_lossy(line)) {
                self.end(Step::failed(FailureKind::NotLoggedIn, "it asked for a login"), steps);
            }
            return;
        };
        match (message.method.as_deref(), message.id) {
            (Some(method), Some(id)) => steps.push(self.answer(method, id, message.params)),

            (Some("session/update"), None) => match (&mut self.calls.awaited, part(message.params)) {
                (Some(Call::Prompt), Some(Notification { update })) => self.on_update(update, steps),
                (Some(Call::Barrier(left)), Some(Notification { update })) => {
                    *left = QUIET_BARRIERS;
                    self.on_update(update, steps);
                }
                (Some(Call::ServerStatus(status)), Some(Notification { update }))
                    if status.len() < MAX_STATUS_BYTES =>
                {
                    status.extend(update.chunk_text());
                }
                (None, Some(Notification { update }))
                    if self.turn.is_none() && update.is_the_models_work() =>
                {
                    steps.push(Step::Unasked);
                }
                // Such as a loaded session's old output.
                _ => {}
            },
            (Some(_), None) => {}
            (None, id) => {
                if let Some(call) = self.calls.close(id) {
                    let response = message.response().map_err(|error| self.quirks.failure(error));
                    self.on_response(call, response, steps);
                }
            }
        }
        self.advance_functions(steps);
    }

    fn reply(&mut self, result: Message, steps: &mut Vec<Step>) {
        if let Some(turn) = &mut self.turn {
            turn.functions.reply(result);
        }
        self.advance_functions(steps);
    }

    fn on_relayed(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        let turn = self.turn.as_mut().filter(|turn| !turn.interrupted);
        match (mcp::serve(&self.launch.tools.functions, line), turn) {
            (Served::Reply(reply), _) => steps.push(Step::Relay(reply)),
            (Served::Call(id, call), Some(turn)) => {
                turn.functions.ask(None, &call.name, call.arguments, id.to_owned())
            }
            (Served::Call(id, _), None) => steps.push(Step::Relay(mcp::refusal(id))),
            (Served::Nothing, _) => {}
        }
        self.advance_functions(steps);
    }

    fn on_log(&mut self, line: &str, steps: &mut Vec<Step>) {
        let retry = self.quirks.logged_retry(line);
        self.has_logged_a_retry |= retry.is_some();
        steps.extend(retry.map(Step::Retrying));
        if let Some((turn, failure)) = self.turn.as_mut().zip(self.quirks.logged_failure(line)) {
            turn.logged_failure = Some(failure);
        }
        self.check_server(line, steps);
    }

    fn on_exit(&mut self, exit: &Exit, steps: &mut Vec<Step>) {
        let may_restart = self.session.is_none() && self.restarts < MAX_RESTARTS;
        if let Some(args) = self.quirks.second_start(&exit.last_words).filter(|_| may_restart) {
            (self.restarts, self.capabilities, self.calls) = (self.restarts + 1, None, Calls::default());
            steps.push(Step::Run(args.iter().map(ToString::to_string).collect()));
            self.advance(steps);
        }
    }

    fn on_file(&mut self, tail: &[u8], steps: &mut Vec<Step>) {
        let Some(turn) = &mut self.turn else { return };
        let Some((answered, reads)) = turn.answered.take() else { return };
        match (self.quirks.read_record(tail, turn.began), answered) {
            (Some(Err(failure)), _) => self.end(Step::Failed(failure), steps),
            (Some(Ok(usage)), Step::Done { finish, .. }) => self.end(Step::Done { finish, usage }, steps),
            (Some(Ok(_)), answered) => self.end(answered, steps),
            (None, answered) => self.consult_record(answered, reads, steps),
        }
    }
}

impl Acp {
    pub(super) fn new(start: &Start<'_>, quirks: impl Quirks + 'static) -> Self {
        let mut servers = start.launch.tools.mcp.clone();
        if let [command, args @ ..] = start.relay {
            let endpoint = Endpoint::Stdio { command: command.clone(), args: args.to_vec(), env: [].into() };
            servers.insert(FUNCTION_SERVER.into(), McpServer { endpoint, timeout: None });
        }
        Self {
            quirks: Box::new(quirks),
            launch: start.launch.clone(),
            system: start.turn.system.clone(),
            resume: start.resume.map(String::from),
            capabilities: None,
            session: None,
            calls: Calls::default(),
            servers_are_up: servers.is_empty(),
            servers,
            is_warming_up: false,
            has_prompted: false,
            has_logged_a_retry: false,
            restarts: 0,
            turn: None,
        }
    }

    /// With its session in `dir`, if there is one, and not in the launch's directory.
    pub(super) fn in_dir(mut self, dir: Option<PathBuf>) -> Self {
        self.launch.cwd = dir.unwrap_or(self.launch.cwd);
        self
    }

    fn advance_functions(&mut self, steps: &mut Vec<Step>) {
        let Some(turn) = &mut self.turn else { return };
        steps.extend(
            turn.functions.due().into_iter().map(|(id, result)| Step::Relay(mcp::result(&id, result))),
        );
        // The relay can overtake the agent's own output, where the text before the call is.
        if turn.tools.are_at_work() {
            steps.extend(turn.functions.tell(None));
        }
    }

    /// Sends the next request that the turn needs.
    fn advance(&mut self, steps: &mut Vec<Step>) {
        match self.next_request(steps) {
            Ok(None) => {}
            Ok(Some((call, method, params))) => steps.push(Step::call(&mut self.calls, call, method, params)),
            Err(last) => self.end(last, steps),
        }
    }

    fn next_request(&mut self, steps: &mut Vec<Step>) -> Result<Option<(Call, &'static str, Value)>, Step> {
        if self.calls.awaited.is_some() || (self.turn.is_none() && !self.is_warming_up) {
            return Ok(None);
        }
        let Some(capabilities) = &self.capabilities else {
            return Ok(Some((Call::Initialize, "initialize", initialize_params())));
        };
        let servers = &self.servers;
        if let Some(why) =
            capabilities.objection(self.turn.as_ref().map_or(&[], |turn| &turn.unsent), servers)
        {
            return Err(Step::failed(FailureKind::InvalidRequest, why));
        }
        let Some(session) = &self.session else {
            let mut params = json!({ "cwd": self.launch.cwd.to_string_lossy() });
            params["mcpServers"] = session::mcp_servers(servers, &*self.quirks).into();
            let Some(id) = &self.resume else { return Ok(Some((Call::Open, "session/new", params))) };
            params["sessionId"] = id.as_str().into();
            steps.extend(self.quirks.before_resuming(id));
            return Ok(Some((Call::Open, capabilities.resume_method().ok_or(Step::SessionLost)?, params)));
        };
        let Some(turn) = &mut self.turn else { return Ok(None) };
        let change = session.next_change(self.quirks.required_mode(), turn.model.as_deref(), turn.effort)?;
        if let Some((choice, method, params)) = change {
            return Ok(Some((Call::Choose(choice), method, params)));
        }
        if let Some(command) = self.quirks.server_status_command().filter(|_| !self.servers_are_up) {
            let params =
                json!({ "sessionId": session.id, "prompt": [content_block(Part::Text(command.into()))] });
            return Ok(Some((Call::ServerStatus(String::new()), "session/prompt", params)));
        }
        steps.extend((!std::mem::replace(&mut self.has_prompted, true)).then_some(Step::Started));
        steps.push(Step::Session(session.id.clone()));
        steps.extend(self.quirks.forgets_unanswered_prompts().then(|| Step::Prompted(String::new())));
        let prompt: Vec<Value> = turn.unsent.drain(..).map(content_block).collect();
        Ok(Some((Call::Prompt, "session/prompt", json!({ "sessionId": session.id, "prompt": prompt }))))
    }

    fn on_response(
        &mut self,
        call: Call,
        response: Result<Option<&RawValue>, Failure>,
        steps: &mut Vec<Step>,
    ) {
        match (call, response) {
            (Call::Prompt, response) => {
                if let Some(turn) = &mut self.turn {
                    turn.early_answer = Some(response.map(|result| part(result).unwrap_or_default()));
                }
                return self.await_output(QUIET_BARRIERS, steps);
            }
            (Call::Barrier(left), _) => return self.await_output(left, steps),
            (Call::Initialize, Ok(result)) => {
                self.capabilities = Some(part::<Initialized>(result).unwrap_or_default().agent_capabilities);
            }
            (Call::Open, Ok(result)) => self.on_opened(part(result).unwrap_or_default(), steps),
            (Call::Close, Ok(_)) => {}
            (Call::ServerStatus(status), Ok(_)) => {
                status.lines().for_each(|line| self.check_server(line, steps));
                self.servers_are_up = !status.contains(": pending");
                steps.extend((!self.servers_are_up).then_some(Step::Pause));
            }
            (Call::Choose(choice), Ok(result)) => {
                if let Some(session) = &mut self.session {
                    session.note(choice);
                    if let Some(options) = part::<Opened>(result).and_then(|changed| changed.config_options) {
                        session.options = options;
                    }
                }
            }
            (_, Err(failure)) if failure.kind != FailureKind::Provider => {
                self.end(Step::Failed(failure), steps)
            }
            // Agents have no common way to say "no such session".
            (Call::Open, Err(_)) if self.resume.is_some() => self.end(Step::SessionLost, steps),
            (Call::Choose(Choice::Model(_)), Err(failure)) => {
                self.end(Step::failed(FailureKind::UnknownModel, failure.message), steps);
            }
            (_, Err(failure)) => self.end(Step::Failed(failure), steps),
        }
        self.advance(steps);
    }

    fn check_server(&mut self, line: &str, steps: &mut Vec<Step>) {
        if let Some((name, why)) =
            self.quirks.dead_server(line).filter(|dead| self.servers.contains_key(dead.0))
        {
            self.end(Step::mcp_failed(name, why), steps);
        }
    }

    fn on_opened(&mut self, mut opened: Opened, steps: &mut Vec<Step>) {
        let Some(id) = opened.session_id.take().or(self.resume.clone()) else {
            return self.end(Step::failed(FailureKind::Crashed, "the agent opened no session"), steps);
        };
        if self.resume.is_none() && self.quirks.before_resuming(&id).is_some() {
            steps.push(Step::call(&mut self.calls, Call::Close, "session/close", json!({ "sessionId": id })));
            self.resume = Some(id);
        } else {
            self.session = Some(Session::new(id, opened));
        }
    }

    fn await_output(&mut self, barriers_left: u8, steps: &mut Vec<Step>) {
        match self.quirks.barrier().zip(barriers_left.checked_sub(1)) {
            Some((method, left)) => {
                let params = json!({ "cwd": self.launch.cwd.to_string_lossy() });
                steps.push(Step::call(&mut self.calls, Call::Barrier(left), method, params));
            }
            None => self.on_prompted(steps),
        }
    }

    fn on_prompted(&mut self, steps: &mut Vec<Step>) {
        let Some(turn) = &mut self.turn else { return };
        let Some(answer) = turn.early_answer.take() else { return };
        steps.extend(answer.as_ref().ok().and_then(Prompted::usage).map(Step::Spent));
        let prompted = match answer {
            // Some agents report a cancelled turn as a finished one. Kimi may not have saved it yet, and its
            // process is often replaced next.
            _ if turn.interrupted => return self.consult_record(Step::Interrupted, 0, steps),
            Err(failure) => return self.end(Step::Failed(failure), steps),
            Ok(prompted) => prompted,
        };
        // After some failures it goes on, as when it compacts a conversation that is too long.
        let used_nothing = prompted.usage().is_none_or(|usage| usage.output_tokens == 0);
        if let Some(failure) = turn.logged_failure.take().filter(|_| used_nothing) {
            return self.end(Step::Failed(failure), steps);
        }
        steps.extend(turn.second_try.settle().map(Step::Event));
        let counts_last_call = describe(self.launch.kind).supports.usage == Counting::ReportedWithoutTools;
        let usage: Option<Usage> = prompted.usage().filter(|_| !(counts_last_call && turn.tools.were_used));
        let answered = match prompted.finish() {
            None => Step::failed(FailureKind::Provider, "the agent gave up the turn"),
            // And some report a provider's error that way.
            Some(Finish::Stop) if !turn.has_output && !turn.tools.were_used => Step::failed(
                FailureKind::Provider,
                "the agent ended the turn with no output; see its own log",
            ),
            Some(finish) => Step::Done { finish, usage },
        };
        self.consult_record(answered, 0, steps);
    }

    fn consult_record(&mut self, answered: Step, reads: u32, steps: &mut Vec<Step>) {
        let record = self.session.as_ref().and_then(|session| self.quirks.record(&session.id));
        match (record.filter(|_| reads < MAX_RECORD_READS), &mut self.turn) {
            (Some(record), Some(turn)) => {
                turn.answered = Some((answered, reads + 1));
                steps.extend([Step::Pause, Step::ReadFile(record)]);
            }
            _ => self.end(answered, steps),
        }
    }

    fn on_update(&mut self, update: Update<'_>, steps: &mut Vec<Step>) {
        let Some(turn) = &mut self.turn else { return };
        let before = steps.len();
        if update.is_after_broken_stream() {
            turn.second_try.drop_message();
        }
        match (update.session_update, update.chunk_text()) {
            ("agent_message_chunk", Some(text)) => turn.second_try.tell(0, Event::Text(text), steps),
            ("agent_thought_chunk", Some(thought)) => match self.quirks.retry_notice(&thought) {
                Some(failure) => {
                    return steps.extend((!self.has_logged_a_retry).then_some(Step::Retrying(failure)));
                }
                None => steps.push(Step::Event(Event::Reasoning(thought))),
            },
            ("tool_call" | "tool_call_update", _) => {
                steps.extend(turn.second_try.end_message().map(Step::Event));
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

    fn answer(&mut self, method: &str, id: &RawValue, params: Option<&RawValue>) -> Step {
        let result = (method == "session/request_permission").then(|| {
            let turn = self.turn.as_mut().filter(|turn| !turn.interrupted);
            match turn.zip(part(params)).and_then(|(turn, request)| turn.tools.choose(request)) {
                Some(option) => json!({ "outcome": { "outcome": "selected", "optionId": option } }),
                None => json!({ "outcome": { "outcome": "cancelled" } }),
            }
        });
        Step::write(&rpc::answer(id, result))
    }

    fn end(&mut self, last: Step, steps: &mut Vec<Step>) {
        // The turn will start a process of its own, and so hear of the failure itself.
        steps.extend(std::mem::take(&mut self.is_warming_up).then_some(Step::Unasked));
        steps.extend(self.turn.take().map(|_| last));
    }
}
