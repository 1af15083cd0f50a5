//! The text that people add to a turn, on its way to the CLI.

use std::collections::BTreeSet;

use crate::harness::{Driver, Step};
use crate::model::Input;

/// Any more become the session's next turns.
const MAX_INPUTS: usize = 64;

#[derive(Default)]
pub struct Steering {
    seen: BTreeSet<String>,
    refused: BTreeSet<String>,
    /// Those that came before the CLI had begun the turn.
    held: Vec<Input>,
    has_turn_begun: bool,
}

impl Steering {
    /// An input that is offered twice is passed on once.
    pub fn offer(&mut self, input: Input, driver: &mut dyn Driver, steps: &mut Vec<Step>) {
        if self.refused.contains(&input.id) {
            return steps.push(Step::InputRefused(input.id));
        }
        if self.seen.contains(&input.id) {
            return;
        }
        if self.seen.len() == MAX_INPUTS {
            return steps.push(Step::InputRefused(input.id));
        }
        self.seen.insert(input.id.clone());
        if self.has_turn_begun { driver.add_input(input, steps) } else { self.held.push(input) }
    }

    pub fn on_turn_begun(&mut self, driver: &mut dyn Driver, steps: &mut Vec<Step>) {
        self.has_turn_begun = true;
        self.held.drain(..).for_each(|input| driver.add_input(input, steps));
    }

    /// A repeat of the offer must be refused too, or its sender would wait for ever.
    pub fn on_refused(&mut self, id: &str) {
        self.refused.extend(self.seen.get(id).cloned());
    }

    pub fn was_used(&self) -> bool {
        !self.seen.is_empty()
    }
}
