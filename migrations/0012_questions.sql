-- The dialog that waits, and what is needed to tell a late answer from one to that dialog.
ALTER TABLE terminals ADD COLUMN questions TEXT NOT NULL DEFAULT '{}';

-- A dialog that is open during the upgrade was told with no id.
UPDATE terminals SET questions = '{"waiting":{"id":"first"},"is_unanswered":true,"count":1}' WHERE state = '"dialog"';
