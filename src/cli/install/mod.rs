//! `cli-bridge install` and `uninstall`: set the bridge up as a systemd service, upgrade it, or remove it.

mod access;
mod files;
mod nix;
mod service;
mod systemctl;
mod units;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap_complete::Shell;

use super::{manual, output};
use crate::config::platform::{self, Platform};
use crate::config::{Settings, Sources, xdg_dir};
use crate::harness::KINDS;
use crate::os;
use files::write;
use nix::GcRoots;
pub use service::Service;
use systemctl::output_of;
use units::{Account, DAEMON, Scope, ServiceSetup};

const DEFAULT_ACCOUNT: &str = "cli-bridge";
/// Below `share`: the man page, and each shell's completions.
const MANUALS: [(&str, Option<Shell>); 4] = [
    ("man/man1/cli-bridge.1", None),
    ("bash-completion/completions/cli-bridge", Some(Shell::Bash)),
    ("zsh/site-functions/_cli-bridge", Some(Shell::Zsh)),
    ("fish/vendor_completions.d/cli-bridge.fish", Some(Shell::Fish)),
];

#[derive(clap::Args)]
pub struct Options {
    /// For `systemctl --user`, in your own home, instead of for the whole system
    #[arg(long)]
    user: bool,
    /// Run the system service as this account, with its logins [default: as before, or else cli-bridge]
    #[arg(long, value_name = "ACCOUNT", conflicts_with = "user")]
    run_as: Option<String>,
}

struct InstallPaths {
    scope: Scope,
    binary: PathBuf,
    settings_dir: PathBuf,
    units_dir: PathBuf,
    roots: GcRoots,
}

/// `command_line` is what the man page and the completions describe.
pub fn install(options: &Options, command_line: &clap::Command) -> Result<()> {
    let paths = InstallPaths::of(options.user, true)?;
    let settings_file = paths.settings_dir.join("config.toml");
    if !settings_file.exists() {
        let heading = b"# The settings of cli-bridge. After a change, run `cli-bridge install` again.\n";
        write(&settings_file, heading, 0o644)?;
    }
    let env_file = Some(paths.settings_dir.join("env")).filter(|file| file.exists());
    let sources = Sources { config: Some(settings_file.clone()), env_file, ..Sources::default() };
    let account = account(options, &paths)?;
    let settings = Settings::load_file_alone(&sources.into(), &KINDS, &account.home)?;
    // A service that is running must not be restarted into settings that it will refuse.
    crate::daemon::check(&settings)?;
    if access::exposes_bearer(&settings_file)? {
        // The system's file must stay readable, for the service's account and for every user's command line.
        ensure!(
            paths.scope == Scope::User,
            "every user can read http.bearer in {}; move the token to {}, and run this again",
            settings_file.display(),
            paths.settings_dir.join("bearer").display()
        );
        files::hide_from_others(&settings_file)?;
    }
    let pools = settings.harnesses.into_iter().filter_map(|harness| harness.pool);
    let pools = pools.filter(|pool| !pool.is_remote() && !pool.root_is_default);
    let pool_roots = pools.filter_map(|pool| pool.workspace_root);
    let credentials = ["bearer", "env"].map(|name| paths.settings_dir.join(name));
    let setup = ServiceSetup {
        scope: paths.scope,
        binary: &paths.binary,
        tmux: &os::find_tmux(std::env::var("PATH").ok().as_ref())?,
        settings_file: &settings_file,
        credentials: credentials.into_iter().filter(|file| file.exists()).collect(),
        addresses: crate::daemon::http_addresses(&settings.http)?,
        terminal_socket: settings.terminal.socket,
        // The daemon checks a pool's `cwd`, so it must see a root in /tmp too.
        workspaces: settings.workspaces.into_iter().chain(pool_roots).collect(),
        account,
    };

    for file in &setup.credentials {
        warn_on_error(files::hide_from_others(file));
    }
    let jail = os::jail::find_bubblewrap(Some(&setup.account.path)).map(drop);
    warn_on_error(jail.map_err(|why| anyhow::anyhow!("agents will be refused, since {why}")));
    let search_path = std::env::split_paths(&setup.account.path);
    let needed = nix::needed_store_paths(search_path.chain([setup.tmux.to_owned()]))?;
    paths.roots.add(&needed)?;
    match nix::own_launcher() {
        Some(launcher) => files::link(&paths.binary, &launcher)?,
        None => write(&paths.binary, &fs::read("/proc/self/exe")?, 0o755)?,
    }
    // This comes after the binary is replaced, since the earlier version may not know the setting.
    let installer = access::installer().filter(|_| paths.scope == Scope::System);
    if let Some(name) = installer.filter(|name| *name != setup.account.name) {
        warn_on_error(access::allow(&name, &settings_file));
    }
    for (file, shell) in MANUALS {
        let text = match shell {
            Some(shell) => manual::completions(command_line, shell),
            None => manual::page(command_line)?,
        };
        warn_on_error(write(&paths.share().join(file), &text, 0o644));
    }
    // Every user's command line reads this to find the service.
    files::make_public_dir(&paths.units_dir.join(format!("{}.d", units::HTTP_SOCKET)))?;
    let mut changed = Vec::new();
    for (name, text) in setup.files() {
        let path = paths.units_dir.join(&name);
        if fs::read_to_string(&path).is_ok_and(|old| old != text) {
            changed.push(name);
        }
        write(&path, text.as_bytes(), 0o644)?;
    }
    systemctl::activate(paths.scope, &changed)?;
    paths.roots.remove_unused(&needed)?;
    println!(
        "cli-bridge is running as {}; its settings are in {}",
        setup.account.name,
        settings_file.display()
    );
    if paths.scope == Scope::User {
        println!("to keep it running when you are logged out: loginctl enable-linger");
    }
    Ok(())
}

/// Removes what `install` put in place, except the settings and the account.
pub fn uninstall(is_for_user: bool) -> Result<()> {
    let paths = InstallPaths::of(is_for_user, false)?;
    let drop_in = paths.units_dir.join(units::drop_in(DAEMON));
    ensure!(drop_in.exists(), "`cli-bridge install` has put no service in {}", paths.units_dir.display());
    systemctl::deactivate(paths.scope)?;
    for (unit, _) in units::UNITS {
        files::remove(&paths.units_dir.join(unit))?;
        files::remove(&paths.units_dir.join(units::drop_in(unit)))?;
        // The directory stays if it holds the operator's own changes.
        let _ = fs::remove_dir(paths.units_dir.join(format!("{unit}.d")));
    }
    for (file, _) in MANUALS {
        warn_on_error(files::remove(&paths.share().join(file)));
    }
    files::remove(&paths.binary)?;
    paths.roots.remove()?;
    systemctl::reload(paths.scope)?;
    println!(
        "cli-bridge is removed; its state is kept, as are its settings in {}",
        paths.settings_dir.display()
    );
    Ok(())
}

/// For a step that the service can do without.
fn warn_on_error(result: Result<()>) {
    if let Err(error) = result {
        output::note(format_args!("{error:#}"));
    }
}

impl InstallPaths {
    /// `enable` is the value to suggest, where a Nix module is in charge of the units.
    fn of(is_for_user: bool, enable: bool) -> Result<Self> {
        let (platform, option) = (Platform::current(), platform::option("enable"));
        ensure!(
            platform != if is_for_user { Platform::HomeManager } else { Platform::NixOs },
            "the units here come from a Nix configuration; set `{option} = {enable};` there, and run `{}`",
            platform.apply_command()
        );
        if !is_for_user {
            ensure!(rustix::process::geteuid().is_root(), "a system service needs root; use sudo, or --user");
            let [binary, settings_dir, units_dir] =
                ["/usr/local/bin/cli-bridge", "/etc/cli-bridge", "/etc/systemd/system"].map(PathBuf::from);
            let roots = GcRoots { scope: Scope::System, dir: nix::SYSTEM_ROOTS.into() };
            return Ok(Self { scope: Scope::System, binary, settings_dir, units_dir, roots });
        }
        let home = std::env::home_dir().context("HOME is not set")?;
        let config = xdg_dir("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let (binary, settings_dir) = (home.join(".local/bin/cli-bridge"), config.join("cli-bridge"));
        let roots = GcRoots { scope: Scope::User, dir: home.join(".local/share/cli-bridge/nix-roots") };
        Ok(Self { scope: Scope::User, binary, settings_dir, units_dir: config.join("systemd/user"), roots })
    }

    fn share(&self) -> PathBuf {
        self.binary.ancestors().nth(2).unwrap_or(Path::new("/")).join("share")
    }
}

fn account(options: &Options, paths: &InstallPaths) -> Result<Account> {
    let drop_in = fs::read_to_string(paths.units_dir.join(units::drop_in(DAEMON))).unwrap_or_default();
    let as_before = drop_in.lines().find_map(|line| line.strip_prefix("User="));
    let name = match paths.scope {
        Scope::User => rustix::process::geteuid().as_raw().to_string(),
        Scope::System => options.run_as.as_deref().or(as_before).unwrap_or(DEFAULT_ACCOUNT).into(),
    };
    if name == DEFAULT_ACCOUNT {
        let file = "/etc/sysusers.d/cli-bridge.conf";
        write(Path::new(file), units::SYSUSERS.as_bytes(), 0o644)?;
        output_of(Command::new("systemd-sysusers").arg(file))?;
    }
    let entry = output_of(Command::new("getent").args(["passwd", "--", &name]));
    let entry = entry.with_context(|| format!("there is no account named {name}"))?;
    let fields = Vec::from_iter(entry.split(':'));
    let [name, _, _, gid, _, home, ..] = fields[..] else { anyhow::bail!("cannot read the account {name}") };
    let path = match paths.scope {
        Scope::User => std::env::var("PATH").context("PATH is not set")?,
        Scope::System => {
            format!("{home}/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
        }
    };
    let has_own_group = uzers::get_group_by_name(name).is_some_and(|group| gid.parse() == Ok(group.gid()));
    Ok(Account { name: name.into(), home: home.into(), path, has_own_group })
}
