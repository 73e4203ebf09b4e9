"""Field trials: recording through a real gateway, then the report and the export."""

import csv
import gzip
import io
import json
import os
import random
import shutil
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from gateway.errors import OfframpError, UsageError
from gateway.inputs.image.spec import ImageInput
from gateway.model.bundle import open_bundle
from gateway.observe.trial.store import Store
from offramp.commands.trial import command
from offramp.kinds import read_data
from offramp.trial.alternatives import other_budgets, other_plans
from offramp.trial.export import write_csv
from offramp.trial.record import read_trial
from offramp.trial.truth import Truth
from rig.fleet import TRUSTING, Operator
from rig.models import COLOURS, DOOR, GREY, METER, colour_bundle, frame, large_bundle, meter_bundle, planned_bundle
from rig.packets import CLOUD, PLUG, capture, connection, port_bundle
from rig.site import offramp, temporary_site, wait_for
from rig.standins import ScriptedWorker, reply

FORMULA = "=HYPERLINK(1)<b>"
LABELS = ("red", "green", FORMULA)
PLANNED = '[pipelines.door]\ntopics = ["cameras/+/frame"]\nbundle = "small.bundle"\naudit = 0.3\n'


def trial(*words):
    done = CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def totals(*words):
    return json.loads(trial("report", *words, "--json").stdout)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def recording(samples):
    return f"[trial]\nsamples = {json.dumps(samples)}\n"


@pytest.fixture(scope="module")
def field():
    """Two gateways that have seen 60 green frames, 10 faintly red ones, 20 grey ones and 3 bad messages each."""
    with temporary_site() as site:
        broker = site.broker()
        probe = site.probe(broker)
        planned_bundle().save(site.folder / "small.bundle")
        large_bundle().save(site.folder / "large.bundle")
        site.worker(broker, ["large.bundle"])
        gateways = [site.gateway(broker, recording("uncertain") + PLANNED, id) for id in ("gw", "gw2")]
        probe.online(), probe.online("gw2"), probe.online("w", "worker")
        payloads = [frame("green")] * 60 + [frame((150, 128, 128))] * 10 + [GREY] * 20 + [b"junk"] * 3
        for number, payload in enumerate(payloads):
            probe.send("cameras/front/frame", payload, id=f"f{number}")
        wait_for(lambda: len(probe.results(final=True)) == 180 and len(probe.errors()) == 6)

        def audits():
            return sum(probe.status(id)["pipelines"]["door"]["audits"]["count"] for id in ("gw", "gw2"))

        wait_for(lambda: audits() == sum(m.payload.endswith(frame("green")) for m in probe.on("offramp/cloud/#")))
        assert [gateway.stop() for gateway in gateways] == [0, 0]
        yield site.folder, probe


def test_the_totals_of_two_gateways_equal_what_a_subscriber_counted(field):
    folder, probe = field
    found, finals = totals(folder, folder / "state-gw"), probe.results(final=True)
    requests = [len(message.payload) - 13 for message in probe.on("offramp/cloud/#") if len(message.payload) > 13]
    assert (found["samples"], found["errors"], found["waiting"]) == (len(finals), len(probe.errors()), 0)
    assert found["offloaded"] == found["decided_by_cloud"] == len(probe.results(decided_by="cloud")) == 60
    assert found["labels"] == Counter(result["label"] for result in finals)
    assert found["sent_bytes"] == sum(requests)
    assert found["everything_bytes"] == 2 * (
        60 * len(frame("green")) + 10 * len(frame((150, 128, 128))) + 20 * len(GREY)
    )
    assert (found["audit_agreement"]["of"], found["audit_agreement"]["value"]) == (len(requests) - 60, 1)
    assert [(each["gateway"], each["samples"]) for each in found["pipelines"]] == [("gw", 90), ("gw2", 90)]


def test_accuracy_weighs_confident_and_uncertain_samples_as_they_occurred(field, tmp_path):
    labels = tmp_path / "truth.csv"
    # Half of the labelled confident samples are wrong, and the cloud is right on every uncertain one.
    labels.write_text(
        "ID;Label\r\nf0;Green\r\nf1;red\r\n" + "".join(f"f{n};2\r\n" for n in range(70, 90)) + "gone;red\r\n"
    )
    done = trial("report", field[0] / "state-gw", "--labels", labels, "--json", "-o", tmp_path / "trial.html")
    found = json.loads(done.stdout)
    assert (found["accuracy"]["hits"], found["accuracy"]["of"]) == (21, 22)
    assert found["accuracy"]["value"] == pytest.approx((60 * 0.5 + 30) / 90)
    assert found["local_accuracy"]["value"] == pytest.approx(60 * 0.5 / 90)
    assert "1 rows of truth.csv match no recorded sample" in done.stderr
    page = (tmp_path / "trial.html").read_text()
    assert all(text in page for text in ("66.7%", "Under other plans", "Under other budgets", "not an image"))
    assert not any(text in page for text in ("<script", "http://", "https://"))
    assert page.count("src=") == page.count('src="data:')


def test_other_plans_and_budgets_are_replayed_on_the_record(field):
    samples = read_trial([field[0]]).streams["gw", "door"].samples
    plans = {plan.name: plan for plan in other_plans(samples)}
    # The faint frames have a margin of 0.31, and the grey ones of 0.03. The saver's threshold is 0.05.
    assert plans["normal"].offloaded == pytest.approx((30 / 90, 30 / 90))
    assert plans["saver"].offloaded == pytest.approx((20 / 90, 20 / 90))
    assert (plans["normal"].corrections_lost, plans["saver"].corrections_lost) == (0, 10)
    half = next(budget for budget in other_budgets(samples, Truth()) if budget.share == 0.5)
    assert half.offloaded * 90 == 30 - half.corrections_lost == pytest.approx(15, abs=1)


def test_the_export_is_data_whose_weights_restore_the_stream(field, tmp_path):
    trial("export", field[0], "-o", tmp_path / "data")
    examples = read_data(tmp_path / "data", ImageInput(16, 16))
    mass = Counter()
    for example in examples:
        mass[example.label] += example.weight
    assert mass == pytest.approx({"green": 120, "blue": 60}, abs=0.01)
    assert 60 < len(examples) < 140
    assert Counter(example.data() for example in examples)[GREY] == 40
    listed = rows(tmp_path / "data/labels.csv")
    assert all(row["labelled_by"].startswith("model-labelled by large") for row in listed)
    assert {row["chance"] for row in listed if row["label"] == "blue"} == {"1.0"}
    assert len(rows(tmp_path / "data/decisions.csv")) == 180
    with pytest.raises(OfframpError, match="a model's labels are not the truth"):
        trial("report", field[0], "--labels", tmp_path / "data/labels.csv", "--json")
    with pytest.raises(UsageError, match="not an empty folder"):
        trial("export", field[0], "-o", tmp_path / "data")


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1), st.binary(max_size=40))
def test_a_torn_log_is_read_as_far_as_it_is_whole(field, tmp_path, share, tail):
    whole = next((field[0] / "state-gw/trial").glob("*.gz")).read_bytes()
    (tmp_path / "00000001.jsonl.gz").write_bytes(whole)
    (tmp_path / "00000002.jsonl.gz").write_bytes(b"")
    expected = [seen.id for seen in read_trial([tmp_path]).samples]
    (tmp_path / "00000001.jsonl.gz").write_bytes(whole + whole[: int(share * 20)] + tail)
    assert [seen.id for seen in read_trial([tmp_path]).samples] == expected
    (tmp_path / "00000001.jsonl.gz").write_bytes(whole[: 300 + int(share * len(whole))])
    found = [seen.id for seen in read_trial([tmp_path]).samples]
    assert found == expected[: len(found)]


def test_a_later_format_and_a_folder_with_no_record_are_named(tmp_path):
    with pytest.raises(UsageError, match="no trial's record"):
        totals(tmp_path)
    (tmp_path / "00000001.jsonl.gz").write_bytes(gzip.compress(b'{"is": "header", "format": 99}\n'))
    with pytest.raises(OfframpError, match="upgrade Offramp"):
        totals(tmp_path)


def test_a_record_survives_a_kill_and_a_sample_is_joined_across_it(site, broker, probe, bundles):
    gateway, record = site.gateway(broker, recording("all") + DOOR), site.folder / "state-gw/trial"
    probe.online()
    for _ in range(5):
        probe.send("cameras/front/frame", frame("red"), qos=0)  # equal, and with no ids
    probe.send("cameras/front/frame", GREY)
    wait_for(lambda: probe.status()["trial"]["bytes"] and totals(record)["samples"] == 6 and probe.status()["outbox"])
    gateway.kill()
    assert totals(record)["waiting"] == 1
    ScriptedWorker(site, broker)
    gateway.start()
    probe.result(decided_by="cloud")
    gateway.stop()
    assert totals(record)["labels"] == {"red": 5, "blue": 1}
    assert len(probe.finals()) == 6


def test_only_chosen_labels_and_the_region_are_kept_and_no_cell_is_a_formula(site, broker, probe, tmp_path):
    colour_bundle(labels=LABELS).save(site.folder / "small.bundle")
    ScriptedWorker(site, broker, lambda token: [reply(token, labels=LABELS)])
    gateway = site.gateway(broker, recording([FORMULA]) + DOOR + "region = [0.5, 0, 1, 1]")
    probe.online()
    for id, colour in (("@sure", "blue"), ("-found", (130, 128, 128)), ("+other;=1", "green")):
        image, encoded = Image.new("RGB", (64, 48), "red"), io.BytesIO()
        image.paste(colour, (32, 0, 64, 48))
        image.save(encoded, "PNG")
        probe.send("cameras/front/frame", encoded.getvalue(), id=id)
    wait_for(lambda: len(probe.finals()) == 3)
    gateway.stop()
    assert b"PNG" not in b"".join(file.read_bytes() for file in site.folder.glob("state-gw/trial/*.samples"))
    assert "biased" in trial("export", site.folder / "state-gw", "-o", tmp_path / "data").stdout
    assert {row["id"] for row in rows(tmp_path / "data/all.csv")} == {"'@sure", "'-found"}
    for file in (tmp_path / "data/images").iterdir():
        pixels = np.asarray(Image.open(file))
        assert pixels.shape == (48, 32, 3) and pixels[..., 0].max() < 140
    cells = [cell for file in tmp_path.glob("data/*.csv") for row in rows(file) for cell in row.values()]
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
    assert [example.label for example in read_data(tmp_path / "data", ImageInput(16, 16))] == [FORMULA]
    trial("report", site.folder / "state-gw", "-o", tmp_path / "trial.html")
    assert "=HYPERLINK(1)&lt;b&gt;" in (tmp_path / "trial.html").read_text()


def test_sensor_windows_are_exported_exactly_and_flows_never(site, broker, probe, tmp_path):
    meter = meter_bundle(window=4)
    meter.save(site.folder / "meter.bundle"), port_bundle().save(site.folder / "ports.bundle")
    ScriptedWorker(site, broker, lambda token: [reply(token, labels=tuple("xyz"))])
    flows = '[pipelines.lan]\ntopics = ["taps/+"]\nbundle = "ports.bundle"\n'
    gateway = site.gateway(broker, recording("all") + flows + METER)
    probe.online()
    unsure = np.random.default_rng(0).normal(0, 0.1, (5, 4, 3)).astype(np.float32)
    for number, window in enumerate([*unsure.tolist(), *[[[9, 0, 0]] * 4] * 6]):
        probe.send("meters/a", json.dumps(window), id=f"w{number}")
    probe.send("taps/a", capture(connection(PLUG, CLOUD))), probe.send("taps/a", b"")
    wait_for(lambda: len(probe.finals()) == 12)
    gateway.stop()
    (tmp_path / "truth.csv").write_text("id,label\nw5,x\nw6,x\n")
    trial("export", site.folder / "state-gw", "-o", tmp_path / "data", "--labels", tmp_path / "truth.csv")
    examples = read_data(tmp_path / "data", meter.manifest.input)
    assert [(each.label, each.weight) for each in examples] == [("z", 1)] * 5 + [("x", 3)] * 2
    assert [each.data() for each in examples[:5]] == [window.tobytes() for window in unsure]
    assert [row["file"] for row in rows(tmp_path / "data/decisions.csv") if row["pipeline"] == "lan"] == [""]


def test_the_cap_holds_and_old_samples_go_before_old_decisions(tmp_path):
    def write(rounds, sample_bytes, line_bytes):
        store = Store(tmp_path, 1_000_000)
        for _ in range(rounds):
            store.prepare()
            store.add_sample(bytes(sample_bytes))
            store.add_lines(random.Random(0).randbytes(line_bytes))
            assert sum(file.stat().st_size for file in tmp_path.iterdir()) == store.size_bytes <= 1_000_000
        assert store.add_sample(bytes(900_000)) is None
        store.close()
        return min(tmp_path.glob("*.gz")).name

    first = write(100, 40_000, 100)
    assert first == "00000002.jsonl.gz"
    assert write(100, 40_000, 100) == first
    assert write(100, 100, 20_000) > first
    assert sum(file.stat().st_size for file in tmp_path.glob("*.samples")) > 400_000


def test_a_record_that_cannot_be_written_raises_an_alarm_and_stops_no_sample(site, broker, probe, bundles):
    (site.folder / "record").write_text("a file is in the way")
    site.gateway(broker, f'[trial]\nfolder = "record"\n{DOOR}')
    assert "cannot write" in probe.alarm("trial")
    probe.send("cameras/front/frame", frame("red"), id="a")
    probe.result(id="a")
    wait_for(lambda: probe.status()["trial"]["missed"] >= 2)
    for clear in (os.unlink, shutil.rmtree):  # someone may delete a record to begin another
        clear(site.folder / "record")
        probe.send("cameras/front/frame", frame("green"))
        wait_for(lambda: any(file.stat().st_size for file in site.folder.glob("record/*.gz")))
        wait_for(lambda: totals(site.folder / "record")["labels"]["green"] == 1)


def test_a_gateway_learns_its_site_by_record_export_train_and_push(site, broker, probe):
    """The first model is unsure of everything here. The one trained on its record is sure, and right."""
    numbers = np.random.default_rng(0)

    def show(name, count):
        for number in range(count):
            pixels, encoded = numbers.integers(0, 140, (4, 4, 3), np.uint8).repeat(4, 0).repeat(4, 1), io.BytesIO()
            pixels[..., number % 3] += 100
            Image.fromarray(pixels).save(encoded, "PNG")
            probe.send("cameras/front/frame", encoded.getvalue(), id=f"{name}{number}")
        wait_for(lambda: sum(id.startswith(name) for id in probe.finals()) == count)
        return [probe.finals()[f"{name}{number}"] for number in range(count)]

    colour_bundle("small", 0.1 * np.eye(3)).save(site.folder / "small.bundle")
    colour_bundle("large", 30 * np.eye(3)).save(site.folder / "large.bundle")
    operator = Operator(site, broker, probe)
    site.worker(broker, ["large.bundle"])
    operator.gateway(recording("uncertain") + DOOR + TRUSTING)
    assert {result["decided_by"] for result in show("before", 120)} == {"cloud"}
    wait_for(lambda: totals(site.folder / "state-gw")["decided_by_cloud"] == 120)

    data, bundle = site.folder / "data", site.folder / "site.bundle"
    for words in (
        ("trial", "export", site.folder / "state-gw", "-o", data),
        (
            "train",
            data,
            "--input",
            "image",
            "-o",
            bundle,
            "--teacher",
            site.folder / "large.bundle",
            "--epochs",
            30,
            "--no-int8",
        ),
    ):
        done = offramp(*words)
        assert done.returncode == 0, done.stderr
    pushed = operator.push('[pipelines.door]\nbundle = "site.bundle"\n')
    assert pushed.returncode == 0, pushed.stdout + pushed.stderr

    after = show("after", 30)
    local = [result for result in after if result["model"] == f"site@{open_bundle(bundle).hash[:8]}"]
    assert len(local) >= 25
    assert [result["label"] for result in after] == list(COLOURS) * 10


def test_a_gateway_starts_on_a_pushed_model_that_lacks_a_chosen_label(site, broker, probe, bundles):
    colour_bundle("next", labels=("crimson", "green", "blue")).save(site.folder / "next.bundle")
    operator = Operator(site, broker, probe)
    gateway = operator.gateway(recording(["red"]) + DOOR + TRUSTING)
    assert operator.push('[pipelines.door]\nbundle = "next.bundle"\n').returncode == 0
    gateway.stop()
    operator.restart(gateway)
    assert operator.ask(frame("red"))["label"] == "crimson"
    assert '"red" is not a label' in probe.alarm("trial labels")
    assert operator.rollback("--to", "gw").returncode == 0
    wait_for(lambda: "trial labels" not in probe.status()["alarms"])


def test_the_gateways_own_answers_in_decisions_csv_are_never_taken_for_the_truth(field, tmp_path):
    trial("export", field[0], "-o", tmp_path)
    decisions = tmp_path / "decisions.csv"
    with pytest.raises(OfframpError, match="no row has a true_label"):
        totals(field[0], "--labels", decisions)
    listed = rows(decisions)
    listed[0]["true_label"], listed[1]["true_label"] = listed[0]["label"], "red"
    write_csv(decisions, [list(listed[0]), *(list(row.values()) for row in listed)])
    accuracy = totals(field[0], "--labels", decisions)["accuracy"]
    assert (accuracy["hits"], accuracy["of"]) == (1, 2)


@pytest.mark.parametrize("lacking", ["monday", "tuesday"])
def test_a_sample_is_exported_from_whichever_copy_of_a_record_has_it(field, tmp_path, lacking):
    for day in ("monday", "tuesday"):
        shutil.copytree(field[0] / "state-gw/trial", tmp_path / "copies" / day)
    for file in (tmp_path / "copies" / lacking).glob("*.samples"):
        os.truncate(file, 1000)
    trial("export", tmp_path / "copies", "-o", tmp_path / "joined")
    trial("export", field[0] / "state-gw", "-o", tmp_path / "whole")
    assert rows(tmp_path / "joined/labels.csv") == rows(tmp_path / "whole/labels.csv")


def test_the_report_says_why_a_pipeline_refused_all_of_its_samples(site, broker, probe, bundles):
    gateway = site.gateway(broker, recording("none") + DOOR)
    probe.online()
    probe.send("cameras/front/frame", b"junk")
    wait_for(probe.errors)
    gateway.stop()
    trial("report", site.folder / "state-gw", "-o", site.folder / "trial.html")
    assert "not an image" in (site.folder / "trial.html").read_text()
