//! `cli-bridge install` and `uninstall`: set the bridge up as a systemd service, upgrade it, or remove it.

mod access;
mod files;
mod nix;
mod systemctl;
mod units;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap_complete::Shell;

use super::{manual, output};
use crate::config::{Flags, Settings, Sources};
use crate::platform::{self, Platform};
use crate::process::Tmux;
use files::write;
use nix::{Needs, Roots};
use systemctl::output_of;
use units::{Account, DAEMON, Plan, Scope};

const SYSTEM_SETTINGS_DIR: &str = "/etc/cli-bridge";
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

struct Places {
    scope: Scope,
    binary: PathBuf,
    settings_dir: PathBuf,
    units_dir: PathBuf,
    roots: Roots,
}

pub fn run(options: &Options) -> Result<()> {
    let places = Places::of(options.user, true)?;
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
    if access::exposes_bearer(&settings_file)? {
        // The system's file must stay readable, for the service's account and for every user's command line.
        ensure!(
            places.scope == Scope::User,
            "every user can read http.bearer in {}; move the token to {}, and run this again",
            settings_file.display(),
            places.settings_dir.join("bearer").display()
        );
        files::hide_from_others(&settings_file)?;
    }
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

    for file in &plan.credentials {
        if let Err(error) = files::hide_from_others(file) {
            output::note(format_args!("{error:#}"));
        }
    }
    let search_path = std::env::split_paths(&plan.account.path);
    let needs = Needs::of_this_program_and(search_path.chain([plan.tmux.to_owned()]))?;
    places.roots.add(&needs)?;
    match nix::own_launcher() {
        Some(launcher) => files::link(&places.binary, &launcher)?,
        None => write(&places.binary, &fs::read("/proc/self/exe")?, 0o755)?,
    }
    // Only now, since the version that was installed may not know this setting.
    if let Some(name) =
        access::installer().filter(|name| places.scope == Scope::System && *name != plan.account.name)
    {
        match access::allow(&name, &settings_file) {
            Ok(true) => println!("{name} is added to http.allowed_users, and so may call the bridge"),
            Ok(false) => {}
            Err(error) => output::note(format_args!("{error:#}")),
        }
    }
    for (file, shell) in MANUALS {
        let text = shell.map(manual::completions).map_or_else(manual::page, Ok)?;
        if let Err(error) = write(&places.share().join(file), &text, 0o644) {
            output::note(format_args!("{error:#}"));
        }
    }
    // Every user's command line reads this to find the service.
    files::make_public_dir(&places.units_dir.join(format!("{}.d", units::SOCKETS[0])))?;
    let mut changed = Vec::new();
    for (name, text) in plan.files() {
        let path = places.units_dir.join(&name);
        if fs::read_to_string(&path).is_ok_and(|old| old != text) {
            changed.push(name);
        }
        write(&path, text.as_bytes(), 0o644)?;
    }
    systemctl::activate(places.scope, &changed)?;
    places.roots.retire_all_but(&needs, || systemctl::survivors(places.scope))?;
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

/// Removes what `run` put in place, but for the settings and the account.
pub fn undo(is_for_user: bool) -> Result<()> {
    let places = Places::of(is_for_user, false)?;
    let drop_in = places.units_dir.join(units::drop_in(DAEMON));
    ensure!(drop_in.exists(), "`cli-bridge install` has put no service in {}", places.units_dir.display());
    systemctl::deactivate(places.scope)?;
    for unit in units::names() {
        files::remove(&places.units_dir.join(unit))?;
        files::remove(&places.units_dir.join(units::drop_in(unit)))?;
        // It stays if it holds the operator's own changes.
        let _ = fs::remove_dir(places.units_dir.join(format!("{unit}.d")));
    }
    for (file, _) in MANUALS {
        if let Err(error) = files::remove(&places.share().join(file)) {
            output::note(format_args!("{error:#}"));
        }
    }
    files::remove(&places.binary)?;
    places.roots.remove()?;
    systemctl::reload(places.scope)?;
    println!(
        "cli-bridge is removed; its state is kept, as are its settings in {}",
        places.settings_dir.display()
    );
    Ok(())
}

impl Places {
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
                ["/usr/local/bin/cli-bridge", SYSTEM_SETTINGS_DIR, "/etc/systemd/system"].map(PathBuf::from);
            return Ok(Self {
                scope: Scope::System,
                binary,
                settings_dir,
                units_dir,
                roots: Roots::of_system(),
            });
        }
        let home = std::env::home_dir().context("HOME is not set")?;
        let config = std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
        let (binary, settings_dir) = (home.join(".local/bin/cli-bridge"), config.join("cli-bridge"));
        let (units_dir, roots) = (config.join("systemd/user"), Roots::of_user(&home));
        Ok(Self { scope: Scope::User, binary, settings_dir, units_dir, roots })
    }

    fn share(&self) -> PathBuf {
        self.binary.ancestors().nth(2).unwrap_or(Path::new("/")).join("share")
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
    let [name, _, _, gid, _, home, ..] = fields[..] else { anyhow::bail!("cannot read the account {name}") };
    let path = match places.scope {
        Scope::User => std::env::var("PATH").context("PATH is not set")?,
        Scope::System => {
            format!("{home}/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
        }
    };
    let has_own_group = uzers::get_group_by_name(name).is_some_and(|group| gid.parse() == Ok(group.gid()));
    Ok(Account { name: name.into(), home: home.into(), path, has_own_group })
}
