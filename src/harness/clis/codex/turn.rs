//! Builds the request that starts a turn, and turns Codex's notifications about it into steps.

use serde_json::{Value, json};

use super::interactions::{OpenEdits, QuestionInPassing};
use super::output::{Item, Notice, TurnError, TurnState};
use super::{functions, since};
use crate::harness::driver::schema_slot;
use crate::harness::json::part;
use crate::harness::shared::prompt;
use crate::harness::shared::text_dedup::TextDedup;
use crate::harness::{Launch, Step};
use crate::model::{Event, FailureKind, Finish, Image, Part, Permissions, Timestamp, Turn, Usage};

/// The levels that every model in Codex's catalogue takes. Codex passes any other word on unchecked.
const EFFORTS: [&str; 4] = ["low", "medium", "high", "xhigh"];
const MAX_QUESTIONS: usize = 32;

#[derive(Default)]
pub struct ActiveTurn {
    pub input: Turn,
    pub is_sent: bool,
    pub id: Option<String>,
    pub interrupted: bool,
    dedup: TextDedup,
    /// Whether the current message has come as deltas.
    streamed: bool,
    pub functions: functions::Calls,
    pub usage: Option<Usage>,
    pub edits: OpenEdits,
    /// Those that nobody has been asked yet.
    pub questions: Vec<QuestionInPassing>,
    /// Once Codex has ended its turn and a person is being asked: the turn's last step, if they do not answer.
    pub held_end: Option<Step>,
}

impl ActiveTurn {
    pub fn new(input: Turn) -> Self {
        Self { input, ..Self::default() }
    }

    /// Handles a notification about this turn. Returns the turn's last step, if this is its end.
    pub fn on_notice(
        &mut self,
        method: &str,
        notice: Notice<'_>,
        limit_resets_at: Option<Timestamp>,
        steps: &mut Vec<Step>,
    ) -> Option<Step> {
        match (method, notice.delta, notice.item, notice.turn) {
            ("item/agentMessage/delta", Some(text), ..) => self.on_text(text.0, steps),
            ("item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", Some(text), ..) => {
                steps.push(Step::Event(Event::Reasoning(text.0)));
            }
            // The model may now think for minutes with nothing to show.
            ("item/started", _, Some(item), _) if item.kind == "reasoning" => steps.push(Step::Accepted),
            ("item/started", _, Some(item), _) if item.kind == "contextCompaction" => {
                steps.push(Step::Compacting)
            }
            // A person's input makes Codex drop the message that it is streaming, without ending that.
            ("item/started", _, Some(item), _) if item.kind == "agentMessage" && self.streamed => {
                self.end_message(steps)
            }
            ("item/started", _, Some(item), _) => {
                item.changes.into_iter().for_each(|changes| self.edits.begin(&item.id, changes));
                self.on_tool(item.tool_use(), steps)
            }
            ("item/completed", _, Some(item), _) => self.on_item_completed(item, steps),
            ("error", ..) if notice.will_retry => {
                self.dedup.drop_message();
                self.streamed = false;
                self.functions.end_message(steps);
                steps.extend(part(notice.error).map(|error: TurnError| {
                    error.early_finish().map_or_else(|| Step::Retrying(error.failure()), Step::CutShort)
                }));
            }
            ("turn/completed", .., Some(ended)) => {
                return Some(self.last_step(ended, limit_resets_at, steps));
            }
            _ => {}
        }
        None
    }

    fn on_text(&mut self, text: String, steps: &mut Vec<Step>) {
        self.streamed = true;
        self.dedup.push(0, Event::Text(text), steps);
    }

    fn on_tool(&mut self, tool_event: Option<Event>, steps: &mut Vec<Step>) {
        if let Some(event) = tool_event {
            self.dedup.push(0, event, steps);
        }
    }

    fn on_item_completed(&mut self, item: Item<'_>, steps: &mut Vec<Step>) {
        if item.kind != "agentMessage" {
            self.edits.end(&item.id);
            return self.on_tool(item.tool_result(), steps);
        }
        self.questions.extend(part::<Vec<_>>(item.questions).into_iter().flatten());
        self.questions.truncate(MAX_QUESTIONS);
        if let Some(text) = item.text.filter(|text| !self.streamed && !text.0.is_empty()) {
            self.on_text(text.0, steps);
        }
        self.end_message(steps);
    }

    fn end_message(&mut self, steps: &mut Vec<Step>) {
        steps.extend(self.dedup.end_message().map(Step::Event));
        steps.extend(std::mem::take(&mut self.streamed).then_some(Step::MessageEnded));
    }

    fn last_step(
        &mut self,
        ended: TurnState,
        limit_resets_at: Option<Timestamp>,
        steps: &mut Vec<Step>,
    ) -> Step {
        let early_finish = ended.error.as_ref().and_then(TurnError::early_finish);
        match (ended.status.as_str(), ended.error.map(TurnError::failure)) {
            _ if self.interrupted => Step::Interrupted,
            (status, _) if status == "completed" || early_finish.is_some() => {
                steps.extend(self.dedup.finish().map(Step::Event));
                Step::Done { finish: early_finish.unwrap_or(Finish::Stop), usage: self.usage.take() }
            }
            (_, Some(mut failure)) => {
                failure.retry_at = limit_resets_at.filter(|_| failure.kind == FailureKind::RateLimited);
                Step::Failed(failure)
            }
            (status, None) => Step::failed(FailureKind::Provider, format!("the turn ended as {status}")),
        }
    }
}

/// The parameters of `turn/start`.
pub fn start_params(launch: &Launch, thread: &str, turn: &Turn) -> Value {
    let Turn { model, effort, format, messages, .. } = turn;
    let mut params = json!({
        "threadId": thread,
        "input": Vec::from_iter(prompt::flatten(None, messages).into_iter().map(input_item)),
        "model": model,
        "effort": effort.and_then(|effort| effort.nearest(&EFFORTS)),
        "outputSchema": format.as_ref().map(|_| schema_slot()),
        "sandboxPolicy": (!launch.tools.is_limited() || launch.tools.asks()).then(|| json!({ "type": "dangerFullAccess" })),
    });
    // With no environment to work in, Codex has no tool that reads a file.
    if launch.is_plain_chat
        || launch.tools.permissions == Permissions::None && launch.is_before(since::IMAGE_TOOL_SWITCH)
    {
        params["environments"] = json!([]);
    }
    params
}

fn input_item(part: Part) -> Value {
    match part {
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({ "type": "image", "url": format!("data:{media_type};base64,{data}") })
        }
        other => json!({ "type": "text", "text": other.into_text() }),
    }
}
