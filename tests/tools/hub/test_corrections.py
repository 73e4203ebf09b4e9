"""From a hub's folder to DATA, and to a comparison of the new model with the old."""

import csv
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

from cloud_worker.review import ModelDescription
from gateway.errors import OfframpError
from gateway.inputs.sensor.spec import SensorInput
from gateway.mqtt.tokens import LocalAnswer
from offramp.cli import offramp
from offramp.hub import held_out
from offramp.hub.corrections import export_corrections
from offramp.hub.database import open_to_write
from offramp.hub.samples import decode_sample, set_label, store_sample
from offramp.kinds import read_data
from rig.hub import LARGE, sample, succeed
from rig.models import colour_bundle, frame

START_S = 1_799_000_040


@pytest.fixture
def db(tmp_path):
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub.toml").write_text("[broker]\nurl = 'mqtt://127.0.0.1:1'")
    with closing(open_to_write(tmp_path / "hub")) as db:
        yield db


def keep(db, minute, data, label, **answers):
    with db:
        store_sample(db, "gw", decode_sample(sample(data, **answers)[1]), START_S + 60 * minute)
        set_label(db, db.execute("SELECT max(number) FROM samples").fetchone()[0], label, START_S)


def rows(path):
    return list(csv.DictReader(path.open(encoding="utf-8-sig")))


def test_corrections_become_data_and_a_new_model_is_judged_on_those_that_it_never_saw(db, tmp_path):
    for minute in range(24):  # two looks at each visit; the cloud calls green things blue
        keep(db, minute, frame((minute, 200, 0)), "green", cloud="blue", local=LocalAnswer(1, 0.5))
        keep(db, minute, frame((minute, 201, 0)), None, cloud="blue")
    keep(db, 30, frame("brown"), "=badger")
    (tmp_path / "old/red").mkdir(parents=True)
    (tmp_path / "old/red/1.png").write_bytes(frame("red"))

    succeed("hub", "export", "-c", "hub.toml", "-o", "data", "--with", "old", cwd=tmp_path)
    labelled = Counter((row["label"], row["labelled_by"]) for row in rows(tmp_path / "data/labels.csv"))
    assert labelled == {("green", "person"): 18, ("'=badger", "person"): 1, ("red", "given"): 1}
    assert {each.label for each in read_data(tmp_path / "data", LARGE.input)} == {"green", "=badger", "red"}

    export_corrections(tmp_path / "hub", tmp_path / "all", None, 0.25, True, None)
    by = Counter(row["labelled_by"] for row in rows(tmp_path / "all/labels.csv"))
    assert by == {"person": 19, "model-labelled by large@feedface": 18}  # not the other looks at a held-out visit

    right, wrong = colour_bundle(), colour_bundle(weights=np.eye(3)[::-1, [1, 0, 2]])
    counts, verdict = held_out.compare_with_old(tmp_path / "data", right, "cloud")
    assert "On 6 checked samples" in counts and "right on 6, and the old one was right on 0" in counts
    assert verdict == "The new model beats the old one."
    assert "does not beat" in held_out.compare_with_old(tmp_path / "data", right, "gateway")[1]
    assert "WORSE" in held_out.compare_with_old(tmp_path / "data", wrong, "gateway")[1]
    assert "may be chance" in held_out.verdict(mended=3, spoilt=1)


def test_only_what_the_latest_model_answered_is_held_out(db, tmp_path):
    with pytest.raises(OfframpError, match="has not heard"):
        export_corrections(tmp_path / "hub", tmp_path / "data", None, 0.25, False, None)
    for minute in range(12):
        model = ModelDescription(f"large@{minute // 8}", LARGE.labels, LARGE.input)
        keep(db, minute, frame((minute, 200, 0)), "green", model=model)
    keep(db, 0, frame("red"), "red", model=ModelDescription("other@0", LARGE.labels, LARGE.input))
    with pytest.raises(OfframpError, match="large, other; choose one"):
        export_corrections(tmp_path / "hub", tmp_path / "data", None, 0.25, False, None)
    export_corrections(tmp_path / "hub", tmp_path / "data", "large", 0.25, False, None)
    learnt = {each.data() for each in read_data(tmp_path / "data", LARGE.input)}
    assert len(learnt) == 9 and learnt > {frame((minute, 200, 0)) for minute in range(8)}


def test_train_learns_from_corrected_readings_and_says_how_it_compares(db, tmp_path):
    model, random = (
        ModelDescription("meter@0", ("low", "high"), SensorInput(("x", "y"), None)),
        np.random.default_rng(0),
    )
    for minute in range(80):
        reading = random.normal(10 * (minute % 2), 1, 2).astype("<f4").tobytes()
        keep(db, minute, reading, model.labels[minute % 2], cloud="low", model=model)
    export_corrections(tmp_path / "hub", tmp_path / "data", None, 0.25, False, None)
    options = "--input", "sensor", "--window", 1, "--epochs", 30, "--no-int8"
    words = "train", tmp_path / "data", "-o", tmp_path / "new.bundle", *options
    said = CliRunner().invoke(offramp, list(map(str, words)), catch_exceptions=False).stdout
    assert "On 20 checked samples" in said and "the old one was right on 10" in said
    assert said.endswith("The new model beats the old one.\n")
