-- Who answers, as JSON: "cli", "provider" or "sandbox". For the last two, `harness` is the upstream's name.
ALTER TABLE runs ADD COLUMN route TEXT NOT NULL DEFAULT '"cli"';
