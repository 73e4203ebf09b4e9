"""What a hub of format 1 stored must open, whole, in every later release. Never rewrite `format-1/hub.db`."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rig.hub import PICTURE, Phone, start_hub, succeed, words_in
from rig.models import frame
from rig.pictures import gap, opened
from rig.site import offramp

FOR_EVER = "".join(f"[{table}]\nmax_age_days = 1e6\n" for table in ("alerts", "history", "review"))


@pytest.fixture(autouse=True)
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "hub")


def test_a_hub_keeps_its_fleet_alerts_samples_labels_and_unsent_notifications(site, broker):
    phone = Phone(site)
    hub = start_hub(site, broker, FOR_EVER + phone.table())
    (row,), (alert,) = hub.rows(), hub.alerts()
    for words in ("yard@3fa9c2d1", "Cameras gate", "Battery 80%", "Pushed version 3", "camera gate it is covered"):
        assert words in row
    assert alert.startswith("person 96%, cloud gw · gate") and alert.endswith("for 12 s")
    for words in ("Unfamiliar", "The gateway said blue 50% The cloud said red 90%", "green was blue", "2 to check"):
        assert words in hub.text("/review")
    assert phone.message("person at gate (gw)")["pictures"] == [PICTURE]


def test_a_trial_report_and_export_work_on_a_hub_and_say_what_it_lacks(folder, tmp_path):
    done = offramp("trial", "report", folder, "--json", "-o", tmp_path / "trial.html")
    assert done.returncode == 0, done.stderr
    totals, page = json.loads(done.stdout), words_in((tmp_path / "trial.html").read_text().partition("</style>")[2])
    assert (totals["samples"], totals["offloaded"], totals["audit_agreement"]["hits"]) == (3, 2, 1)
    for text in (page, done.stderr):
        assert "The hub lacks the samples that gateways answered alone" in text
        assert "at least 605 samples" in text  # through one restart of the gateway
    assert "it is covered" in page
    assert totals["events"] == 1 and "Events: 1 in all" in page and "classified no sample" not in page
    assert not any(
        words in page
        for words in ("sending all", "sending everything", "Latency", "other plans", "Downtime", "Answered by")
    )

    succeed("trial", "export", folder, "-o", tmp_path / "data")
    rows = list(csv.DictReader((tmp_path / "data/labels.csv").open(encoding="utf-8-sig")))
    by_a_model = "model-labelled by large@feedface"
    assert [(row["label"], row["labelled_by"]) for row in rows] == [
        *(("green", "person"), ("red", by_a_model), ("blue", by_a_model))
    ]
    exported = (tmp_path / "data" / rows[0]["file"]).read_bytes()
    assert exported in (folder / "hub.db").read_bytes()
    assert gap(opened(exported), opened(frame("green"))) == 0

    with closing(sqlite3.connect(folder / "hub.db")) as db, db:  # as in a hub with no [review]
        db.execute("DELETE FROM samples")
        db.execute("UPDATE alerts SET label = ?", ("\x1b]0;title\x07",))  # a command to a terminal
    done = offramp("trial", "report", folder, "-o", tmp_path / "trial.html")
    assert done.returncode == 0 and "No sample was classified" not in done.stdout
    assert "]0;title" in done.stderr and "\x1b" not in done.stderr


def test_a_later_format_or_a_damaged_file_is_refused_by_name_and_left_alone(folder, tmp_path):
    (tmp_path / "hub.toml").write_text("[broker]\nurl = 'mqtt://127.0.0.1:1'")
    with closing(sqlite3.connect(folder / "hub.db")) as db:
        db.execute("PRAGMA user_version = 2")
    for content, words in (((folder / "hub.db").read_bytes(), "it has format 2"), (b"damaged" * 99, "restore it")):
        (folder / "hub.db").write_bytes(content)
        done = offramp("hub", "-c", tmp_path / "hub.toml")
        assert done.returncode == 1 and words in done.stderr
        assert (folder / "hub.db").read_bytes() == content
