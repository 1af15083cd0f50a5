//! Reads a client's commands. It answers those that need no terminal, and queues the rest.

use std::sync::Arc;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::{Semaphore, mpsc};

use super::connection::Connection;
use crate::terminal::protocol::{self, Body, Command, Notice, ParsedLine};
use crate::terminal::service::{QueuedCommand, Reply, ReplySlot};

const MAX_LINE_MIB: usize = 32;
const MAX_LINE_BYTES: usize = MAX_LINE_MIB << 20;
/// What even a short command counts as, since it may need a task and a queue.
const MIN_COMMAND_KIB: usize = 64;

/// A client that never sent a command is there to listen, so its outbox is returned to keep the connection open.
pub async fn read_commands(
    connection: Arc<Connection>,
    input: impl AsyncRead + Unpin,
    outbox: mpsc::Sender<Reply>,
    queued_kib: Arc<Semaphore>,
) -> Option<mpsc::Sender<Reply>> {
    let (terminals, events) = (&connection.terminals, connection.terminals.events());
    let (mut input, mut has_sent_command) = (BufReader::with_capacity(64 * 1024, input), false);
    while let Some(line) = read_line(&mut input).await {
        if line.trim_ascii().is_empty() && !is_truncated(&line) {
            continue;
        }
        has_sent_command = true;
        let _busy = connection.activity.begin();
        let reply = ReplySlot(outbox.clone().reserve_owned().await.ok()?);
        if is_truncated(&line) {
            let error = format!("the line is longer than the limit of {MAX_LINE_MIB} MiB");
            reply.send(0, Notice::error(None, None, error));
            while read_line(&mut input).await.is_some_and(|rest| is_truncated(&rest)) {}
            continue;
        }
        let kib = (line.len() >> 10).max(MIN_COMMAND_KIB).try_into().ok()?;
        let memory = Arc::clone(&queued_kib).acquire_many_owned(kib).await.ok();
        let ParsedLine { id, key, command } =
            tokio::task::spawn_blocking(move || protocol::parse(&line)).await.ok()?;
        let notice = match command {
            Ok(Command::Terminal { command, question_id, fallback }) => {
                let key = key.unwrap_or_default();
                let question = connection.question_for(&key, &command, question_id);
                let fallback = fallback.filter(|bare| !terminals.contains(&key) && terminals.contains(bare));
                let queued = QueuedCommand { command, question, id, reply, memory, waiting_send: None };
                terminals.dispatch(&fallback.unwrap_or(key), queued).await;
                continue;
            }
            Ok(Command::Replay(after)) if after <= events.last() => {
                reply.0.send(Reply::Replay { after, id });
                continue;
            }
            Ok(Command::Replay(_)) => {
                Notice::error(key, id, format!("after is past the last event, {}", events.last()))
            }
            Ok(Command::Ping) => Notice::general(id, Body::Pong),
            Ok(Command::List) => Notice::general(id, Body::Sessions(terminals.list())),
            Err(error) => Notice::error(key, id, error),
        };
        reply.send(events.last(), notice);
    }
    (!has_sent_command).then_some(outbox)
}

/// `None` once the input has ended or failed.
async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let count = input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await.ok()?;
    (count > 0).then_some(line)
}

fn is_truncated(line: &[u8]) -> bool {
    line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n")
}
