-- What a session's requests have said of the CLI's own tools, and whether its last turn was a plain chat.
ALTER TABLE sessions ADD COLUMN access TEXT NOT NULL DEFAULT '{}';
ALTER TABLE sessions ADD COLUMN is_plain_chat INTEGER NOT NULL DEFAULT 0;
-- The access, cwd and profile of its last accepted turn, if that had to wait. They hold even if it never runs.
ALTER TABLE sessions ADD COLUMN queued_options TEXT;

-- The same three, for the responses that follow this one. It is a list of one item.
ALTER TABLE responses ADD COLUMN options BLOB REFERENCES response_items (key);
CREATE INDEX responses_by_options ON responses (options);

-- These decide whether matching text is enough to continue an implicit session.
ALTER TABLE sessions ADD COLUMN holds_more INTEGER NOT NULL DEFAULT 0;  -- than its client has, such as a tool's output
ALTER TABLE sessions ADD COLUMN has_called INTEGER NOT NULL DEFAULT 0;  -- a function, by an id that only its client knows
ALTER TABLE sessions ADD COLUMN instructions TEXT;                      -- the hash of those that it cannot forget
-- Nothing was recorded of the sessions so far, so any of them may hold more.
UPDATE sessions SET holds_more = 1, has_called = EXISTS (
    SELECT 1 FROM runs WHERE implicit_session = sessions.name AND outcome ->> '$.done.finish' = 'calls'
) WHERE is_implicit;

-- runs.cancel_on_disconnect can now be 2 as well: cancel it if nobody attaches in time.
ALTER TABLE runs ADD COLUMN mode TEXT;  -- its own, or else its conversation's

-- An unfinished run keeps the tools that it was accepted with.
UPDATE requests SET request = json_set(json_remove(request, '$.permission_limit'), '$.access', json(
    CASE request ->> '$.permission_limit'
        WHEN 'none' THEN '{"implies_model":true}'
        WHEN 'read-only' THEN '{"implies_agent":true,"mode":"hosted-safe"}'
        ELSE '{"implies_agent":true}'
    END
));
