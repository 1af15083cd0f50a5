//! Keeps a retried message from reaching the client twice. When the provider's stream breaks, a CLI drops the partial
//! message and asks again. The client already has that text, so a repeat is skipped and any other text retracts it.

use crate::harness::Step;
use crate::model::Event;

#[derive(Default)]
pub struct TextDedup {
    /// The current message's text by block, as the client has it.
    blocks: Vec<(u64, String)>,
    /// The text of a dropped message that the client already has.
    dropped: String,
    /// How many bytes of `dropped` the new message has repeated.
    repeated: usize,
}

impl TextDedup {
    pub fn begin_message(&mut self) {
        self.blocks.clear();
    }

    /// Whether the next message retries one that the client has a part of.
    pub fn is_retrying(&self) -> bool {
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

    /// Passes on an event of block `index`, without the text that the client already has.
    pub fn push(&mut self, index: u64, event: Event, steps: &mut Vec<Step>) {
        let events = match event {
            Event::Text(text) if text.is_empty() => Vec::new(),
            Event::Text(text) => self.add_text(index, &text),
            Event::ToolUse { .. } => self.finish().into_iter().chain([event]).collect(),
            _ => vec![event],
        };
        steps.extend(events.into_iter().map(Step::Event));
    }

    fn add_text(&mut self, index: u64, text: &str) -> Vec<Event> {
        let unrepeated = &self.dropped[self.repeated..];
        if unrepeated.starts_with(text) {
            self.repeated += text.len();
            return Vec::new();
        }
        let whole = format!("{}{text}", &self.dropped[..self.repeated]);
        let events = match text.strip_prefix(unrepeated) {
            Some(rest) => vec![Event::Text(rest.into())],
            None => vec![Event::Retract(self.dropped.len()), Event::Text(whole.clone())],
        };
        (self.dropped, self.repeated) = (String::new(), 0);
        match self.blocks.last_mut().filter(|block| block.0 == index) {
            Some(block) => block.1.push_str(&whole),
            None => self.blocks.push((index, whole)),
        }
        events
    }

    /// Call when a message is whole, so that no later break can drop it.
    pub fn end_message(&mut self) -> Option<Event> {
        self.begin_message();
        self.finish()
    }

    /// Call when the new message has no more text. Retracts the excess if it is shorter than the dropped one.
    pub fn finish(&mut self) -> Option<Event> {
        let unrepeated = std::mem::take(&mut self.dropped).len() - std::mem::take(&mut self.repeated);
        (unrepeated > 0).then_some(Event::Retract(unrepeated))
    }
}

#[cfg(test)]
#[test]
fn the_client_ends_up_with_the_last_attempt_alone() {
    // `|` separates attempts and `,` pieces. In what the client gets, `-N` retracts N bytes.
    for (attempts, expected) in [
        ("a,b|a,b,c", "a,b,c"),
        ("a,b|abc", "a,b,c"),
        ("a,b|a,x,y", "a,b,-2,ax,y"),
        ("a,b|a", "a,b,-1"),
        ("a,b|a|a,b,c|abcd", "a,b,c,d"),
        ("é|x|x,y", "é,-2,x,y"),
    ] {
        let (mut dedup, mut events) = (TextDedup::default(), Vec::new());
        for attempt in attempts.split('|') {
            dedup.drop_blocks_from(0);
            dedup.begin_message();
            events.extend(attempt.split(',').flat_map(|piece| dedup.add_text(0, piece)));
        }
        events.extend(dedup.finish());
        let show = |event: Event| match event {
            Event::Retract(bytes) => format!("-{bytes}"),
            Event::Text(text) => text,
            other => panic!("{other:?}"),
        };
        assert_eq!(Vec::from_iter(events.into_iter().map(show)).join(","), expected, "{attempts}");
    }
}
