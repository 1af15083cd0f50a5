//! The real Open WebUI, used through its page in Chromium.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Bridge, Model, Setup, eventually, installed, own_port, test_tool};

#[test(long)]
fn a_person_chats_stops_regenerates_and_attaches_a_file() {
    let Some(model) = Model::start() else { return };
    // A key's CLI does not inherit the variable with which Codex logs in to the scripted model.
    let settings = "[harnesses.codex]\nenv.SCRIPTED_KEY = 'dummy'\n[health]\nprobe_timeout_ms = 120000";
    let Some(setup) = model.behind_tuis(Setup::new(settings)) else { return };
    // The picker draws only the rows near the top of a long list.
    let mut bridge = setup.env("BRIDGE_BACKENDS", "claude,codex").start();
    // The banner ends once the CLIs have named their models.
    bridge.banner();
    let models = bridge.get("/v1/models").body["data"].take();
    let listed = Vec::from_iter(models.as_array().unwrap().iter().map(|model| model["id"].as_str().unwrap()));
    let Some(server) = Server::start(&bridge) else { return };
    let Some(mut page) = Page::open(&server) else { return };
    page.act(json!(["signUp"]));

    for id in ["claude/sonnet", listed.iter().find(|id| id.starts_with("codex/gpt")).unwrap()] {
        assert_eq!(page.act(json!(["newChat", id])), json!(listed));
        let mut chat = Chat { page: &mut page, bridge: &bridge, model: &model };
        chat.goes_on_without_its_title_tags_and_follow_ups();
        chat.uses_a_tool_of_the_app();
        chat.is_stopped();
        chat.forgets_a_regenerated_answer();
        chat.page.act(json!(["newChat", id]));
        chat.reads_a_file();
    }
}

struct Chat<'a> {
    page: &'a mut Page,
    bridge: &'a Bridge,
    model: &'a Model,
}

impl Chat<'_> {
    fn goes_on_without_its_title_tags_and_follow_ups(&mut self) {
        // The app's own prompts quote this message, so the model gives them all this answer.
        let answer = r#"{"title":"Greeting","tags":["greetings"],"follow_ups":["And then?"]}"#;
        let earlier = self.model.requests().len();
        assert_eq!(self.send(&format!("MARK-first @@say {answer}")), answer);
        self.page.act(json!(["waitFor", "heading", "Greeting"]));
        self.page.act(json!(["waitFor", "button", "Follow up: And then?"]));
        let tasks = ["Generate a concise title", "broad tags", "useful messages this user might"];
        eventually("the model has had the app's own prompts", || {
            let requests = json!(self.model.requests()[earlier..]).to_string();
            tasks.iter().all(|task| requests.contains(task))
        });

        let resumed = self.resumed_runs();
        assert_eq!(self.send("MARK-second @@recall"), "recall: MARK-first MARK-second");
        assert_eq!(self.resumed_runs(), resumed + 1);
        let seen = self.turns().pop().unwrap();
        assert!(!tasks.iter().any(|task| seen.contains(task)), "{seen}");
    }

    fn uses_a_tool_of_the_app(&mut self) {
        let resumed = self.resumed_runs();
        let answer = self.send("@@tool get_current_timestamp {}");
        assert!(answer.contains("result: ") && answer.contains("current_iso"), "{answer}");
        // One run ends in the call, and the next brings its result.
        assert_eq!(self.resumed_runs(), resumed + 2);
    }

    fn is_stopped(&mut self) {
        self.page.act(json!(["begin", "MARK-stopped @@hold", "w4"]));
        eventually("only this answer is being written", || {
            self.runs("status", "running").len() == 1 && open_requests(self.model) == 1
        });
        let run = self.runs("status", "running").remove(0);
        assert_eq!(self.page.act(json!(["stop"])), "w0\nw1\nw2\nw3\nw4");

        // The app keeps the stopped turn in the chat.
        assert_eq!(self.send("@@recall"), "recall: MARK-first MARK-second MARK-stopped");
        eventually("the run is cancelled", || self.runs("status", "cancelled").contains(&run));
        eventually("the CLI has hung up on the model", || open_requests(self.model) == 0);
    }

    fn forgets_a_regenerated_answer(&mut self) {
        // The prompt is encoded, so that only the answer has these words.
        assert_eq!(self.send("@@b64 TUFSSy1yZXBsYWNlZA=="), "MARK-replaced");
        let asked = self.turns().len();
        assert_eq!(self.page.act(json!(["regenerate"])), "MARK-replaced");
        let [seen] = &self.turns()[asked..] else { panic!("the model was not asked exactly once") };
        assert!(seen.contains("MARK-first") && !seen.contains("MARK-replaced"), "{seen}");
    }

    fn reads_a_file(&mut self) {
        self.page.act(json!(["attach", self.bridge.setup.write("notes.txt", "The word is MARK-filed.")]));
        assert_eq!(self.send("MARK-asked @@recall"), "recall: MARK-asked MARK-filed");
        let resumed = self.resumed_runs();
        assert_eq!(self.send("@@say Still here."), "Still here.");
        assert!(self.turns().pop().unwrap().contains("The word is MARK-filed."));
        assert_eq!(self.resumed_runs(), resumed + 1);
    }

    fn send(&mut self, text: &str) -> String {
        self.page.act(json!(["send", text])).as_str().unwrap().into()
    }

    /// What the model was sent for the chat itself.
    fn turns(&self) -> Vec<String> {
        let requests = self.model.requests();
        // The app offers its tools, such as this one, only with the chat's messages.
        requests.iter().map(Value::to_string).filter(|body| body.contains("calculate_timestamp")).collect()
    }

    fn resumed_runs(&self) -> usize {
        self.runs("sessionResumed", true).len()
    }

    /// The ids of the runs that have this value.
    fn runs(&self, field: &str, value: impl Into<Value>) -> Vec<Value> {
        let (runs, value) = (self.bridge.get("/v1/runs?limit=100").body, value.into());
        assert_eq!(runs["has_more"], false);
        let matching = runs["data"].as_array().unwrap().iter().filter(|run| run[field] == value);
        matching.map(|run| run["id"].clone()).collect()
    }
}

/// Counts the model's established connections. It has one for each request.
fn open_requests(model: &Model) -> usize {
    let port: u16 = model.url.rsplit(':').next().unwrap().parse().unwrap();
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    rows.filter(|row| row[1].ends_with(&format!(":{port:04X}")) && row[3] == "01").count()
}

struct Server {
    process: Child,
    home: TempDir,
    port: u16,
}

impl Server {
    fn start(bridge: &Bridge) -> Option<Self> {
        let program = installed("open-webui/bin/open-webui")?;
        let key = bridge.call("POST", "/v1/keys").with("name", "open-webui").send().body["key"].take();
        let (home, port) = (tempfile::tempdir().unwrap(), own_port());
        let log = File::create(home.path().join("log")).unwrap();
        let base_url = format!("{}/v1", bridge.url);
        let mut command = Command::new(program);
        command.args(["serve", "--host", "127.0.0.1", "--port", &port.to_string()]).current_dir(home.path());
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", home.path())
            .env("DATA_DIR", home.path());
        command.envs([
            ("OPENAI_API_BASE_URL", base_url.as_str()),
            ("OPENAI_API_KEY", key.as_str().unwrap()),
            ("ENABLE_OLLAMA_API", "false"),
            ("OFFLINE_MODE", "true"),
            // With these two it sends a file whole, and loads no embedding model.
            ("BYPASS_EMBEDDING_AND_RETRIEVAL", "true"),
            ("RAG_EMBEDDING_ENGINE", "openai"),
            // That engine's address is OpenAI's own, whatever the chat's is.
            ("RAG_OPENAI_API_BASE_URL", base_url.as_str()),
            // Otherwise it moves a file's text to the newest message, so no request extends the one before.
            ("RAG_SYSTEM_CONTEXT", "true"),
        ]);
        let process =
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut server = Self { process, home, port };
        eventually("Open WebUI listens", || {
            assert_eq!(server.process.try_wait().unwrap(), None);
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Some(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.home.path().join("log")).unwrap_or_default();
            let lines = Vec::from_iter(log.lines().filter(|line| !line.contains("INFO ")));
            eprintln!("Open WebUI's log:\n{}", lines.join("\n"));
        }
    }
}

/// The browser. `tests/tools/clients/open_webui.cjs` has its actions.
struct Page {
    script: Child,
    shown: Lines<BufReader<ChildStdout>>,
}

impl Page {
    fn open(server: &Server) -> Option<Self> {
        let mut command = Command::new(installed("bin/node")?);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", server.home.path());
        command.env("NODE_PATH", installed("node_modules")?).env("CHROMIUM", installed("bin/chromium")?);
        command.env("OPEN_WEBUI", format!("http://127.0.0.1:{}", server.port));
        command.arg(test_tool("clients/open_webui.cjs")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = command.spawn().unwrap();
        let shown = BufReader::new(script.stdout.take().unwrap()).lines();
        Some(Self { script, shown })
    }

    fn act(&mut self, action: Value) -> Value {
        writeln!(self.script.stdin.as_ref().unwrap(), "{action}").unwrap();
        let shown = self.shown.next().unwrap_or_else(|| panic!("the page could not do {action}"));
        serde_json::from_str(&shown.unwrap()).unwrap()
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // Waiting closes the script's input, and it then closes the browser.
        self.script.wait().unwrap();
    }
}
