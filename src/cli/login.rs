//! `cli-bridge harness login`: runs a CLI's own login where its turns will find it.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{self, Flags, LoginMount, Settings, Sources};
use crate::executor::pool::{self, Blueprint};
use crate::harness::{Catalog, Harness, Needs, Program};
use crate::process;
use crate::process::container::{self, Container, OWN_DIR};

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

pub fn run(Options { name, slot, sources, mut args }: Options) -> Result<()> {
    let catalog = Catalog::new(Settings::load(&Flags { sources, ..Flags::default() })?.harnesses)?;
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
    // An ACP agent's arguments start its server. Any other's may be a wrapper's, and lead to the CLI.
    let is_agent = matches!(harness.description.program, Program::Configured);
    let own_args = harness.settings.command.iter().flatten().skip(1).filter(|_| !is_agent).cloned();
    let words = Vec::from_iter([harness.program().to_owned()].into_iter().chain(own_args).chain(args));

    let status = match (&harness.settings.pool, slot) {
        (None, Some(_)) => bail!("{name} has no pool, so it has no slots"),
        (None, None) => on_host(harness, words)?,
        (Some(pool), None) if pool.login == LoginMount::PerSlot && pool.size > 1 => {
            bail!(
                "each slot of {name} has its own login; run this with --slot for each of 0 to {}",
                pool.size - 1
            )
        }
        (Some(pool), slot) => {
            let slot = slot.unwrap_or(0);
            ensure!(slot < pool.size, "the slots of {name} are 0 to {}", pool.size - 1);
            tokio::runtime::Runtime::new()?.block_on(in_slot(harness, pool, slot, &words))?
        }
    };
    ensure!(status.success(), "`{}` {}", harness.program(), process::how_it_ended(status));
    Ok(())
}

fn on_host(harness: &Harness, mut words: Vec<String>) -> Result<ExitStatus> {
    let env = &harness.settings.env;
    let program = process::find(harness.program(), env.get("PATH"));
    let program =
        program.with_context(|| format!("`{}` not found, {}", harness.program(), harness.install_fix()))?;
    words[0] = program.display().to_string();
    Ok(process::command(&words).envs(env).status()?)
}

async fn in_slot(
    harness: &Arc<Harness>,
    pool: &config::Pool,
    slot: usize,
    words: &[String],
) -> Result<ExitStatus> {
    let blueprint = Blueprint::of(harness, pool).await.map_err(|why| anyhow!(why))?;
    let visitor = blueprint.start_visitor(slot).await.map_err(|why| anyhow!(why))?;
    // Ctrl-C is for the CLI; the container must still be removed.
    let _interrupts = signal(SignalKind::interrupt())?;
    let status =
        attach(&visitor, &pool::cli_env(harness, pool), words).and_then(|mut command| command.status());
    blueprint.remove(&visitor.name).await.map_err(|why| anyhow!(why))?;
    Ok(status?)
}

/// The CLI's input is the person's, so its variables go ahead in a file.
fn attach(visitor: &Container, env: &config::Env, words: &[String]) -> io::Result<Command> {
    let save = ["sh", "-c", &format!("export -p >{OWN_DIR}/env")].map(String::from);
    let mut saving = visitor.exec(&save).stdin(Stdio::piped()).spawn()?;
    let entry = container::entry(env, Path::new("/"), &[]);
    saving.stdin.take().map(|mut stdin| writeln!(stdin, "{entry}")).transpose()?;
    saving.wait()?;

    let options: &[&str] =
        if io::stdin().is_terminal() { &["--interactive", "--tty"] } else { &["--interactive"] };
    let mut command = visitor.engine.command();
    command.args(visitor.exec_args(options, &format!(r#". {OWN_DIR}/env && cd && exec "$@""#))).args(words);
    Ok(command)
}
