//! The subcommands that are clients of the daemon.

mod ask;
mod background;
mod deletion;
mod prompts;
mod records;
mod restore;
mod upkeep;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{Bridge, Model, Setup, installed, passes};

#[derive(Debug)]
struct Ended {
    code: i32,
    output: String,
    errors: String,
}

/// One that is still running.
struct Client {
    child: Child,
    output: Vec<u8>,
}

fn start(settings: &str) -> Bridge {
    Setup::new(settings).with_own_port().start()
}

fn run(setup: &Setup, args: &[&str]) -> Ended {
    run_with_input(setup, args, b"")
}

fn run_with_input(setup: &Setup, args: &[&str], input: &[u8]) -> Ended {
    Client::start(setup, args, input).end()
}

impl Client {
    fn start(setup: &Setup, args: &[&str], input: &[u8]) -> Self {
        let mut command = setup.command();
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // It may refuse without reading all of it.
        let _ = child.stdin.take().unwrap().write_all(input);
        Self { child, output: Vec::new() }
    }

    /// Until it has printed a whole word.
    fn word(&mut self) -> String {
        let (start, mut byte) = (self.output.len(), [0]);
        while byte != *b" " {
            self.child.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
            self.output.extend(byte);
        }
        String::from_utf8_lossy(&self.output[start..]).trim().into()
    }

    /// Until it has printed a line with this text on standard error.
    fn error_line(&mut self, text: &str) -> String {
        let mut lines = BufReader::with_capacity(1, self.child.stderr.as_mut().unwrap()).lines();
        lines.find(|line| line.as_ref().unwrap().contains(text)).unwrap().unwrap()
    }

    fn end(self) -> Ended {
        let ended = self.child.wait_with_output().unwrap();
        let [output, errors] =
            [[self.output, ended.stdout].concat(), ended.stderr].map(|text| String::from_utf8(text).unwrap());
        Ended { code: ended.status.code().unwrap(), output, errors }
    }
}

impl Ended {
    #[track_caller]
    fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "{self:?}");
        &self.output
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    #[track_caller]
    fn fails(&self, code: i32, why: &str) -> &str {
        assert!(self.code == code && self.errors.contains(why), "{self:?}");
        &self.output
    }
}

/// A table's row that starts so, with single spaces.
#[track_caller]
fn row(table: &str, start: &str) -> String {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    rows.find(|row| row.starts_with(start)).unwrap_or_else(|| panic!("no {start} in:\n{table}"))
}
