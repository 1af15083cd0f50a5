//! Takes the arguments of Rust's own test runner. That one can only pass or fail a test that finds a tool missing.

use std::process::ExitCode;
use std::time::Instant;
use std::{panic, thread};

use libtest_mimic::{Arguments, Completion, Trial};

use crate::support::{Release, take_skip};

pub struct Test {
    pub path: &'static str,
    pub run: fn(),
    /// It repeats a covered path on another CLI, and so runs only with `scripts/test --all`.
    pub is_long: bool,
}

inventory::collect!(Test);

pub fn run(generated: impl Iterator<Item = Trial>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // A test spends part of its time waiting for a CLI's own timers.
    arguments.test_threads.get_or_insert(thread::available_parallelism().map_or(1, usize::from) + 1);
    arguments.include_ignored |= std::env::var_os("CLI_BRIDGE_TEST_ALL").is_some();
    let declared = inventory::iter::<Test>
        .into_iter()
        .filter(|_| Release::under_test().contains(&Release::Pinned))
        .map(|test| trial(test.path.trim_start_matches("e2e::").into(), test.is_long, test.run));
    let mut trials = Vec::from_iter(declared.chain(generated));
    trials.sort_by(|one, other| one.name().cmp(other.name()));
    libtest_mimic::run(&arguments, trials).exit_code()
}

pub fn trial(name: String, is_long: bool, test: impl FnOnce() + Send + 'static) -> Trial {
    // The thread's name heads a panic's message.
    let own_thread = thread::Builder::new().name(name.clone());
    let timed = name.clone();
    let run = move || {
        let began = Instant::now();
        test();
        if std::env::var_os("CLI_BRIDGE_TEST_TIMES").is_some() {
            eprintln!("{:.1} s {timed}", began.elapsed().as_secs_f64());
        }
        take_skip().map_or(Completion::Completed, Completion::ignored_with)
    };
    let in_own_thread = || Ok(own_thread.spawn(run)?.join().unwrap_or_else(|why| panic::resume_unwind(why)));
    Trial::ignorable_test(name, in_own_thread).with_ignored_flag(is_long)
}
