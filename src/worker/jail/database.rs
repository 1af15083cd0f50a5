//! Gives a conversation a session database of its own, for a CLI that would keep every conversation in one.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Database, Launch, describe, is_unique_session_id};
use crate::os;

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);

/// Makes `dir`, and returns the value for the database's variable. A session that began outside the jail is copied in.
/// If that fails, the CLI reports the session lost, and it is rebuilt.
pub fn prepare(database: &Database, dir: &Path, launch: &Launch, resume: Option<&str>) -> io::Result<String> {
    let value = database.file.map_or(dir.to_owned(), |name| dir.join(name)).display().to_string();
    // Once the conversation has been in a jail, its session's id is whatever the agent said.
    let session = resume.filter(|id| !dir.exists() && is_unique_session_id(id));
    os::make_private_dir(dir)?;
    if let Some(([export, import], session)) = database.transfer.zip(session) {
        let command = |args: &[&str]| {
            let mut command = os::command(&launch.command);
            command.envs(describe(&launch.kind).with_default_env(launch.env.clone()));
            command
                .args(args)
                .current_dir(&launch.cwd)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command
        };
        let file = tempfile::Builder::new().suffix(".json").tempfile_in(dir)?;
        let copied = run(command(export).arg(session).stdout(File::create(&file)?))
            .and_then(|()| run(command(import).arg(file.path()).env(database.variable, &value)));
        if let Err(error) = copied {
            tracing::warn!("cannot copy a session into its jail: {error}");
        }
    }
    Ok(value)
}

fn run(command: &mut Command) -> io::Result<()> {
    let (mut child, deadline) = (command.spawn()?, Instant::now() + TRANSFER_TIMEOUT);
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(io::Error::other(format!("the CLI {}", os::describe_exit(status)))),
            None if Instant::now() > deadline => child.kill()?,
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
}
