ALTER TABLE sessions ADD COLUMN profile TEXT;  -- the last agent profile given, whole
