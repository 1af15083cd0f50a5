//! Runs a scenario from `tests/tools/clients/status_page` in Chromium.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::support::{Bridge, PATIENCE, installed, test_tool};

#[derive(Clone, Copy)]
pub enum Screen {
    Phone,
    Desktop,
}

pub struct Browser(Child);

impl Browser {
    /// `None` if the test is skipped for lack of Chromium.
    pub fn open(bridge: &Bridge, scenario: &str, screen: Screen) -> Option<Self> {
        let size = match screen {
            Screen::Phone => "phone",
            Screen::Desktop => "desktop",
        };
        let mut command = Command::new(installed("bin/node")?);
        command.arg(test_tool("clients/status_page/main.cjs")).args([scenario, size]);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", bridge.setup.path(""));
        command.env("NODE_PATH", installed("node_modules")?).env("CHROMIUM", installed("bin/chromium")?);
        command.env("BRIDGE", &bridge.url).env("PATIENCE_MS", PATIENCE.as_millis().to_string());
        for name in ["SCREENSHOTS", "PAGE_FILES"] {
            command.envs(std::env::var_os(name).map(|dir| (name, dir)));
        }
        Some(Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()))
    }

    /// Calls `help` with each thing that the scenario needs done, and fails if the scenario does.
    pub fn finish(mut self, mut help: impl FnMut(&str)) {
        for request in BufReader::new(self.0.stdout.take().unwrap()).lines() {
            help(&request.unwrap());
            writeln!(self.0.stdin.as_ref().unwrap()).unwrap();
        }
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium exits when its pipe to the script closes.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
