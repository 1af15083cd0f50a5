use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::output::{Account, Notice, Opened, RateLimits, Settings, Tokens, TurnError, TurnState, Turns};
use super::rules::{Layer, Listing, is_unlistable};
use super::turn::ActiveTurn;
use super::{ARGS, functions, initialize_params, plain_chat, since, thread};
use crate::harness::driver::schema_slot;
use crate::harness::json::part;
use crate::harness::rpc::{self, Calls, Envelope, Response};
use crate::harness::{Driver, Exit, Launch, Login, Start, Step, prompt};
use crate::turn::{Event, FailureKind, Image, Message, Part, Permissions, Turn};

/// What every model of its catalogue takes. It passes on any other word unchecked.
const EFFORTS: [&str; 4] = ["low", "medium", "high", "xhigh"];

const MAX_RESTARTS: u8 = 3;

pub struct Codex {
    launch: Launch,
    private_dir: PathBuf,
    resume: Option<String>,
    /// The MCP servers in the settings of the user or the project.
    own_servers: BTreeSet<String>,
    skills: plain_chat::Skills,
    restarts: u8,
    thread: Option<String>,
    calls: Calls<Call>,
    thread_tokens: Tokens,
    limits: RateLimits,
    turn: Option<ActiveTurn>,
}

enum Call {
    Initialize,
    ReadAccount,
    ListSkills,
    ReadSettings,
    /// With the directories that have yet to be seen, this one last.
    ListRules(Vec<PathBuf>),
    Open,
    /// If it has this id, one of the next two takes it out of the thread.
    FindLastTurn(String),
    Revert,
    RollBack,
    AddSystem,
    StartTurn,
}

impl Driver for Codex {
    fn can_take(&self, _: &Turn) -> bool {
        self.calls.awaited.is_none() && self.thread.is_some()
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        self.turn = Some(ActiveTurn::new(turn.clone()));
        match self.thread {
            // Only a new thread takes tools.
            None if self.resume.is_some() && self.launch.tools.has_functions() => {
                self.end(Step::SessionLost, steps)
            }
            None => {
                steps.push(Step::call(&mut self.calls, Call::Initialize, "initialize", initialize_params()))
            }
            Some(_) => self.send_turn(steps),
        }
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        match &mut self.turn {
            Some(turn) if turn.is_sent => {
                turn.interrupted = true;
                steps.extend(turn.id.as_ref().map(|id| {
                    let params = json!({ "threadId": self.thread, "turnId": id });
                    Step::write(&rpc::request("interrupt", "turn/interrupt", params))
                }));
            }
            _ => self.end(Step::Interrupted, steps),
        }
    }

    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        let Ok(message) = serde_json::from_slice::<Envelope<'_>>(line) else { return };
        if let (Some(turn @ ActiveTurn { interrupted: false, .. }), Some(thread)) =
            (&mut self.turn, &self.thread)
            && turn.functions.takes(&message, thread, steps)
        {
            return;
        }
        match (message.method.as_deref(), message.id) {
            (Some(method), Some(id)) => steps.push(self.answer(method, id)),
            (Some(method), None) => {
                if let Some(notice) = part(message.params) {
                    self.on_notice(method, notice, steps);
                }
            }
            (None, id) => {
                if let Some(call) = self.calls.close(id).filter(|_| self.turn.is_some())
                    && let Err(last) = self.on_response(call, message.response(), steps)
                {
                    self.end(last, steps);
                }
            }
        }
    }

    fn reply(&mut self, result: Message, steps: &mut Vec<Step>) {
        if let Some(turn) = &mut self.turn {
            turn.functions.reply(result, steps);
        }
    }

    /// After an install or upgrade, of two that start at once only one can set up its database.
    fn on_exit(&mut self, exit: &Exit, steps: &mut Vec<Step>) {
        let lost_the_race = matches!(self.calls.awaited, Some(Call::Initialize))
            && exit.last_words.contains("failed to initialize sqlite");
        if lost_the_race && self.restarts < MAX_RESTARTS {
            self.restarts += 1;
            steps.push(Step::Run(ARGS.iter().map(ToString::to_string).collect()));
            steps.push(Step::call(&mut self.calls, Call::Initialize, "initialize", initialize_params()));
        }
    }
}

impl Codex {
    pub fn new(start: &Start<'_>) -> Self {
        Self {
            launch: start.launch.clone(),
            private_dir: start.dir.to_owned(),
            resume: start.resume.map(String::from),
            own_servers: BTreeSet::new(),
            skills: plain_chat::Skills::default(),
            restarts: 0,
            thread: None,
            calls: Calls::default(),
            thread_tokens: Tokens::default(),
            limits: RateLimits::default(),
            turn: None,
        }
    }

    fn on_response(&mut self, call: Call, response: Response<'_>, steps: &mut Vec<Step>) -> Result<(), Step> {
        let result = match (&call, response) {
            // It can load no rules from a directory that it cannot list.
            (Call::ListRules(_), Err(error)) if is_unlistable(&error.message.0) => None,
            // An older version, or a thread that one began, has only the other way.
            (Call::Revert, Err(_)) => {
                let params = json!({ "threadId": self.thread, "numTurns": 1 });
                steps.push(Step::call(&mut self.calls, Call::RollBack, "thread/rollback", params));
                return Ok(());
            }
            (_, response) => response.map_err(|error| refusal(&call, error.message.0))?,
        };
        let unreadable = |what| Step::failed(FailureKind::Crashed, format!("its {what} cannot be read"));
        match call {
            Call::Initialize => {
                steps.push(Step::write(&rpc::notification("initialized", json!({}))));
                steps.push(Step::call(&mut self.calls, Call::ReadAccount, "account/read", json!({})));
            }
            // Without this it calls the provider with no credential, and retries.
            Call::ReadAccount if part(result).map(Account::login) == Some(Login::Missing) => {
                return Err(Step::failed(FailureKind::NotLoggedIn, "it has no account"));
            }
            Call::ReadAccount if self.launch.tools == Default::default() => self.open(steps),
            Call::ReadAccount if self.launch.is_plain_chat => {
                let params = json!({ "cwds": [self.launch.cwd.to_string_lossy()] });
                steps.push(Step::call(&mut self.calls, Call::ListSkills, "skills/list", params));
            }
            Call::ReadAccount => self.read_settings(steps),
            Call::ListSkills => {
                self.skills = part(result).ok_or(unreadable("skills"))?;
                self.read_settings(steps);
            }
            Call::ReadSettings => {
                let Settings { config, layers } = part(result).ok_or(unreadable("settings"))?;
                self.own_servers = config.mcp_servers.unwrap_or_default().into_keys().collect();
                let layers = if self.could_leave_sandbox() {
                    layers.ok_or(unreadable("settings"))?
                } else {
                    Vec::new()
                };
                self.open_if_without_rules(layers.iter().filter_map(Layer::rules_dir).collect(), steps);
            }
            Call::ListRules(mut dirs) => {
                let dir = dirs.pop().unwrap_or_default();
                if result.is_some() && part::<Listing>(result).ok_or(unreadable("rules"))?.has_rules() {
                    let why = format!(
                        "it cannot be held to read-only, since before version {} the rules in {} let a command out of its sandbox; upgrade it",
                        since::FIRM_SANDBOX,
                        dir.display()
                    );
                    return Err(Step::failed(FailureKind::InvalidRequest, why));
                }
                self.open_if_without_rules(dirs, steps);
            }
            Call::Open => {
                let Opened { thread, instruction_sources } = part(result).ok_or(unreadable("thread"))?;
                if let Some(file) = instruction_sources.first().filter(|_| self.launch.is_plain_chat) {
                    return Err(plain_chat::refusal(file));
                }
                self.thread = Some(thread.id);
                self.send_turn(steps);
            }
            // Otherwise it never recorded the turn, or a person has gone on from there.
            Call::FindLastTurn(id)
                if part::<Turns>(result)
                    .is_some_and(|it| it.data.first().is_some_and(|last| last.id == id)) =>
            {
                let params = json!({ "threadId": self.thread, "beforeTurnId": id });
                steps.push(Step::call(&mut self.calls, Call::Revert, "thread/revert", params));
            }
            Call::FindLastTurn(_) | Call::Revert | Call::RollBack | Call::AddSystem => self.send_turn(steps),
            Call::StartTurn => {
                self.on_turn_started(part::<Notice<'_>>(result).and_then(|notice| notice.turn), steps)
            }
        }
        Ok(())
    }

    fn read_settings(&mut self, steps: &mut Vec<Step>) {
        let params =
            json!({ "cwd": self.launch.cwd.to_string_lossy(), "includeLayers": self.could_leave_sandbox() });
        steps.push(Step::call(&mut self.calls, Call::ReadSettings, "config/read", params));
    }

    fn could_leave_sandbox(&self) -> bool {
        self.launch.tools.permissions == Permissions::ReadOnly && self.launch.is_before(since::FIRM_SANDBOX)
    }

    fn open_if_without_rules(&mut self, dirs: Vec<PathBuf>, steps: &mut Vec<Step>) {
        match dirs.last().map(|dir| json!({ "path": dir.to_string_lossy() })) {
            Some(params) => {
                steps.push(Step::call(&mut self.calls, Call::ListRules(dirs), "fs/readDirectory", params))
            }
            None => self.open(steps),
        }
    }

    fn open(&mut self, steps: &mut Vec<Step>) {
        let Some(ActiveTurn { asked, .. }) = &mut self.turn else { return };
        let mut params = thread::params(&self.launch, &self.private_dir, &self.own_servers);
        params["model"] = json!(asked.model);
        if self.launch.is_plain_chat {
            plain_chat::restrict(&mut params, &self.skills);
            params["baseInstructions"] =
                asked.system.take().as_deref().unwrap_or(prompt::PLAIN_SYSTEM).into();
        }
        let tools = self.launch.tools.has_functions().then(|| functions::declaration(&self.launch));
        if tools.is_some() {
            params["dynamicTools"] = schema_slot();
            // Without them, each call is passed on as the CLI makes it.
            params["experimentalRawEvents"] = (!self.launch.is_before(since::RESPONSE_ENDS)).into();
        }
        let method = if let Some(id) = &self.resume {
            (params["threadId"], params["excludeTurns"]) = (id.as_str().into(), true.into());
            "thread/resume"
        } else {
            if let Some(system) = asked.system.take() {
                params["developerInstructions"] = system.into();
            }
            // A thread would keep its tools for a turn that has none.
            params["ephemeral"] = (self.launch.is_one_off || tools.is_some()).into();
            "thread/start"
        };
        steps.push(Step::call(&mut self.calls, Call::Open, method, params).with_text(tools.as_deref()));
    }

    fn send_turn(&mut self, steps: &mut Vec<Step>) {
        let (Some(turn), Some(thread)) = (&mut self.turn, &self.thread) else { return };
        if let Some(id) = turn.asked.unanswered_prompt.take() {
            let params = json!({ "threadId": thread, "limit": 1, "itemsView": "notLoaded" });
            return steps.push(Step::call(
                &mut self.calls,
                Call::FindLastTurn(id),
                "thread/turns/list",
                params,
            ));
        }
        // A thread's instructions are fixed when it starts, so an agent's new ones join its history.
        let is_new = turn.asked.system_is_new && !self.launch.is_plain_chat;
        if let Some(system) = turn.asked.system.take().filter(|_| is_new) {
            let content = [json!({ "type": "input_text", "text": system })];
            let params = json!({ "threadId": thread, "items": [{ "type": "message", "role": "developer", "content": content }] });
            return steps.push(Step::call(&mut self.calls, Call::AddSystem, "thread/inject_items", params));
        }
        let Turn { model, effort, format, messages, .. } = std::mem::take(&mut turn.asked);
        let mut params = json!({
            "threadId": thread,
            "input": Vec::from_iter(prompt::flatten(None, &messages).into_iter().map(input_item)),
            "model": model,
            "effort": effort.and_then(|effort| effort.nearest(&EFFORTS)),
            "outputSchema": format.as_ref().map(|_| schema_slot()),
            "sandboxPolicy": (!self.launch.tools.is_limited()).then(|| json!({ "type": "dangerFullAccess" })),
        });
        // With no machine to work on, it has no tool that reads a file.
        if self.launch.is_plain_chat
            || self.launch.tools.permissions == Permissions::None
                && self.launch.is_before(since::IMAGE_TOOL_SWITCH)
        {
            params["environments"] = json!([]);
        }
        turn.is_sent = true;
        steps.push(Step::Session(thread.clone()));
        steps.push(
            Step::call(&mut self.calls, Call::StartTurn, "turn/start", params).with_schema(format.as_ref()),
        );
    }

    fn on_turn_started(&mut self, started: Option<TurnState>, steps: &mut Vec<Step>) {
        let Some(turn) = self.turn.as_mut().filter(|turn| turn.is_sent) else { return };
        if turn.id.is_none() {
            turn.id = started.map(|started| started.id);
            steps.extend(turn.id.clone().map(Step::Prompted));
        }
        // It refuses an interrupt that comes before the turn is under way.
        if turn.interrupted {
            self.interrupt(steps);
        }
    }

    fn on_notice(&mut self, method: &str, notice: Notice<'_>, steps: &mut Vec<Step>) {
        if let Some(limits) = notice.rate_limits {
            return self.limits.update(limits);
        }
        // A sub-agent has a thread of its own.
        if notice.thread_id != self.thread {
            return;
        }
        if method == "turn/started" {
            steps.extend(self.turn.is_none().then_some(Step::Unasked));
            return self.on_turn_started(notice.turn, steps);
        }
        let call = notice.token_usage.filter(|usage| usage.total != self.thread_tokens).map(|usage| {
            self.thread_tokens = usage.total;
            usage.last.usage()
        });
        let turn_id = notice.turn_id.as_ref().or(notice.turn.as_ref().map(|turn| &turn.id));
        let Some(turn) = self.turn.as_mut().filter(|turn| turn_id.is_some() && turn.id.as_ref() == turn_id)
        else {
            return;
        };
        if let Some(call) = call {
            turn.usage.get_or_insert_default().add(&call);
            steps.extend(turn.usage.clone().map(Step::Spent));
        }
        match (method, notice.delta, notice.item, notice.turn) {
            ("item/agentMessage/delta", Some(text), ..) => turn.say(text.0, steps),
            ("item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", Some(text), ..) => {
                steps.push(Step::Event(Event::Reasoning(text.0)));
            }
            // The model may now think for minutes with nothing to show.
            ("item/started", _, Some(item), _) if item.kind == "reasoning" => steps.push(Step::Accepted),
            ("item/started", _, Some(item), _) => turn.tell(item.tool_use(), steps),
            ("item/completed", _, Some(item), _) => turn.on_item_completed(item, steps),
            ("error", ..) if notice.will_retry => {
                turn.second_try.drop_message();
                turn.streamed = false;
                turn.functions.end_message(steps);
                steps.extend(part(notice.error).map(TurnError::failure).map(Step::Retrying));
            }
            ("turn/completed", .., Some(ended)) => {
                let last = turn.last_step(ended, self.limits.lifts_at(), steps);
                self.end(last, steps);
            }
            _ => {}
        }
    }

    /// It is told never to ask, but an administrator's policy may overrule that.
    fn answer(&self, method: &str, id: &RawValue) -> Step {
        let is_wanted =
            self.turn.as_ref().is_some_and(|turn| !turn.interrupted) && !self.launch.tools.is_limited();
        let result = match method {
            "item/commandExecution/requestApproval" | "item/fileChange/requestApproval" => {
                Some(json!({ "decision": if is_wanted { "accept" } else { "decline" } }))
            }
            "mcpServer/elicitation/request" => Some(json!({ "action": "decline" })),
            _ => None,
        };
        Step::write(&rpc::answer(id, result))
    }

    fn end(&mut self, last: Step, steps: &mut Vec<Step>) {
        steps.extend(self.turn.take().map(|_| last));
    }
}

fn refusal(call: &Call, message: String) -> Step {
    match call {
        Call::Open if message.contains("no rollout found") => Step::SessionLost,
        Call::Open if message.contains("required MCP servers") => {
            Step::failed(FailureKind::McpServer, message)
        }
        // A thread with functions has no stored history to change.
        Call::FindLastTurn(_) | Call::RollBack => Step::SessionLost,
        // Such as a prompt that is too long.
        Call::StartTurn => Step::failed(FailureKind::InvalidRequest, message),
        _ => Step::failed(FailureKind::Crashed, message),
    }
}

fn input_item(part: Part) -> Value {
    match part {
        Part::Text(text) | Part::Image(Image::Url(text)) => json!({ "type": "text", "text": text }),
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "image", "url": format!("data:{media_type};base64,{data}") })
        }
    }
}
