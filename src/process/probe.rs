use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::time::timeout;

use crate::harness::{Findings, Next, Probe};

const MAX_OUTPUT_BYTES: u64 = 4 << 20;
const LAST_WORDS_BYTES: usize = 500;
/// A CLI that is killed while it saves its state may leave a lock behind.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// So that a turn that starts meanwhile goes first.
const NICENESS: i32 = 5;

pub struct Reply {
    pub succeeded: bool,
    /// The end of its standard error, unless the probe read that.
    pub last_words: String,
}

/// Leaves nothing of its process group behind.
pub async fn ask(
    mut command: Command,
    first_input: &str,
    probe: &Probe,
    findings: &mut Findings,
    limit: Duration,
) -> io::Result<Reply> {
    super::tie_to_parent(&mut command);
    let mut command = tokio::process::Command::from(command);
    command.args(probe.args).stdin(Stdio::piped()).stderr(Stdio::piped());
    command.stdout(if probe.reads_stderr { Stdio::null() } else { Stdio::piped() });
    let mut child = command.spawn()?;
    let group = KillGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let _ = group.0.map(|group| rustix::process::setpriority_pgrp(Some(group), NICENESS));

    let stderr = child.stderr.take_if(|_| !probe.reads_stderr);
    let last_words = tokio::spawn(async { Some(tail(stderr?).await) });

    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} ms", limit.as_millis()));
    let succeeded =
        timeout(limit, converse(&mut child, first_input, probe, findings)).await.map_err(late)??;
    let _ = timeout(EXIT_PATIENCE, child.wait()).await;
    drop(group);
    let last_words = timeout(EXIT_PATIENCE, last_words).await.ok().and_then(Result::ok).flatten();
    Ok(Reply { succeeded, last_words: last_words.unwrap_or_default() })
}

async fn tail(stream: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    let _ = stream.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LAST_WORDS_BYTES)..]).trim().to_owned()
}

async fn converse(
    child: &mut Child,
    first_input: &str,
    probe: &Probe,
    findings: &mut Findings,
) -> io::Result<bool> {
    let output: Box<dyn AsyncRead + Send + Unpin> = match child.stdout.take() {
        Some(stdout) => Box::new(stdout),
        None => Box::new(child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?),
    };
    let mut lines = BufReader::new(output.take(MAX_OUTPUT_BYTES)).split(b'\n');
    if let Some(input) = &mut child.stdin {
        let _ = input.write_all(first_input.as_bytes()).await;
    }
    let mut unsent = (probe.input)();
    let mut input = child.stdin.take().filter(|_| !unsent.is_empty());
    loop {
        if let Some(input) = &mut input {
            // If it has exited, its status says more than the broken pipe.
            let text = String::from_iter(unsent.drain(..).map(|message| format!("{message}\n")));
            let _ = input.write_all(text.as_bytes()).await;
        }
        let Some(line) = lines.next_segment().await? else {
            return Ok(input.is_none() && child.wait().await?.success());
        };
        match (probe.read)(&String::from_utf8_lossy(&line), findings) {
            Next::More => {}
            Next::Send(message) => unsent.push(message),
            Next::Enough => return Ok(true),
        }
    }
}

struct KillGroup(Option<Pid>);

impl Drop for KillGroup {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            // Fails when the group is already empty, which is the usual case.
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }
}
