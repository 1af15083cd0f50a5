use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;

const MAX_OUTPUT_BYTES: u64 = 64 * 1024;

pub struct Captured {
    pub succeeded: bool,
    pub stdout: String,
}

/// Runs a short command for its output, and leaves nothing of its process group behind.
pub async fn capture(command: Command, limit: Duration) -> io::Result<Captured> {
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let mut child = command.spawn()?;
    let _group = KillGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let finish = async {
        let mut output = Vec::new();
        stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
        let succeeded = child.wait().await?.success();
        Ok(Captured { succeeded, stdout: String::from_utf8_lossy(&output).into_owned() })
    };
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} ms", limit.as_millis()));
    tokio::time::timeout(limit, finish).await.map_err(late)?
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
