//! Real agents as clients of the bridge, over the real CLIs. Each is set up by what `cli-bridge connect` prints.

mod coding_clis;
mod frameworks;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use libtest_mimic::Trial;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::runner::trial;
use crate::support::{Bridge, Model, Release, Setup, installed, passes};

type Job = fn(&mut Client);

const JOBS: &[(&str, Job)] = &[
    ("claude_code", coding_clis::claude_code),
    ("claude_code_loads_a_tool_and_searches", coding_clis::claude_code_loads_a_tool_and_searches),
    ("codex", coding_clis::codex),
    ("codex_with_native_tools", coding_clis::codex_with_native_tools),
    ("opencode", coding_clis::opencode),
    ("pi", coding_clis::pi),
    ("agents_compact", coding_clis::an_agent_compacts_when_its_prompt_is_too_long),
    ("vercel", frameworks::vercel),
    ("pydantic_ai", frameworks::pydantic_ai),
];

pub fn trials() -> Vec<Trial> {
    let harnesses =
        if Release::under_test().contains(&Release::Pinned) { &["claude", "codex"][..] } else { &[] };
    let over = |&harness: &&'static str| {
        JOBS.iter().map(move |&(name, job)| {
            let is_long = name == "agents_compact" && harness == "codex";
            trial(format!("client_agents::{name}::over_{harness}"), is_long, move || {
                Client::start(harness).iter_mut().for_each(job)
            })
        })
    };
    harnesses.iter().flat_map(over).collect()
}

/// A person's machine, with a key for a bridge that serves one harness.
struct Client {
    harness: &'static str,
    bridge: Bridge,
    model: Model,
    home: TempDir,
    key: String,
}

impl Client {
    fn start(harness: &'static str) -> Option<Self> {
        let model = Model::start()?;
        let settings = "[http]\nbearer = 'the-owners'\n[harnesses.codex]\nenv.SCRIPTED_KEY = 'dummy'";
        let setup = model.behind_tuis(Setup::new(settings))?;
        let bridge = setup.env("BRIDGE_BACKENDS", harness).start();
        // The key allows agents, so that a request which became one by mistake would show.
        let key =
            passes(bridge.setup.command().args(["keys", "create", "client", "--agent"])).trim().to_owned();
        let client = Self { harness, bridge, model, home: tempfile::tempdir().unwrap(), key };
        client.write("project/.git/HEAD", "ref: refs/heads/main\n");
        Some(client)
    }

    fn add_settings(&mut self, text: &str) {
        let (setup, path) = (&self.bridge.setup, ".config/cli-bridge/config.toml");
        setup.write(path, &format!("{}\n{text}", setup.read(path)));
        self.bridge.restart();
    }

    fn model_id(&self) -> &'static str {
        if self.harness == "claude" { "claude/sonnet" } else { "codex/scripted" }
    }

    fn recipe(&self, client: &str, model: Option<&str>) -> String {
        let model = model.into_iter().flat_map(|model| ["--model", model]);
        passes(self.bridge.setup.command().args(["connect", client]).args(model))
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    fn read(&self, relative: &str) -> String {
        std::fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let dirs = ["node_modules/.bin", "bin"].map(|dir| installed(dir).unwrap().display().to_string());
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.path("project")).env("HOME", self.home.path());
        command.env("PATH", format!("{}:/usr/bin:/bin", dirs.join(":"))).env("CLI_BRIDGE_KEY", &self.key);
        command.envs(["OPENCODE_DISABLE_MODELS_FETCH", "PI_OFFLINE"].map(|name| (name, "1")));
        command
    }

    /// Runs a recipe for a shell, with more arguments for its last command. Returns what it printed.
    #[track_caller]
    fn ask(&self, recipe: &str, arguments: &str, prompt: &str) -> String {
        let mut input = tempfile::NamedTempFile::new().unwrap();
        input.write_all(prompt.as_bytes()).unwrap();
        let mut shell = self.command("timeout");
        shell.args(["120", "sh", "-ec", &format!("{} {arguments}", recipe.trim_end())]);
        passes(shell.stdin(Stdio::from(input.reopen().unwrap())))
    }

    /// For each run since the last call, oldest first: `+` if it started a session of the CLI, and `-` if it went on in one.
    /// `!` is a prompt that was too long.
    #[track_caller]
    fn runs(&self, seen: &mut usize) -> String {
        let list = self.bridge.call("GET", "/v1/runs?limit=100").key(&self.key).send().body;
        let runs = &Vec::from_iter(list["data"].as_array().unwrap().iter().rev())[*seen..];
        *seen += runs.len();
        let sign = |run: &&Value| match run["sessionResumed"] == true {
            _ if run["error"]["code"] == "context_length_exceeded" => '!',
            _ if run["status"] != "done" => panic!("{run}"),
            true => '-',
            false => '+',
        };
        runs.iter().map(sign).collect()
    }

    /// Checks that the model was given no tool but the client's, and no directory of the bridge's.
    fn check_that_the_cli_was_a_bare_model(&self) {
        let home = self.bridge.setup.path("").display().to_string();
        for request in self.model.requests() {
            assert!(!request.to_string().contains(home.trim_end_matches('/')), "{request}");
            let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
            // For some models Codex puts its tools in the input, and describes its shell in that of `exec`.
            let holders = list(&request["input"]).into_iter().chain([request.clone()]);
            let mut own = Vec::from_iter(holders.flat_map(|holder| list(&holder["tools"])));
            own.retain(|tool| !tool["name"].to_string().contains("client"));
            let own = json!(own).to_string();
            let shells = [r#""Bash""#, r#""exec_command""#, "exec_command(args"];
            assert!(!shells.iter().any(|shell| own.contains(shell)), "{own}");
        }
    }
}

/// A directive for each message of the model's turn. Those inside `steps` are escaped, so that they apply only where
/// a tool passes them on.
fn script(steps: &[String]) -> String {
    format!("@@script {}", json!(steps).to_string().replace("@@", r"\u0040\u0040"))
}

fn call(tool: &str, arguments: Value) -> String {
    format!("tool {tool} {arguments}")
}
