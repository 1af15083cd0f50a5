//! The turn under way, and what has been told of it.

use super::functions;
use super::output::{Item, TurnError, TurnState};
use crate::harness::Step;
use crate::harness::second_try::SecondTry;
use crate::turn::{Event, FailureKind, Finish, Timestamp, Turn, Usage};

#[derive(Default)]
pub struct ActiveTurn {
    pub asked: Turn,
    pub is_sent: bool,
    pub id: Option<String>,
    pub interrupted: bool,
    pub second_try: SecondTry,
    /// Whether the message under way has come as deltas.
    pub streamed: bool,
    pub functions: functions::Calls,
    pub usage: Option<Usage>,
}

impl ActiveTurn {
    pub fn new(asked: Turn) -> Self {
        Self { asked, ..Self::default() }
    }

    pub fn say(&mut self, text: String, steps: &mut Vec<Step>) {
        self.streamed = true;
        self.second_try.tell(0, Event::Text(text), steps);
    }

    pub fn tell(&mut self, tool_event: Option<Event>, steps: &mut Vec<Step>) {
        if let Some(event) = tool_event {
            self.second_try.tell(0, event, steps);
        }
    }

    pub fn on_item_completed(&mut self, item: Item<'_>, steps: &mut Vec<Step>) {
        if item.kind != "agentMessage" {
            return self.tell(item.tool_result(), steps);
        }
        if let Some(text) = item.text.filter(|text| !self.streamed && !text.0.is_empty()) {
            self.say(text.0, steps);
        }
        steps.extend(self.second_try.end_message().map(Step::Event));
        steps.extend(std::mem::take(&mut self.streamed).then_some(Step::MessageEnded));
    }

    pub fn last_step(
        &mut self,
        ended: TurnState,
        limit_lifts_at: Option<Timestamp>,
        steps: &mut Vec<Step>,
    ) -> Step {
        match (ended.status.as_str(), ended.error.map(TurnError::failure)) {
            _ if self.interrupted => Step::Interrupted,
            ("completed", _) => {
                steps.extend(self.second_try.settle().map(Step::Event));
                Step::Done { finish: Finish::Stop, usage: self.usage.take() }
            }
            (_, Some(mut failure)) => {
                failure.retry_at = limit_lifts_at.filter(|_| failure.kind == FailureKind::RateLimited);
                Step::Failed(failure)
            }
            (status, None) => Step::failed(FailureKind::Provider, format!("the turn ended as {status}")),
        }
    }
}
