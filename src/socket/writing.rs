//! Writes a client's replies and everyone's events, each reply after the events that led to it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::event::{self, Event};
use super::{MAX_CONNECTIONS, SentQuestions, Server, Transport};
use crate::net::Activity;
use crate::terminal::Reply;
use crate::turn::terminal::{Body, Notice};

/// Once its input has ended, socat leaves after half a second of silence.
const NUDGE_TIME: Duration = Duration::from_millis(200);
/// A question waits until a connection is this old. A client that connects only to answer, as socat does, is then
/// heard first, and its answer is not taken for one to a question that it had not read.
const FIRST_QUESTION_DELAY: Duration = Duration::from_millis(200);

pub struct Writer<W> {
    server: Arc<Server>,
    output: W,
    transport: Transport,
    activity: Arc<Activity>,
    is_mid_write: bool,
    /// The last event that the client has been sent.
    cursor: u64,
    /// A reply that was taken from the outbox and not yet written.
    unsent: Option<Box<Notice>>,
    sent: Arc<SentQuestions>,
    connected_at: Instant,
}

type Reading = JoinHandle<Option<mpsc::Sender<Reply>>>;

impl<W: AsyncWrite + Unpin + Send> Writer<W> {
    pub fn new(
        server: &Arc<Server>,
        output: W,
        transport: Transport,
        sent: Arc<SentQuestions>,
        activity: Arc<Activity>,
    ) -> Self {
        let (cursor, connected_at) = (sent.delivered, Instant::now());
        Self {
            server: Arc::clone(server),
            output,
            transport,
            activity,
            is_mid_write: false,
            cursor,
            unsent: None,
            sent,
            connected_at,
        }
    }

    pub async fn run(
        mut self,
        mut replies: mpsc::Receiver<Reply>,
        reading: Reading,
        evicted: impl Future<Output = ()>,
    ) {
        let stop_reading = reading.abort_handle();
        tokio::select! {
            biased;
            written = self.write_until_done(&mut replies, reading) => match written {
                Ok(()) => return,
                Err(error) if error.kind() == io::ErrorKind::TimedOut => stop_reading.abort(),
                Err(_) => {}
            },
            () = evicted => {
                stop_reading.abort();
                self.tell_of_eviction();
            }
        }
        let Self { server, unsent, transport: Transport::Socket, output, .. } = self else { return };
        drop(output);
        // What became of its commands is left for the next client.
        let leave = async |notice: Box<Notice>| {
            if notice.session.is_some() {
                server.terminals.events.post(*notice).await;
            }
        };
        if let Some(notice) = unsent {
            leave(notice).await;
        }
        while let Some(reply) = replies.recv().await {
            if let Reply::After(_, notice) = reply {
                leave(notice).await;
            }
        }
    }

    /// Only if that needs no waiting.
    fn tell_of_eviction(&mut self) {
        let why = format!("this idle connection was closed to make room, since there are {MAX_CONNECTIONS}");
        let (notice, mut line) = (Notice::general(None, Body::Error(why)), Vec::new());
        if !self.is_mid_write && event::encode_notice(None, &notice, &mut line).is_ok() {
            self.write(&line).now_or_never();
        }
    }

    async fn write_until_done(
        &mut self,
        replies: &mut mpsc::Receiver<Reply>,
        mut reading: Reading,
    ) -> io::Result<()> {
        let server = Arc::clone(&self.server);
        let events = &server.terminals.events;
        let mut losses = events.losses();
        let buffered = events.count_after(self.cursor).await.map_err(io::Error::other)?;
        let sessions = server.terminals.list();
        self.write_event(Event::greeting(
            &sessions,
            (self.transport == Transport::Socket).then_some(buffered),
        ))
        .await?;
        // Once the input has ended: the outbox of a client that only listens.
        let mut input_ended = None;
        loop {
            let is_half_closed = input_ended.is_some() && self.transport == Transport::Socket;
            tokio::select! {
                biased;
                () = server.closing.cancelled() => {
                    self.catch_up(events.last()).await?;
                    return self.write_event(Event::MonitorShutdown).await;
                }
                reply = replies.recv() => match reply {
                    Some(reply) => self.reply(reply).await?,
                    None => return self.finish().await,
                },
                () = events.wait_past(self.cursor) => self.catch_up(events.last()).await?,
                Ok(loss) = losses.recv() => {
                    let mut line = Vec::new();
                    event::encode_notice(None, &loss, &mut line)?;
                    self.write(&line).await?;
                }
                outbox = &mut reading, if input_ended.is_none() => {
                    input_ended = Some(outbox.ok().flatten().filter(|_| self.transport == Transport::Socket));
                }
                () = sleep(NUDGE_TIME), if is_half_closed => {
                    // A space before a line is still JSON. Even an empty write fails if the client has gone.
                    let nudge: &[u8] = if matches!(input_ended, Some(Some(_))) { b"" } else { b" " };
                    let _written = self.output.write(nudge).await?;
                }
            }
        }
    }

    async fn finish(&mut self) -> io::Result<()> {
        self.catch_up(self.server.terminals.events.last()).await?;
        match self.transport {
            Transport::Stdio => self.write_event(Event::MonitorShutdown).await,
            Transport::Socket => Ok(()),
        }
    }

    async fn reply(&mut self, reply: Reply) -> io::Result<()> {
        let _under_way = self.activity.begin();
        let mut line = Vec::new();
        match reply {
            Reply::After(seq, notice) => {
                event::encode_notice(None, &notice, &mut line)?;
                self.unsent = Some(notice);
                self.catch_up(seq).await?;
            }
            Reply::Replay { after, id } => {
                let events = &self.server.terminals.events;
                let (last, count) =
                    (events.last(), events.count_after(after).await.map_err(io::Error::other)?);
                event::encode(id.as_deref(), Event::Replay { after, count }, &mut line)?;
                self.write(&line).await?;
                self.cursor = after;
                return self.catch_up(last).await;
            }
        }
        self.write(&line).await?;
        self.unsent = None;
        Ok(())
    }

    async fn catch_up(&mut self, last: u64) -> io::Result<()> {
        let server = Arc::clone(&self.server);
        let events = &server.terminals.events;
        while self.cursor < last {
            let page = events.read(self.cursor, last).await.map_err(io::Error::other)?;
            let mut lines = Vec::new();
            if page.swept > self.cursor {
                let gap = Body::Error(format!("the events up to seq {} are no longer kept", page.swept));
                event::encode_notice(None, &Notice::general(None, gap), &mut lines)?;
            }
            for (seq, notice) in &page.events {
                if let (Some(key), Body::Question { id: Some(id), .. }) = (&notice.session, &notice.body) {
                    sleep_until(self.connected_at + FIRST_QUESTION_DELAY).await;
                    self.sent.add(key, id);
                }
                event::encode_notice(Some(*seq), notice, &mut lines)?;
            }
            self.write(&lines).await?;
            self.cursor = page.events.last().map_or(last.max(page.swept), |(seq, _)| *seq);
            events.mark_delivered(self.cursor).await;
        }
        Ok(())
    }

    async fn write_event(&mut self, event: Event<'_>) -> io::Result<()> {
        let mut line = Vec::new();
        event::encode(None, event, &mut line)?;
        self.write(&line).await
    }

    async fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        self.is_mid_write = true;
        self.output.write_all(lines).await?;
        self.is_mid_write = false;
        self.output.flush().await
    }
}
