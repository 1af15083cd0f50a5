//! Cuts an answer at a stop sequence or at `max_tokens`, and drops a repeated prefill. No CLI has an option for these.

use serde::{Deserialize, Serialize};

use super::Finish;

/// An estimate, because no CLI reports token counts while it streams.
const BYTES_PER_TOKEN: usize = 4;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cutoff {
    /// The stop sequences. None of them is the empty string.
    pub stop: Vec<String>,
    /// The limit for each message of the model, as at a provider. An agent's turn has many messages.
    pub max_tokens: Option<usize>,
    /// The start of the answer, which the client has written itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefill: Option<String>,
}

/// The rest of `text`, if it starts with `prefill`. White space may differ.
pub fn after_prefill<'a>(text: &'a str, prefill: &str) -> Option<&'a str> {
    let mut letters = prefill.chars().filter(|letter| !letter.is_whitespace());
    letters.try_fold(text, |rest, letter| rest.trim_start().strip_prefix(letter))
}

/// Applies a [`Cutoff`] to streamed text. The result does not depend on how the text is split into pieces.
#[derive(Default)]
pub struct Truncator {
    cutoff: Cutoff,
    /// How much of the current message has been released.
    released_bytes: usize,
    /// Text that is held back because it may be the start of a stop sequence, or of the prefill.
    held: String,
    /// The white space at the end of a repeated prefill, which the model may still repeat too.
    prefill_end: String,
    /// Why the answer was cut, once it has been.
    pub finish: Option<Finish>,
}

impl Truncator {
    pub fn new(cutoff: Cutoff) -> Self {
        Self { cutoff, ..Self::default() }
    }

    /// Adds a piece of the answer. Returns the text that can be shown now, which may be empty.
    pub fn push(&mut self, text: &str) -> String {
        self.held.push_str(text);
        // The rest of a list may well start with another `[`.
        if let Some(prefill) = self.cutoff.prefill.as_deref().filter(|prefill| prefill.trim() != "[") {
            match after_prefill(&self.held, prefill) {
                Some(rest) => {
                    (self.held, self.prefill_end) = (rest.into(), prefill[prefill.trim_end().len()..].into())
                }
                None if after_prefill(prefill, &self.held).is_some() => return String::new(),
                None => {}
            }
            self.cutoff.prefill = None;
        }
        self.drop_prefill_end();
        let find = |(index, stop): (usize, &String)| {
            self.held.find(stop).map(|start| (start + stop.len(), start, index))
        };
        match self.cutoff.stop.iter().enumerate().filter_map(find).min() {
            Some((_, start, index)) => self.release(start, Some(Finish::Sequence(index))),
            None => self.release(self.undecided_from(), None),
        }
    }

    fn drop_prefill_end(&mut self) {
        let pairs = self.held.chars().zip(self.prefill_end.chars());
        let repeated = pairs.take_while(|(a, b)| a == b).map(|(space, _)| space.len_utf8()).sum();
        self.held.drain(..repeated);
        self.prefill_end.drain(..if self.held.is_empty() { repeated } else { self.prefill_end.len() });
    }

    /// Ends a message and returns the held text. The next message gets the whole token limit again, and a stop sequence
    /// cannot span the two.
    pub fn flush(&mut self) -> String {
        let rest = self.release(self.held.len(), None);
        self.released_bytes = 0;
        rest
    }

    /// Removes the answer's last `bytes`. Returns how many of them had already been shown.
    pub fn retract(&mut self, bytes: usize) -> usize {
        let shown = bytes.saturating_sub(self.held.len());
        self.held.truncate(self.held.floor_char_boundary(self.held.len().saturating_sub(bytes)));
        self.released_bytes = self.released_bytes.saturating_sub(shown);
        shown
    }

    /// The offset in `held` from which the text could still turn into a stop sequence.
    fn undecided_from(&self) -> usize {
        let longest = self.cutoff.stop.iter().map(String::len).max().unwrap_or_default();
        let starts_stop_sequence = |start: &usize| {
            self.held
                .get(*start..)
                .is_some_and(|rest| self.cutoff.stop.iter().any(|stop| stop.starts_with(rest)))
        };
        (self.held.len().saturating_sub(longest)..self.held.len())
            .find(starts_stop_sequence)
            .unwrap_or(self.held.len())
    }

    fn release(&mut self, bytes: usize, finish: Option<Finish>) -> String {
        if self.finish.is_some() {
            self.held.clear();
            return String::new();
        }
        let max_bytes =
            self.cutoff.max_tokens.map_or(usize::MAX, |tokens| tokens.saturating_mul(BYTES_PER_TOKEN));
        let allowed = max_bytes - self.released_bytes;
        self.finish = if bytes > allowed { Some(Finish::Length) } else { finish };
        let rest = self.held.split_off(self.held.floor_char_boundary(bytes.min(allowed)));
        self.released_bytes += self.held.len();
        std::mem::replace(&mut self.held, rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn truncator(stop: &[&str], max_tokens: Option<usize>) -> Truncator {
        Truncator::new(Cutoff {
            stop: stop.iter().map(ToString::to_string).collect(),
            max_tokens,
            prefill: None,
        })
    }

    #[test]
    fn the_answer_is_the_same_wherever_it_was_split() {
        for (text, stop, max_tokens, expected, finish) in [
            ("a END b", &["END"][..], None, "a ", Some(Finish::Sequence(0))),
            ("a ENEND", &["END"], None, "a EN", Some(Finish::Sequence(0))),
            ("a EN", &["END"], None, "a EN", None),
            ("abcd", &["abcd", "bc"], None, "a", Some(Finish::Sequence(1))),
            ("é→é→x", &["→x"], None, "é→é", Some(Finish::Sequence(0))),
            ("abcd", &[], Some(1), "abcd", None),
            ("abcde", &[], Some(1), "abcd", Some(Finish::Length)),
            ("abc→", &[], Some(1), "abc", Some(Finish::Length)),
            ("abcdEND", &["END"], Some(1), "abcd", Some(Finish::Sequence(0))),
            ("abcdEN", &["END"], Some(1), "abcd", Some(Finish::Length)),
        ] {
            let halves = text.char_indices().map(|(at, _)| vec![&text[..at], &text[at..]]);
            for pieces in halves.chain([text.split_inclusive(|_| true).collect()]) {
                let mut truncator = truncator(stop, max_tokens);
                let shown =
                    String::from_iter(pieces.iter().map(|piece| truncator.push(piece))) + &truncator.flush();
                assert_eq!((shown.as_str(), truncator.finish), (expected, finish), "{pieces:?}");
            }
        }
    }

    #[test]
    fn a_prefill_that_the_model_repeats_is_dropped_once() {
        for (prefill, text, expected) in [
            ("One, two,", "One, two, One, two,", " One, two,"),
            ("One, two,", " three", " three"),
            ("One, two,", "One, too", "One, too"),
            ("One, two,", "One", "One"),
            ("One,\n\n", "One,\n\n  two\n", "  two\n"),
            ("One, ", "One,two three", "two three"),
        ] {
            let mut truncator = Truncator::new(Cutoff { prefill: Some(prefill.into()), ..Cutoff::default() });
            let shown = String::from_iter(text.split_inclusive(|_| true).map(|piece| truncator.push(piece)));
            assert_eq!(shown + &truncator.flush(), expected);
        }
    }

    #[test]
    fn what_is_retracted_is_neither_counted_nor_taken_back_twice() {
        let mut truncator = truncator(&["END"], Some(1));
        assert_eq!(truncator.push("abcEN"), "abc");
        assert_eq!(truncator.retract(4), 2);
        assert_eq!((truncator.push("Dxy").as_str(), truncator.finish), ("Dxy", None));
    }
}
