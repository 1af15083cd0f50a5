//! `/metrics`, for Prometheus. The counters come from the database, so a restart neither resets them nor loses a run.

use std::io;
use std::sync::atomic::AtomicU64;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Metric, Registry};

use crate::http::api::{Api, Caller};
use crate::http::error::Result;
use crate::readiness::{self, Readiness};
use crate::store::UsageTotals;
use crate::worker::WorkerCounts;

type Labels = Vec<(&'static str, String)>;

struct Metrics(Registry);

struct Series<M>(Family<Labels, M>);

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "metrics",
    responses((status = 200, content_type = "application/openmetrics-text")),
)]
pub async fn scrape(Caller { api, .. }: Caller) -> Result<Response> {
    let mut metrics = Metrics(Registry::with_prefix("cli_bridge"));
    let totals = api.admin.lifetime_usage().await?;
    metrics.add_totals(&totals, "", |row| ("harness", &row.harness));
    metrics.add_totals(&totals, "key_", |row| ("key", &row.key_name));
    let help = "From a run's acceptance to its first event, since the daemon started";
    metrics.0.register("first_token_seconds", help, api.runs.first_token_seconds());
    metrics.add_load(&api);
    metrics.add_workers(api.admin.worker_counts().await?);
    let size = api.admin.store_size().await?;
    metrics.gauge("store_bytes", "The database with its log", size.bytes);
    metrics.gauge("store_free_bytes", "Room on its disk", size.free_bytes);
    metrics.add_harnesses(&api.readiness.cached());
    let mut text = String::new();
    encode(&mut text, &metrics.0).map_err(io::Error::other)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}

impl Metrics {
    /// Adds the totals up by the label that `group` gives each.
    fn add_totals(
        &mut self,
        totals: &[UsageTotals],
        prefix: &str,
        group: fn(&UsageTotals) -> (&'static str, &str),
    ) {
        let name = |name| format!("{prefix}{name}");
        let runs = self.series::<Counter>(&name("runs"), "Runs that have ended");
        let tokens = self
            .series::<Counter>(&name("tokens"), "Tokens of the runs that have ended; input includes cached");
        let cost = self.series::<Counter<f64, AtomicU64>>(
            &name("cost_dollars"),
            "Their cost, as far as a CLI gives one",
        );
        for row in totals {
            let group = group(row);
            runs.labelled(&[group, ("outcome", &row.outcome)]).inc_by(row.runs);
            cost.labelled(&[group]).inc_by(row.cost_usd);
            let counts =
                [("input", row.input_tokens), ("cached", row.cached_tokens), ("output", row.output_tokens)];
            for (kind, count) in counts {
                tokens.labelled(&[group, ("kind", kind)]).inc_by(count);
            }
        }
    }

    fn add_load(&mut self, api: &Api) {
        let active = self.series::<Gauge>("active_runs", "Runs under way");
        let queued = self.series::<Gauge>("queued_runs", "Requests and runs that wait for a place");
        for (route, load) in [("cli", api.runs.load()), ("upstream", api.runs.upstream_load())] {
            active.set(&[("route", route)], load.active);
            queued.set(&[("route", route)], load.queued);
        }
        let slots = self.series::<Gauge>("pool_slots", "The slots of each pool");
        let waiting = self.series::<Gauge>("pool_queued_runs", "Requests that wait for a slot");
        for (name, pool) in api.runs.pools() {
            let harness = ("harness", name);
            slots.set(&[harness, ("state", "busy")], pool.busy);
            slots.set(&[harness, ("state", "free")], pool.size.saturating_sub(pool.busy));
            waiting.set(&[harness], pool.queued);
        }
        let alive = api.terminals.list().iter().filter(|terminal| terminal.is_alive()).count();
        self.gauge("terminals", "The socket's running terminals", alive);
    }

    fn add_workers(&mut self, WorkerCounts { busy, idle, spare }: WorkerCounts) {
        let workers = self.series::<Gauge>("workers", "Worker processes");
        for (state, count) in [("busy", busy), ("idle", idle), ("spare", spare)] {
            workers.set(&[("state", state)], count);
        }
    }

    fn add_harnesses(&mut self, harnesses: &[Readiness]) {
        let ready = self.series::<Gauge>("harness_ready", "Whether the last probe or turn found it usable");
        for readiness in harnesses {
            ready.set(&[("harness", readiness.harness.name())], readiness.state == readiness::State::Ready);
        }
    }

    fn series<M: Default>(&mut self, name: &str, help: &str) -> Series<M>
    where
        Family<Labels, M>: Metric,
    {
        let family = Family::<Labels, M>::default();
        self.0.register(name, help, family.clone());
        Series(family)
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        self.0.register(name, help, ConstGauge::new(value.try_into().unwrap_or(i64::MAX)));
    }
}

impl<M: Clone> Series<M> {
    /// Label values need no escaping: none comes from a client, and harnesses and keys have plain names.
    fn labelled(&self, labels: &[(&'static str, &str)]) -> M {
        self.0.get_or_create_owned(&labels.iter().map(|(name, value)| (*name, value.to_string())).collect())
    }
}

impl Series<Gauge> {
    fn set(&self, labels: &[(&'static str, &str)], value: impl TryInto<i64>) {
        self.labelled(labels).set(value.try_into().unwrap_or(i64::MAX));
    }
}
