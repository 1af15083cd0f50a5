//! The scripted model behind the real CLIs. `tests/tools/model_server.py` lists its directives.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Call, Setup, installed, test_tool};

/// The whole reply to `@@hold`.
pub const HELD_TEXT: &str = "- w0\n- w1\n- w2\n- w3\n- w4\n- w5\n- w6\n- w7\n- w8\n- w9\n";

pub struct Model {
    pub url: String,
    server: Child,
    log: NamedTempFile,
}

impl Model {
    pub fn start() -> Option<Self> {
        let log = NamedTempFile::new().unwrap();
        let mut command = Command::new(installed("python/bin/python")?);
        command.arg(test_tool("model_server.py")).arg("0").arg(log.path());
        let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Some(Self { url: format!("http://127.0.0.1:{port}"), server, log })
    }

    /// The real claude, with a dummy key for this model.
    pub fn behind_claude(&self, setup: Setup) -> Option<Setup> {
        let path = format!("{}:/usr/bin:/bin", installed("node_modules/.bin/claude")?.parent()?.display());
        let setup = setup
            .env("PATH", path)
            .env("CLAUDE_BIN", "")
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        Some(setup.env("ANTHROPIC_BASE_URL", &self.url).env("ANTHROPIC_API_KEY", "dummy"))
    }

    /// Lets one `@@hold` go on.
    pub fn release(&self) {
        assert_eq!(Call::new("GET", format!("{}/release", self.url)).send().status, 200);
    }

    /// The bodies of the requests for a reply.
    pub fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.log.path()).unwrap();
        let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        entries.map(|entry| entry["body"].clone()).filter(|body| body["stream"] == true).collect()
    }

    pub fn last_request(&self) -> Value {
        self.requests().pop().unwrap()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}
