//! A real MCP server. `tests/tools/mcp_server.py` lists its tools.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{installed, test_tool};

pub struct McpServer {
    pub transport: &'static str,
    /// `None` for stdio, which the CLI starts.
    listening: Option<(Child, String)>,
}

impl McpServer {
    pub fn start(transport: &'static str) -> Self {
        let listening = (transport != "stdio").then(|| {
            let mut command = Command::new(installed("python/bin/python").unwrap());
            command
                .arg(test_tool("mcp_server.py"))
                .arg(transport)
                .stdout(Stdio::piped())
                .stderr(Stdio::null());
            let mut server = command.spawn().unwrap();
            let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            (server, url)
        });
        Self { transport, listening }
    }

    /// This server's entry in a request. Its tool `reveal` returns `secret`.
    pub fn entry(&self, secret: &str) -> Value {
        match &self.listening {
            Some((_, url)) => json!({ "type": self.transport, "url": url, "headers": { "X-Token": secret } }),
            None => json!({
                "command": installed("python/bin/python"),
                "args": [test_tool("mcp_server.py"), "stdio"],
                "env": { "TOKEN": secret },
            }),
        }
    }
}

impl Drop for McpServer {
    fn drop(&mut self) {
        if let Some((server, _)) = &mut self.listening {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }
}
