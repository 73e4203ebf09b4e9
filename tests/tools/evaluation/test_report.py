"""The page that `evaluate --report` writes, in a real browser, and the files that the command may replace."""

import numpy as np
import pytest
from click.testing import CliRunner

from gateway.errors import UsageError
from gateway.model.bundle import open_bundle
from offramp import cli
from rig.models import colour_bundle, frame
from rig.pages import PHONE, coloured_share, opened, printed_alone, unreadable
from rig.web import chromium

LONG = "forklift_carrying_a_pallet_through_the_northern_loading_bay_door_number_"
LABELS = (LONG + "1", LONG + "2", "rare")


def run(*arguments):
    return CliRunner().invoke(cli.offramp, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """90 samples. Both models miss all nine of the rare class."""
    folder, random = tmp_path_factory.mktemp("evaluation"), np.random.default_rng(0)
    colour_bundle("small", [[10, 2, 0], [0, 9, 0], [0, 0, 0]], LABELS).save(folder / "small.bundle")
    colour_bundle("large", np.diag([40, 40, 0]), LABELS).save(folder / "large.bundle")
    for at, (red, green) in enumerate(random.integers(135, 250, (90, 2)).tolist()):
        file = folder / "frames" / LABELS[2 if at < 9 else green > red] / f"{at}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(frame((red, green, 0)))
    (folder / "day.csv").write_text("time,battery,link\n0,90,good\n7200,40,poor\n14400,8,dead\n21600,60,good\n")
    given = folder / "small.bundle", folder / "frames", "--cloud", folder / "large.bundle"
    run("calibrate", *given, "--tolerance", 3, "--no-int8")
    run("evaluate", *given, "--learn", "--trace", folder / "day.csv", "--report", folder / "page.html")
    run("evaluate", *given, "--threshold", 0.35, "--report", folder / "fixed.html")
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_every_word_and_figure_can_be_read_on_a_phone_a_desktop_and_paper(folder, browser):
    assert unreadable(browser, folder / "page.html") == []


def test_bars_are_printed_with_default_settings(folder, browser):
    assert coloured_share(printed_alone(opened(browser, folder / "page.html"), ".bars")) > 0.1


def test_a_class_with_few_examples_that_are_all_wrong_has_the_lowest_recall(folder, browser):
    card = opened(browser, folder / "page.html", PHONE).locator("figure", has_text="Lowest recall")
    assert card.locator("tbody tr").first.locator("td").all_inner_texts() == ["rare", "0%", "0%", "9"]
    assert all(text in card.inner_text() for text in (*LABELS, "under 10 examples"))


def test_the_page_says_what_was_measured(folder, browser):
    def facts(name):
        page = opened(browser, folder / name)
        return dict(zip(*(page.locator(part).all_inner_texts() for part in ("dt", "dd")), strict=True))

    bundle, normal = open_bundle(folder / "small.bundle"), facts("page.html")
    calibration = bundle.manifest.calibration
    assert (normal["Data"], normal["Bundle"]) == (str(folder / "frames"), str(folder / "small.bundle"))
    assert (normal["Model"], normal["Tolerance"]) == (f"small@{bundle.hash[:8]}", "3 points on average")
    assert f"{calibration.plans[calibration.normal].thresholds[0]:.3f}" in normal["Thresholds"]
    assert facts("fixed.html")["Thresholds"].startswith("0.35")


def test_a_short_stream_and_a_trace_are_drawn(folder, browser):
    page = opened(browser, folder / "page.html", PHONE)
    learning, trace = (page.locator("section", has_text=title) for title in ("Learning the site", "Over the trace"))
    for section in (learning, trace):
        widths = [line.bounding_box()["width"] for line in section.locator("polyline").all()]
        assert len(widths) >= 2 and min(widths) > 100
    assert "Learning changed nothing in these 90 samples" in learning.inner_text()
    assert all(text in trace.inner_text() for text in ("saver", "dead link"))


@pytest.mark.parametrize(
    "words",
    [
        "evaluate small.bundle frames --report large.bundle",
        "evaluate small.bundle frames --decisions small.bundle",
        "evaluate small.bundle frames --decisions frames/rare/0.png",
        "evaluate small.bundle frames --decisions page.html",
        "evaluate small.bundle frames --report new --decisions frames/../new",
        "evaluate small.bundle frames --trace day.csv --report day.csv",
        "calibrate large.bundle frames -o day.csv",
        "calibrate small.bundle frames --cloud large.bundle -o large.bundle",
    ],
)
def test_no_output_replaces_an_input_another_output_or_another_kind_of_file(folder, monkeypatch, words):
    def contents():
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    monkeypatch.chdir(folder)
    before = contents()
    with pytest.raises(UsageError, match=r"would replace|both name"):
        run(*words.split())
    assert contents() == before


def test_a_second_run_replaces_its_own_outputs(folder, tmp_path):
    for bundle in ("small", "large"):
        outputs = "--report", tmp_path / "out", "--decisions", tmp_path / "out.txt"
        assert run("evaluate", folder / f"{bundle}.bundle", folder / "frames", *outputs).exit_code == 0
    assert "<h1>large</h1>" in (tmp_path / "out").read_text()
