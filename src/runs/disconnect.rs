//! What becomes of a run whose client has left.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::run::Readers;
use super::{Run, Runs};
use crate::store::OnDisconnect;

impl Runs {
    pub(super) fn on_last_reader_left(self: &Arc<Self>, run: &Arc<Run>, readers: &Readers) {
        if self.is_closing() || run.state.borrow().progress.end.is_some() {
            return;
        }
        match run.head.on_disconnect {
            OnDisconnect::Cancel => return drop(self.spawn_cancel(run)),
            OnDisconnect::CancelUnlessReattached if !readers.awaits_client => {
                tokio::spawn(
                    Arc::clone(self).cancel_unless_reattached(Arc::clone(run), readers.ever_attached),
                );
            }
            OnDisconnect::CancelUnlessReattached | OnDisconnect::Continue => {}
        }
        self.unread.add(&run.head);
    }

    /// `attached` is how many readers the run has had so far.
    async fn cancel_unless_reattached(self: Arc<Self>, run: Arc<Run>, attached: u64) {
        let has_ended = run.ended_within(self.settings.reattach.get()).await;
        if !has_ended && !self.is_closing() && run.readers().ever_attached == attached {
            tracing::info!(run_id = run.head.id, "run abandoned: {}", run.head.id);
            // A late retry is to start afresh, and not to find it cancelled.
            self.unread.remove(&run.head.id);
            self.spawn_cancel(&run);
        }
    }

    fn is_closing(&self) -> bool {
        self.closing.load(Ordering::Relaxed)
    }
}
