//! A slot's container. It has one tenant at a time, so every process in it is that worker's.
//!
//! A worker moves in by killing them all, and keeps a shell there, which does the same if the worker dies.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Child;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal};

use super::{Place, Started, cannot_make};
use crate::config::Env;
use crate::harness::{Launch, ProjectCode};
use crate::process::container::{self, Container, OWN_DIR};
use crate::process::shell::{Output, Shell, print, quote};
use crate::process::{Process, Ticks};
use crate::turn::{Failure, FailureKind, new_key};

const START_PATIENCE: Timespec = Timespec { tv_sec: 15, tv_nsec: 0 };
const MAX_COMPLAINT_BYTES: u64 = 2000;

/// A line for each process, whose name may hold newlines. It forks nothing.
const LIST_PROCESSES: &str = r#"for stat in /proc/[0-9]*/stat; do
  while read -r piece; do printf '%s ' "$piece"; done <"$stat"; echo
done 2>/dev/null"#;

pub struct Tenancy {
    container: Container,
    /// Left in the container, to tell later whether another worker has moved in.
    token: String,
    /// With its process id. The next tenant kills it.
    shell: RefCell<Option<(Shell, Option<Pid>)>>,
}

impl Tenancy {
    pub fn new(container: Container) -> Self {
        Self { container, token: new_key(), shell: RefCell::default() }
    }

    fn move_in(&self) -> io::Result<()> {
        let take_over =
            format!("kill -9 -1 2>/dev/null; mkdir -p {OWN_DIR} && echo {} >{OWN_DIR}/tenant", self.token);
        // The last tenant's shell may be clearing up just now.
        self.open_shell(&take_over).or_else(|_| self.open_shell(&take_over))
    }

    fn open_shell(&self, condition: &str) -> io::Result<()> {
        let mut shell = Shell::open(self.container.exec(&["sh".into()]))?;
        shell.send("umask 077")?;
        let said = succeeded(shell.run(&format!(
            "{condition} && trap '' HUP INT PIPE TERM && trap 'kill -9 -1' EXIT && echo $$"
        ))?)?;
        self.shell.replace(Some((shell, said.text().parse().ok().and_then(Pid::from_raw))));
        Ok(())
    }

    /// `script` must bear being run twice.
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

    fn physical(&self, dir: &Path) -> io::Result<PathBuf> {
        let output = succeeded(self.run(&format!("(cd -P {} && printf %s \"$PWD\")", quote_path(dir)))?)?;
        Ok(String::from_utf8_lossy(&output.bytes).into_owned().into())
    }

    /// The daemon has checked too, if it can see these files.
    fn check_cwd(&self, launch: &Launch, make_cwd: bool) -> Result<(), String> {
        let cwd = &launch.cwd;
        let found = self
            .physical(cwd)
            .map_err(|_| format!("{} is not a directory in its container", cwd.display()))?;
        let root = self.container.workspace_root.as_deref().and_then(|root| self.physical(root).ok());
        if !make_cwd && !root.is_some_and(|root| found.starts_with(root)) {
            return Err(format!("{} leads out of the pool's workspace root", cwd.display()));
        }
        for (dir, sign) in
            found.ancestors().flat_map(|dir| launch.project_code().iter().map(move |sign| (dir, sign)))
        {
            if self.may_hold(dir, sign) {
                return Err(ProjectCode::refusal(&dir.join(sign.path)));
            }
        }
        Ok(())
    }

    fn may_hold(&self, dir: &Path, sign: &ProjectCode) -> bool {
        let path = quote_path(&dir.join(sign.path));
        let holds = sign.if_it_holds.map_or("true".into(), |word| {
            format!(r"{{ [ ! -f {path} ] || grep -qF -e {} -e '\u' {path}; }}", quote(word))
        });
        self.may_pass(&format!("[ -e {path} ] && {holds}"))
    }

    /// A test that cannot be run counts as passed.
    fn may_pass(&self, test: &str) -> bool {
        !self.run(test).is_ok_and(|output| !output.succeeded)
    }
}

impl Place for Tenancy {
    fn files_dir(&self) -> PathBuf {
        Path::new(OWN_DIR).join("cli")
    }

    fn prepare(&self, launch: &Launch, make_cwd: bool, files: &[(PathBuf, String)]) -> Result<(), Failure> {
        if self.is_lost() {
            let name = &self.container.name;
            let out = |error| {
                Failure::new(FailureKind::CliMissing, format!("cannot enter the container {name}: {error}"))
            };
            self.move_in().map_err(out)?;
        }
        let cwd = &launch.cwd;
        if make_cwd {
            let made = self.run(&format!("mkdir -p {}", quote_path(cwd))).and_then(succeeded);
            made.map_err(|error| cannot_make(cwd, &error))?;
        }
        self.check_cwd(launch, make_cwd)
            .map_err(|why| Failure::new(FailureKind::InvalidRequest, format!("cwd: {why}")))?;
        let _ = self.run(&format!("rm -rf {}", quote_path(&self.files_dir())));
        files
            .iter()
            .try_for_each(|(path, text)| self.write(path, text).map_err(|error| cannot_make(path, &error)))
    }

    fn first_with_content(&self, files: &[PathBuf]) -> Option<PathBuf> {
        let test =
            |path| format!(r#"if [ -d {path} ]; then [ -n "$(ls -A {path})" ]; else [ -s {path} ]; fi"#);
        files.iter().find(|file| self.may_pass(&test(quote_path(file)))).cloned()
    }

    fn holds(&self, dir: &Path, extension: &str) -> bool {
        self.may_pass(&format!(r"ls -A {} 2>/dev/null | grep -q '\.{extension}$'", quote_path(dir)))
    }

    fn start(&self, words: &[String], env: &Env, cwd: &Path) -> io::Result<Started> {
        let mut child = super::spawn(self.container.exec(words))?;
        let entry = container::entry(env, cwd, &[]);
        let told = child.stdin.as_mut().map(|stdin| writeln!(stdin, "{entry} && echo $$"));
        match told.and_then(Result::ok).and_then(|()| read_pid(&mut child)) {
            // The engine gives each command a session of its own.
            Some(pid) => Ok(Started { child, pid, session: pid }),
            None => Err(io::Error::other(complaint(child))),
        }
    }

    fn is_lost(&self) -> bool {
        self.run(":").is_err()
    }

    fn leave(&self) {
        // By the time that the shell has noticed, the next tenant may be moving in.
        let _ = self.run("trap - EXIT");
        self.shell.take();
    }

    /// Its machine may be another. Before moving in, this is a time before anything that will be there.
    fn now(&self) -> Ticks {
        let own = self.run("cat /proc/self/stat").ok().and_then(|stat| Process::parse(&stat.text()));
        own.map_or(Ticks::BOOT, |process| process.born)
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

    fn length(&self, file: &Path) -> io::Result<u64> {
        succeeded(self.run(&format!("wc -c <{}", quote_path(file)))?)?
            .text()
            .parse()
            .map_err(io::Error::other)
    }

    fn read_tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        Ok(succeeded(self.run(&format!("tail -c {bytes} {}", quote_path(file)))?)?.bytes)
    }

    fn write(&self, file: &Path, text: &str) -> io::Result<()> {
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

/// A byte at a time, since what follows the line is the CLI's own output.
fn read_pid(child: &mut Child) -> Option<Pid> {
    let (stdout, mut line, mut byte) = (child.stdout.as_mut()?, String::new(), [0]);
    while byte != *b"\n" && line.len() < 16 {
        let wait = || poll(&mut [PollFd::new(stdout, PollFlags::IN)], Some(&START_PATIENCE));
        rustix::io::retry_on_intr(wait).ok().filter(|ready| *ready > 0)?;
        stdout.read_exact(&mut byte).ok()?;
        line.push(byte[0].into());
    }
    line.trim().parse::<u32>().ok().and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
}

fn complaint(mut child: Child) -> String {
    let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
    let mut said = String::new();
    let _ = child.stderr.take().map(|stderr| stderr.take(MAX_COMPLAINT_BYTES).read_to_string(&mut said));
    format!("its container did not run it. {}", said.trim())
}
