//! `/metrics`. The counters are the store's, so a restart neither resets them nor loses a run between scrapes.

use std::io;
use std::sync::atomic::AtomicU64;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Metric, Registry};

use super::error::Result;
use super::status::take_stock;
use super::{Api, State};
use crate::executor::{self, Census, Verdict};
use crate::store::{Size, Totals};

type Labels = Vec<(&'static str, String)>;

struct Sheet(Registry);

struct Series<M>(Family<Labels, M>);

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics",
    responses((status = 200, content_type = "application/openmetrics-text")),
)]
pub async fn scrape(api: State) -> Result<Response> {
    let mut sheet = Sheet(Registry::with_prefix("cli_bridge"));
    sheet.add_totals(&api.sessions.store.lifetime_totals().await?);
    let help = "From a run's acceptance to its first event, since the daemon started";
    sheet.0.register("first_token_seconds", help, api.runs.first_token_seconds.clone());
    sheet.add_load(&api);
    sheet.add_stock(take_stock(&api).await?);
    sheet.add_harnesses(&api.readiness.last_verdicts());
    let mut text = String::new();
    encode(&mut text, &sheet.0).map_err(io::Error::other)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}

impl Sheet {
    fn add_totals(&mut self, totals: &[Totals]) {
        let runs = self.series::<Counter>("runs", "Runs that have ended");
        let tokens =
            self.series::<Counter>("tokens", "Tokens of the runs that have ended; input includes cached");
        let cost =
            self.series::<Counter<f64, AtomicU64>>("cost_dollars", "Their cost, as far as a CLI gives one");
        for it in totals {
            let harness = ("harness", it.harness.as_str());
            runs.at(&[harness, ("outcome", &it.outcome)]).inc_by(it.runs);
            cost.at(&[harness]).inc_by(it.cost_usd);
            for (kind, count) in
                [("input", it.input_tokens), ("cached", it.cached_tokens), ("output", it.output_tokens)]
            {
                tokens.at(&[harness, ("kind", kind)]).inc_by(count);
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
        for (name, pool) in &api.sessions.executor.pools {
            let (harness, pool) = (("harness", name.as_str()), pool.occupancy());
            slots.set(&[harness, ("state", "busy")], pool.busy);
            slots.set(&[harness, ("state", "free")], pool.size.saturating_sub(pool.busy));
            waiting.set(&[harness], pool.queued);
        }
        let alive = api.terminals.list().iter().filter(|terminal| terminal.is_alive()).count();
        self.gauge("terminals", "The socket's running terminals", alive);
    }

    fn add_stock(&mut self, (Census { busy, idle, spare }, size): (Census, Size)) {
        let workers = self.series::<Gauge>("workers", "Worker processes");
        for (state, count) in [("busy", busy), ("idle", idle), ("spare", spare)] {
            workers.set(&[("state", state)], count);
        }
        self.gauge("store_bytes", "The database with its log", size.bytes);
        self.gauge("store_free_bytes", "Room on its disk", size.free_bytes);
    }

    fn add_harnesses(&mut self, verdicts: &[Verdict]) {
        let ready = self.series::<Gauge>("harness_ready", "Whether the last probe or turn found it usable");
        for verdict in verdicts {
            ready.set(&[("harness", verdict.harness.name())], verdict.state == executor::State::Ready);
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
    /// No label is a client's text: a harness has a plain name.
    fn at(&self, labels: &[(&'static str, &str)]) -> M {
        self.0.get_or_create_owned(&labels.iter().map(|(name, value)| (*name, value.to_string())).collect())
    }
}

impl Series<Gauge> {
    fn set(&self, labels: &[(&'static str, &str)], value: impl TryInto<i64>) {
        self.at(labels).set(value.try_into().unwrap_or(i64::MAX));
    }
}
