//! Accepts HTTP connections, limits their number, and drops the ones that stall.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Request;
use axum::http::header::CONNECTION;
use axum::response::IntoResponse;
use axum::{Extension, Router};
use futures_util::future::join_all;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::error::ApiError;
use super::loop_guard::LIKELY_CAUSE;
use crate::os::net::{Activity, ConnectionLimiter, ConnectionPermit, Peer, Peers, SocketId, StallGuard};

/// Half of the usual limit on open files. If all connections are busy, further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
/// A connection can be closed for a new one if no more than this is unsent. The kernel still delivers those bytes.
const MAX_ABANDONED_BYTES: u64 = 64 << 10;
/// How long to read and discard the rest of a request before closing its connection.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
/// At shutdown, how long a client that has just connected has to send its request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);
/// At shutdown, how long requests have to finish. Longer ones are cut off, and their runs go on.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(1500);

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Server {
    router: Router,
    peers: Arc<Peers>,
    /// A client that sends or reads nothing for this long is dropped.
    stall_timeout: Duration,
    limiter: ConnectionLimiter,
    closing: CancellationToken,
    connections: TaskTracker,
}

struct Connection {
    stream: Either<TcpStream, UnixStream>,
    socket: SocketId,
    peer: Peer,
}

impl Listener {
    pub fn tcp_address(&self) -> Option<SocketAddr> {
        if let Self::Tcp(listener) = self { listener.local_addr().ok() } else { None }
    }

    pub fn path(&self) -> Option<PathBuf> {
        let Self::Unix(listener) = self else { return None };
        listener.local_addr().ok()?.as_pathname().map(PathBuf::from)
    }

    /// `None` for a client that has already reset its connection.
    async fn accept(&self, peers: &Peers) -> io::Result<Option<Connection>> {
        let (socket, peer, stream) = match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                // A token should not wait for the one before it to be acknowledged.
                let _ = stream.set_nodelay(true);
                (SocketId::of_tcp(&stream), peers.of_tcp(&stream), Either::Left(stream))
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                (SocketId::of_unix(&stream), peers.of_unix(&stream), Either::Right(stream))
            }
        };
        Ok(socket.ok().map(|socket| Connection { stream, socket, peer }))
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
    pub fn new(router: Router, peers: Arc<Peers>, stall_timeout: Duration) -> Self {
        let limiter = ConnectionLimiter::new(MAX_CONNECTIONS);
        let (closing, connections) = (CancellationToken::new(), TaskTracker::new());
        Self { router, peers, stall_timeout, limiter, closing, connections }
    }

    /// Accepts connections until the future is dropped.
    pub async fn serve(&self, listeners: &[Listener]) {
        join_all(listeners.iter().map(|listener| self.accept_from(listener))).await;
    }

    /// Takes no further requests. Those in progress go on until `work` is done, and for a moment after.
    pub async fn close(&self, work: impl Future<Output = ()>) {
        self.closing.cancel();
        self.connections.close();
        work.await;
        let _ = timeout(SHUTDOWN_GRACE, self.connections.wait()).await;
    }

    async fn accept_from(&self, listener: &Listener) {
        loop {
            match listener.accept(&self.peers).await {
                Ok(Some(connection)) => self.spawn(connection, self.limiter.acquire().await),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Serves the connection until it ends, or is evicted to make room for another.
    fn spawn(&self, connection: Connection, permit: ConnectionPermit) {
        let (router, stall_timeout, closing) =
            (self.router.clone(), self.stall_timeout, self.closing.clone());
        let (socket, peers) = (connection.socket, Arc::clone(&self.peers));
        self.connections.spawn(async move {
            // Moves the whole permit into the task, and not only the field that is used below.
            let permit = permit;
            let is_jailed = is_from_a_jail(socket, connection.peer, peers).await;
            let router = if is_jailed { Router::new().fallback(refuse_jail) } else { router };
            tokio::select! {
                // A request that has arrived is started before the connection can be found idle.
                biased;
                () = serve_connection(connection, &permit.activity, router, stall_timeout, closing) => {}
                () = permit.activity.evicted(|| socket.unsent() <= MAX_ABANDONED_BYTES) => {}
            }
        });
    }
}

/// The only reply that a jail gets, whatever it asks for and whatever token it has.
async fn refuse_jail(Extension(activity): Extension<Arc<Activity>>) -> impl IntoResponse {
    const WHY: &str = "refused a call that may come from a jailed agent; see docs/jail.md";
    tracing::warn!("{WHY}");
    activity.make_evictable();
    ([(CONNECTION, "close")], ApiError::forbidden(format!("{WHY}. {LIKELY_CAUSE}")))
}

/// A jail has the daemon's uid, and none of its Unix sockets.
async fn is_from_a_jail(socket: SocketId, peer: Peer, peers: Arc<Peers>) -> bool {
    matches!(socket, SocketId::Tcp { .. })
        && peer == Peer::Account(rustix::process::geteuid().as_raw())
        && tokio::task::spawn_blocking(move || peers.may_be_jailed(socket)).await.unwrap_or(true)
}

async fn serve_connection(
    Connection { stream, socket, peer }: Connection,
    activity: &Arc<Activity>,
    router: Router,
    stall_timeout: Duration,
    closing: CancellationToken,
) {
    let mut stream = StallGuard::new(stream, socket, stall_timeout, Some(Arc::clone(activity)));
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(socket);
        request.extensions_mut().insert(Arc::clone(activity));
        let (in_progress, response) = (activity.begin(), router.call(request));
        // The request is in progress until the reply's body is dropped. Unlike `map_frame`, `map_err` keeps its length.
        let hold = move |error| {
            let _ = &in_progress;
            error
        };
        async move { response.await.map(|response| response.map(|body| body.map_err(hold))) }
    });
    let served = {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(stall_timeout);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            served = connection.as_mut() => served,
            _ = async { tokio::join!(sleep(FIRST_REQUEST_GRACE), closing.cancelled()) } => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    let finish = async {
        match served {
            // Closing on an unread body resets the connection, and the client would never see its refusal.
            Ok(()) => _ = timeout(LINGER_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await,
            // No further request came, perhaps because the client is still reading the last reply.
            Err(error) if error.is_timeout() => {}
            Err(error) => return tracing::debug!("a connection broke: {error}"),
        }
        stream.drain().await;
    };
    closing.run_until_cancelled(finish).await;
}
