//! A daemon with a home directory of its own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, LazyLock, Once};

use rustix::fs::{CWD, Mode};
use rustix::process::Signal;

use tempfile::TempDir;

use super::{Call, Client, Reply, eventually, installed, processes, test_tool};

/// The files and environment that a daemon starts with. It serves `echo`, and `sh`, which runs its prompts as shell
/// code. Every jail can write to `~/out`.
pub struct Setup {
    home: TempDir,
    env: BTreeMap<String, OsString>,
    pub binary: PathBuf,
    pub port: u16,
    /// A command to start the daemon with. The binary's path is appended to it.
    pub wrapper: &'static [&'static str],
}

pub struct Bridge {
    pub setup: Setup,
    pub url: String,
    daemon: Child,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl Setup {
    /// `settings` is appended to the table `[harnesses.sh]`. A vendor's CLI is served only if `settings` names it.
    pub fn new(settings: &str) -> Self {
        super::wait_out_midnight();
        let home = tempfile::tempdir().unwrap();
        let setup = Self {
            home,
            env: BTreeMap::new(),
            port: 0,
            wrapper: &[],
            binary: env!("CARGO_BIN_EXE_cli-bridge").into(),
        };
        let agent = format!(
            "[harnesses.sh]\nkind = 'acp'\nbuiltin_tools = true\njail.write = ['~/gate', '~/prompts']\ncommand = [{:?}]",
            test_tool("shell_agent.sh")
        );
        setup
            .write(".config/cli-bridge/config.toml", &format!("jail.write = ['~/out']\n{agent}\n{settings}"));
        fs::create_dir(setup.path("out")).unwrap();
        rustix::fs::mkfifoat(CWD, setup.path("gate"), Mode::RWXU).unwrap();
        setup.write("prompts", "");
        let home = setup.home.path().to_owned();
        let declared = settings.split("[harnesses.").skip(1).filter_map(|rest| rest.split(']').next());
        let backends =
            Vec::from_iter(["claude", "claude-tui", "echo", "sh"].into_iter().chain(declared)).join(",");
        let setup = setup.env("BRIDGE_BACKENDS", backends);
        // Spares are off, because most tests count processes.
        let setup = setup.env("BRIDGE_SPARES", "0");
        let setup = if can_jail() { setup } else { setup.env("BRIDGE_JAIL_MODE", "off") };
        // Tests must never run a claude that this machine happens to have.
        setup.env("HOME", home).env("PATH", "/usr/bin:/bin").env("CLAUDE_BIN", "claude-not-installed")
    }

    /// Also serves the agent of `sh` as the harness `asker`, whose permissions are `ask`.
    pub fn with_asker(self) -> Self {
        let (path, agent) = (".config/cli-bridge/config.toml", test_tool("shell_agent.sh"));
        let table = "[harnesses.asker]\nkind = 'acp'\nbuiltin_tools = true\npermissions = 'ask'";
        let table = format!("{table}\njail.write = ['~/gate', '~/prompts']\ncommand = [{agent:?}]");
        self.write(path, &format!("{}\n{table}", self.read(path)));
        let backends = format!("{},asker", self.env["BRIDGE_BACKENDS"].display());
        self.env("BRIDGE_BACKENDS", backends)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn unset(&mut self, name: &str) {
        self.env.remove(name);
    }

    pub fn variable(&self, name: &str) -> &str {
        self.env[name].to_str().unwrap()
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.home.path().join(relative)
    }

    pub fn state(&self, relative: &str) -> PathBuf {
        self.path(".local/state/cli-bridge").join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Replaces an executable atomically, as a package manager does.
    pub fn install(&self, relative: &str, script: &str) {
        let staged = self.write("staged", script);
        fs::set_permissions(&staged, fs::Permissions::from_mode(0o755)).unwrap();
        fs::rename(staged, self.path(relative)).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.state("bridge.sqlite")).unwrap()
    }

    pub fn with_tmux(self) -> Option<Self> {
        let tools = installed("bin/tmux")?.parent()?.to_owned();
        Some(self.env("PATH", format!("{}:/usr/bin:/bin", tools.display())).env("LANG", "C.UTF-8"))
    }

    /// Gives the daemon a fake system clock, which [`set_clock`](Self::set_clock) moves. A move affects new processes,
    /// or with `FAKETIME_NO_CACHE` running ones too.
    pub fn with_own_clock(self) -> Option<Self> {
        let mut faketime = Command::new(installed("bin/faketime")?);
        faketime.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]);
        // It fails if a killed process with the same id has left its semaphore.
        let library =
            (0..100).map(|_| faketime.output().unwrap().stdout).find(|path| !path.is_empty()).unwrap();
        self.set_clock(0);
        let file = self.path("clock");
        let setup = self.env("LD_PRELOAD", String::from_utf8(library).unwrap().trim());
        Some(setup.env("FAKETIME_TIMESTAMP_FILE", file).env("FAKETIME_DONT_FAKE_MONOTONIC", "1"))
    }

    pub fn set_clock(&self, days_ahead: i32) {
        fs::rename(self.write("next-clock", &format!("{days_ahead:+}d")), self.path("clock")).unwrap();
    }

    pub fn command(&self) -> Command {
        let_ctrl_c_through();
        let words = Vec::from_iter(self.wrapper.iter().map(OsStr::new).chain([self.binary.as_os_str()]));
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        command.env_clear().envs(&self.env).current_dir(self.home.path()).stdin(Stdio::null());
        command
    }

    /// Gives the daemon a fixed port. A restart then keeps its address, and a client cannot reach another test's
    /// daemon.
    pub fn with_own_port(mut self) -> Self {
        let (port, state) = (super::own_port(), self.state(""));
        self.port = port;
        self.env("BRIDGE_PORT", port.to_string()).env("BRIDGE_DATA_DIR", state)
    }

    /// Starts a daemon that must fail to start, and returns its error.
    pub fn refusal(&self) -> String {
        let output = self.command().args(["serve", "--port", "0"]).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn start(self) -> Bridge {
        let (daemon, stdout, url) = self.spawn();
        Bridge { setup: self, url, daemon, stdout }
    }

    fn spawn(&self) -> (Child, Lines<BufReader<ChildStdout>>, String) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut daemon = self
            .command()
            .args(["--port", &self.port.to_string()])
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut stdout = BufReader::new(daemon.stdout.take().unwrap()).lines();
        let first =
            stdout.next().unwrap_or_else(|| panic!("it did not start: {}", self.read("log"))).unwrap();
        (daemon, stdout, first.rsplit(' ').next().unwrap().to_owned())
    }

    pub fn worker_dirs(&self) -> Vec<PathBuf> {
        fs::read_dir(self.state("workers"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect()
    }

    /// The workers, and all that they started.
    pub fn processes(&self) -> Vec<u32> {
        let marks = Vec::from_iter(self.worker_dirs().iter().map(|dir| mark(dir)));
        // Only root can read a worker's environment.
        let found = processes::with_variable(&marks).into_iter().chain(processes::with_argument(&marks));
        std::collections::BTreeSet::from_iter(found).into_iter().collect()
    }

    pub fn workers(&self) -> Vec<u32> {
        let is_worker =
            |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"bridge-worker\n");
        self.processes().into_iter().filter(is_worker).collect()
    }

    /// The children of the workers, or the commands in their jails.
    pub fn clis(&self) -> Vec<u32> {
        let workers = self.workers();
        let is_cli = |pid: &u32| processes::parent_of(*pid).is_some_and(|parent| workers.contains(&parent));
        let all = self.processes();
        let is_jailed_cli = |pid: &u32| {
            let outer = processes::parent_of(*pid).and_then(processes::parent_of);
            processes::own_id(*pid) == Some(2) && outer.is_some_and(|outer| is_cli(&outer))
        };
        // A worker's child is a copy of it, then `cli-bridge jail`, then bubblewrap. In between it has no arguments.
        let is_wrapper = |pid: &u32| match &processes::arguments(*pid)[..] {
            [] => true,
            [program, rest @ ..] => {
                program.ends_with("/bwrap") || rest.first().is_some_and(|it| it == "jail" || it == "worker")
            }
        };
        all.into_iter().filter(|pid| is_jailed_cli(pid) || is_cli(pid) && !is_wrapper(pid)).collect()
    }

    /// Waits for an agent to write `$!@$(readlink /proc/self/ns/pid)` to `~/out/<name>`, and returns the host's id for that process.
    pub fn reported_pid(&self, name: &str) -> u32 {
        let file = format!("out/{name}");
        eventually("the command runs", || self.read(&file).ends_with('\n'));
        let pid = processes::host_pid(&self.read(&file));
        fs::remove_file(self.path(file)).unwrap();
        pid
    }

    /// The CLI's own id for a named session.
    pub fn cli_session(&self, name: &str) -> String {
        self.database()
            .query_row("SELECT cli_session FROM sessions WHERE name = ?", [name], |row| row.get(0))
            .unwrap()
    }

    /// The CLIs of the spares: workers that have not had a run.
    pub fn spares(&self) -> Vec<u32> {
        let unused = self.worker_dirs().into_iter().filter(|dir| !dir.join("spool").exists());
        let found = processes::with_variable(&Vec::from_iter(unused.map(|dir| mark(&dir))));
        self.clis().into_iter().filter(|pid| found.contains(pid)).collect()
    }

    /// Waits until there are just `count` spares.
    #[track_caller]
    pub fn wait_for_spares(&self, count: usize) -> Vec<u32> {
        let mut found = Vec::new();
        eventually("the spares are there", || {
            found = self.spares();
            found.len() == count
        });
        found
    }

    /// Runs a command on the bridge's own tmux server.
    pub fn tmux(&self, args: &[&str]) -> String {
        let mut command = Command::new("tmux");
        command
            .env_clear()
            .env("PATH", &self.env["PATH"])
            .args(["-N", "-u", "-S"])
            .arg(self.state("terminals/tmux"));
        String::from_utf8(command.args(args).output().unwrap().stdout).unwrap()
    }

    pub fn pane_dirs(&self) -> Vec<String> {
        let entries = fs::read_dir(self.state("terminals")).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .map(|path| path.display().to_string())
            .collect()
    }

    /// The CLIs of the socket's terminals, and all that they started.
    pub fn terminal_processes(&self) -> Vec<u32> {
        processes::with_variable(&Vec::from_iter(
            self.pane_dirs().iter().map(|dir| format!("CLI_BRIDGE_PANE={dir}")),
        ))
    }

    pub fn pane_hosts(&self) -> Vec<u32> {
        let is_host =
            |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"bridge-pane\n");
        processes::with_argument(&self.pane_dirs()).into_iter().filter(is_host).collect()
    }

    /// Kills every terminal, as a reboot does. tmux exits with its last window.
    pub fn kill_terminals(&self) {
        eventually("the terminals are gone", || {
            let alive = self.pane_hosts().into_iter().chain(self.terminal_processes());
            alive.inspect(|pid| processes::signal(*pid, Signal::KILL)).count() == 0
        });
    }

    /// Kills every worker and what it started, as a reboot does.
    pub fn kill_workers(&self) {
        // The workers are stopped first, so that none sees another process die and reports it.
        self.workers().into_iter().for_each(|pid| processes::signal(pid, Signal::STOP));
        eventually("the workers are gone", || {
            self.processes().into_iter().inspect(|pid| processes::signal(*pid, Signal::KILL)).count() == 0
        });
    }
}

/// `cargo test` needs only Rust, so without bubblewrap the agents run unconfined.
fn can_jail() -> bool {
    static WORKS: LazyLock<bool> = LazyLock::new(|| {
        let trial = ["--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "true"];
        Command::new("/usr/bin/bwrap").args(trial).output().is_ok_and(|output| output.status.success())
    });
    *WORKS || std::env::var("CI").as_deref() == Ok("true")
}

/// A shell's background job ignores SIGINT, and its children inherit that. They do not inherit a handler.
fn let_ctrl_c_through() {
    static HANDLED: Once = Once::new();
    HANDLED.call_once(|| {
        signal_hook::flag::register_conditional_default(Signal::INT.as_raw(), Arc::new(true.into())).unwrap();
    });
}

fn mark(worker_dir: &Path) -> String {
    format!("CLI_BRIDGE_WORKER={}", worker_dir.file_name().unwrap().display())
}

impl Drop for Setup {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.read("log"));
            for dir in self.worker_dirs() {
                eprintln!("{}", self.read(dir.join("terminal/journal")));
            }
            if !self.pane_dirs().is_empty() {
                eprintln!("the screen:\n{}", self.tmux(&["capture-pane", "-p"]).trim_end());
            }
        }
        self.kill_workers();
        self.kill_terminals();
    }
}

impl Bridge {
    pub fn start(settings: &str) -> Self {
        Setup::new(settings).start()
    }

    pub fn pid(&self) -> u32 {
        self.daemon.id()
    }

    /// Kills the daemon with SIGKILL.
    pub fn crash(&mut self) {
        self.daemon.kill().unwrap();
        self.daemon.wait().unwrap();
    }

    /// Stops the daemon with `signal`, and returns the last line that it printed.
    pub fn stop(&mut self, signal: Signal) -> String {
        processes::signal(self.pid(), signal);
        assert!(self.daemon.wait().unwrap().success());
        self.stdout.by_ref().last().unwrap().unwrap()
    }

    /// Kills the daemon and its processes, as a power cut does. Nothing is restarted.
    pub fn power_off(&mut self) {
        self.crash();
        self.setup.kill_workers();
    }

    pub fn restart(&mut self) {
        self.crash();
        (self.daemon, self.stdout, self.url) = self.setup.spawn();
    }

    /// What the daemon printed at start-up, after its address.
    pub fn banner(&mut self) -> String {
        let mut banner = String::new();
        while !banner.contains(" -d '") {
            banner += &(self.stdout.next().unwrap().unwrap() + "\n");
        }
        banner
    }

    pub fn call(&self, method: &str, path: &str) -> Call {
        Call::new(method, format!("{}{path}", self.url))
    }

    /// Sends a request without waiting for the reply. Drop the stream to act as a client that disconnects.
    pub fn begin_post(&self, path: &str, body: &str) -> TcpStream {
        let mut client = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        let head = format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json");
        write!(client, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        client
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.setup.state("terminal.sock"))
    }

    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path).send()
    }

    pub fn chat(&self, model: &str, text: &str) -> Call {
        self.call("POST", "/v1/chat/completions").asking(model, text)
    }

    /// Returns once the run has ended.
    pub fn cancel(&self, run: &str) -> Reply {
        let reply = self.call("POST", &format!("/v1/runs/{run}/cancel?wait_ms=30000")).send();
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply
    }

    /// Waits for the run to end.
    pub fn result(&self, run: &str) -> Reply {
        self.get(&format!("/v1/runs/{run}/result?wait_ms=30000"))
    }

    /// Waits until an `sh` turn reaches its `hold` command, and lets it continue.
    pub fn open_gate(&self) {
        fs::write(self.setup.path("gate"), "\n").unwrap();
    }

    /// Every prompt that reached an `sh` agent.
    pub fn prompts(&self) -> Vec<String> {
        self.setup.read("prompts").lines().map(String::from).collect()
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.crash();
    }
}
