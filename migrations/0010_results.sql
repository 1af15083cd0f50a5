-- A run's answer outlasts its events. `output_swept` means that the events have been compacted into the answer.
ALTER TABLE runs ADD COLUMN is_stored INTEGER NOT NULL DEFAULT 1;  -- 0 if its request said `store: false`
ALTER TABLE runs ADD COLUMN result_expires_at INTEGER;
ALTER TABLE runs ADD COLUMN result_swept INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET result_expires_at = replay_expires_at, result_swept = output_swept;
CREATE INDEX runs_by_result_expiry ON runs (result_expires_at) WHERE NOT result_swept;

-- A run names its implicit session only while it needs that session. The sweep deletes sessions that no run names.
DROP TRIGGER implicit_session_expires;
DROP TRIGGER implicit_session_is_orphaned;
UPDATE runs SET implicit_session = NULL WHERE output_swept;

-- The messages and system texts of responses, as linked lists. Lists with a common prefix share its rows.
CREATE TABLE response_items (
    key      BLOB NOT NULL UNIQUE,  -- a hash of `previous` and `item`
    previous BLOB REFERENCES response_items (key),
    item     TEXT NOT NULL
) STRICT;
CREATE INDEX response_items_by_previous ON response_items (previous);

-- SQL has no hash function, so the rows that are carried over get other keys, and are not shared.
INSERT INTO response_items
SELECT CAST(run || '.' || key AS BLOB), iif(key > 0, CAST(run || '.' || (key - 1) AS BLOB), NULL), value
FROM responses, json_each(input, '$.messages') ORDER BY run, key;
INSERT INTO response_items
SELECT CAST(run || '.system' AS BLOB), NULL, input -> '$.system' FROM responses WHERE input ->> '$.system' NOT NULL;

-- The keys of the last items of a response's two lists.
ALTER TABLE responses ADD COLUMN system BLOB REFERENCES response_items (key);
ALTER TABLE responses ADD COLUMN messages BLOB REFERENCES response_items (key);
UPDATE responses SET
    system = (SELECT key FROM response_items WHERE key = CAST(run || '.system' AS BLOB)),
    messages = (SELECT key FROM response_items
                WHERE key = CAST(run || '.' || (json_array_length(input, '$.messages') - 1) AS BLOB));
ALTER TABLE responses DROP COLUMN input;
CREATE INDEX responses_by_system ON responses (system);
CREATE INDEX responses_by_messages ON responses (messages);
