"""The samples that gateways sent to the cloud, with both models' answers and a person's label."""

import sqlite3

import msgspec

from cloud_worker.review import Answered, ModelDescription
from gateway.inputs.kinds import Input
from gateway.mqtt.tokens import read_token
from offramp.hub.database import ROW_BYTES

MAX_SAMPLE_BYTES = 8_000_000
LONGEST_LABEL = 200

decode_sample = msgspec.msgpack.Decoder(Answered).decode


def store_sample(db: sqlite3.Connection, gateway: str, sample: Answered, now_s: float) -> None:
    """A retry is stored once. A sample's original replaces the small copy that was sent before it."""
    key, step, local = read_token(sample.token)
    known = db.execute("SELECT number, step FROM samples WHERE gateway = ? AND key = ?", (gateway, key)).fetchone()
    if known and known["step"] >= step:
        return
    model, labels = sample.model.name, sample.model.labels
    db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (model, msgspec.json.encode(sample.model)))
    if local and local.position >= len(labels):  # its model has other labels than the worker's
        local = None
    db.execute(
        """INSERT INTO samples VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?, ?, ?)
        ON CONFLICT (gateway, key) DO UPDATE SET
            step = excluded.step, model = excluded.model, familiar = excluded.familiar,
            cloud_label = excluded.cloud_label, cloud_confidence = excluded.cloud_confidence,
            sent_bytes = sent_bytes + excluded.sent_bytes, size_bytes = excluded.size_bytes""",
        (
            *(gateway, key, step, model, local and local.label(labels), local and local.confidence),
            *(sample.label, sample.confidence, not (sample.unfamiliar or (local and local.unfamiliar))),
            *(bool(local and local.audit), now_s, len(sample.data), len(sample.data) + ROW_BYTES),
        ),
    )
    db.execute(
        "REPLACE INTO sample_data SELECT number, ? FROM samples WHERE gateway = ? AND key = ?",
        (sample.data, gateway, key),
    )


def next_to_review(db: sqlite3.Connection, gateway: str, skipped: int) -> sqlite3.Row | None:
    """The unfamiliar first, and then those that the cloud was least sure of. An empty `gateway` stands for all."""
    row: sqlite3.Row | None = db.execute(
        "SELECT * FROM samples INDEXED BY samples_to_review WHERE label IS NULL AND ? IN ('', gateway) "
        "ORDER BY familiar, cloud_confidence, local_confidence LIMIT 1 OFFSET ?",
        (gateway, skipped),
    ).fetchone()
    return row


def last_reviewed(db: sqlite3.Connection, most: int) -> list[sqlite3.Row]:
    query = "SELECT * FROM samples WHERE label IS NOT NULL ORDER BY labelled_s DESC LIMIT ?"
    return db.execute(query, (most,)).fetchall()


def counts(db: sqlite3.Connection, gateway: str) -> tuple[int, int]:
    """How many samples wait for a person, and how many have been checked."""
    held = "SELECT total(count) FROM usage WHERE kind = 'samples' AND ? IN ('', gateway)"
    reviewed = "SELECT count(*) FROM samples WHERE label IS NOT NULL AND ? IN ('', gateway)"
    total, checked = (int(db.execute(query, (gateway,)).fetchone()[0]) for query in (held, reviewed))
    return total - checked, checked


def find_sample(db: sqlite3.Connection, number: int) -> sqlite3.Row | None:
    row: sqlite3.Row | None = db.execute("SELECT * FROM samples WHERE number = ?", (number,)).fetchone()
    return row


def data_of(db: sqlite3.Connection, number: int) -> bytes | None:
    row = db.execute("SELECT data FROM sample_data WHERE sample = ?", (number,)).fetchone()
    return row["data"] if row else None


def model_of(db: sqlite3.Connection, name: str) -> ModelDescription:
    (description,) = db.execute("SELECT description FROM models WHERE model = ?", (name,)).fetchone()
    return msgspec.json.decode(description, type=ModelDescription)


def input_and_data(db: sqlite3.Connection, number: int) -> tuple[Input, bytes] | None:
    sample, data = find_sample(db, number), data_of(db, number)
    return (model_of(db, sample["model"]).input, data) if sample and data else None


def set_label(db: sqlite3.Connection, number: int, label: str | None, now_s: float) -> bool:
    """None takes a label back. A class of the model keeps its own spelling. Returns whether the sample is here."""
    if (sample := find_sample(db, number)) is None:
        return False
    if label is not None and label not in (labels := model_of(db, sample["model"]).labels):
        label = next((known for known in labels if known.casefold() == label.casefold()), label)
    labelled_s = None if label is None else now_s
    db.execute("UPDATE samples SET label = ?, labelled_s = ? WHERE number = ?", (label, labelled_s, number))
    return True
