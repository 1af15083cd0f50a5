-- The targets of the settings. Their addresses and secrets are never stored.
CREATE TABLE notification_targets (
    name         TEXT PRIMARY KEY,
    subscription TEXT NOT NULL,
    last_error   TEXT,                      -- cleared by a delivery
    dropped      INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- Notifications that are still to be delivered, a row for each target.
CREATE TABLE outbox (
    num          INTEGER PRIMARY KEY AUTOINCREMENT,
    target       TEXT NOT NULL REFERENCES notification_targets ON DELETE CASCADE,
    run          INTEGER REFERENCES runs ON DELETE SET NULL,
    notification TEXT NOT NULL,
    text         TEXT,                      -- what a model or a CLI wrote
    created_at   INTEGER NOT NULL,          -- in steady time, as is due_at
    due_at       INTEGER NOT NULL,
    attempts     INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX outbox_by_target ON outbox (target);
CREATE INDEX outbox_by_due_time ON outbox (target, due_at);
CREATE INDEX outbox_by_run ON outbox (run);

-- A deleted run's notifications are still delivered, but its text goes with it.
CREATE TRIGGER outbox_forgets_text AFTER UPDATE OF run ON outbox BEGIN
    UPDATE outbox SET text = NULL WHERE num = new.num;
END;
