//! Accepts connections, and bounds what each can hold.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::join_all;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Half of the usual limit on open files. Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
const LINGER_TIME: Duration = Duration::from_secs(5);
/// When the daemon stops: for a client that has just connected to send its request, and for short requests
/// to be answered. The rest are cut, and their runs go on.
const FIRST_REQUEST_TIME: Duration = Duration::from_millis(500);
const FAREWELL_TIME: Duration = Duration::from_millis(1500);

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Server {
    router: Router,
    /// A client that sends or reads nothing for this long is dropped.
    stalled: Duration,
    room: Arc<Semaphore>,
    closing: CancellationToken,
    connections: TaskTracker,
}

type Stream = Either<TcpStream, UnixStream>;

impl Listener {
    pub fn tcp_address(&self) -> Option<SocketAddr> {
        if let Self::Tcp(listener) = self { listener.local_addr().ok() } else { None }
    }

    async fn accept(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                // A token should not wait for the one before it to be acknowledged.
                let _ = stream.set_nodelay(true);
                Ok(Either::Left(stream))
            }
            Self::Unix(listener) => Ok(Either::Right(listener.accept().await?.0)),
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = match self {
            Self::Tcp(listener) => listener.local_addr().map(|address| format!("http://{address}")),
            Self::Unix(listener) => listener
                .local_addr()
                .map(|it| it.as_pathname().unwrap_or(Path::new("a socket")).display().to_string()),
        };
        f.write_str(&address.unwrap_or_default())
    }
}

impl Server {
    pub fn new(router: Router, stalled: Duration) -> Self {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Self { router, stalled, room, closing: CancellationToken::new(), connections: TaskTracker::new() }
    }

    /// Never returns.
    pub async fn serve(&self, listeners: &[Listener]) {
        join_all(listeners.iter().map(|listener| self.accept_from(listener))).await;
    }

    /// Requests that have been taken go on during `work`, and for a moment after.
    pub async fn close(&self, work: impl Future<Output = ()>) {
        self.closing.cancel();
        self.connections.close();
        work.await;
        let _ = timeout(FAREWELL_TIME, self.connections.wait()).await;
    }

    async fn accept_from(&self, listener: &Listener) {
        while let Ok(place) = Arc::clone(&self.room).acquire_owned().await {
            match listener.accept().await {
                Ok(stream) => {
                    let conversation =
                        converse(stream, self.router.clone(), self.stalled, self.closing.clone());
                    self.connections.spawn(async move {
                        conversation.await;
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

async fn converse(stream: Stream, router: Router, stalled: Duration, closing: CancellationToken) {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(stalled));
    let mut stream = pin!(stream);
    let served = {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(stalled);
        let mut connection =
            pin!(builder.serve_connection(TokioIo::new(stream.as_mut()), TowerToHyperService::new(router)));
        tokio::select! {
            served = connection.as_mut() => served,
            _ = async { tokio::join!(sleep(FIRST_REQUEST_TIME), closing.cancelled()) } => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    match served {
        // Closing on an unread body resets the connection, and the client would never see its refusal.
        Ok(()) => {
            let linger =
                timeout(LINGER_TIME, async { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
            closing.run_until_cancelled(linger).await;
        }
        Err(error) => tracing::debug!("a connection broke: {error}"),
    }
}
