"""The report on a trial that went wrong: recorded by a real gateway, and read in a real browser."""

import json
import shutil
from dataclasses import replace as changed
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from gateway.errors import UsageError
from gateway.model.bundle import Bundle
from gateway.mqtt.messages import Event
from offramp.commands.trial import command
from offramp.trial.alternatives import other_plans
from offramp.trial.history import histories
from offramp.trial.record import read_trial
from offramp.trial.report import report_of
from offramp.trial.totals import totals_of
from offramp.trial.truth import Truth
from rig.models import GREY, frame, planned_bundle
from rig.pages import PHONE, SMALLEST_TEXT_PX, UNREADABLE, coloured_share, opened, printed_alone, unreadable
from rig.site import temporary_site, wait_for, wall_clock_from
from rig.standins import ScriptedWorker, reply
from rig.web import chromium

LONG = "forklift_carrying_a_pallet_through_the_northern_loading_bay_door_number_"
LABELS = (LONG + "1", LONG + "2", "<b>blue")
TABLES = '[trial]\nsamples = "all"\n[pipelines.door]\ntopics = ["camera"]\nbundle = "small.bundle"\naudit = 0\n'
HOUR_S = 3600


def report(*words):
    return CliRunner().invoke(command, ["report", *map(str, words)], catch_exceptions=False)


def totals(*words):
    return json.loads(report(*words, "--json").stdout)


@pytest.fixture(scope="module")
def folder():
    """No worker answers, 26 samples wait, and the gateway is killed. An hour later, both run. Then it is restarted.

    `before` is a copy of the record from before the kill.
    """
    with temporary_site() as site:
        broker, bundle, record = site.broker(), planned_bundle(), site.folder / "state-gw/trial"
        Bundle(replace(bundle.manifest, labels=LABELS), bundle.graphs).save(site.folder / "small.bundle")
        (clock := site.folder / "clock").write_text("+0")
        probe, environment = site.probe(broker), wall_clock_from(clock)
        gateway = site.gateway(broker, f"[uplink]\ntimeout_s = 0.3\n{TABLES}", environment=environment)
        probe.online()
        probe.send("camera", GREY, id="grey0")
        probe.alarm("workers large")
        wait_for(lambda: any("workers large" in each["what"] for each in totals(record)["findings"]))
        for number in range(1, 26):
            probe.send("camera", GREY, id=f"grey{number}")
        for number in range(20):
            probe.send("camera", frame("green"), id=f"green{number}")
        wait_for(lambda: totals(record)["samples"] == 46 and probe.status()["outbox"] == 26)
        gateway.kill()
        shutil.copytree(record, site.folder / "before")
        clock.write_text("+1h")
        ScriptedWorker(site, broker, lambda token: [reply(token, labels=LABELS)])
        gateway = site.gateway(broker, TABLES, environment=environment)
        wait_for(lambda: totals(record)["decided_by_cloud"] == 26)
        gateway.stop()
        gateway.start()
        wait_for(lambda: totals(record)["restarts"] == 2)
        gateway.stop()
        # Four of the green frames are really of the first class.
        rows = [f"green{n},{int(n >= 4)}" for n in range(20)] + [f"grey{n},2" for n in range(26)]
        (site.folder / "truth.csv").write_text("\n".join(["id,label", *rows]))
        report(record, "--labels", site.folder / "truth.csv", "-o", site.folder / "after.html")
        report(site.folder / "before", "-o", site.folder / "before.html")
        yield site.folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_a_crash_is_told_from_a_stop_and_its_downtime_counts_in_latency_and_in_a_day(folder):
    found = totals(folder / "state-gw")
    assert (found["restarts"], found["crashes"], found["most_waiting"]) == (2, 1, 26)
    assert found["downtime_s"] == pytest.approx(HOUR_S, rel=0.1)
    assert HOUR_S < found["cloud_ms"]["max"] / 1000 < 1.1 * HOUR_S
    assert found["sent_bytes_a_day"] == pytest.approx(24 * found["sent_bytes"], rel=0.1)


def test_the_outbox_is_counted_from_the_samples_and_not_from_an_old_status(folder):
    trial = read_trial([folder / "before"])
    for run in trial.runs.values():
        run.readings.clear()
    assert histories(trial)["gw"].most_waiting == 26


def test_the_page_begins_with_what_happened_and_shows_the_downtime_and_the_alarms_end(folder, browser):
    page = opened(browser, folder / "after.html", PHONE)
    findings = " ".join(page.locator(".finding").all_inner_texts())
    assert all(text in findings for text in ("crashed or lost power once", "up to 26 samples waited", "scheme ="))
    assert page.locator(".finding").first.bounding_box()["y"] < 200
    outbox = page.locator("figure", has_text="Outbox: at most 26 waiting")
    assert outbox.locator("rect").first.bounding_box()["width"] > 100
    events = page.locator("figure", has_text="Starts, stops").inner_text()
    assert events.count("alarm, workers large") == events.count("alarm cleared, workers large") >= 1
    assert "crashed or lost power; down for" in events


def test_an_alarm_that_comes_back_just_after_a_restart_is_one_alarm(folder):
    trial = read_trial([folder / "state-gw"])
    first, second, _ = trial.runs.values()
    quiet = replace(second.readings[-1], at_s=second.first_s)
    second.readings = [quiet, replace(first.readings[-1], at_s=second.first_s + 0.01), second.readings[-1]]
    (alarm,) = (alarm for alarm in histories(trial)["gw"].alarms if alarm.name == "workers large")
    assert alarm.cleared and alarm.start_s < first.end_s + 0.001 and alarm.end_s > second.start_s


def test_a_trial_in_which_no_worker_answered_does_not_look_healthy(folder, browser):
    page = opened(browser, folder / "before.html", PHONE)
    first = page.locator(".finding").first
    assert "bad" in first.get_attribute("class")
    assert all(text in first.inner_text() for text in ("no worker ever answered", "26 uncertain samples", '"large"'))
    assert page.locator(".tiles .bad").all_inner_texts() == ["Answered by the cloud\n0%\n0 of 26 offloads"]


def test_wrong_and_overruled_samples_are_pictures_and_each_class_has_its_recall(folder, browser):
    page = opened(browser, folder / "after.html")
    wrong, overruled = (page.locator("figure", has_text=title) for title in ("Wrong results", "cloud overruled, or"))
    assert sorted(each.split(",")[0] for each in wrong.locator("li span:last-child").all_inner_texts()) == [
        f"green{number}" for number in range(4)
    ]
    assert overruled.locator("img").count() == 24 and "cloud: <b>blue" in overruled.inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    rows = page.locator("figure", has_text="Recall for each class").locator("tbody tr").all()
    cells = [row.locator("td").all_inner_texts() for row in rows]
    assert [(label, recall, alone, count) for label, recall, _, alone, count in cells] == [
        (LABELS[0], "0%", "0%", "4"),
        (LABELS[2], "100%", "0%", "26"),
        (LABELS[1], "100%", "100%", "16"),
    ]


def test_every_word_and_figure_can_be_read_on_a_phone_a_desktop_and_paper(folder, browser):
    assert unreadable(browser, folder / "after.html") == []
    assert coloured_share(printed_alone(opened(browser, folder / "after.html"), ".bars")) > 0.1


def test_corrections_lost_are_exact_only_where_no_sample_could_leave_at_an_earlier_exit(folder):
    samples = read_trial([folder / "state-gw"]).streams["gw", "door"].samples
    assert all(plan.exact for plan in other_plans(samples))
    # The same samples, as if at the second of two exits. The cheaper plans have a lower threshold at the first.
    manifest, calibration = samples[0].model.manifest, samples[0].model.manifest.calibration
    plans = tuple(replace(plan, thresholds=(plan.thresholds[0], *plan.thresholds)) for plan in calibration.plans)
    manifest = replace(manifest, rungs=manifest.rungs * 2, calibration=replace(calibration, plans=plans))
    model, plan = replace(samples[0].model, manifest=manifest), replace(samples[0].plan, thresholds=(0.5, 0.5, -1))
    two_exits = [replace(seen, model=model, plan=plan, exit=2) for seen in samples]
    exact = {plan.name: plan.exact for plan in other_plans(two_exits)}
    assert exact == {"accurate": True, "normal": True, "balanced": False, "saver": False}


def test_a_trial_of_only_the_samples_that_were_sent_claims_nothing_about_the_others(folder):
    trial = changed(read_trial([folder / "state-gw"]), only_sent=True)
    stream = trial.streams["gw", "door"]
    stream.samples = [replace(seen, local_s=None, cloud_s=None) for seen in stream.samples if seen.offloaded]
    page = report_of(trial, Truth(), totals_of([stream], Truth()))
    assert "Answered by the cloud" not in page  # such a record has only the samples that were answered
    assert not any(text in page for text in ("Offloaded", "sending all", "Latency", "other plans", "was unsure"))


def test_events_are_counted_for_each_label_and_source(folder, browser, tmp_path):
    trial = read_trial([folder / "before"])
    stream, common = trial.streams["gw", "door"], {"gateway": "gw", "source": "gate", "confidence": 0.9, "box": None}
    for id, label, decided_by, end in (
        ("a", LABELS[0], "cloud", "2027-01-05T08:30:10.000Z"),
        ("b", LABELS[0], "edge", "2027-01-05T08:30:20.000Z"),
        ("c", LABELS[2], "edge", None),
    ):
        times = {"phase": "end" if end else "start", "start": "2027-01-05T08:30:00.000Z", "end": end}
        stream.events[id] = Event(id=id, label=label, decided_by=decided_by, **times, **common)
    (tmp_path / "events.html").write_text(report_of(trial, Truth(), totals_of([stream], Truth())), "utf-8")
    page = opened(browser, tmp_path / "events.html", PHONE)
    cells = page.locator("figure", has_text="Events: 3 in all").locator("td").all_inner_texts()
    assert cells == [LABELS[0], "gate", "2", "50%", "15 s", LABELS[2], "gate", "1", "0%", "not ended"]
    assert page.evaluate(UNREADABLE, SMALLEST_TEXT_PX) == []


def test_a_record_of_the_first_release_is_not_said_to_have_crashed(tmp_path):
    record = Path(__file__).parents[2] / "format-1/trial"
    assert {run.ending for run in read_trial([record]).runs.values()} == {"unknown"}
    report(record, "-o", tmp_path / "trial.html")
    assert "crashed or lost power" not in (tmp_path / "trial.html").read_text()


@pytest.mark.parametrize("name", ["truth.csv", "small.bundle"])
def test_the_page_replaces_no_other_kind_of_file(folder, name):
    with pytest.raises(UsageError, match="would replace"):
        report(folder / "before", "--labels", folder / "truth.csv", "-o", folder / name)
