//! Passes a person's responses and inputs to Codex.

use serde_json::{Value, json};

use super::driver::Codex;
use super::interactions::{self, Addition};
use crate::harness::Step;
use crate::harness::permission::{Action, Decision, PermissionRequest};
use crate::harness::shared::rpc;
use crate::model::{Answers, Event, Message, Role, new_key};

impl Codex {
    /// Ends the turn, unless its model has asked questions in passing. Then the answers are more of the same turn.
    pub(super) fn end_or_ask(&mut self, last: Step, steps: &mut Vec<Step>) {
        match (&mut self.turn, &last) {
            (Some(turn), Step::Done { usage, .. })
                if self.launch.tools.asks() && !turn.questions.is_empty() =>
            {
                steps.push(Step::Permission(interactions::request_for(std::mem::take(&mut turn.questions))));
                (turn.usage, turn.id) = (usage.clone(), None);
                turn.held_end = Some(last);
            }
            _ => self.end(last, steps),
        }
    }

    pub(super) fn decide(&mut self, request: &PermissionRequest, decision: Decision, steps: &mut Vec<Step>) {
        let result = match (request.tool.action, decision) {
            _ if is_own(request) => {
                let last = self.turn.as_mut().and_then(|turn| turn.held_end.take());
                return last.into_iter().for_each(|last| self.end(last, steps));
            }
            (Action::Question, _) => interactions::answers(&Answers::new()),
            (_, Decision::Allow) => json!({ "decision": "accept" }),
            (_, Decision::Deny | Decision::Cancel) => json!({ "decision": "decline" }),
        };
        steps.push(rpc::respond(&request.id, Some(result)));
    }

    pub(super) fn give_reason(&mut self, request: PermissionRequest, reason: String, steps: &mut Vec<Step>) {
        match is_own(&request) {
            true => self.prompt_again(reason, steps),
            false => self.add_text(&reason, Addition::Reason(request), steps),
        }
    }

    pub(super) fn give_answers(
        &mut self,
        request: &PermissionRequest,
        answers: &Answers,
        steps: &mut Vec<Step>,
    ) {
        if !is_own(request) {
            return steps.push(rpc::respond(&request.id, Some(interactions::answers(answers))));
        }
        let each = request
            .questions
            .iter()
            .filter_map(|it| Some(format!("> {}\n{}", it.question, answers.get(&it.id)?.join(", "))));
        self.prompt_again(Vec::from_iter(each).join("\n\n"), steps);
    }

    /// The parameters of `turn/steer`.
    pub(super) fn steer_params(&self, text: &str) -> Value {
        let turn = self.turn.as_ref().map(|turn| &turn.id);
        json!({ "threadId": self.thread, "expectedTurnId": turn, "input": [{ "type": "text", "text": text }] })
    }

    /// Sends a request for the turn to take more text. Several may be under way at once.
    pub(super) fn add_text(&mut self, text: &str, purpose: Addition, steps: &mut Vec<Step>) {
        let id = format!("add-{}", new_key());
        steps.push(Step::write(&rpc::request(id.as_str(), "turn/steer", self.steer_params(text))));
        self.additions.insert(id, purpose);
    }

    pub(super) fn on_text_added(&mut self, addition: Addition, is_taken: bool, steps: &mut Vec<Step>) {
        match addition {
            Addition::Input(input) if is_taken => {
                // This is how Codex's own interface answers such questions.
                self.turn.iter_mut().for_each(|turn| turn.questions.clear());
                steps.push(Step::Event(Event::Input(input)));
            }
            Addition::Input(input) => steps.push(Step::InputRefused(input.id)),
            Addition::Reason(request) => self.decide(&request, Decision::Deny, steps),
        }
    }

    /// Starts another turn of Codex's, which keeps the model and the effort of its last.
    fn prompt_again(&mut self, text: String, steps: &mut Vec<Step>) {
        if let Some(turn) = self.turn.as_mut().filter(|turn| turn.held_end.is_some()) {
            (turn.held_end, turn.input.messages) = (None, vec![Message::text(Role::User, text)]);
            self.send_turn(steps);
        }
    }
}

/// Whether the bridge made the request, for questions that were asked in passing.
fn is_own(request: &PermissionRequest) -> bool {
    request.id.get() == "null"
}
