//! Runs a CLI once, with no call of a model, and reads what it says about itself.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::time::timeout;

use crate::harness::{Probe, ProbeResult, ProbeStep, Version};

const MAX_OUTPUT_BYTES: u64 = 4 << 20;
const STDERR_TAIL_BYTES: usize = 500;
/// How long a CLI gets to exit by itself. If it is killed while it saves its state, it may leave a lock behind.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// Gives priority to a turn that starts meanwhile.
const NICENESS: i32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// The CLI exited with an error, or before it had answered.
    #[error("it failed")]
    Failed { stderr_tail: String },
    #[error("no answer in {} ms", .0.as_millis())]
    TimedOut(Duration),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Runs `command --version`, and returns the version as the CLI prints it. [`Version::find_in`] gives its number.
pub async fn version(
    command: Command,
    preamble: &str,
    limit: Duration,
) -> Result<Option<String>, ProbeError> {
    let mut findings = ProbeResult::default();
    let stderr_tail = run(command, preamble, &Probe::VERSION, &mut findings, limit).await?;
    // Older releases of pi print it on standard error.
    Ok(findings.version.or_else(|| Some(Version::find_in(stderr_tail.lines().last()?)?.to_string())))
}

/// Runs `probe`, and then kills its whole process group. `preamble` goes to standard input before the probe's own
/// input. Returns the tail of standard error, which is empty if the probe reads that stream itself.
pub async fn run(
    mut command: Command,
    preamble: &str,
    probe: &Probe,
    findings: &mut ProbeResult,
    limit: Duration,
) -> Result<String, ProbeError> {
    crate::os::tie_to_parent(&mut command);
    let mut command = tokio::process::Command::from(command);
    command.args(probe.args).stdin(Stdio::piped()).stderr(Stdio::piped());
    command.stdout(if probe.reads_stderr { Stdio::null() } else { Stdio::piped() });
    let mut child = command.spawn()?;
    let group = KillGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let _ = group.0.map(|group| rustix::process::setpriority_pgrp(Some(group), NICENESS));

    let stderr = child.stderr.take_if(|_| !probe.reads_stderr);
    let stderr_tail = tokio::spawn(async { Some(tail(stderr?).await) });

    let succeeded = timeout(limit, exchange_messages(&mut child, preamble, probe, findings)).await;
    let succeeded = succeeded.map_err(|_| ProbeError::TimedOut(limit))??;
    let _ = timeout(EXIT_TIMEOUT, child.wait()).await;
    drop(group);
    let stderr_tail = timeout(EXIT_TIMEOUT, stderr_tail).await.ok().and_then(Result::ok).flatten();
    let stderr_tail = stderr_tail.unwrap_or_default();
    if succeeded { Ok(stderr_tail) } else { Err(ProbeError::Failed { stderr_tail }) }
}

async fn tail(stream: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    let _ = stream.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]).trim().to_owned()
}

/// Returns whether the probe succeeded.
async fn exchange_messages(
    child: &mut Child,
    preamble: &str,
    probe: &Probe,
    findings: &mut ProbeResult,
) -> io::Result<bool> {
    let output: Box<dyn AsyncRead + Send + Unpin> = match child.stdout.take() {
        Some(stdout) => Box::new(stdout),
        None => Box::new(child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?),
    };
    let mut lines = BufReader::new(output.take(MAX_OUTPUT_BYTES)).split(b'\n');
    if let Some(input) = &mut child.stdin {
        let _ = input.write_all(preamble.as_bytes()).await;
    }
    let mut unsent = (probe.input)();
    let mut input = child.stdin.take().filter(|_| !unsent.is_empty());
    loop {
        if let Some(input) = &mut input {
            // If the CLI has exited, its status says more than the broken pipe.
            let text = String::from_iter(unsent.drain(..).map(|message| format!("{message}\n")));
            let _ = input.write_all(text.as_bytes()).await;
        }
        let Some(line) = lines.next_segment().await? else {
            return Ok(input.is_none() && child.wait().await?.success());
        };
        match (probe.read)(&String::from_utf8_lossy(&line), findings) {
            ProbeStep::Continue => {}
            ProbeStep::Send(message) => unsent.push(message),
            ProbeStep::Done => return Ok(true),
        }
    }
}

struct KillGroup(Option<Pid>);

impl Drop for KillGroup {
    fn drop(&mut self) {
        // Fails when the group is already empty, which is the usual case.
        let _ = self.0.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
    }
}
