//! A real dockerd or Podman, which starts with no images or containers.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::cell::Cell;
use super::{Setup, eventually, installed, test_tool};

pub const IMAGE: &str = "localhost/test:1";
/// Settings for a harness's table. Limits are off, because the machine may lack the cgroup controllers for them.
pub const POOL: &str = "executor = 'docker'\npool.image = 'localhost/test:1'\npool.network = 'host'\npool.memory = 0\npool.cpus = 0";

pub struct Engine {
    name: &'static str,
    _cell: Cell,
    dir: TempDir,
}

impl Engine {
    pub fn docker() -> Option<Self> {
        Self::start("docker", &[])
    }

    pub fn podman() -> Option<Self> {
        Self::start("podman", &[])
    }

    pub fn start(name: &'static str, options: &[&str]) -> Option<Self> {
        installed("bin/dockerd").and(installed("bin/podman")).and(Cell::is_possible())?;
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new(test_tool("cell"));
        command.arg(dir.path()).arg("").arg(test_tool("engine")).arg(dir.path()).arg(name).args(options);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", dir.path());
        let cell = Cell::start(command.stderr(File::create(dir.path().join("log")).unwrap()));
        let engine = Self { name, _cell: cell, dir };
        eventually("the engine is up", || {
            engine.client().arg("ps").output().is_ok_and(|ps| ps.status.success())
        });
        Some(engine)
    }

    pub fn program(&self) -> PathBuf {
        self.dir.path().join("bin").join(self.name)
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("docker.sock")
    }

    /// Builds [`IMAGE`] from BusyBox and these programs.
    pub fn import(&self, programs: &[PathBuf]) {
        let mut tar = Command::new(test_tool("image"));
        let mut tar =
            tar.arg(installed("bin/busybox").unwrap()).args(programs).stdout(Stdio::piped()).spawn().unwrap();
        let imported =
            self.client().args(["import", "-", IMAGE]).stdin(tar.stdout.take().unwrap()).output().unwrap();
        assert!(tar.wait().unwrap().success() && imported.status.success(), "{imported:?}");
    }

    /// Makes this the daemon's default engine, and the only one on its PATH.
    pub fn serve(&self, setup: Setup) -> Setup {
        let setup = setup.env("DOCKER_HOST", format!("unix://{}", self.socket().display()));
        setup.env("PATH", self.dir.path().join("bin"))
    }

    /// Runs the engine's client, and returns the lines that it prints.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Vec<String> {
        lines(self.client().args(args))
    }

    /// Runs a shell script where the engine's own files are visible.
    #[track_caller]
    pub fn inside(&self, script: &str) -> Vec<String> {
        lines(Command::new(self.dir.path().join("inside")).args(["sh", "-ec", script]))
    }

    /// The ids of the bridge's running slots, sorted by name. Its temporary `-visitor-` containers are left out.
    pub fn containers(&self) -> Vec<String> {
        let mut rows = self.run(&["ps", "--format={{.Names}} {{.ID}}"]);
        rows.retain(|row| row.starts_with("cli-bridge-") && !row.contains("-visitor-"));
        rows.sort();
        rows.iter().map(|row| row.split_once(' ').unwrap().1.into()).collect()
    }

    /// Whether a live process in the container has `text` in its arguments.
    pub fn runs(&self, container: &str, text: &str) -> bool {
        self.run(&["exec", container, "busybox", "ps"]).iter().any(|row| row.contains(text))
    }

    fn client(&self) -> Command {
        let mut command = Command::new(self.program());
        command
            .env_clear()
            .env("HOME", self.dir.path())
            .env("DOCKER_HOST", format!("unix://{}", self.socket().display()));
        command
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            eprintln!(
                "the engine's log ends:\n{}",
                Vec::from_iter(log.lines().filter(|line| !line.contains("level=info")).rev().take(3))
                    .join("\n")
            );
        }
    }
}

#[track_caller]
fn lines(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}
