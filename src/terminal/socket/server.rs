//! Accepts clients, and runs a reader and a writer for each.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, stdin, stdout};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, MAX_CONNECTIONS};
use super::listener::Listener;
use super::reader::read_commands;
use super::writer::Writer;
use crate::os::net::{Activity, ConnectionLimiter, SocketId, StallGuard};
use crate::terminal::service::Terminals;

/// The most commands that one client can have unanswered. Its further commands wait in the socket.
const MAX_UNANSWERED: usize = 1024;
/// The most memory for the queued commands of all clients.
const MAX_QUEUED_KIB: usize = 256 * 1024;
/// When the daemon stops, it waits this long for commands that are on their way, and again for its last writes.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

pub struct Server {
    terminals: Arc<Terminals>,
    /// A client that reads nothing for this long is dropped.
    stall_timeout: Duration,
    queued_kib: Arc<Semaphore>,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub fn new(terminals: Arc<Terminals>, stall_timeout: Duration) -> Self {
        let (closing, connections) = Default::default();
        Self {
            terminals,
            stall_timeout,
            queued_kib: Semaphore::new(MAX_QUEUED_KIB).into(),
            closing,
            connections,
        }
    }

    /// Never returns.
    pub async fn serve(&self, listener: &Listener) {
        let limiter = ConnectionLimiter::new(MAX_CONNECTIONS);
        loop {
            match listener.accept().await.and_then(|stream| Ok((SocketId::of_unix(&stream)?, stream))) {
                Ok((id, stream)) => {
                    let (permit, (input, output)) = (limiter.acquire().await, stream.into_split());
                    let output = StallGuard::new(output, id, self.stall_timeout, None);
                    let connection = self.connect(input, output, true, Arc::clone(&permit.activity));
                    self.connections.spawn(async move {
                        connection.await;
                        drop(permit);
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a terminal client: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Returns when the input has ended and its commands are finished, or when the output is closed.
    pub async fn serve_stdio(&self) {
        let _ = self.connections.spawn(self.connect(stdin(), stdout(), false, Arc::default())).await;
    }

    /// Tells the clients that the daemon is stopping.
    pub async fn close(&self) {
        self.connections.close();
        let _ = timeout(SHUTDOWN_GRACE, self.connections.wait()).await;
        self.closing.cancel();
        let _ = timeout(SHUTDOWN_GRACE, self.connections.wait()).await;
    }

    /// Starts a connection's reader, and returns its writer.
    fn connect<R: AsyncRead + Unpin + Send + 'static, W: AsyncWrite + Unpin + Send + 'static>(
        &self,
        input: R,
        output: W,
        is_socket: bool,
        activity: Arc<Activity>,
    ) -> impl Future<Output = ()> + use<R, W> {
        let connection = Arc::new(Connection::new(Arc::clone(&self.terminals), is_socket, activity));
        let (outbox, replies) = mpsc::channel(MAX_UNANSWERED);
        let weak_outbox = outbox.downgrade();
        // Each command holds a slot in the outbox until it is answered, and a `send` until its turn ends.
        let is_idle = move || weak_outbox.upgrade().is_some_and(|outbox| outbox.capacity() == MAX_UNANSWERED);
        // The writer is made first, so that no command can change the greeting or come ahead of the open questions.
        let writer = Writer::new(Arc::clone(&connection), output, self.closing.clone());
        // The reader is a task of its own, since the commands of a client that has gone must still be carried out.
        let reader =
            tokio::spawn(read_commands(Arc::clone(&connection), input, outbox, Arc::clone(&self.queued_kib)));
        async move { writer.run(replies, reader, connection.activity.evicted(is_idle)).await }
    }
}
