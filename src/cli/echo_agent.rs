//! The agent behind `echo/`: it speaks ACP on standard input and output, and repeats each prompt.

use std::io::{self, BufRead, BufWriter, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

const SLOW_WORD_TIME: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Message {
    id: Option<Value>,
    method: String,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    session_id: Option<String>,
    value: String,
    prompt: Vec<Block>,
}

#[derive(Deserialize)]
struct Block {
    #[serde(default)]
    text: String,
}

pub fn run() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"bridge-echo");
    let (sender, messages) = mpsc::sync_channel(16);
    thread::Builder::new().spawn(move || {
        let lines = io::stdin().lock().lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).all(|message| sender.send(message).is_ok())
    })?;
    let mut agent = Agent { messages, output: BufWriter::new(io::stdout().lock()), is_slow: false };
    while let Ok(message) = agent.messages.recv() {
        agent.handle(message)?;
    }
    Ok(())
}

struct Agent<W> {
    messages: Receiver<Message>,
    output: W,
    is_slow: bool,
}

impl<W: Write> Agent<W> {
    fn handle(&mut self, Message { id, method, params }: Message) -> io::Result<()> {
        let Some(id) = id else { return Ok(()) };
        let error = |code: i32, message: &str| ("error", json!({ "code": code, "message": message }));
        let (key, value) = match (method.as_str(), params.value.as_str()) {
            ("initialize", _) => {
                let capabilities = json!({ "sessionCapabilities": { "resume": {} } });
                ("result", json!({ "protocolVersion": 1, "agentCapabilities": capabilities }))
            }
            // The agent remembers nothing, so any session can be resumed.
            ("session/new" | "session/resume", _) => {
                let session = params.session_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
                ("result", json!({ "sessionId": session, "configOptions": self.options() }))
            }
            ("session/set_config_option", model @ ("fast" | "slow")) => {
                self.is_slow = model == "slow";
                ("result", json!({ "configOptions": self.options() }))
            }
            ("session/set_config_option", _) => error(-32602, "the models are fast and slow"),
            ("session/prompt", _) => ("result", json!({ "stopReason": self.repeat(&params)? })),
            _ => error(-32601, "Method not found"),
        };
        writeln!(self.output, "{}", json!({ "jsonrpc": "2.0", "id": id, key: value }))?;
        self.output.flush()
    }

    fn options(&self) -> Value {
        json!([{
            "id": "model",
            "name": "Model",
            "category": "model",
            "type": "select",
            "currentValue": if self.is_slow { "slow" } else { "fast" },
            "options": [{ "value": "fast", "name": "At once" }, { "value": "slow", "name": "Ten words a second" }],
        }])
    }

    /// Returns the stop reason.
    fn repeat(&mut self, params: &Params) -> io::Result<&'static str> {
        let text: String = params.prompt.iter().map(|block| block.text.as_str()).collect();
        let session = json!(params.session_id);
        let head = format!(
            r#"{{"jsonrpc":"2.0","method":"session/update","params":{{"sessionId":{session},"update":{{"sessionUpdate":"agent_message_chunk","content":{{"type":"text","text":"#
        );
        let mut due = Instant::now();
        for word in words(&text) {
            if self.is_cancelled_by(due)? {
                return Ok("cancelled");
            }
            self.output.write_all(head.as_bytes())?;
            serde_json::to_writer(&mut self.output, word)?;
            self.output.write_all(b"}}}}\n")?;
            if self.is_slow {
                due += SLOW_WORD_TIME;
            }
        }
        Ok("end_turn")
    }

    /// Waits until `due`, unless a cancel comes first.
    fn is_cancelled_by(&mut self, due: Instant) -> io::Result<bool> {
        if self.is_slow {
            self.output.flush()?;
        }
        loop {
            match self.messages.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(message) if message.method != "session/cancel" => {}
                Err(RecvTimeoutError::Timeout) => return Ok(false),
                Ok(_) | Err(RecvTimeoutError::Disconnected) => return Ok(true),
            }
        }
    }
}

/// Each word with the space after it, so that the pieces add up to the text.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let after_word = text.trim_start().trim_start_matches(|c: char| !c.is_whitespace()).trim_start();
        let word = &text[..text.len() - after_word.len()];
        text = after_word;
        Some(word).filter(|word| !word.is_empty())
    })
}

#[cfg(test)]
#[test]
fn words_add_up_to_the_text() {
    assert_eq!(Vec::from_iter(words(" a  é\n\tb")), [" a  ", "é\n\t", "b"]);
}
