//! Totals of the runs that have ended.

use rusqlite::{Connection, Row};

use super::{Result, RunNum, Store};
use crate::turn::Timestamp;

pub struct Totals {
    /// In UTC, as `2026-12-31`.
    pub day: String,
    pub harness: String,
    /// `done`, `cancelled`, or the kind of failure.
    pub outcome: String,
    pub runs: u64,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
}

impl Store {
    /// From the day of `since` on, oldest first.
    pub async fn daily_totals(&self, since: Timestamp) -> Result<Vec<Totals>> {
        let sql =
            "SELECT * FROM usage WHERE day >= date(? / 1000, 'unixepoch') ORDER BY day, harness, outcome";
        self.read(move |connection| connection.prepare_cached(sql)?.query_map([since], totals)?.collect())
            .await
    }

    /// Each has the last `day` that added to it.
    pub async fn lifetime_totals(&self) -> Result<Vec<Totals>> {
        let sql = "SELECT max(day), harness, outcome, sum(runs), sum(input_tokens), sum(cached_tokens), sum(output_tokens), sum(cost_usd)
                   FROM usage GROUP BY harness, outcome";
        self.read(move |connection| connection.prepare_cached(sql)?.query_map([], totals)?.collect()).await
    }
}

/// Call once for each run, when its end has been recorded.
pub(super) fn count(connection: &Connection, run: RunNum) -> rusqlite::Result<()> {
    connection
        .prepare_cached(
            "INSERT INTO usage
             SELECT day, harness, kind, 1, input_tokens, cached_tokens, output_tokens, cost_usd FROM usage_of_runs WHERE num = ?
             ON CONFLICT DO UPDATE
             SET runs = runs + 1, input_tokens = input_tokens + excluded.input_tokens,
                 cached_tokens = cached_tokens + excluded.cached_tokens,
                 output_tokens = output_tokens + excluded.output_tokens, cost_usd = cost_usd + excluded.cost_usd",
        )?
        .execute([run])
        .map(drop)
}

fn totals(row: &Row<'_>) -> rusqlite::Result<Totals> {
    let (day, harness, outcome, runs, input_tokens, cached_tokens, output_tokens, cost_usd) =
        row.try_into()?;
    Ok(Totals { day, harness, outcome, runs, input_tokens, cached_tokens, output_tokens, cost_usd })
}
