-- The hub's database, format 1. Times are seconds since 1970. `received_s` is by the hub's own clock.
-- Pictures and samples' bytes have tables of their own, so that a search does not read them.

CREATE TABLE peers (role TEXT NOT NULL, id TEXT NOT NULL, peer BLOB NOT NULL, PRIMARY KEY (role, id));

CREATE TABLE alerts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    gateway TEXT NOT NULL, pipeline TEXT NOT NULL, id TEXT NOT NULL,
    source TEXT NOT NULL, label TEXT NOT NULL, confidence REAL, decided_by TEXT, late INTEGER NOT NULL,
    at_s REAL NOT NULL, lasted_s REAL, received_s REAL NOT NULL, size_bytes INTEGER NOT NULL,
    UNIQUE (gateway, pipeline, id)
);
CREATE INDEX alerts_by_time ON alerts (at_s);
CREATE INDEX alerts_by_gateway ON alerts (gateway, at_s);
CREATE INDEX alerts_by_source ON alerts (source, at_s);
CREATE INDEX alerts_by_label ON alerts (label, at_s);
CREATE INDEX alerts_by_age ON alerts (received_s);
CREATE TABLE pictures (alert INTEGER PRIMARY KEY REFERENCES alerts ON DELETE CASCADE, jpeg BLOB NOT NULL);

-- Gateways' earlier statuses, for trial reports.
CREATE TABLE history (
    number INTEGER PRIMARY KEY,
    gateway TEXT NOT NULL, status BLOB NOT NULL, received_s REAL NOT NULL, size_bytes INTEGER NOT NULL
);
CREATE INDEX history_by_gateway ON history (gateway);
CREATE INDEX history_by_age ON history (received_s);

CREATE TABLE models (model TEXT PRIMARY KEY, description BLOB NOT NULL);

-- `label` is a person's. The other two labels are models'.
CREATE TABLE samples (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    gateway TEXT NOT NULL, key BLOB NOT NULL, step INTEGER NOT NULL, model TEXT NOT NULL REFERENCES models,
    local_label TEXT, local_confidence REAL, cloud_label TEXT NOT NULL, cloud_confidence REAL NOT NULL,
    familiar INTEGER NOT NULL, audit INTEGER NOT NULL, label TEXT, labelled_s REAL,
    received_s REAL NOT NULL, sent_bytes INTEGER NOT NULL, size_bytes INTEGER NOT NULL,
    UNIQUE (gateway, key)
);
CREATE INDEX samples_to_review ON samples (familiar, cloud_confidence, local_confidence, gateway) WHERE label IS NULL;
CREATE INDEX samples_reviewed ON samples (labelled_s) WHERE label IS NOT NULL;
CREATE INDEX samples_by_gateway ON samples (gateway, labelled_s);
CREATE INDEX samples_by_age ON samples (received_s);
CREATE TABLE sample_data (sample INTEGER PRIMARY KEY REFERENCES samples ON DELETE CASCADE, data BLOB NOT NULL);

-- For each destination and subject: the latest notification, and how many have not been sent yet.
CREATE TABLE notices (
    destination TEXT NOT NULL, subject TEXT NOT NULL, sender TEXT NOT NULL, title TEXT NOT NULL, body TEXT NOT NULL,
    alert INTEGER, waiting INTEGER NOT NULL, sent_s REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (destination, subject)
);
CREATE INDEX notices_by_sender ON notices (destination, sender);

-- What each gateway holds in each table that has a limit. The triggers keep it true.
CREATE TABLE usage (
    kind TEXT NOT NULL, gateway TEXT NOT NULL, count INTEGER NOT NULL, size_bytes INTEGER NOT NULL,
    PRIMARY KEY (kind, gateway)
);
