//! Noticing that another process has continued an idle CLI's session, as `claude --resume` does. The idle CLI
//! would answer without that turn, and fork the session.

use std::path::PathBuf;
use std::rc::Rc;

use super::place::{Place, TAIL_BYTES, is_plain};
use crate::harness::{Launch, SessionLog, describe, has_answer_after};
use crate::turn::Timestamp;

/// Read again from before the old end, since a CLI may rewrite the title at the start.
const OVERLAP_BYTES: u64 = 4096;

pub struct SessionWatch {
    pub session: String,
    place: Rc<dyn Place>,
    log: &'static SessionLog,
    root: PathBuf,
    /// With the length of each when the CLI last went idle.
    files: Vec<(PathBuf, u64)>,
    /// A search can cover thousands of directories, and a session may never be saved.
    may_search_again: bool,
    /// `None` during a turn.
    idle_since: Option<Timestamp>,
}

impl SessionWatch {
    /// It starts suspended. `None` if there is nothing to watch.
    pub fn new(launch: &Launch, session: &str, place: &Rc<dyn Place>) -> Option<Self> {
        let description = describe(launch.kind);
        let mut watch = Self {
            session: session.to_owned(),
            place: Rc::clone(place),
            log: description.session_log.as_ref().filter(|_| !launch.is_one_off && is_plain(session))?,
            root: description.state_dirs_in(&launch.env).into_iter().next()?,
            files: Vec::new(),
            may_search_again: true,
            idle_since: None,
        };
        watch.search();
        Some(watch)
    }

    /// What is written from now on is the CLI's own.
    pub fn suspend(&mut self) {
        self.idle_since = None;
    }

    pub fn resume(&mut self, ended: Timestamp) {
        self.idle_since = Some(ended);
        for (path, length) in &mut self.files {
            *length = self.place.length(path).unwrap_or_default();
        }
    }

    pub fn is_overtaken(&mut self) -> bool {
        let Some(idle_since) = self.idle_since else { return false };
        // A CLI may create the file only after a short first turn has ended.
        if self.files.is_empty() && std::mem::take(&mut self.may_search_again) {
            self.search();
        }
        self.files.iter().any(|(path, known)| {
            let Some(length) = self.place.length(path).ok().filter(|length| length != known) else {
                return false;
            };
            let new_bytes = length.checked_sub(*known).unwrap_or(length);
            let tail = self.place.read_tail(path, TAIL_BYTES.min(new_bytes + OVERLAP_BYTES));
            new_bytes > TAIL_BYTES || tail.is_ok_and(|tail| self.log.has_prompt_after(&tail, idle_since))
        })
    }

    /// Whether the session has gone on from a prompt that the bridge got no answer to.
    pub fn has_gone_past(&self, prompt: &str) -> bool {
        let mut tails = self.files.iter().flat_map(|(path, _)| self.place.read_tail(path, TAIL_BYTES));
        tails.any(|tail| has_answer_after(&tail, prompt))
    }

    fn search(&mut self) {
        let found = self.place.find(&self.root, &(self.log.pattern)(&self.session));
        self.files = found.into_iter().map(|path| (path, 0)).collect();
    }
}

/// The end of a session's log.
pub fn read_log(launch: &Launch, session: &str, place: &dyn Place) -> Option<Vec<u8>> {
    let description = describe(launch.kind);
    let log = description.session_log.as_ref().filter(|_| is_plain(session))?;
    let root = description.state_dirs_in(&launch.env).into_iter().next()?;
    place.read_tail(place.find(&root, &(log.pattern)(session)).first()?, TAIL_BYTES).ok()
}
