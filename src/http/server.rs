//! Accepts connections, and bounds what each can hold.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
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

use crate::net::{Activity, Ends, Output, Peer, Peers, Place, Room};

/// Half of the usual limit on open files. If all of them are busy, further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
/// A reply whose rest is no larger is left to the kernel to deliver, if its connection must make room.
const MAX_ABANDONED_BYTES: u64 = 64 << 10;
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
    peers: Arc<Peers>,
    /// A client that sends or reads nothing for this long is dropped.
    stalled: Duration,
    room: Room,
    closing: CancellationToken,
    connections: TaskTracker,
}

struct Connection {
    stream: Either<TcpStream, UnixStream>,
    ends: Ends,
    peer: Peer,
}

impl Listener {
    pub fn tcp_address(&self) -> Option<SocketAddr> {
        if let Self::Tcp(listener) = self { listener.local_addr().ok() } else { None }
    }

    /// `None` for a client that has already reset its connection.
    async fn accept(&self, peers: &Peers) -> io::Result<Option<Connection>> {
        let (ends, peer, stream) = match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                // A token should not wait for the one before it to be acknowledged.
                let _ = stream.set_nodelay(true);
                (Ends::of_tcp(&stream), peers.of_tcp(&stream), Either::Left(stream))
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                (Ends::of_unix(&stream), peers.of_unix(&stream), Either::Right(stream))
            }
        };
        Ok(ends.ok().map(|ends| Connection { stream, ends, peer }))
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
    pub fn new(router: Router, peers: Arc<Peers>, stalled: Duration) -> Self {
        let room = Room::new(MAX_CONNECTIONS);
        Self {
            router,
            peers,
            stalled,
            room,
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
        }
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
        loop {
            match listener.accept(&self.peers).await {
                Ok(Some(connection)) => {
                    let (place, router) = (self.room.enter().await, self.router.clone());
                    self.connections.spawn(occupy(
                        place,
                        connection,
                        router,
                        self.stalled,
                        self.closing.clone(),
                    ));
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

async fn occupy(
    place: Place,
    connection: Connection,
    router: Router,
    stalled: Duration,
    closing: CancellationToken,
) {
    let ends = connection.ends;
    tokio::select! {
        // A request that has arrived is taken up before the connection is found idle.
        biased;
        () = converse(connection, &place.activity, router, stalled, closing) => {}
        () = place.activity.evicted(|| ends.unsent() <= MAX_ABANDONED_BYTES) => {}
    }
}

async fn converse(
    Connection { stream, ends, peer }: Connection,
    activity: &Arc<Activity>,
    router: Router,
    stalled: Duration,
    closing: CancellationToken,
) {
    let mut stream = Output::new(stream, ends, stalled, Some(Arc::clone(activity)));
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(Arc::clone(activity));
        let (under_way, response) = (activity.begin(), router.call(request));
        // The request is under way until its reply's body is dropped. Unlike `map_frame`, this keeps its length.
        let hold = move |error| {
            let _ = &under_way;
            error
        };
        async move { response.await.map(|response| response.map(|body| body.map_err(hold))) }
    });
    let served = {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(stalled);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            served = connection.as_mut() => served,
            _ = async { tokio::join!(sleep(FIRST_REQUEST_TIME), closing.cancelled()) } => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    let finish = async {
        match served {
            // Closing on an unread body resets the connection, and the client would never see its refusal.
            Ok(()) => _ = timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await,
            // No further request came, perhaps because the client is still reading the last reply.
            Err(error) if error.is_timeout() => {}
            Err(error) => return tracing::debug!("a connection broke: {error}"),
        }
        stream.drain().await;
    };
    closing.run_until_cancelled(finish).await;
}
