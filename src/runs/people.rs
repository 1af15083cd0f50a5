//! What a person does to a run that is under way: responds to its interactions, and adds to its turn.

use std::sync::Arc;

use super::{Run, Runs};
use crate::model::{Input, Response};
use crate::store::{self, InteractionFilter, Record, StoredInteraction};

impl Runs {
    pub async fn interactions(&self, filter: InteractionFilter) -> store::Result<Vec<StoredInteraction>> {
        self.context.store.interactions(filter).await
    }

    pub async fn interaction(&self, run: &Run, id: &str) -> store::Result<Option<StoredInteraction>> {
        self.context.store.interaction(run.num, id.to_owned()).await
    }

    /// Only an interaction's first response counts. Returns the interaction, with the response that it has.
    pub async fn respond(
        &self,
        run: &Arc<Run>,
        id: &str,
        response: Response,
    ) -> store::Result<Option<StoredInteraction>> {
        let (store, woken, own_id) = (self.context.store.clone(), Arc::clone(run), id.to_owned());
        // A task, so that a response that was stored also takes effect if the caller is dropped.
        let stored = tokio::spawn(async move {
            store.respond(woken.num, own_id, response).await.inspect(|_| woken.wakeup.notify_one())
        });
        let stored = stored.await.map_err(|_| store::Error::Stopped)??;
        // Whoever reads the run next should not find it waiting for this.
        run.until(|it| it.state.end.is_some() || it.state.pending.iter().all(|pending| pending.id != id))
            .await;
        Ok(stored)
    }

    /// Offers more text to the run's turn. Returns whether the turn has taken it, now or when it was first sent.
    pub async fn steer(&self, run: &Run, input: Input) -> store::Result<bool> {
        let (store, id) = (&self.context.store, input.id.clone());
        // A run that has been parked since then has a new worker, which does not know the id.
        if store.has_input(run.num, id.clone()).await? {
            return Ok(true);
        }
        if run.offer_input(input) {
            run.until(|it| it.inputs.iter().all(|offered| offered.input.id != id)).await;
        }
        store.has_input(run.num, id).await
    }

    /// Empty once the run's result has expired.
    pub async fn record(&self, run: &Run) -> store::Result<Record> {
        if run.snapshot().result_expired() {
            Ok(Record::default())
        } else {
            self.context.store.record(run.num).await
        }
    }
}
