//! Reads a client's commands and hands them on.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::mpsc;

use super::command::{self, Command, Parsed};
use super::{SentQuestions, Server};
use crate::net::Activity;
use crate::terminal::{Asker, Job, Reply};
use crate::turn::terminal::{Body, Notice};

const MAX_LINE_MIB: usize = 32;
const MAX_LINE_BYTES: usize = MAX_LINE_MIB << 20;
/// Even a short command takes a task and a queue.
const LEAST_KIB: usize = 64;

/// If the client never sent a command, it is there to listen, and its outbox is returned to keep it open.
pub async fn read_commands(
    server: Arc<Server>,
    input: impl AsyncRead + Unpin,
    outbox: mpsc::Sender<Reply>,
    sent: Arc<SentQuestions>,
    activity: Arc<Activity>,
) -> Option<mpsc::Sender<Reply>> {
    let (mut input, mut has_spoken) = (BufReader::with_capacity(64 * 1024, input), false);
    while let Ok(Some(line)) = read_line(&mut input).await {
        if line.trim_ascii().is_empty() && !is_cut(&line) {
            continue;
        }
        has_spoken = true;
        let _under_way = activity.begin();
        let asker = Asker(outbox.clone().reserve_owned().await.ok()?);
        if is_cut(&line) {
            let error = Body::Error(format!("the line is longer than the limit of {MAX_LINE_MIB} MiB"));
            asker.answer(0, Notice::general(None, error));
            while read_line(&mut input).await.ok().flatten().is_some_and(|rest| is_cut(&rest)) {}
            continue;
        }
        let kib = (line.len() >> 10).max(LEAST_KIB).try_into().ok()?;
        let room = Arc::clone(&server.waiting_kib).acquire_many_owned(kib).await.ok();
        let sent = Arc::clone(&sent);
        let Parsed { id, key, command } =
            tokio::task::spawn_blocking(move || command::parse(&line, &sent)).await.ok()?;
        let terminals = &server.terminals;
        let body = match command {
            Ok(Command::Order { order, fallback }) => {
                let key = key.unwrap_or_default();
                let fallback = fallback.filter(|bare| !terminals.knows(&key) && terminals.knows(bare));
                terminals.dispatch(&fallback.unwrap_or(key), Job { order, id, asker, room }).await;
                continue;
            }
            Ok(Command::Replay(after)) if after <= terminals.events.last() => {
                asker.0.send(Reply::Replay { after, id });
                continue;
            }
            Ok(Command::Replay(_)) => {
                Body::Error(format!("after is past the last event, {}", terminals.events.last()))
            }
            Ok(Command::Ping) => Body::Pong,
            Ok(Command::List) => Body::Sessions(terminals.list()),
            Err(why) => Body::Error(why),
        };
        let session = key.filter(|_| matches!(body, Body::Error(_)));
        asker.answer(terminals.events.last(), Notice { session, ..Notice::general(id, body) });
    }
    (!has_spoken).then_some(outbox)
}

async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let count = input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
    Ok((count > 0).then_some(line))
}

fn is_cut(line: &[u8]) -> bool {
    line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n")
}
