//! What `cli-bridge doctor` looks at. Whatever is wrong comes with its fix.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::{Origin, Settings};
use crate::executor::{Executor, State, Verdict};
use crate::harness::Needs;
use crate::platform::{self, Platform, Software};
use crate::process::{self, Tmux};
use crate::store::{self, Database, Size, Store};
use crate::upstream::Listing;

const LITTLE_ROOM: u64 = 256 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub grade: Grade,
    /// What was found, and any fix.
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// Not there, and not asked for.
    Absent,
    Warning,
    Failed,
}

/// What the checks need of the settings.
#[derive(Clone)]
pub struct Checkup {
    settings_file: Option<PathBuf>,
    origin: Origin,
    warnings: Vec<String>,
    path: Option<String>,
    /// One that the bridge does not start, and what to do if it is down.
    tmux_server: Option<(PathBuf, &'static str)>,
    database: PathBuf,
}

impl Check {
    pub fn new(name: impl Into<String>, grade: Grade, detail: impl Into<String>) -> Self {
        Self { name: name.into(), grade, detail: detail.into() }
    }
}

impl Checkup {
    pub fn new(settings: &Settings, database: PathBuf) -> Self {
        let users =
            settings.terminal.tmux_socket.clone().map(|it| (it, "start it, or unset terminal.tmux_socket"));
        let units =
            settings.units.tmux_socket.clone().map(|it| (it, "run `systemctl start cli-bridge-tmux`"));
        Self {
            settings_file: settings.file.clone(),
            origin: settings.origin.clone(),
            warnings: settings.warnings.clone(),
            path: settings.cli_env.get("PATH").cloned(),
            tmux_server: users.or(units),
            database,
        }
    }

    /// What has changed in the settings since they were read, with the fix. Blocks.
    pub fn settings_changes(&self) -> Option<String> {
        self.origin.changes()
    }

    /// What needs no daemon. Blocks.
    pub fn of_machine(&self) -> Vec<Check> {
        let source = self.settings_file.as_ref().map_or("no file".into(), |file| file.display().to_string());
        let warnings = self.warnings.iter().map(|warning| Check::new("settings", Grade::Warning, warning));
        let (store, tmux) = (of_file(&self.database), self.of_tmux());
        let (grade, detail) =
            self.settings_changes().map_or((Grade::Ok, source), |what| (Grade::Failed, what));
        [Check::new("settings", grade, detail)].into_iter().chain(warnings).chain([store, tmux]).collect()
    }

    fn of_tmux(&self) -> Check {
        let check = |grade, detail: String| Check::new("tmux", grade, detail);
        if let Some((socket, fix)) = &self.tmux_server
            && let Err(error) = process::with_short_path(socket, UnixStream::connect)
        {
            return check(Grade::Failed, format!("no server at {} ({error}); {fix}", socket.display()));
        }
        let program = match Tmux::find_program(self.path.as_ref()) {
            Ok(program) => program.display().to_string(),
            Err(error) => return check(Grade::Warning, format!("terminals need it: {error}")),
        };
        match process::command(&[program.clone(), "-V".into()]).output() {
            Ok(output) if output.status.success() => {
                check(Grade::Ok, String::from_utf8_lossy(&output.stdout).trim().into())
            }
            _ => {
                let fix = Platform::current().install_fix(Software::Tmux);
                check(Grade::Failed, format!("`{program} -V` failed; remove it, and {fix}"))
            }
        }
    }
}

fn of_file(database: &Path) -> Check {
    let (check, shown) = (|grade, detail: String| Check::new("store", grade, detail), database.display());
    if !database.exists() {
        return check(Grade::Absent, format!("{shown} is made at the first start"));
    }
    let sound = Database::inspect(database.to_owned()).and_then(|_| store::verify(database));
    match sound.and_then(|()| Ok(Size::of(database)?)) {
        Err(error) => check(Grade::Failed, format!("{error:#}")),
        Ok(size @ Size { free_bytes: free @ ..LITTLE_ROOM, .. }) => {
            let grade = if size.is_disk_full() { Grade::Failed } else { Grade::Warning };
            check(
                grade,
                format!("the disk of {shown} has {} MiB left; make room, or lower a retention", free >> 20),
            )
        }
        Ok(Size { free_bytes, .. }) => {
            check(Grade::Ok, format!("{shown} is sound, with {} MiB free", free_bytes >> 20))
        }
    }
}

/// Makes the check of the file agree with `/health`: each hears of the damage that the other has found.
pub async fn add_store_trouble(of_file: &mut Check, store: &Store) {
    if of_file.grade == Grade::Failed {
        return store.verify().await;
    }
    let failure = store.check().await.err();
    if let Some(error) = store.trouble().await.or(failure) {
        let fix = if error.is_temporary() { "; close any other program that is writing to it" } else { "" };
        (of_file.grade, of_file.detail) = (Grade::Failed, format!("{error}{fix}"));
    }
}

/// Call after the harnesses' probes, which are what tries the engines.
pub async fn of_daemon(executor: &Executor) -> Vec<Check> {
    let workers = match executor.try_a_worker().await {
        Ok(()) => Check::new("workers", Grade::Ok, "one started and answered"),
        Err(error) => Check::new("workers", Grade::Failed, format!("cannot start one: {error}")),
    };
    let engines = executor.pools.iter().map(|(harness, pool)| {
        let (name, occupancy) = (format!("engine of {harness}"), pool.occupancy());
        let well = || {
            Check::new(&name, Grade::Ok, format!("{}, {} slots", occupancy.executor.as_str(), occupancy.size))
        };
        pool.trouble().map_or_else(well, |trouble| Check::new(&name, Grade::Failed, trouble))
    });
    let none =
        executor.pools.is_empty().then(|| Check::new("engine", Grade::Absent, "no harness has a pool"));
    [workers].into_iter().chain(engines).chain(none).collect()
}

pub fn of_backends(verdicts: &[Verdict], upstreams: &[Listing]) -> Vec<Check> {
    let real = verdicts.iter().filter(|verdict| verdict.harness.description.diagnostic_note.is_none());
    let mut checks = Vec::from_iter(real.map(of_harness));
    checks.extend(upstreams.iter().map(|listing| match &listing.trouble {
        None => Check::new(&listing.name, Grade::Ok, format!("passed on, {} models", listing.models.len())),
        Some((_, detail)) => Check::new(&listing.name, Grade::Failed, detail),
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

fn of_harness(verdict: &Verdict) -> Check {
    let harness = &verdict.harness;
    // It may have its command and its pool from claude.
    let lacks_proxy = matches!(harness.description.needs, Needs::Proxy { .. }) && harness.proxy().is_none();
    let is_asked_for =
        (harness.settings.command.is_some() || harness.settings.pool.is_some()) && !lacks_proxy;
    let grade = match verdict.state {
        State::Ready if verdict.detail.is_none() => Grade::Ok,
        State::Ready | State::Checking | State::Slow => Grade::Warning,
        State::Missing if !is_asked_for => Grade::Absent,
        State::Missing | State::TooOld | State::LoggedOut | State::LoginRefused | State::Broken => {
            Grade::Failed
        }
    };
    Check::new(harness.name(), grade, verdict.condition())
}
