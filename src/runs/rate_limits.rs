//! Remembers which harnesses are at their limit, so that an alias can skip them until the limit ends.

use tokio::sync::Mutex;

use crate::model::{Failure, FailureKind, ModelId, Outcome, Timestamp, now};
use crate::store::{self, RateLimit, Store};

/// A client can name any model, so the oldest limits are forgotten beyond this many.
const MAX_LIMITS: usize = 256;
/// A limit's end may be read from an error's text, so it is believed for only a week.
const MAX_SKIP_MS: Timestamp = 7 * 24 * 3600 * 1000;

pub struct RateLimits {
    store: Store,
    /// The newest is first. The lock is held while a change is stored.
    known: Mutex<Vec<RateLimit>>,
}

impl RateLimits {
    pub async fn load(store: Store) -> store::Result<Self> {
        Ok(Self { known: Mutex::new(store.rate_limits().await?), store })
    }

    /// Learns from a turn that was sent to this model. A limit counts only if the CLI said when it ends.
    pub(super) async fn record(&self, id: ModelId, outcome: &Outcome) {
        let resets_at = match outcome {
            Outcome::Done { .. } => None,
            Outcome::Failed(Failure { kind: FailureKind::RateLimited, retry_at: Some(at), .. }) => {
                Some((now() + MAX_SKIP_MS).min(*at))
            }
            Outcome::Failed(_) | Outcome::Cancelled => return,
        };
        let mut known = self.known.lock().await;
        let mut limits = Vec::from_iter(resets_at.map(|resets_at| RateLimit { id: id.clone(), resets_at }));
        let others = known.iter().filter(|limit| limit.id != id && limit.resets_at > now());
        limits.extend(others.take(MAX_LIMITS - 1).cloned());
        if limits != *known {
            known.clone_from(&limits);
            if let Err(error) = self.store.set_rate_limits(limits).await {
                tracing::warn!("cannot store a harness's limit, so a restart will forget it: {error}");
            }
        }
    }

    /// The failure that a turn on `target` can be expected to meet. `listed` are all the targets of its alias.
    pub(super) async fn check(&self, target: &ModelId, listed: &[ModelId]) -> Result<(), Failure> {
        let known = self.known.lock().await;
        let resets =
            known.iter().filter(|limit| covers(&limit.id, target, listed)).map(|limit| limit.resets_at);
        let Some(resets_at) = resets.max().filter(|at| *at > now()) else { return Ok(()) };
        let message = format!("{}: an earlier turn met its limit", target.backend);
        Err(Failure { retry_at: Some(resets_at), ..Failure::new(FailureKind::RateLimited, message) })
    }
}

/// A limit is taken to hold for its whole harness, with two exceptions. A CLI such as opencode has an account with each
/// provider. And whoever lists two models of one harness expects them to have separate limits.
fn covers(limited: &ModelId, target: &ModelId, listed: &[ModelId]) -> bool {
    let provider = |id: &ModelId| Some(id.model.as_ref()?.split_once(['/', '@'])?.0.to_owned());
    limited == target
        || limited.backend == target.backend
            && provider(limited) == provider(target)
            && !listed.contains(limited)
}

#[cfg(test)]
#[test]
fn a_limit_covers_its_harness_but_not_another_provider_or_a_model_listed_beside_it() {
    let id = |backend: &str, model: &str| ModelId { backend: backend.into(), model: Some(model.into()) };
    let (opus, sonnet) = (id("claude", "opus"), id("claude", "sonnet"));
    let both = [opus.clone(), sonnet.clone()];
    assert!(covers(&opus, &opus, &both) && covers(&opus, &sonnet, &both[1..]));
    assert!(!covers(&opus, &sonnet, &both) && !covers(&opus, &id("work", "opus"), &[]));
    for (harness, models) in [("pi", ["a/x", "a/y", "b/x"]), ("forge", ["a@x", "a@y", "b@x"])] {
        let [limited, same, other] = models.map(|model| id(harness, model));
        assert!(covers(&limited, &same, &[]) && !covers(&limited, &other, &[]), "{harness}");
    }
}
