//! `cli-bridge harness login`: runs a CLI's own login where its turns will find it.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{self, LoginMount, Settings, Sources};
use crate::harness::{Catalog, Harness, KINDS, Needs, Program};
use crate::os;
use crate::os::container::{self, Container, OWN_DIR};
use crate::pool::{self, ContainerSpec};

#[derive(clap::Args)]
pub struct Options {
    /// A harness, such as `claude`
    name: String,
    /// In this slot of its pool, counting from 0
    #[arg(long, value_name = "N")]
    slot: Option<usize>,
    #[command(flatten)]
    sources: Sources,
    /// In place of the CLI's usual arguments, such as `-- login --device-auth`
    #[arg(last = true)]
    args: Vec<String>,
}

pub async fn run(Options { name, slot, sources, mut args }: Options) -> Result<()> {
    let catalog = Catalog::new(Settings::load(&sources.into(), &KINDS)?.harnesses)?;
    let harness = catalog.get(&name).with_context(|| format!("there is no harness named {name}"))?;
    match (&harness.description.program, harness.description.needs) {
        (Program::BuiltIn(_), _) => bail!("{name} needs no login"),
        (_, Needs::Proxy { .. }) => bail!("{name} has no login of its own; {}", harness.login_fix()),
        (Program::Configured, _) => {
            ensure!(!args.is_empty(), "give the arguments that log {name} in, after `--`")
        }
        _ if args.is_empty() => {
            args.extend(harness.description.login_args.split_whitespace().map(String::from))
        }
        _ => {}
    }
    // A configured ACP agent's arguments would start its server, so they are dropped. For other harnesses they are
    // kept, since the command may be a wrapper whose arguments lead to the CLI.
    let is_agent = matches!(harness.description.program, Program::Configured);
    let own_args = harness.settings.command.iter().flatten().skip(1).filter(|_| !is_agent).cloned();
    let words = Vec::from_iter([harness.program().to_owned()].into_iter().chain(own_args).chain(args));

    let status = match (&harness.settings.pool, slot) {
        (None, Some(_)) => bail!("{name} has no pool, so it has no slots"),
        (None, None) => on_host(harness, words)?,
        (Some(pool), slot) => {
            let last = pool.size - 1;
            if slot.is_none() && pool.login == LoginMount::PerSlot && last > 0 {
                bail!("each slot of {name} has its own login; run this with --slot for each of 0 to {last}");
            }
            let slot = slot.unwrap_or(0);
            ensure!(slot <= last, "the slots of {name} are 0 to {last}");
            in_slot(harness, pool, slot, &words).await?
        }
    };
    ensure!(status.success(), "`{}` {}", harness.program(), os::describe_exit(status));
    Ok(())
}

fn on_host(harness: &Harness, mut words: Vec<String>) -> Result<ExitStatus> {
    let env = &harness.settings.env;
    let program = os::find(harness.program(), env.get("PATH"));
    let program =
        program.with_context(|| format!("`{}` not found, {}", harness.program(), harness.install_fix()))?;
    words[0] = program.display().to_string();
    Ok(os::command(&words).envs(env).status()?)
}

async fn in_slot(
    harness: &Arc<Harness>,
    pool: &config::Pool,
    slot: usize,
    words: &[String],
) -> Result<ExitStatus> {
    let spec = ContainerSpec::without_daemon(harness, pool).await?;
    let container = spec.start_temporary(slot).await?;
    // Ctrl-C is for the CLI; the container must still be removed.
    let _interrupts = signal(SignalKind::interrupt())?;
    let status = run_in(&container, &pool::cli_env(harness), words);
    spec.remove(&container.name).await?;
    Ok(status?)
}

/// The CLI's standard input is the user's, and cannot carry its variables. They are first saved in the container.
fn run_in(container: &Container, env: &config::Env, words: &[String]) -> io::Result<ExitStatus> {
    let save = ["sh", "-c", &format!("export -p >{OWN_DIR}/env")].map(String::from);
    let mut saving = container.exec(&save).stdin(Stdio::piped()).spawn()?;
    let entry = container::setup_line(env, Path::new("/"), &[]);
    saving.stdin.take().map(|mut stdin| writeln!(stdin, "{entry}")).transpose()?;
    saving.wait()?;

    let options: &[&str] =
        if io::stdin().is_terminal() { &["--interactive", "--tty"] } else { &["--interactive"] };
    let script = format!(r#". {OWN_DIR}/env && cd && exec "$@""#);
    container.engine.command().args(container.exec_args(options, &script)).args(words).status()
}
