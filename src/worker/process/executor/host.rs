//! Runs CLIs on the worker's own machine, where the worker is the subreaper of all that they start.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal};

use super::interface::{Executor, Started, cannot_make, spawn_piped};
use crate::config::Env;
use crate::harness::Launch;
use crate::model::Failure;
use crate::os::{self, Process, Ticks, no_follow};

pub struct HostExecutor {
    pub files_dir: PathBuf,
}

impl Executor for HostExecutor {
    fn files_dir(&self) -> PathBuf {
        self.files_dir.clone()
    }

    fn prepare(&self, launch: &Launch, make_cwd: bool) -> Result<(), Failure> {
        if make_cwd {
            os::make_private_dir(&launch.cwd).map_err(|error| cannot_make(&launch.cwd, &error))?;
        }
        let _ = os::remove_tree(&self.files_dir);
        Ok(())
    }

    fn hide(&self, files: &[PathBuf], env: &Env) -> Vec<String> {
        let present = Vec::from_iter(files.iter().filter_map(|file| file.canonicalize().ok()));
        let Some(bwrap) = present.first().and_then(|_| os::find("bwrap", env.get("PATH"))) else {
            return Vec::new();
        };
        let mut words = Vec::from([&bwrap.to_string_lossy(), "--dev-bind", "/", "/"].map(String::from));
        // bubblewrap may be installed where it cannot make a namespace, as in a container.
        let mut trial = os::command(&words);
        trial.arg(&bwrap).arg("--version").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if !trial.status().is_ok_and(|status| status.success()) {
            return Vec::new();
        }
        for file in present {
            let cover: &[&str] = if file.is_dir() { &["--tmpfs"] } else { &["--ro-bind", "/dev/null"] };
            words.extend(cover.iter().map(ToString::to_string).chain([file.display().to_string()]));
        }
        words.push("--".into());
        words
    }

    fn start(&self, words: &[String], env: &Env, cwd: &Path) -> io::Result<Started> {
        let mut command = os::command(words);
        command.current_dir(cwd).envs(env).env("PWD", cwd);
        let child = spawn_piped(command)?;
        Ok(Started { pid: Pid::from_child(&child), session: rustix::process::getpid(), child })
    }

    fn now(&self) -> Ticks {
        Ticks::now()
    }

    fn processes(&self) -> Vec<Process> {
        let mut all = os::descendants();
        // Killing one of these would also kill what earlier turns left running in its jail.
        all.retain(|process| !process.is_jail_init());
        all
    }

    fn signal(&self, pids: &[Pid], signal: Signal) {
        os::signal(pids, signal);
    }

    fn terminate(&self, cli: Pid) {
        os::signal(&[os::wrapped_command(cli)], Signal::TERM);
    }

    fn find(&self, root: &Path, pattern: &str) -> Vec<PathBuf> {
        let root = glob::Pattern::escape(&root.to_string_lossy());
        glob::glob(&format!("{root}/{pattern}")).into_iter().flatten().flatten().collect()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn length(&self, file: &Path) -> io::Result<u64> {
        Ok(file.metadata()?.len())
    }

    fn read_tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        tail_of(File::open(file)?, bytes)
    }

    fn read_tail_below(&self, root: &Path, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        tail_of(no_follow::open(root, file.strip_prefix(root).map_err(io::Error::other)?)?, bytes)
    }

    fn write(&self, root: &Path, file: &Path, text: &str) -> io::Result<()> {
        os::make_private_dir(root)?;
        no_follow::create(root, file.strip_prefix(root).map_err(io::Error::other)?)?
            .write_all(text.as_bytes())
    }
}

fn tail_of(mut file: File, bytes: u64) -> io::Result<Vec<u8>> {
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    file.take(bytes).read_to_end(&mut tail)?;
    Ok(tail)
}
