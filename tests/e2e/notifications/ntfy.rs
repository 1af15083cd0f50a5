//! Messages for ntfy, as its real server takes them.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::wait_until_all_is_delivered;
use crate::support::{Bridge, Call, eventually, installed, own_port, passes, unavailable};

/// A server on which only the holder of `token` may publish or read.
struct Ntfy {
    url: String,
    token: String,
    server: Child,
    _dir: TempDir,
}

impl Ntfy {
    fn start() -> Option<Self> {
        let tools = std::env::var_os("CLI_BRIDGE_TEST_TOOLS").unwrap_or_default();
        if !Path::new(&tools).join("ntfy").exists() {
            return unavailable("scripts/test installs ntfy only on a machine that has micromamba");
        }
        let (program, dir) = (installed("ntfy/bin/ntfy")?, tempfile::tempdir().unwrap());
        let (address, auth_file) = (format!("127.0.0.1:{}", own_port()), dir.path().join("auth.db"));
        let ntfy = |words: &[&str]| {
            let mut command = Command::new(&program);
            command.env_clear().env("NTFY_AUTH_FILE", &auth_file).env("NTFY_AUTH_DEFAULT_ACCESS", "deny-all");
            command.env("NTFY_PASSWORD", "dummy").args(words);
            command
        };
        let server = ntfy(&["serve", "--listen-http", &address]).stderr(Stdio::null()).spawn().unwrap();
        let mut this = Self { url: format!("http://{address}"), token: String::new(), server, _dir: dir };
        eventually("ntfy listens", || TcpStream::connect(&address).is_ok());
        passes(&mut ntfy(&["user", "add", "--role=admin", "me"]));
        let said = passes(&mut ntfy(&["token", "add", "me"]));
        this.token = said.split(' ').find(|word| word.starts_with("tk_")).unwrap().into();
        Some(this)
    }

    fn settings(&self, topic: &str) -> String {
        format!(
            "[notifications.{topic}]\nkind = 'ntfy'\nurl = '{}/{topic}'\nsecret = '{}'\n",
            self.url, self.token
        )
    }

    /// By title. ntfy now and then refuses a good token, and the retry then comes out of order.
    fn messages(&self, topic: &str) -> Vec<Value> {
        let poll = Call::new("GET", format!("{}/{topic}/json?poll=1", self.url)).key(&self.token);
        let reply = (0..5).map(|_| poll.clone().open()).find(|reply| reply.status() == 200).unwrap();
        let mut all: Vec<Value> = reply.text().unwrap().lines().map(|line| line.parse().unwrap()).collect();
        all.sort_by_key(|message| std::cmp::Reverse(message["title"].to_string()));
        all
    }
}

impl Drop for Ntfy {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

#[test]
fn ntfy_hears_of_agents_but_not_of_chats_and_text_stays_text() {
    let Some(ntfy) = Ntfy::start() else { return };
    let (usual, wordy) = (ntfy.settings("usual"), ntfy.settings("wordy"));
    let bridge =
        Bridge::start(&format!("[http]\npublic_url = 'https://bridge.test'\n{usual}{wordy}text = true"));
    bridge.chat("echo", "hi").send().answer();
    bridge.chat("sh", "say a; hold").run("stopped").stream().events(1);
    bridge.cancel("stopped");
    bridge.chat("sh", "say hi").run("fine").send().answer();
    let awkward = "=?UTF-8?B?aGk=?= {{.x}} **b** é\nClick: http://a.test";
    bridge.setup.write("out/error", &format!("{awkward}\u{202e}{}", "🙂".repeat(2000)));
    bridge.chat("sh", "head -c 600 ~/out/error >&2; exit 3").run("broken").session("s").send();
    wait_until_all_is_delivered(&bridge);

    let shown = Vec::from_iter(
        ntfy.messages("usual").iter().map(|it| json!([it["title"], it["message"], it["click"]])),
    );
    let done = json!(["sh is done", "Run: fine", "https://bridge.test/ui#/runs/fine"]);
    assert_eq!(
        shown,
        [done, json!(["sh failed", "Session: s\nError: upstream", "https://bridge.test/ui#/runs/broken"])]
    );

    let failed = ntfy.messages("wordy").pop().unwrap();
    assert!(failed["message"].as_str().unwrap().contains(&format!("{awkward}\u{fffd}🙂")), "{failed}");
    assert_eq!(failed["click"], "https://bridge.test/ui#/runs/broken");
    assert!(failed["sequence_id"].as_str().unwrap().starts_with("msg_"));
    assert!(failed["content_type"].is_null() && failed["attachment"].is_null(), "{failed}");
}
