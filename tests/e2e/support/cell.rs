//! A program in a cgroup and namespaces of its own, by way of `tests/tools/cell`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::skip;

pub struct Cell {
    pub cgroup: String,
    keeper: Child,
}

impl Cell {
    pub fn is_possible() -> Option<()> {
        let is_root = rustix::process::geteuid().is_root()
            && fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295");
        if is_root { Some(()) } else { skip("systemd and container engines need root") }
    }

    pub fn start(command: &mut Command) -> Self {
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let cgroup = BufReader::new(keeper.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { cgroup, keeper }
    }

    /// Kills every process in the cell, as a power cut does.
    pub fn kill(&mut self) {
        drop(self.keeper.stdin.take());
        self.keeper.wait().unwrap();
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.kill();
    }
}
