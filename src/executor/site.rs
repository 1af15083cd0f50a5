//! Where a harness's CLI is asked about itself: on the host, or in a container of its pool.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use super::{State, pool, project_code};
use crate::config::Env;
use crate::harness::{Findings, Harness, Launch, Probe, Start, Toolbox};
use crate::process::container::{self, Container, OWN_DIR};
use crate::process::{self, Reply};
use crate::turn::{Turn, new_key};

#[derive(Clone)]
pub struct Site {
    pub harness: Arc<Harness>,
    pub command: Vec<String>,
    /// With the id of its image.
    pub container: Option<(Container, String)>,
    /// An empty one on the host.
    pub dir: PathBuf,
    pub time_limit: Duration,
}

#[derive(Clone)]
pub struct Trouble {
    pub state: State,
    pub detail: String,
    /// The end of its standard error.
    pub last_words: String,
}

/// One run of the CLI.
struct Invocation {
    args: Vec<String>,
    env: Env,
    files: Vec<(PathBuf, String)>,
}

impl Site {
    pub fn cwd(&self) -> &Path {
        if self.container.is_some() { Path::new(OWN_DIR) } else { &self.dir }
    }

    /// Returns the end of its standard error.
    pub async fn ask(&self, probe: &Probe, findings: &mut Findings) -> Result<String, Trouble> {
        let asked = match (probe.as_for_a_turn, self.harness.program()) {
            (Some(_), program) => format!("`{program}` with the arguments of a turn"),
            (None, program) => format!("`{program} {}`", probe.args.first().unwrap_or(&"")),
        };
        let (state, detail, last_words) = match self.run(probe, findings).await {
            Ok(Reply { succeeded: true, last_words }) => return Ok(last_words),
            Ok(Reply { last_words, .. }) => (State::Broken, format!("{asked} failed"), last_words),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                (State::Slow, format!("{asked} gave {error}"), String::new())
            }
            Err(error) => (State::Broken, format!("cannot run {asked}: {error}"), String::new()),
        };
        Err(Trouble { state, detail, last_words })
    }

    async fn run(&self, probe: &Probe, findings: &mut Findings) -> io::Result<Reply> {
        // Harnesses share the directory.
        let files_dir = self.cwd().join(format!(".{}", self.harness.name()));
        let Invocation { args, env, files } = self.invocation(probe, findings, &files_dir)?;
        let words = [self.command.clone(), args].concat();
        let (command, first_input) = match &self.container {
            Some((container, _)) => {
                (container.exec(&words), container::entry(&env, self.cwd(), &files) + "\n")
            }
            None => {
                let write = move |(path, text)| {
                    process::make_private_dir(&files_dir).and_then(|()| fs::write(path, text))
                };
                let dir = self.dir.clone();
                let prepare = move || {
                    project_code::make_root(&dir).and_then(|()| files.into_iter().try_for_each(write))
                };
                process::blocking(prepare).await?;
                let mut command = process::command(&words);
                command.envs(env).env("PWD", &self.dir).current_dir(&self.dir);
                (command, String::new())
            }
        };
        process::ask(command, &first_input, probe, findings, self.time_limit).await
    }

    fn invocation(&self, probe: &Probe, findings: &Findings, files_dir: &Path) -> io::Result<Invocation> {
        let harness = &self.harness;
        let env = match &harness.settings.pool {
            Some(pool) => pool::cli_env(harness, pool),
            None => harness.settings.env.clone(),
        };
        let Some(startup) = probe.as_for_a_turn else {
            return Ok(Invocation {
                args: Vec::new(),
                env: harness.description.with_default_env(env),
                files: Vec::new(),
            });
        };
        let launch = Launch {
            kind: harness.settings.kind,
            command: self.command.clone(),
            version: findings.version_number(),
            env,
            cwd: self.cwd().to_owned(),
            tools: harness.grant(Toolbox::default()).map_err(io::Error::other)?,
            name: new_key(),
            is_one_off: false,
            is_plain_chat: false,
        };
        let start =
            Start { launch: &launch, resume: None, turn: &Turn::default(), dir: files_dir, relay: &[] };
        let startup = startup(&start).map_err(|failure| io::Error::other(failure.message))?;
        Ok(Invocation { env: startup.whole_env(&launch), args: startup.args, files: startup.files })
    }
}
