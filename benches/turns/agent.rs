//! A minimal ACP agent. It is the benchmark program itself, run with one argument.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

pub const ARGUMENT: &str = "be-an-agent";

/// The settings that serve this agent as the harness `bench`.
pub fn settings() -> String {
    format!(
        "[harnesses.bench]\nkind = 'acp'\nbuiltin_tools = true\ncommand = [{:?}, '{ARGUMENT}']",
        std::env::current_exe().unwrap()
    )
}

/// A clock that reads the same in every process.
pub fn clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

/// The prompt `tick N MS` sends the time in microseconds N times, and `flood N` sends N words. Any other prompt is
/// echoed in pieces.
pub fn serve() {
    let mut output = BufWriter::new(io::stdout().lock());
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let prompt = request["params"]["prompt"][0]["text"].as_str().unwrap_or_default();
        match Vec::from_iter(prompt.splitn(3, ' '))[..] {
            ["tick", count, period] => {
                for _ in 0..count.parse().unwrap() {
                    std::thread::sleep(Duration::from_millis(period.parse().unwrap()));
                    say(&mut output, &format!("{} ", clock().as_micros()));
                    output.flush().unwrap();
                }
            }
            ["flood", count] => (0..count.parse().unwrap()).for_each(|_: u32| say(&mut output, "word ")),
            _ => prompt
                .as_bytes()
                .chunks(1000)
                .for_each(|piece| say(&mut output, str::from_utf8(piece).unwrap())),
        }
        let result = json!({ "protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn" });
        writeln!(output, "{}", json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })).unwrap();
        output.flush().unwrap();
    }
}

fn say(output: &mut impl Write, plain_text: &str) {
    let start = r#"{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk""#;
    writeln!(output, r#"{start},"content":{{"type":"text","text":"{plain_text}"}}}}}}}}"#).unwrap();
}
