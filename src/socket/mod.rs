//! The terminal protocol: JSON lines over a Unix socket, or over standard input and output.

mod command;
mod event;
mod listener;
mod reading;
mod sent;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use listener::Listener;

use crate::net::{Activity, Ends, Output, Room};
use crate::terminal::Terminals;
use sent::SentQuestions;
use writing::Writer;

const MAX_CONNECTIONS: usize = 256;
/// For one client. Its further commands wait in the socket.
const MAX_UNANSWERED: usize = 1024;
/// For the commands of all clients that wait for their terminals.
const MAX_WAITING_KIB: usize = 256 * 1024;
/// When the daemon stops: for commands that are on their way to be taken, then for clients to be told.
const FAREWELL_TIME: Duration = Duration::from_millis(500);

pub struct Server {
    terminals: Arc<Terminals>,
    /// A client that reads nothing for this long is dropped.
    stalled: Duration,
    waiting_kib: Arc<Semaphore>,
    closing: CancellationToken,
    connections: TaskTracker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Socket,
    Stdio,
}

impl Server {
    pub fn new(terminals: Arc<Terminals>, stalled: Duration) -> Arc<Self> {
        let waiting_kib = Arc::new(Semaphore::new(MAX_WAITING_KIB));
        Arc::new(Self {
            terminals,
            stalled,
            waiting_kib,
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
        })
    }

    /// Never returns.
    pub async fn serve(self: &Arc<Self>, listener: &Listener) {
        let room = Room::new(MAX_CONNECTIONS);
        loop {
            match listener.accept().await.and_then(|stream| Ok((Ends::of_unix(&stream)?, stream))) {
                Ok((ends, stream)) => {
                    let (place, (input, output)) = (room.enter().await, stream.into_split());
                    let (output, activity) =
                        (Output::new(output, ends, self.stalled, None), Arc::clone(&place.activity));
                    let conversation = Arc::clone(self).converse(input, output, Transport::Socket, activity);
                    self.connections.spawn(async move {
                        conversation.await;
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a terminal client: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Returns when the input has ended and its commands have run their course, or the output is closed.
    pub async fn serve_stdio(self: &Arc<Self>) {
        let conversation = Arc::clone(self).converse(
            tokio::io::stdin(),
            tokio::io::stdout(),
            Transport::Stdio,
            Activity::new(),
        );
        let _ = self.connections.spawn(conversation).await;
    }

    /// Tells the clients that the daemon is stopping.
    pub async fn close(&self) {
        self.connections.close();
        let _ = timeout(FAREWELL_TIME, self.connections.wait()).await;
        self.closing.cancel();
        let _ = timeout(FAREWELL_TIME, self.connections.wait()).await;
    }

    async fn converse(
        self: Arc<Self>,
        input: impl AsyncRead + Unpin + Send + 'static,
        output: impl AsyncWrite + Unpin + Send + 'static,
        transport: Transport,
        activity: Arc<Activity>,
    ) {
        let (outbox, replies) = mpsc::channel(MAX_UNANSWERED);
        let sent = Arc::new(SentQuestions::new(self.terminals.events.delivered()));
        let writer = Writer::new(&self, output, transport, Arc::clone(&sent), Arc::clone(&activity));
        let weak_outbox = outbox.downgrade();
        // Each command holds a place in the outbox until it is answered, and a `send` until its turn ends.
        let is_answered =
            move || weak_outbox.upgrade().is_some_and(|outbox| outbox.capacity() == MAX_UNANSWERED);
        // A task of its own, since the commands of a client that has gone must still be carried out.
        let reading = reading::read_commands(Arc::clone(&self), input, outbox, sent, Arc::clone(&activity));
        writer.run(replies, tokio::spawn(reading), activity.evicted(is_answered)).await;
    }
}
