-- The open dialog, and what is needed to tell an answer to it from a late answer to an earlier one.
ALTER TABLE terminals ADD COLUMN questions TEXT NOT NULL DEFAULT '{}';

-- A dialog that is open during the upgrade was sent to clients without an id.
UPDATE terminals SET questions = '{"waiting":{"id":"first"},"is_unanswered":true,"count":1}' WHERE state = '"dialog"';
