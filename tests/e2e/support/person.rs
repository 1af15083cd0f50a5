//! A user at a terminal, who has run `cli-bridge attach` or another command. Their terminal is a pane of a second tmux.

use std::path::PathBuf;
use std::process::Command;

use super::{Setup, eventually, installed, is_alive};

pub struct Person {
    socket: PathBuf,
}

impl Setup {
    pub fn attach(&self, name: &str) -> Person {
        let person = Person { socket: self.path("person") };
        let (binary, state) = (self.binary.to_str().unwrap(), self.state(""));
        person.tmux(&[
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "40",
            binary,
            "attach",
            name,
            "--state-dir",
            state.to_str().unwrap(),
        ]);
        // The inner tmux's status line.
        person.wait_for("] 0:");
        person
    }

    /// A person who runs `words` in the home directory, and has no other variable than `HOME`. The screen stays afterwards.
    pub fn seat(&self, words: &[&str]) -> Person {
        let (person, home) =
            (Person { socket: self.path(format!("seat-{}", super::own_port())) }, self.path(""));
        let (home, variable) = (home.to_str().unwrap(), format!("HOME={}", home.display()));
        let start = ["new-session", "-d", "-x", "160", "-y", "50", "-c", home, "-e", &variable];
        person.tmux(&[&start, words, &[";", "set-option", "remain-on-exit", "on"]].concat());
        person
    }
}

impl Person {
    pub fn type_line(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.wait_for(line);
        self.tmux(&["send-keys", "Enter"]);
    }

    /// Unlike typed keys, a paste has an end, so a CLI cannot take the Enter for part of it.
    pub fn paste_line(&self, line: &str) {
        self.tmux(&["set-buffer", line, ";", "paste-buffer", "-p"]);
        self.wait_for(line);
        self.press("Enter");
    }

    /// The process that the person started.
    pub fn pid(&self) -> u32 {
        self.tmux(&["display-message", "-p", "#{pane_pid}"]).trim().parse().unwrap()
    }

    /// tmux sometimes misses the exit, and then never says that the pane is dead.
    pub fn wait_for_exit(&self) {
        let pid = self.pid();
        eventually("the person's command has exited", || !is_alive(pid));
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(&format!("the person sees {text}"), || self.screen().contains(text));
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut command = Command::new(installed("bin/tmux").unwrap());
        command.env_clear().args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket).args(args);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    }
}

impl Drop for Person {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the person's screen:\n{}", self.screen().trim_end());
        }
        self.tmux(&["kill-server"]);
    }
}
