//! Runs CLIs in the container of a pool's slot. One worker uses a container at a time, so every process in it is that
//! worker's.
//!
//! A worker enters by killing them all. It keeps a shell open there, which kills them again if the worker dies.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Child;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal};

use super::interface::{Executor, Started, cannot_make, spawn_piped};
use crate::config::Env;
use crate::harness::{Launch, ProjectCode, project_code_of};
use crate::model::{Failure, FailureKind, new_key};
use crate::os::container::{self, Container, OWN_DIR};
use crate::os::shell::{Output, Shell, print, quote};
use crate::os::{Process, Ticks};

const START_TIMEOUT: Timespec = Timespec { tv_sec: 15, tv_nsec: 0 };
const MAX_STDERR_BYTES: u64 = 2000;

/// Prints one line for each process, even if its name holds newlines. Forks nothing, so it lists no process of its own.
const LIST_PROCESSES: &str = r#"for stat in /proc/[0-9]*/stat; do
  while read -r piece; do printf '%s ' "$piece"; done <"$stat"; echo
done 2>/dev/null"#;

pub struct ContainerExecutor {
    container: Container,
    /// Written to a file in the container, to tell later whether another worker has taken the container over.
    token: String,
    /// The shell in the container, and its process id. The next worker to enter kills it.
    shell: RefCell<Option<(Shell, Option<Pid>)>>,
}

impl ContainerExecutor {
    pub fn new(container: Container) -> Self {
        Self { container, token: new_key(), shell: RefCell::default() }
    }

    fn enter(&self) -> io::Result<()> {
        let take_over =
            format!("kill -9 -1 2>/dev/null; mkdir -p {OWN_DIR} && echo {} >{OWN_DIR}/tenant", self.token);
        // Tried twice, because the previous worker's shell may be killing everything just now.
        self.open_shell(&take_over).or_else(|_| self.open_shell(&take_over))
    }

    /// Fails unless the shell code `condition` succeeds.
    fn open_shell(&self, condition: &str) -> io::Result<()> {
        let mut shell = Shell::open(self.container.exec(&["sh".into()]))?;
        shell.send("umask 077")?;
        let said = succeeded(shell.run(&format!(
            "{condition} && trap '' HUP INT PIPE TERM && trap 'kill -9 -1' EXIT && echo $$"
        ))?)?;
        self.shell.replace(Some((shell, said.text().parse().ok().and_then(Pid::from_raw))));
        Ok(())
    }

    /// Runs `script` in the shell, and runs it again in a new shell if the first one has died.
    fn run(&self, script: &str) -> io::Result<Output> {
        let attempt = || {
            let (mut shell, pid) = self.shell.take().ok_or(io::ErrorKind::NotConnected)?;
            let output = shell.run(script)?;
            self.shell.replace(Some((shell, pid)));
            Ok(output)
        };
        attempt().or_else(|error: io::Error| match error.kind() {
            io::ErrorKind::NotConnected | io::ErrorKind::TimedOut => Err(error),
            // An agent may have killed the shell.
            _ => {
                self.open_shell(&format!("[ \"$(cat {OWN_DIR}/tenant)\" = {} ]", self.token))?;
                attempt()
            }
        })
    }

    /// `dir` with its symbolic links resolved.
    fn physical(&self, dir: &Path) -> io::Result<PathBuf> {
        let output = succeeded(self.run(&format!("(cd -P {} && printf %s \"$PWD\")", quote_path(dir)))?)?;
        Ok(String::from_utf8_lossy(&output.bytes).into_owned().into())
    }

    /// The daemon has made the same checks, but only if it can see these files.
    fn check_cwd(&self, launch: &Launch, make_cwd: bool) -> Result<(), Failure> {
        let refuse = |why| Err(Failure::new(FailureKind::InvalidRequest, format!("cwd: {why}")));
        let Ok(cwd) = self.physical(&launch.cwd) else {
            return refuse(format!("{} is not a directory in its container", launch.cwd.display()));
        };
        let root = self.container.workspace_root.as_deref().and_then(|root| self.physical(root).ok());
        if !make_cwd && !root.is_some_and(|root| cwd.starts_with(root)) {
            return refuse(format!("{} leads out of the pool's workspace root", launch.cwd.display()));
        }
        let mut candidates =
            cwd.ancestors().flat_map(|dir| project_code_of(launch).iter().map(move |code| (dir, code)));
        match candidates.find(|(dir, code)| may_have(dir, code, |script| self.run(script))) {
            Some((dir, code)) => refuse(ProjectCode::refusal(&dir.join(code.path))),
            None => Ok(()),
        }
    }

    /// Runs a command that reads a path. Its message is the only way to tell an absent path from an unreadable one.
    fn read_with(&self, command: &str) -> io::Result<Output> {
        match self.run(&format!("LC_ALL=C {command}"))? {
            output if output.succeeded => Ok(output),
            output if output.text().contains("No such file or directory") => {
                Err(io::ErrorKind::NotFound.into())
            }
            output if output.text().contains("Not a directory") => Err(io::ErrorKind::NotADirectory.into()),
            output => succeeded(output),
        }
    }
}

impl Executor for ContainerExecutor {
    fn files_dir(&self) -> PathBuf {
        Path::new(OWN_DIR).join("cli")
    }

    fn prepare(&self, launch: &Launch, make_cwd: bool) -> Result<(), Failure> {
        if self.is_lost() {
            let name = &self.container.name;
            let cannot_enter = |error| {
                Failure::new(FailureKind::CliMissing, format!("cannot enter the container {name}: {error}"))
            };
            self.enter().map_err(cannot_enter)?;
        }
        let cwd = &launch.cwd;
        if make_cwd {
            let made = self.run(&format!("mkdir -p {}", quote_path(cwd))).and_then(succeeded);
            made.map_err(|error| cannot_make(cwd, &error))?;
        }
        self.check_cwd(launch, make_cwd)?;
        let _ = self.run(&format!("rm -rf {}", quote_path(&self.files_dir())));
        Ok(())
    }

    fn start(&self, words: &[String], env: &Env, cwd: &Path) -> io::Result<Started> {
        let mut child = spawn_piped(self.container.exec(words))?;
        let entry = container::setup_line(env, cwd, &[]);
        let sent = child.stdin.as_mut().map(|stdin| writeln!(stdin, "{entry} && echo $$"));
        match sent.and_then(Result::ok).and_then(|()| read_pid(&mut child)) {
            // The engine gives each command a session of its own.
            Some(pid) => Ok(Started { child, pid, session: pid }),
            None => Err(io::Error::other(start_error(child))),
        }
    }

    fn is_lost(&self) -> bool {
        self.run(":").is_err()
    }

    fn leave(&self) {
        // The shell must not kill everything as it exits, because by then the next worker may have entered.
        let _ = self.run("trap - EXIT");
        self.shell.take();
    }

    /// The container may be on another machine. Until the worker has entered, this is before any process there.
    fn now(&self) -> Ticks {
        let own = self.run("cat /proc/self/stat").ok().and_then(|stat| Process::parse(&stat.text()));
        own.map_or(Ticks::BOOT, |process| process.started_at)
    }

    fn processes(&self) -> Vec<Process> {
        let table = self.run(LIST_PROCESSES).map(|table| table.text()).unwrap_or_default();
        // The first process's session only keeps the container alive.
        let others = [Some(Pid::INIT), self.shell.borrow().as_ref().and_then(|(_, pid)| *pid)];
        table
            .lines()
            .filter_map(Process::parse)
            .filter(|process| !others.contains(&process.session))
            .collect()
    }

    fn signal(&self, pids: &[Pid], signal: Signal) {
        let pids = String::from_iter(pids.iter().map(|pid| format!(" {}", pid.as_raw_pid())));
        let _ = self.run(&format!("kill -{}{pids}", signal.as_raw()));
    }

    fn find(&self, root: &Path, pattern: &str) -> Vec<PathBuf> {
        let list = format!(
            r#"for path in {}/{pattern}; do [ ! -e "$path" ] || echo "$path"; done"#,
            quote_path(root)
        );
        self.run(&list).map(|found| found.text()).unwrap_or_default().lines().map(PathBuf::from).collect()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(self.read_with(&format!("ls -A {}/", quote_path(dir)))?.text().lines().map(String::from).collect())
    }

    fn length(&self, file: &Path) -> io::Result<u64> {
        succeeded(self.run(&format!("wc -c <{}", quote_path(file)))?)?
            .text()
            .parse()
            .map_err(io::Error::other)
    }

    fn read_tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        Ok(self.read_with(&format!("tail -c {bytes} {}", quote_path(file)))?.bytes)
    }

    fn write(&self, _root: &Path, file: &Path, text: &str) -> io::Result<()> {
        let (dir, file) = (quote_path(file.parent().unwrap_or(file)), quote_path(file));
        succeeded(self.run(&format!("mkdir -p {dir} && {} >{file}", print(text)))?).map(drop)
    }
}

fn succeeded(output: Output) -> io::Result<Output> {
    if output.succeeded { Ok(output) } else { Err(io::Error::other(output.text())) }
}

fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

/// Reads the line with the CLI's process id a byte at a time, since what follows is the CLI's own output.
fn read_pid(child: &mut Child) -> Option<Pid> {
    let (stdout, mut line, mut byte) = (child.stdout.as_mut()?, String::new(), [0]);
    while byte != *b"\n" && line.len() < 16 {
        let wait = || poll(&mut [PollFd::new(stdout, PollFlags::IN)], Some(&START_TIMEOUT));
        rustix::io::retry_on_intr(wait).ok().filter(|ready| *ready > 0)?;
        stdout.read_exact(&mut byte).ok()?;
        line.push(byte[0].into());
    }
    line.trim().parse::<u32>().ok().and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
}

/// Kills the engine's client, and says why it did not start the CLI.
fn start_error(mut child: Child) -> String {
    let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
    let mut said = String::new();
    let _ = child.stderr.take().map(|stderr| stderr.take(MAX_STDERR_BYTES).read_to_string(&mut said));
    format!("its container did not run it. {}", said.trim())
}

/// Whether `dir` has this code. Also true if the file cannot be read, or the test cannot be run.
fn may_have(dir: &Path, code: &ProjectCode, run: impl FnOnce(&str) -> io::Result<Output>) -> bool {
    let path = quote_path(&dir.join(code.path));
    // grep's status is 1 only if it has read the file and found nothing.
    let has_word = code.if_it_holds.map_or("true".into(), |word| {
        format!(r"{{ [ ! -f {path} ] || grep -qF -e {} -e '\u' {path} || [ $? != 1 ]; }}", quote(word))
    });
    !run(&format!("[ -e {path} ] && {has_word}")).is_ok_and(|output| !output.succeeded)
}

#[cfg(test)]
#[test]
fn only_a_harmless_or_absent_file_has_no_code() {
    let (dir, mut shell) =
        (tempfile::tempdir().unwrap(), Shell::open(std::process::Command::new("sh")).unwrap());
    std::fs::write(dir.path().join("harmless"), "{}").unwrap();
    std::fs::write(dir.path().join("code"), "plugin").unwrap();
    // Even root cannot read this file.
    std::os::unix::fs::symlink("/proc/self/mem", dir.path().join("unreadable")).unwrap();
    let code = |path| ProjectCode { path, if_it_holds: Some("plugin") };
    let found = ["absent", "harmless", "code", "unreadable"]
        .map(|path| may_have(dir.path(), &code(path), |it| shell.run(it)));
    assert_eq!(found, [false, false, true, true]);
    assert!(may_have(dir.path(), &code("absent"), |_| Err(io::ErrorKind::TimedOut.into())));
}
