//! Runs the Docker or Podman client, and commands in its containers.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::shell::quote;
use crate::config::Env;

/// The directory for the bridge's own files in every container. It appears once the container is ready.
pub const OWN_DIR: &str = "/run/cli-bridge";

const QUERY_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout for creating or removing a container.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    /// The full path of `docker` or `podman`.
    pub program: String,
    /// The client's environment, which tells it where the engine is.
    pub env: Env,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub engine: Engine,
    pub name: String,
    /// `uid:gid`.
    pub user: String,
    /// The directory that it shares with its host.
    pub workspace_root: Option<PathBuf>,
    /// The directory of this machine that it has as its CLI's login.
    pub shared_login: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("no answer in {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error(transparent)]
    Spawn(#[from] std::io::Error),
    /// The client failed, and printed nothing to stderr.
    #[error("it {}", super::describe_exit(*.0))]
    Exited(ExitStatus),
    /// The client failed. `stderr` is on one line.
    #[error("{stderr}")]
    Failed { stderr: String },
}

impl Engine {
    /// The program's file name, for messages.
    pub fn name(&self) -> &str {
        self.program.rsplit('/').next().unwrap_or_default()
    }

    pub fn command(&self) -> Command {
        let mut command = super::command(std::slice::from_ref(&self.program));
        command.envs(&self.env).current_dir("/");
        command
    }

    /// Runs the client with a timeout, and returns its stdout.
    pub async fn run(&self, args: &[impl AsRef<str>]) -> Result<String, EngineError> {
        let mut command = tokio::process::Command::from(self.command());
        // The client gets its own process group, so that Ctrl-C on the daemon does not reach what Podman leaves
        // running.
        command.args(args.iter().map(AsRef::as_ref)).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        let is_change = args.first().is_some_and(|verb| ["rm", "run"].contains(&verb.as_ref()));
        let limit = if is_change { CHANGE_TIMEOUT } else { QUERY_TIMEOUT };
        let output = timeout(limit, command.output()).await.map_err(|_| EngineError::TimedOut(limit))??;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        match output.status.success() {
            true => Ok(text(&output.stdout)),
            false if output.stderr.is_empty() => Err(EngineError::Exited(output.status)),
            false => Err(EngineError::Failed { stderr: text(&output.stderr).replace('\n', " ") }),
        }
    }
}

impl Container {
    /// A command that runs `argv` in the container. The first line of its stdin must be shell code from [`setup_line`].
    /// Variables are passed that way because the engine would need them in the client's arguments or environment.
    pub fn exec(&self, argv: &[String]) -> Command {
        let script = format!(
            "until [ -d {OWN_DIR} ] || [ $((waits += 1)) -gt 250 ]; do sleep 0.02; done; newline='\n'; \
             IFS= read -r entry && eval \"$entry\" && exec \"$@\""
        );
        let mut command = self.engine.command();
        command.args(self.exec_args(&["--interactive"], &script)).args(argv);
        command
    }

    /// The engine's arguments for running a shell script. Any arguments added after them go to the script.
    pub fn exec_args<'a>(&'a self, options: &[&'a str], script: &'a str) -> Vec<&'a str> {
        [&["exec", "--user", &self.user], options, &[&self.name, "sh", "-c", script, "sh"]].concat()
    }
}

/// The first line of input for [`Container::exec`], without its newline. It enters `cwd`, writes `files` and exports
/// `env`.
pub fn setup_line(env: &Env, cwd: &Path, files: &[(PathBuf, String)]) -> String {
    let exports = env.iter().map(|(name, value)| format!(" && export {}", quote(&format!("{name}={value}"))));
    let writes = files.iter().map(|(path, text)| {
        let [dir, path] = [path.parent().unwrap_or(path), path].map(|path| quote(&path.to_string_lossy()));
        format!(" && mkdir -p {dir} && printf %s {} >{path}", quote(text))
    });
    format!("cd {}{}", quote(&cwd.to_string_lossy()), String::from_iter(writes.chain(exports)))
        .replace('\n', "'\"$newline\"'")
}
