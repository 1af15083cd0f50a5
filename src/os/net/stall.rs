//! A stream whose writes fail once its peer has stopped reading.
//!
//! A blocked write does not prove that. The kernel wakes a writer only when much of its buffer has drained, which takes
//! a slow reader minutes. So the kernel is asked how far the peer has read.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::limiter::BusyGuard;
use super::{Activity, SocketId};

/// A proxy or a buffering client reads a lot at once, and then nothing while it processes that. So for every
/// `BYTES_PER_STALL` that the peer has read, it may pause for one more timeout, up to `MAX_STALLS` timeouts.
const BYTES_PER_STALL: u64 = 32 << 10;
const MAX_STALLS: u64 = 9;
const DRAIN_CHECK_PERIOD: Duration = Duration::from_secs(1);

pub struct StallGuard<S> {
    stream: S,
    id: SocketId,
    stalled: Duration,
    written: u64,
    /// How many of the written bytes the peer had read at the last check.
    read: u64,
    next_check: Pin<Box<Sleep>>,
    is_waiting: bool,
    activity: Option<Arc<Activity>>,
    busy: Option<BusyGuard>,
}

impl<S> StallGuard<S> {
    /// While a write is blocked, `activity` counts as busy.
    pub fn new(stream: S, id: SocketId, stalled: Duration, activity: Option<Arc<Activity>>) -> Self {
        let next_check = Box::pin(sleep(Duration::ZERO));
        Self { stream, id, stalled, written: 0, read: 0, next_check, is_waiting: false, activity, busy: None }
    }

    /// Waits until the peer has received everything, or has stalled. Call it before closing, because the kernel gives
    /// up on a slow reader after a close.
    pub async fn drain(&mut self) {
        while self.written > BYTES_PER_STALL && self.id.unsent() > 0 {
            if timeout(DRAIN_CHECK_PERIOD, poll_fn(|context| self.poll_stalled(context))).await.is_ok() {
                return;
            }
        }
    }

    fn poll_stalled(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !self.is_waiting {
            self.is_waiting = true;
            self.busy = self.activity.as_ref().map(Activity::begin);
            let deadline = self.next_check.deadline().max(Instant::now() + self.stalled);
            self.next_check.as_mut().reset(deadline);
        }
        loop {
            ready!(self.next_check.as_mut().poll(context));
            let read = self.written.saturating_sub(self.id.unread());
            if read <= self.read {
                return Poll::Ready(());
            }
            let stalls = ((read - self.read) / BYTES_PER_STALL).clamp(1, MAX_STALLS) as u32;
            self.read = read;
            self.next_check.as_mut().reset(Instant::now() + self.stalled * stalls);
        }
    }

    fn after_write(
        &mut self,
        context: &mut Context<'_>,
        write: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let Poll::Ready(count) = write? else {
            return self.poll_stalled(context).map(|()| Err(io::ErrorKind::TimedOut.into()));
        };
        self.written += count as u64;
        (self.is_waiting, self.busy) = (false, None);
        Poll::Ready(Ok(count))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for StallGuard<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.after_write(context, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.after_write(context, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for StallGuard<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}
