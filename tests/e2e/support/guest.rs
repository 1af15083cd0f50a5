//! A real systemd, in a container that shares the tests' private network. It has a person's account, `me`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::cell::Cell;
use super::{Call, Client, Model, Reply, eventually, installed, own_port, test_tool};

/// A prefix that runs a command as `me`.
pub const AS_ME: &str =
    "setpriv --reuid me --regid me --clear-groups env HOME=/home/me XDG_RUNTIME_DIR=/run/user/1000";
const CLIS: &str = "/opt/tools/node_modules/.bin";

pub struct Guest {
    pub port: u16,
    boot: Cell,
    /// The guest's files, which survive a reboot.
    disk: TempDir,
    tools: PathBuf,
    init: String,
}

impl Guest {
    pub fn boot() -> Option<Self> {
        installed("bin/systemd-nspawn").and(installed("node_modules/.bin/claude"))?;
        Cell::is_possible()?;
        let disk = tempfile::tempdir().unwrap();
        for dir in ["bin", "etc", "var", "home"] {
            fs::create_dir(disk.path().join(dir)).unwrap();
        }
        let tools = installed("")?;
        let (boot, init) = start(disk.path(), &tools);
        let guest = Self { port: own_port(), disk, tools, boot, init };
        guest.wait_until_up();
        guest.run(
            "echo 'u me 1000 - /home/me /bin/bash' | systemd-sysusers - && install -d -o me -g me /home/me",
        );
        guest.run(&format!("install -d -m 1777 /var/tmp; ln -s {CLIS}/claude {CLIS}/codex /usr/local/bin/"));
        Some(guest)
    }

    /// Writes the settings and a `.env` file that points the CLIs at `model`, into `dir`.
    pub fn configure(&self, dir: &str, settings: &str, model: &Model) {
        self.write(&format!("{dir}/config.toml"), &format!("{settings}\n[http]\nport = {}", self.port));
        let variables =
            "ANTHROPIC_AUTH_TOKEN=dummy\nSCRIPTED_KEY=dummy\nCLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1";
        self.write(&format!("{dir}/env"), &format!("{variables}\nANTHROPIC_BASE_URL={}", model.url));
    }

    /// Sets up the home of `me`, so that the CLIs skip their first-run questions.
    pub fn prepare_home(&self, model: &Model) {
        self.write("/home/me/.claude.json", &json!({ "hasCompletedOnboarding": true }).to_string());
        self.write("/home/me/.codex/config.toml", &model.codex_settings());
        self.run("chown -R me: /home/me");
    }

    /// Starts the systemd user manager of `me`, as logind would. It first creates `unit-root`, which that manager's
    /// sandboxes need.
    pub fn start_user_manager(&self) {
        let manager = "[Service]\nType=notify\nUser=me\nDelegate=yes\nRuntimeDirectory=user/1000\n\
                       Environment=XDG_RUNTIME_DIR=/run/user/1000\nExecStart=/usr/lib/systemd/systemd --user";
        self.write("/etc/systemd/system/manager.service", manager);
        self.run("chown -R me: /home/me && mkdir -p /run/systemd/unit-root && systemctl start manager");
    }

    /// Cuts the power, and boots again.
    pub fn reboot(&mut self) {
        self.boot.kill();
        (self.boot, self.init) = start(self.disk.path(), &self.tools);
        self.wait_until_up();
    }

    /// Runs a shell script as root. The script must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.attempt(script).unwrap_or_else(|output| panic!("{script}: {output}"))
    }

    /// Runs a shell script as root. Both `Ok` and `Err` hold everything that it printed.
    pub fn attempt(&self, script: &str) -> Result<String, String> {
        let mut command = Command::new("nsenter");
        command.args([
            "--all",
            "--target",
            &self.init,
            "env",
            "-i",
            "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
            "LANG=C.UTF-8",
        ]);
        let output = command.args(["sh", "-c", &format!("exec 2>&1; cd /; {script}")]).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    /// The path of one of the guest's files, as seen from outside the guest.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init).into()
    }

    /// Like [`Self::path`], for SQLite, which cannot follow the path that it returns.
    pub fn on_disk(&self, relative: &str) -> PathBuf {
        self.disk.path().join(relative)
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    pub fn call(&self, method: &str, path: &str) -> Call {
        Call::new(method, format!("http://127.0.0.1:{}{path}", self.port))
    }

    pub fn chat(&self, model: &str, text: &str) -> Call {
        self.call("POST", "/v1/chat/completions").asking(model, text)
    }

    pub fn result(&self, run: &str) -> Reply {
        self.call("GET", &format!("/v1/runs/{run}/result?wait_ms=30000")).send()
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.path("/run/cli-bridge/terminal.sock"))
    }

    fn wait_until_up(&self) {
        let state = || self.attempt("systemctl is-system-running").unwrap_or_else(|state| state);
        eventually("it has booted", || ["running", "degraded"].contains(&state().as_str()));
        // The container masks parts of /proc, which a real machine does not. With them, a jail cannot mount its own.
        self.run("while masks=$(findmnt -rn -o TARGET | grep ^/proc/); do umount -l $masks; done; true");
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the guest's journal:\n{}",
                self.attempt("journalctl --no-hostname -n 20").unwrap_or_default()
            );
        }
    }
}

/// Boots the guest, and also returns the process id of its systemd.
fn start(disk: &Path, tools: &Path) -> (Cell, String) {
    let mut command = Command::new(test_tool("boot"));
    command.arg(disk).arg(format!("--bind-ro={}:/opt/tools", tools.display()));
    command.arg(format!("--bind-ro={}:/opt/cli-bridge", env!("CARGO_BIN_EXE_cli-bridge")));
    let boot = Cell::start(&mut command);
    let cgroup = boot.cgroup.clone();
    let init = || fs::read_to_string(format!("{cgroup}/payload/init.scope/cgroup.procs")).unwrap_or_default();
    eventually("systemd has started", || !init().is_empty());
    (boot, init().lines().find(|pid| is_init(pid)).unwrap().into())
}

fn is_init(pid: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
}
