//! Accepts connections, and bounds what each can hold.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

/// Half of the usual limit on open files. Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
const LINGER_TIME: Duration = Duration::from_secs(5);

/// Never returns. A client that sends or reads nothing for `stalled` is dropped.
pub async fn serve(listener: TcpListener, router: Router, stalled: Duration) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&room).acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                let router = router.clone();
                tokio::spawn(async move {
                    converse(stream, router, stalled).await;
                    drop(place);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(stream: TcpStream, router: Router, stalled: Duration) {
    // A token should not wait for the one before it to be acknowledged.
    let _ = stream.set_nodelay(true);
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(stalled));
    let mut stream = pin!(stream);
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(stalled)
        .serve_connection(TokioIo::new(stream.as_mut()), TowerToHyperService::new(router))
        .await;
    match served {
        // Closing on an unread body resets the connection, and the client would never see its refusal.
        Ok(()) => drop(timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await),
        Err(error) => tracing::debug!(%error, "a connection broke"),
    }
}
