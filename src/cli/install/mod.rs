//! `cli-bridge install`: sets the bridge up as a systemd service, or upgrades one.

mod units;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap_complete::Shell;

use super::{manual, output};
use crate::config::{Flags, Settings, Sources};
use crate::process::Tmux;
use units::{Account, DAEMON, Plan, SOCKETS, Scope, TMUX};

const SYSTEM_SETTINGS_DIR: &str = "/etc/cli-bridge";
const DEFAULT_ACCOUNT: &str = "cli-bridge";

#[derive(clap::Args)]
pub struct Options {
    /// For `systemctl --user`, in your own home, instead of for the whole system
    #[arg(long)]
    user: bool,
    /// Run the system service as this account, with its logins [default: as before, or else cli-bridge]
    #[arg(long, value_name = "ACCOUNT", conflicts_with = "user")]
    run_as: Option<String>,
}

struct Places {
    scope: Scope,
    binary: PathBuf,
    settings_dir: PathBuf,
    units_dir: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let places = Places::of(options)?;
    let settings_file = places.settings_dir.join("config.toml");
    if !settings_file.exists() {
        write(
            &settings_file,
            b"# The settings of cli-bridge. After a change, run `cli-bridge install` again.\n",
            0o644,
        )?;
    }
    let env_file = Some(places.settings_dir.join("env")).filter(|file| file.exists());
    let sources = Sources { config: Some(settings_file.clone()), env_file, ..Sources::default() };
    let account = account(options, &places)?;
    let settings = Settings::load_file_alone(&Flags { sources, ..Flags::default() }, &account.home)?;
    // A service that is running must not be restarted into settings that it will refuse.
    crate::daemon::check(&settings)?;
    let pools = settings.harnesses.into_iter().filter_map(|harness| harness.pool);
    let pool_roots = pools
        .filter(|pool| !pool.is_remote() && !pool.root_is_default)
        .filter_map(|pool| pool.workspace_root);
    let plan = Plan {
        scope: places.scope,
        binary: &places.binary,
        tmux: &Tmux::find_program(std::env::var("PATH").ok().as_ref())?,
        settings_file: &settings_file,
        credentials: ["bearer", "env"]
            .map(|name| places.settings_dir.join(name))
            .into_iter()
            .filter(|file| file.exists())
            .collect(),
        addresses: crate::daemon::http_addresses(&settings.http)?,
        terminal_socket: settings.terminal.socket,
        // The daemon checks a pool's `cwd`, so it must see a root in /tmp too.
        workspaces: settings.workspaces.into_iter().chain(pool_roots).collect(),
        account,
    };

    write(&places.binary, &fs::read("/proc/self/exe")?, 0o755)?;
    let share = places.binary.ancestors().nth(2).unwrap_or(Path::new("/")).join("share");
    for (file, text) in [
        ("man/man1/cli-bridge.1", manual::page()?),
        ("bash-completion/completions/cli-bridge", manual::completions(Shell::Bash)),
        ("zsh/site-functions/_cli-bridge", manual::completions(Shell::Zsh)),
        ("fish/vendor_completions.d/cli-bridge.fish", manual::completions(Shell::Fish)),
    ] {
        if let Err(error) = write(&share.join(file), &text, 0o644) {
            output::note(format_args!("{error:#}"));
        }
    }
    let mut changed = Vec::new();
    for (name, text) in plan.files() {
        let path = places.units_dir.join(&name);
        if fs::read_to_string(&path).is_ok_and(|old| old != text) {
            changed.push(name);
        }
        write(&path, text.as_bytes(), 0o644)?;
    }
    activate(places.scope, &changed)?;
    println!(
        "cli-bridge is running as {}; its settings are in {}",
        plan.account.name,
        settings_file.display()
    );
    if places.scope == Scope::User {
        println!("to keep it running when you are logged out: loginctl enable-linger");
    }
    Ok(())
}

impl Places {
    fn of(options: &Options) -> Result<Self> {
        if !options.user {
            ensure!(rustix::process::geteuid().is_root(), "a system service needs root; use sudo, or --user");
            let [binary, settings_dir, units_dir] =
                ["/usr/local/bin/cli-bridge", SYSTEM_SETTINGS_DIR, "/etc/systemd/system"].map(PathBuf::from);
            return Ok(Self { scope: Scope::System, binary, settings_dir, units_dir });
        }
        let home = std::env::home_dir().context("HOME is not set")?;
        let config = std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
        let (binary, settings_dir) = (home.join(".local/bin/cli-bridge"), config.join("cli-bridge"));
        Ok(Self { scope: Scope::User, binary, settings_dir, units_dir: config.join("systemd/user") })
    }
}

fn account(options: &Options, places: &Places) -> Result<Account> {
    let as_before =
        || units::account_in(&fs::read_to_string(places.units_dir.join(units::drop_in(DAEMON))).ok()?);
    let name = match places.scope {
        Scope::User => rustix::process::geteuid().as_raw().to_string(),
        Scope::System => options.run_as.clone().or_else(as_before).unwrap_or(DEFAULT_ACCOUNT.into()),
    };
    if name == DEFAULT_ACCOUNT {
        let file = "/etc/sysusers.d/cli-bridge.conf";
        write(Path::new(file), units::SYSUSERS.as_bytes(), 0o644)?;
        output_of(Command::new("systemd-sysusers").arg(file))?;
    }
    let entry = output_of(Command::new("getent").args(["passwd", "--", &name]));
    let entry = entry.with_context(|| format!("there is no account named {name}"))?;
    let fields = Vec::from_iter(entry.split(':'));
    let [name, _, _, _, _, home, ..] = fields[..] else { anyhow::bail!("cannot read the account {name}") };
    let path = match places.scope {
        Scope::User => std::env::var("PATH").context("PATH is not set")?,
        Scope::System => {
            format!("{home}/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
        }
    };
    Ok(Account { name: name.into(), home: home.into(), path })
}

/// Leaves sockets open and terminals running, unless what they are has changed.
fn activate(scope: Scope, changed: &[String]) -> Result<()> {
    let systemctl = |verb: &str, units: &[&str]| {
        output_of(
            Command::new("systemctl").args((scope == Scope::User).then_some("--user")).arg(verb).args(units),
        )
    };
    let has_changed = |unit: &str| changed.contains(&units::drop_in(unit));
    systemctl("daemon-reload", &[])?;
    if has_changed(SOCKETS[2]) {
        // Only the account can have changed, and the old one's processes would lose their files.
        systemctl("stop", &["cli-bridge*"])?;
    } else if SOCKETS.into_iter().any(has_changed) {
        systemctl("stop", &[DAEMON, SOCKETS[0], SOCKETS[1]])?;
    }
    systemctl("enable", &[DAEMON, SOCKETS[0], SOCKETS[1]])?;
    let log =
        if scope == Scope::User { "journalctl --user -u cli-bridge" } else { "journalctl -u cli-bridge" };
    systemctl("restart", &[DAEMON])
        .with_context(|| format!("the service did not start; `{log}` says why"))?;
    if has_changed(TMUX) && !has_changed(SOCKETS[2]) {
        println!("terminals get the new workspaces once {TMUX} is restarted, which ends those that are open");
    }
    Ok(())
}

/// By renaming, so that a running program keeps its file.
fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let replace = || -> std::io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new("/"));
        fs::create_dir_all(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        std::io::Write::write_all(&mut file, bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file.into_temp_path().persist(path)?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
