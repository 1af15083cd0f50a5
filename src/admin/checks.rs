//! The checks that `cli-bridge doctor` prints. A check that finds a problem also says how to fix it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::platform::{self, Platform, Software};
use crate::config::{self, Origin, Settings};
use crate::harness::{Needs, describe};
use crate::model::JailMode;
use crate::os;
use crate::pool::Pools;
use crate::readiness::{Readiness, State};
use crate::store::outbox::TargetHealth;
use crate::store::{self, Database, DatabaseSize, Store};
use crate::terminal::tmux;
use crate::upstream::Listing;
use crate::worker::WorkerManager;

const LOW_DISK_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub grade: Grade,
    /// What was found, and any fix.
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Grade {
    Ok,
    /// An optional part is not installed, and nothing needs it.
    Absent,
    Warning,
    #[strum(to_string = "FAILED")]
    Failed,
}

/// The checks that need no running daemon: the settings, the database file, the jail and tmux.
pub struct MachineChecks {
    settings_file: Option<PathBuf>,
    pub(super) origin: Origin,
    warnings: Vec<String>,
    path: Option<String>,
    /// Whether the settings have turned the jail off for every harness on the host.
    is_jail_off: bool,
    /// The socket of a tmux server that the bridge does not start itself, and what to do if it is down.
    tmux_server: Option<(PathBuf, &'static str)>,
    pub(super) database: PathBuf,
}

impl Check {
    pub fn new(name: impl Into<String>, grade: Grade, detail: impl Into<String>) -> Self {
        Self { name: name.into(), grade, detail: detail.into() }
    }
}

impl MachineChecks {
    pub fn new(settings: &Settings, database: PathBuf) -> Self {
        let users =
            settings.terminal.tmux_socket.clone().map(|it| (it, "start it, or unset terminal.tmux_socket"));
        let units =
            settings.units.tmux_socket.clone().map(|it| (it, "run `systemctl start cli-bridge-tmux`"));
        let is_unjailed = |harness: &config::Harness| {
            let has_no_tools = describe(harness.kind).runs_built_in(harness);
            harness.jail.mode == Some(JailMode::Off) || harness.pool.is_some() || has_no_tools
        };
        Self {
            settings_file: settings.file.clone(),
            origin: settings.origin.clone(),
            warnings: settings.warnings.clone(),
            path: settings.cli_env.get("PATH").cloned(),
            is_jail_off: settings.harnesses.iter().all(is_unjailed),
            tmux_server: users.or(units),
            database,
        }
    }

    /// Runs the checks that need no daemon. Blocks.
    pub fn run(&self) -> Vec<Check> {
        let source = self.settings_file.as_ref().map_or("no file".into(), |file| file.display().to_string());
        let warnings = self.warnings.iter().map(|warning| Check::new("settings", Grade::Warning, warning));
        let (store, tmux) = (of_database(&self.database), self.of_tmux());
        let (grade, detail) = self.origin.changes().map_or((Grade::Ok, source), |what| (Grade::Failed, what));
        [Check::new("settings", grade, detail)]
            .into_iter()
            .chain(warnings)
            .chain([store, self.of_jail(), tmux])
            .collect()
    }

    fn of_jail(&self) -> Check {
        let (grade, detail) = match os::jail::find_bubblewrap(self.path.as_ref()) {
            Ok(_) if self.is_jail_off => {
                (Grade::Absent, "it works, but no harness on the host uses it".into())
            }
            Err(why) if self.is_jail_off => {
                (Grade::Absent, format!("no harness on the host uses it, and {why}"))
            }
            Ok(program) => (Grade::Ok, format!("{} made one", program.display())),
            Err(why) => (Grade::Failed, format!("agents are refused, since {why}. Or set `jail = \"off\"`")),
        };
        Check::new("jail", grade, detail)
    }

    fn of_tmux(&self) -> Check {
        let check = |grade, detail: String| Check::new("tmux", grade, detail);
        if let Some((socket, fix)) = &self.tmux_server
            && let Err(error) = tmux::connect(socket)
        {
            return check(Grade::Failed, format!("no server at {} ({error}); {fix}", socket.display()));
        }
        let program = match os::find_tmux(self.path.as_ref()) {
            Ok(program) => program,
            Err(error) => return check(Grade::Warning, format!("terminals need it: {error}")),
        };
        match tmux::version(&program) {
            Ok(version) => check(Grade::Ok, version),
            Err(error) => {
                let fix = Platform::current().install_fix(Software::Tmux);
                check(
                    Grade::Failed,
                    format!("`{} -V` failed ({error}); remove it, and {fix}", program.display()),
                )
            }
        }
    }
}

fn of_database(database: &Path) -> Check {
    let (check, shown) = (|grade, detail: String| Check::new("store", grade, detail), database.display());
    if !database.exists() {
        return check(Grade::Absent, format!("{shown} is made at the first start"));
    }
    let verified = Database::inspect(database.to_owned()).and_then(|_| store::verify(database));
    let size = match verified.and_then(|()| Ok(DatabaseSize::of(database)?)) {
        Ok(size) => size,
        Err(error) => return check(Grade::Failed, format!("{error:#}")),
    };
    let free_mib = size.free_bytes >> 20;
    if size.free_bytes >= LOW_DISK_BYTES {
        return check(Grade::Ok, format!("{shown} is sound, with {free_mib} MiB free"));
    }
    let grade = if size.is_disk_full() { Grade::Failed } else { Grade::Warning };
    check(grade, format!("the disk of {shown} has {free_mib} MiB left; make room, or lower a retention"))
}

/// Makes the check of the database file agree with the open store, which `/health` reports: damage that either has
/// found is passed to the other.
pub async fn reconcile_with_store(file_check: &mut Check, store: &Store) {
    if file_check.grade == Grade::Failed {
        return store.verify().await;
    }
    let failure = store.check().await.err();
    if let Some(error) = store.check_health().await.or(failure) {
        let fix = if error.is_temporary() { "; close any other program that is writing to it" } else { "" };
        (file_check.grade, file_check.detail) = (Grade::Failed, format!("{error}{fix}"));
    }
}

/// Checks the workers and the container engines. Probe the harnesses first, since only that tries the engines.
pub async fn of_daemon(workers: &WorkerManager, pools: &Pools) -> Vec<Check> {
    let workers = match workers.try_a_worker().await {
        Ok(()) => Check::new("workers", Grade::Ok, "one started and answered"),
        Err(error) => Check::new("workers", Grade::Failed, format!("cannot start one: {error}")),
    };
    let engines = pools.iter().map(|(harness, pool)| {
        let (name, settings) = (format!("engine of {harness}"), &pool.settings);
        let size = format!("{}, {} slots", settings.executor.into_str(), settings.size);
        match pool.last_error() {
            Some(error) => Check::new(name, Grade::Failed, error),
            None => Check::new(name, Grade::Ok, size),
        }
    });
    let none = pools.is_empty().then(|| Check::new("engine", Grade::Absent, "no harness has a pool"));
    [workers].into_iter().chain(engines).chain(none).collect()
}

/// Sends nothing: a target counts as working until a delivery fails.
pub fn of_notifications(TargetHealth { name, pending, dropped, last_error }: TargetHealth) -> Check {
    let (name, counts) =
        (format!("notifications.{name}"), format!("{pending} to deliver, {dropped} given up on"));
    match last_error {
        Some(error) => Check::new(
            name,
            Grade::Failed,
            format!("{error} ({counts}); check the target, its url and its secret"),
        ),
        None => Check::new(name, Grade::Ok, counts),
    }
}

pub fn of_backends(harnesses: &[Readiness], upstreams: &[Listing]) -> Vec<Check> {
    let real = harnesses.iter().filter(|readiness| readiness.harness.description.diagnostic_note.is_none());
    let mut checks = Vec::from_iter(real.map(of_harness));
    checks.extend(upstreams.iter().map(|listing| match &listing.error {
        None => Check::new(&listing.name, Grade::Ok, format!("passed on, {} models", listing.models.len())),
        Some(error) => Check::new(&listing.name, Grade::Failed, &error.message),
    }));
    if checks.iter().all(|check| check.grade == Grade::Absent) {
        let example = match Platform::current().is_declarative() {
            true => format!("{} = {{ }};", platform::harness_option("claude")),
            false => "cli-bridge harness install claude".into(),
        };
        let fix = format!("only echo can answer; get a CLI, as with `{example}`");
        checks.push(Check::new("harnesses", Grade::Failed, fix));
    }
    checks
}

fn of_harness(readiness: &Readiness) -> Check {
    let harness = &readiness.harness;
    // A harness that needs a proxy can inherit `command` and `pool` from claude, so those do not show that it is wanted.
    let lacks_proxy = matches!(harness.description.needs, Needs::Proxy { .. }) && harness.proxy().is_none();
    let is_asked_for =
        (harness.settings.command.is_some() || harness.settings.pool.is_some()) && !lacks_proxy;
    let grade = match readiness.state {
        State::Ready if readiness.detail.is_none() => Grade::Ok,
        State::Ready | State::Checking | State::Slow => Grade::Warning,
        State::Missing if !is_asked_for => Grade::Absent,
        State::Missing | State::TooOld | State::LoggedOut | State::LoginRefused | State::Broken => {
            Grade::Failed
        }
    };
    Check::new(harness.name(), grade, readiness.summary())
}
