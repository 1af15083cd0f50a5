-- What a session's requests have said about the CLI's own tools, and whether its last turn was a plain chat.
ALTER TABLE sessions ADD COLUMN access TEXT NOT NULL DEFAULT '{}';
ALTER TABLE sessions ADD COLUMN is_plain_chat INTEGER NOT NULL DEFAULT 0;
-- The access, cwd and profile of the session's last accepted turn, if it was queued. They apply even if it never runs.
ALTER TABLE sessions ADD COLUMN queued_options TEXT;

-- A response's access, cwd and profile, which later responses inherit. Stored as a list of one item.
ALTER TABLE responses ADD COLUMN options BLOB REFERENCES response_items (key);
CREATE INDEX responses_by_options ON responses (options);

-- These decide whether matching text is enough to continue an implicit session.
ALTER TABLE sessions ADD COLUMN holds_more INTEGER NOT NULL DEFAULT 0;  -- it has context that its client lacks, such as tool output
ALTER TABLE sessions ADD COLUMN has_called INTEGER NOT NULL DEFAULT 0;  -- it called a function, whose id only its client knows
ALTER TABLE sessions ADD COLUMN instructions TEXT;                      -- a hash of the instructions that its model still sees
-- Nothing was recorded for existing sessions, so any of them may have context that its client lacks.
UPDATE sessions SET holds_more = 1, has_called = EXISTS (
    SELECT 1 FROM runs WHERE implicit_session = sessions.name AND outcome ->> '$.done.finish' = 'calls'
) WHERE is_implicit;

-- runs.cancel_on_disconnect can also be 2: cancel the run unless a reader attaches in time.
ALTER TABLE runs ADD COLUMN mode TEXT;  -- the request's, or else the conversation's

-- An unfinished run keeps the tools that it was accepted with.
UPDATE requests SET request = json_set(json_remove(request, '$.permission_limit'), '$.access', json(
    CASE request ->> '$.permission_limit'
        WHEN 'none' THEN '{"implies_model":true}'
        WHEN 'read-only' THEN '{"implies_agent":true,"mode":"hosted-safe"}'
        ELSE '{"implies_agent":true}'
    END
));
