-- Whether the agent used one of its own tools, in this run or in an earlier one of the same turn.
ALTER TABLE runs ADD COLUMN has_acted INTEGER NOT NULL DEFAULT 0;
-- The tokens that a run which failed or was cancelled is known to have used.
ALTER TABLE runs ADD COLUMN spent TEXT;
-- The CLI's id for a prompt that the model never answered. The next turn removes it from the CLI's session.
ALTER TABLE sessions ADD COLUMN unanswered_prompt TEXT;

-- Each run's usage. A CLI may report any count, so the values are capped to keep their sums from overflowing.
DROP VIEW usage_of_runs;
CREATE VIEW usage_of_runs AS
SELECT num, date(ended_at / 1000, 'unixepoch') AS day, harness, coalesce(outcome ->> '$.failed.kind', status) AS kind,
       CAST(min(coalesce(used ->> 'input_tokens', 0), 1e10) AS INTEGER) AS input_tokens,
       CAST(min(coalesce(used ->> 'cached_tokens', 0), 1e10) AS INTEGER) AS cached_tokens,
       CAST(min(coalesce(used ->> 'output_tokens', 0), 1e10) AS INTEGER) AS output_tokens,
       max(0, min(coalesce(used ->> 'cost_usd', 0), 1e10)) AS cost_usd
FROM (SELECT num, ended_at, harness, outcome, status, coalesce(outcome -> '$.done.usage', spent) AS used FROM runs)
WHERE ended_at IS NOT NULL;
