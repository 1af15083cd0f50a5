//! `ask --daily`: decides, from a job's latest run, whether the job has still to be done today.
//!
//! The job's runs have the ids `NAME:DATE:TRY`. So two commands at once choose the same id, and start one run.

use std::io;

use anyhow::{Result, ensure};
use reqwest::Method;

use super::daemon::Daemon;
use super::replies::{List, Run, RunResult};
use crate::cli::exit::Exit;
use crate::cli::output::{self, ago};
use crate::model::{Status, now};

pub enum Plan {
    Start {
        run_id: String,
        session: String,
    },
    /// The job is under way or done, in the run with this id.
    Attach(String),
}

pub fn parse_name(text: &str) -> Result<String> {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
    ensure!(
        is_plain && text.len() <= 100 && text.starts_with(|first: char| first.is_ascii_alphanumeric()),
        "it must be 1 to 100 of A-Z a-z 0-9 . _ - and begin with a letter or digit"
    );
    Ok(text.into())
}

/// Fails, with that run's exit code, if today's run has failed and must not be repeated.
pub async fn plan(daemon: &Daemon, name: &str) -> Result<Plan> {
    let (job, session) = (format!("{name}:"), format!("{name}:{}", local_date()?));
    let start = |number: u64| Plan::Start { run_id: format!("{session}:{number}"), session: session.clone() };
    let runs = daemon.get::<List<Run>>(&["v1", "runs"], &[("id_prefix", Some(job.clone()))]).await?.body.data;
    let latest = runs.into_iter().find_map(|run| {
        let (day, number) = run.id.rsplit_once(':').filter(|(day, _)| day.starts_with(&job))?;
        Some((day == session, number.parse::<u32>().ok()?, run))
    });
    let Some((is_of_today, number, run)) = latest else { return Ok(start(1)) };
    let (id, when) = (run.id, ago(run.ended_at.unwrap_or(run.started_at)));
    // Even yesterday's, which may wait for a person or a limit. A second agent would work in the same files.
    if run.status == Status::Running {
        output::note(format_args!("the job's run from {when} has not ended, so no other is started"));
        return Ok(Plan::Attach(id));
    }
    if !is_of_today {
        return Ok(start(1));
    }
    let Some(error) = run.error.map(|error| error.into_error(None)) else {
        output::note(format_args!("today's job was done {when}, so nothing is started"));
        return Ok(Plan::Attach(id));
    };
    let is_safe_to_repeat = match Exit::of(&error) {
        // The next try is in the same session, and sees what this one did.
        Exit::RateLimited => true,
        // A power cut can lose the record of what the agent did.
        Exit::Interrupted | Exit::Cancelled => false,
        _ => {
            let result =
                daemon.send(daemon.request(Method::GET, &["v1", "runs", &id, "result"], &[])).await?;
            daemon.read::<RunResult>(result).await.is_ok_and(|result| result.body.failed_before_acting())
        }
    };
    if is_safe_to_repeat {
        return Ok(start(u64::from(number) + 1));
    }
    Err(error.context(format!(
        "nothing was started, since today's run may have done part of the job. See `cli-bridge runs show {id}`, and go \
         on without --daily. It ended {when}"
    )))
}

/// In UTC, a job at a fixed local time could fall on one date twice when summer time begins.
fn local_date() -> io::Result<String> {
    let seconds = now() / 1000;
    // SAFETY: `tm` is plain data, for which zeroes are valid, and both pointers outlive the call.
    #[allow(unsafe_code)]
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        (!libc::localtime_r(&seconds, &mut time).is_null()).then_some(time)
    };
    let time = time.ok_or_else(io::Error::last_os_error)?;
    Ok(format!("{}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday))
}
