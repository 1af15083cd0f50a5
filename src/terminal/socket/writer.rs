//! Writes a client's replies and every terminal's events, each reply after the events that led to it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, MAX_CONNECTIONS};
use crate::terminal::protocol::{Body, Listing, Notice, encode_notice};
use crate::terminal::service::Reply;

/// Once its input has ended, socat exits after half a second of silence.
const KEEPALIVE_PERIOD: Duration = Duration::from_millis(200);
/// No new question is sent until a connection is this old. A client that connects only to answer, as socat does, is then
/// read first, and its answer is not applied to a question that it had not seen.
const FIRST_QUESTION_DELAY: Duration = Duration::from_millis(200);

pub struct Writer<W> {
    connection: Arc<Connection>,
    output: W,
    /// For the greeting: the terminals from before the client's first command.
    listed: Vec<Listing>,
    /// The open questions, which are repeated after the greeting.
    questions: Vec<Notice>,
    closing: CancellationToken,
    is_mid_write: bool,
    /// The last event that the client has been sent.
    cursor: u64,
    /// A reply that was taken from the outbox and not yet written.
    unsent: Option<Box<Notice>>,
    connected_at: Instant,
}

type Reader = JoinHandle<Option<mpsc::Sender<Reply>>>;

impl<W: AsyncWrite + Unpin + Send> Writer<W> {
    pub fn new(connection: Arc<Connection>, output: W, closing: CancellationToken) -> Self {
        let (cursor, connected_at) = (connection.delivered, Instant::now());
        let (listed, questions) = (connection.terminals.list(), connection.take_over_questions());
        Self {
            connection,
            output,
            listed,
            questions,
            closing,
            is_mid_write: false,
            cursor,
            unsent: None,
            connected_at,
        }
    }

    pub async fn run(mut self, mut replies: mpsc::Receiver<Reply>, reader: Reader, evicted: impl Future) {
        let reader_task = reader.abort_handle();
        tokio::select! {
            biased;
            written = self.write_until_done(&mut replies, reader) => match written {
                Ok(()) => return,
                Err(error) if error.kind() == io::ErrorKind::TimedOut => reader_task.abort(),
                Err(_) => {}
            },
            _ = evicted => {
                reader_task.abort();
                // The client is told why only if that needs no waiting.
                let why = format!("this idle connection was closed to make room, since there are {MAX_CONNECTIONS}");
                if !self.is_mid_write {
                    self.write_notice(&Notice::error(None, None, why)).now_or_never();
                }
            }
        }
        let Self { connection, unsent, output, .. } = self;
        if !connection.is_socket {
            return;
        }
        drop(output);
        // The replies about terminals become events, for the next client to read.
        let mut next = match unsent {
            Some(notice) => Some(Reply::After(0, notice)),
            None => replies.recv().await,
        };
        while let Some(reply) = next {
            if let Reply::After(_, notice) = reply
                && notice.session.is_some()
            {
                connection.terminals.events().append(vec![*notice], None).await;
            }
            next = replies.recv().await;
        }
    }

    async fn write_until_done(
        &mut self,
        replies: &mut mpsc::Receiver<Reply>,
        mut reader: Reader,
    ) -> io::Result<()> {
        let (terminals, is_socket) = (Arc::clone(&self.connection.terminals), self.connection.is_socket);
        let events = terminals.events();
        let mut losses = events.losses();
        let buffered = events.count_after(self.cursor).await.map_err(io::Error::other)?;
        let greeting = Body::Greeting {
            terminals: std::mem::take(&mut self.listed),
            buffered: is_socket.then_some(buffered),
        };
        self.write_notice(&Notice::general(None, greeting)).await?;
        for question in std::mem::take(&mut self.questions) {
            self.write_notice(&question).await?;
        }
        let shutdown = Notice::general(None, Body::Shutdown);
        // Set once the input has ended. It then holds the outbox of a client that only listens.
        let mut input_ended = None;
        loop {
            tokio::select! {
                biased;
                () = self.closing.cancelled() => {
                    self.catch_up(events.last()).await?;
                    return self.write_notice(&shutdown).await;
                }
                reply = replies.recv() => match reply {
                    Some(reply) => self.write_reply(reply).await?,
                    None => break,
                },
                () = events.wait_past(self.cursor) => self.catch_up(events.last()).await?,
                Ok(loss) = losses.recv() => self.write_notice(&loss).await?,
                outbox = &mut reader, if input_ended.is_none() => {
                    input_ended = Some(outbox.ok().flatten().filter(|_| is_socket));
                }
                () = sleep(KEEPALIVE_PERIOD), if input_ended.is_some() && is_socket => {
                    // A space before a line is still JSON. Even an empty write fails if the client has gone.
                    let keepalive: &[u8] = if matches!(input_ended, Some(Some(_))) { b"" } else { b" " };
                    let _written = self.output.write(keepalive).await?;
                }
            }
        }
        self.catch_up(events.last()).await?;
        if is_socket { Ok(()) } else { self.write_notice(&shutdown).await }
    }

    async fn write_reply(&mut self, reply: Reply) -> io::Result<()> {
        let connection = Arc::clone(&self.connection);
        let (_busy, events) = (connection.activity.begin(), connection.terminals.events());
        match reply {
            Reply::After(seq, notice) => {
                let mut line = Vec::new();
                encode_notice(None, &notice, &mut line)?;
                self.unsent = Some(notice);
                self.catch_up(seq).await?;
                self.write(&line).await.map(|()| self.unsent = None)
            }
            Reply::Replay { after, id } => {
                let (last, count) =
                    (events.last(), events.count_after(after).await.map_err(io::Error::other)?);
                self.write_notice(&Notice::general(id, Body::Replay { after, count })).await?;
                self.cursor = after;
                self.catch_up(last).await
            }
        }
    }

    /// Sends the events from the cursor up to `last`.
    async fn catch_up(&mut self, last: u64) -> io::Result<()> {
        let terminals = Arc::clone(&self.connection.terminals);
        while self.cursor < last {
            let page = terminals.events().read(self.cursor, last).await.map_err(io::Error::other)?;
            let mut lines = Vec::new();
            if page.swept > self.cursor {
                let gap = format!("the events up to seq {} are no longer kept", page.swept);
                encode_notice(None, &Notice::error(None, None, gap), &mut lines)?;
            }
            for (seq, notice) in &page.events {
                if let (Some(key), Body::Question { id: Some(id), .. }) = (&notice.session, &notice.body) {
                    sleep_until(self.connected_at + FIRST_QUESTION_DELAY).await;
                    self.connection.on_question_sent(key, id);
                }
                encode_notice(Some(*seq), notice, &mut lines)?;
            }
            self.write(&lines).await?;
            self.cursor = page.events.last().map_or(last.max(page.swept), |(seq, _)| *seq);
            terminals.events().mark_delivered(self.cursor).await;
        }
        Ok(())
    }

    async fn write_notice(&mut self, notice: &Notice) -> io::Result<()> {
        let mut line = Vec::new();
        encode_notice(None, notice, &mut line)?;
        self.write(&line).await
    }

    async fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        self.is_mid_write = true;
        self.output.write_all(lines).await?;
        self.is_mid_write = false;
        self.output.flush().await
    }
}
