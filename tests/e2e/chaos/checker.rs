//! The promises, as checks on what the clients saw and what the agents did.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default, Clone)]
pub struct History {
    pub jobs: Vec<Job>,
    pub logs: Vec<Log>,
    /// A job's id, each time that an agent or a shell began it.
    pub executions: Vec<String>,
}

/// A run, or a `send`.
#[derive(Default, Clone)]
pub struct Job {
    pub id: String,
    pub was_acknowledged: bool,
    /// Each different end that anyone was told of.
    pub outcomes: BTreeSet<String>,
    /// It ended as a success.
    pub must_have_run: bool,
    pub answer: String,
    pub right_answer: String,
}

/// Numbered frames.
#[derive(Default, Clone)]
pub struct Log {
    pub name: String,
    /// As read at the very end.
    pub frames: BTreeMap<u64, String>,
    pub readings: Vec<Reading>,
}

/// What one connection was sent.
#[derive(Default, Clone)]
pub struct Reading {
    pub after: u64,
    pub frames: Vec<(u64, String)>,
}

impl History {
    pub fn violations(&self) -> Vec<String> {
        let mut executions = BTreeMap::<&str, usize>::new();
        self.executions.iter().for_each(|id| *executions.entry(id).or_default() += 1);
        let of_jobs = self.jobs.iter().filter_map(|job| {
            Some(format!("{} {}", job.id, job.violation(executions.get(&*job.id).copied().unwrap_or(0))?))
        });
        let of_logs =
            self.logs.iter().filter_map(|log| Some(format!("a reader of {} {}", log.name, log.violation()?)));
        of_jobs.chain(of_logs).collect()
    }

    pub fn summary(&self) -> String {
        let mut ends = BTreeMap::<&str, usize>::new();
        let outcomes = self.jobs.iter().flat_map(|job| &job.outcomes);
        outcomes.for_each(|outcome| *ends.entry(outcome.split(' ').next().unwrap()).or_default() += 1);
        let readings = Vec::from_iter(self.logs.iter().flat_map(|log| &log.readings));
        let frames: usize = readings.iter().map(|reading| reading.frames.len()).sum();
        format!("ends: {ends:?}; {} readings of {frames} frames", readings.len())
    }
}

impl Job {
    fn violation(&self, executions: usize) -> Option<String> {
        Some(match self.outcomes.len() {
            _ if executions > 1 => format!("ran {executions} times"),
            0 if self.was_acknowledged || executions > 0 => "has no outcome".into(),
            2.. => format!("has more than one outcome: {:?}", self.outcomes),
            _ if self.must_have_run && executions == 0 => "succeeded without running".into(),
            _ if self.must_have_run && self.answer != self.right_answer => {
                format!("answered {:?}", self.answer)
            }
            _ if !self.right_answer.starts_with(&self.answer) => format!("began to answer {:?}", self.answer),
            _ => return None,
        })
    }
}

impl Log {
    fn violation(&self) -> Option<String> {
        self.readings.iter().find_map(|reading| {
            let mut due = self.frames.range(reading.after + 1..);
            reading.frames.iter().find_map(|(number, frame)| match due.next() {
                Some(stored) if stored == (number, frame) => None,
                stored => Some(format!("got {number} {frame:?} in place of {stored:?}")),
            })
        })
    }
}

#[test]
fn the_checker_catches_each_broken_promise() {
    let frames = Vec::from_iter((1..=3).map(|number| (number, format!("frame {number}"))));
    let job = Job {
        id: "job".into(),
        was_acknowledged: true,
        outcomes: ["done".into()].into(),
        must_have_run: true,
        answer: "1 2".into(),
        right_answer: "1 2".into(),
    };
    let readings = vec![Reading { after: 1, frames: frames[1..].to_vec() }];
    let log = Log { name: "job".into(), frames: frames.into_iter().collect(), readings };
    let sound = History { jobs: vec![job], logs: vec![log], executions: vec!["job".into()] };
    assert_eq!(sound.violations(), [""; 0]);
    let plant = |bug: fn(&mut History), complaint: &str| {
        let mut history = sound.clone();
        bug(&mut history);
        assert!(history.violations().concat().contains(complaint), "{complaint}");
    };
    plant(|it| it.executions.push("job".into()), "ran 2 times");
    plant(|it| it.executions.clear(), "without running");
    plant(|it| it.jobs[0].outcomes.clear(), "no outcome");
    plant(|it| it.jobs[0].outcomes.extend(["cancelled".into()]), "more than one");
    plant(|it| it.jobs[0].answer.truncate(1), "answered");
    plant(|it| drop(it.logs[0].readings[0].frames.remove(0)), "got 3");
    plant(|it| it.logs[0].readings[0].after = 2, "got 2");
    plant(|it| it.logs[0].readings[0].frames[1].1.push(' '), "got 3");
    plant(|it| drop(it.logs[0].frames.pop_last()), "in place of None");
}
