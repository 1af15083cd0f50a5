-- One row. Its id labels this bridge's containers, so that no other's are ever touched.
CREATE TABLE bridge (id TEXT NOT NULL) STRICT;
INSERT INTO bridge VALUES (lower(hex(randomblob(12))));

-- The slot of its harness's pool, if that has one.
ALTER TABLE sessions ADD COLUMN slot INTEGER;
ALTER TABLE runs ADD COLUMN slot INTEGER;
