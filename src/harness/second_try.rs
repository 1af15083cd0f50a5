//! When the provider's stream breaks, the CLI drops what it had of the message and asks again.
//! The client has that text already, so a repeat is skipped and anything else retracts it.

use super::Step;
use crate::turn::Event;

#[derive(Default)]
pub struct SecondTry {
    /// The current message's text by block, as the client has it.
    blocks: Vec<(u64, String)>,
    /// What the client has of a message that was dropped.
    dropped: String,
    /// How much of that the new message has said again.
    repeated: usize,
}

impl SecondTry {
    pub fn begin_message(&mut self) {
        self.blocks.clear();
    }

    /// Whether the next message is another try at one that the client has a part of.
    pub fn is_due(&self) -> bool {
        !self.dropped.is_empty()
    }

    pub fn drop_blocks_from(&mut self, first: u64) {
        self.repeated = 0;
        let dropped: String =
            self.blocks.drain(..).filter(|block| block.0 >= first).map(|block| block.1).collect();
        self.dropped.push_str(&dropped);
    }

    pub fn drop_message(&mut self) {
        self.drop_blocks_from(0);
    }

    /// Passes on an event of block `index`, less what the client has of it.
    pub fn tell(&mut self, index: u64, event: Event, steps: &mut Vec<Step>) {
        let events = match event {
            Event::Text(text) if text.is_empty() => Vec::new(),
            Event::Text(text) => self.say(index, &text),
            Event::ToolUse { .. } => self.settle().into_iter().chain([event]).collect(),
            _ => vec![event],
        };
        steps.extend(events.into_iter().map(Step::Event));
    }

    fn say(&mut self, index: u64, text: &str) -> Vec<Event> {
        let unrepeated = &self.dropped[self.repeated..];
        if unrepeated.starts_with(text) {
            self.repeated += text.len();
            return Vec::new();
        }
        let said = format!("{}{text}", &self.dropped[..self.repeated]);
        let events = match text.strip_prefix(unrepeated) {
            Some(rest) => vec![Event::Text(rest.into())],
            None => vec![Event::Retract(self.dropped.len()), Event::Text(said.clone())],
        };
        (self.dropped, self.repeated) = (String::new(), 0);
        match self.blocks.last_mut().filter(|block| block.0 == index) {
            Some(block) => block.1.push_str(&said),
            None => self.blocks.push((index, said)),
        }
        events
    }

    /// Call when a message is whole, so that no later break can drop it.
    pub fn end_message(&mut self) -> Option<Event> {
        self.begin_message();
        self.settle()
    }

    /// Call when the new message has no more text: it may be shorter than the dropped one.
    pub fn settle(&mut self) -> Option<Event> {
        let unrepeated = std::mem::take(&mut self.dropped).len() - std::mem::take(&mut self.repeated);
        (unrepeated > 0).then_some(Event::Retract(unrepeated))
    }
}

#[cfg(test)]
#[test]
fn the_client_ends_up_with_the_last_attempt_alone() {
    // Attempts are parted by `|` and pieces by `,`. In what the client is told, `-N` retracts N bytes.
    for (attempts, told) in [
        ("a,b|a,b,c", "a,b,c"),
        ("a,b|abc", "a,b,c"),
        ("a,b|a,x,y", "a,b,-2,ax,y"),
        ("a,b|a", "a,b,-1"),
        ("a,b|a|a,b,c|abcd", "a,b,c,d"),
        ("é|x|x,y", "é,-2,x,y"),
    ] {
        let (mut tries, mut events) = (SecondTry::default(), Vec::new());
        for attempt in attempts.split('|') {
            tries.drop_blocks_from(0);
            tries.begin_message();
            events.extend(attempt.split(',').flat_map(|piece| tries.say(0, piece)));
        }
        events.extend(tries.settle());
        let show = |event: Event| match event {
            Event::Retract(bytes) => format!("-{bytes}"),
            Event::Text(text) => text,
            other => panic!("{other:?}"),
        };
        assert_eq!(Vec::from_iter(events.into_iter().map(show)).join(","), told, "{attempts}");
    }
}
