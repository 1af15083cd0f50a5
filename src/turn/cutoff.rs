//! Ending an answer at a stop sequence or a length, which no CLI can be asked to do.

use serde::{Deserialize, Serialize};

use super::Finish;

/// No CLI tells its tokens as they come.
const BYTES_PER_TOKEN: usize = 4;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cutoff {
    /// None is empty.
    pub stop: Vec<String>,
    /// For each message of the model, as at a provider. An agent's turn has many.
    pub max_tokens: Option<usize>,
}

/// Gives the same text however the answer is split into pieces.
#[derive(Default)]
pub struct Cutter {
    cutoff: Cutoff,
    /// Of the current message.
    passed_bytes: usize,
    /// What may be the start of a stop sequence.
    held: String,
    /// Once the answer has been cut: why.
    pub finish: Option<Finish>,
}

impl Cutter {
    pub fn new(cutoff: Cutoff) -> Self {
        Self { cutoff, ..Self::default() }
    }

    /// Returns what can be shown now, which may be nothing.
    pub fn pass(&mut self, text: &str) -> String {
        self.held.push_str(text);
        let find = |(index, stop): (usize, &String)| {
            self.held.find(stop).map(|start| (start + stop.len(), start, index))
        };
        match self.cutoff.stop.iter().enumerate().filter_map(find).min() {
            Some((_, start, index)) => self.release(start, Some(Finish::Sequence(index))),
            None => self.release(self.undecided_from(), None),
        }
    }

    /// Call when a message ends. The next one has the whole limit, and completes no stop sequence of this one.
    pub fn flush(&mut self) -> String {
        let rest = self.release(self.held.len(), None);
        self.passed_bytes = 0;
        rest
    }

    /// Takes back the answer's last bytes. Returns how many of those had been shown.
    pub fn retract(&mut self, bytes: usize) -> usize {
        let shown = bytes.saturating_sub(self.held.len());
        self.held.truncate(self.held.floor_char_boundary(self.held.len().saturating_sub(bytes)));
        self.passed_bytes = self.passed_bytes.saturating_sub(shown);
        shown
    }

    fn undecided_from(&self) -> usize {
        let longest = self.cutoff.stop.iter().map(String::len).max().unwrap_or_default();
        let opens_a_stop = |start: &usize| {
            self.held
                .get(*start..)
                .is_some_and(|rest| self.cutoff.stop.iter().any(|stop| stop.starts_with(rest)))
        };
        (self.held.len().saturating_sub(longest)..self.held.len())
            .find(opens_a_stop)
            .unwrap_or(self.held.len())
    }

    fn release(&mut self, bytes: usize, finish: Option<Finish>) -> String {
        if self.finish.is_some() {
            self.held.clear();
            return String::new();
        }
        let most = self.cutoff.max_tokens.map_or(usize::MAX, |tokens| tokens.saturating_mul(BYTES_PER_TOKEN));
        let room = most - self.passed_bytes;
        self.finish = if bytes > room { Some(Finish::Length) } else { finish };
        let rest = self.held.split_off(self.held.floor_char_boundary(bytes.min(room)));
        self.passed_bytes += self.held.len();
        std::mem::replace(&mut self.held, rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cutter(stop: &[&str], max_tokens: Option<usize>) -> Cutter {
        Cutter::new(Cutoff { stop: stop.iter().map(ToString::to_string).collect(), max_tokens })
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
                let mut cutter = cutter(stop, max_tokens);
                let shown =
                    String::from_iter(pieces.iter().map(|piece| cutter.pass(piece))) + &cutter.flush();
                assert_eq!((shown.as_str(), cutter.finish), (expected, finish), "{pieces:?}");
            }
        }
    }

    #[test]
    fn what_is_retracted_is_neither_counted_nor_taken_back_twice() {
        let mut cutter = cutter(&["END"], Some(1));
        assert_eq!(cutter.pass("abcEN"), "abc");
        assert_eq!(cutter.retract(4), 2);
        assert_eq!((cutter.pass("Dxy").as_str(), cutter.finish), ("Dxy", None));
    }
}
