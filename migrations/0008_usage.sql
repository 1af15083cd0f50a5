-- The runs that ended on each day, which outlive the runs themselves. Only those that succeeded have tokens.
CREATE TABLE usage (
    day           TEXT NOT NULL,  -- in UTC, as 2026-12-31
    harness       TEXT NOT NULL,
    outcome       TEXT NOT NULL,  -- "done", "cancelled", or the kind of failure
    runs          INTEGER NOT NULL,
    input_tokens  INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost_usd      REAL NOT NULL,
    PRIMARY KEY (day, harness, outcome)
) STRICT, WITHOUT ROWID;

-- Each run's share. A CLI may claim any count, so they are capped where no sum can overflow.
CREATE VIEW usage_of_runs AS
SELECT num, date(ended_at / 1000, 'unixepoch') AS day, harness, coalesce(outcome ->> '$.failed.kind', status) AS kind,
       CAST(min(coalesce(outcome ->> '$.done.usage.input_tokens', 0), 1e10) AS INTEGER) AS input_tokens,
       CAST(min(coalesce(outcome ->> '$.done.usage.cached_tokens', 0), 1e10) AS INTEGER) AS cached_tokens,
       CAST(min(coalesce(outcome ->> '$.done.usage.output_tokens', 0), 1e10) AS INTEGER) AS output_tokens,
       max(0, min(coalesce(outcome ->> '$.done.usage.cost_usd', 0), 1e10)) AS cost_usd
FROM runs WHERE ended_at IS NOT NULL;

INSERT INTO usage
SELECT day, harness, kind, count(*), sum(input_tokens), sum(cached_tokens), sum(output_tokens), sum(cost_usd)
FROM usage_of_runs GROUP BY day, harness, kind;
