//! A user who has run `cli-bridge attach`. Their terminal is a pane of a second tmux.

use std::path::PathBuf;
use std::process::Command;

use super::{Setup, eventually, installed};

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
}

impl Person {
    pub fn type_line(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.wait_for(line);
        self.tmux(&["send-keys", "Enter"]);
    }

    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(&format!("the person sees {text}"), || self.tmux(&["capture-pane", "-p"]).contains(text));
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut command = Command::new(installed("bin/tmux").unwrap());
        command.env_clear().args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket).args(args);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    }
}

impl Drop for Person {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
