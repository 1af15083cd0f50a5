//! One connection of the `mcp` SDK to the bridge.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Bridge, installed, test_tool};

pub struct Sdk {
    process: Child,
    results: Lines<BufReader<ChildStdout>>,
}

impl Sdk {
    /// `mode` is `auto`, or `legacy` for the `initialize` handshake.
    pub fn connect(bridge: &Bridge, mode: &str, key: Option<&str>) -> Option<Self> {
        let mut python = Command::new(installed("python/bin/python")?);
        python.env_clear().arg(test_tool("clients/mcp_client.py"));
        python.arg(format!("{}/mcp", bridge.url)).arg(mode).args(key);
        let mut process = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Some(Self { results: BufReader::new(process.stdout.take().unwrap()).lines(), process })
    }

    /// `call` is a tool's name and its arguments, or an empty list to list the tools.
    pub fn exchange(&mut self, call: Value) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{call}").unwrap();
        serde_json::from_str(&self.results.next().expect("the client has failed").unwrap()).unwrap()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let mut result = self.exchange(json!([tool, arguments]));
        assert_eq!(result["isError"], false, "{result}");
        result["structuredContent"].take()
    }

    /// Checks that the call is a tool error with `reason` in it.
    #[track_caller]
    pub fn fails(&mut self, tool: &str, arguments: Value, reason: &str) {
        let result = self.exchange(json!([tool, arguments]));
        let said = result["content"][0]["text"].as_str().unwrap_or_default();
        assert!(result["isError"] == true && said.contains(reason), "{result}");
    }
}

impl Drop for Sdk {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
