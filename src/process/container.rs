//! Docker or Podman, through its own client, and running a command in one of its containers.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::shell::quote;
use crate::config::Env;

/// In every container, for the bridge's own files. It appears once the container is ready for use.
pub const OWN_DIR: &str = "/run/cli-bridge";

const QUERY_PATIENCE: Duration = Duration::from_secs(15);
/// To make or remove a container.
const WORK_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    /// The full path of `docker` or `podman`.
    pub program: String,
    /// The client's own, which says where the engine is.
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
}

impl Engine {
    /// As a person would type it.
    pub fn name(&self) -> &str {
        self.program.rsplit('/').next().unwrap_or_default()
    }

    pub fn command(&self) -> Command {
        let mut command = super::command(std::slice::from_ref(&self.program));
        command.envs(&self.env).current_dir("/");
        command
    }

    /// What it printed, or else its complaint.
    pub async fn run(&self, args: &[impl AsRef<str>]) -> Result<String, String> {
        let mut command = tokio::process::Command::from(self.command());
        // In a group of its own, so that Ctrl-C for the daemon does not reach what Podman leaves running.
        command.args(args.iter().map(AsRef::as_ref)).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        let is_work = args.first().is_some_and(|verb| ["rm", "run"].contains(&verb.as_ref()));
        let patience = if is_work { WORK_PATIENCE } else { QUERY_PATIENCE };
        let output = timeout(patience, command.output()).await;
        let output = output.map_err(|_| format!("no answer in {} s", patience.as_secs()))?;
        let output = output.map_err(|error| error.to_string())?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        match output.status.success() {
            true => Ok(text(&output.stdout)),
            false if output.stderr.is_empty() => Err(format!("it {}", super::how_it_ended(output.status))),
            false => Err(text(&output.stderr).replace('\n', " ")),
        }
    }
}

impl Container {
    /// Runs `words` after the first line of its input, which is shell code from [`entry`]. A variable that went
    /// through the engine would be in the client's arguments or environment.
    pub fn exec(&self, words: &[String]) -> Command {
        let script = format!(
            "until [ -d {OWN_DIR} ] || [ $((waits += 1)) -gt 250 ]; do sleep 0.02; done; newline='\n'; \
             IFS= read -r entry && eval \"$entry\" && exec \"$@\""
        );
        let mut command = self.engine.command();
        command.args(self.exec_args(&["--interactive"], &script)).args(words);
        command
    }

    /// The engine's arguments that run a shell script. Any that follow are the script's own.
    pub fn exec_args<'a>(&'a self, options: &[&'a str], script: &'a str) -> Vec<&'a str> {
        [&["exec", "--user", &self.user], options, &[&self.name, "sh", "-c", script, "sh"]].concat()
    }
}

/// The line for [`Container::exec`], without its newline. It first writes `files`.
pub fn entry(env: &Env, cwd: &Path, files: &[(PathBuf, String)]) -> String {
    let exports = env.iter().map(|(name, value)| format!(" && export {}", quote(&format!("{name}={value}"))));
    let writes = files.iter().map(|(path, text)| {
        let [dir, path] = [path.parent().unwrap_or(path), path].map(|path| quote(&path.to_string_lossy()));
        format!(" && mkdir -p {dir} && printf %s {} >{path}", quote(text))
    });
    format!("cd {}{}", quote(&cwd.to_string_lossy()), String::from_iter(writes.chain(exports)))
        .replace('\n', "'\"$newline\"'")
}
