"""The dashboard, in a real browser."""

import io
import json
import shutil
import signal
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from gateway.inputs.image.spec import ImageInput
from offramp.demo import EDGE_BUNDLE
from rig.models import DOOR, GREY, METER, YARD, colour_bundle, frame, meter_bundle, yard_bundle
from rig.packets import CLOUD, PLUG, capture, connection, port_bundle
from rig.pages import PAPER, PHONE, SMALLEST_TEXT_PX, UNREADABLE
from rig.site import PATIENCE_S, patched, wait_for
from rig.standins import ScriptedWorker, reply
from rig.video import HttpCamera, crossing, jpeg, yard
from rig.web import Web, chromium

MARKUP = "<img src=x onerror=alert(1)>"
LABELS = (MARKUP, "green", "blue")
TABLES = f"""
[battery]
topic = "ups"
[uplink]
budget = "10MB/day"
[pipelines.lan]
topics = ["taps/+"]
bundle = "ports.bundle"
{DOOR}{METER}"""

expect.set_options(timeout=1000 * PATIENCE_S)


def test_the_page_shows_a_gateway_live_keeps_text_as_text_and_fits_a_phone(site, broker, probe):
    colour_bundle(labels=LABELS).save(site.folder / "small.bundle")
    meter_bundle(window=4).save(site.folder / "meter.bundle")
    port_bundle().save(site.folder / "ports.bundle")
    web = Web('token = "correct-horse-battery"')
    ScriptedWorker(site, broker, lambda token: [reply(token, labels=LABELS)])
    gateway = site.gateway(broker, web.table + TABLES)
    with chromium() as browser:
        page = browser.new_page(http_credentials={"username": "", "password": "correct-horse-battery"})
        faults, asked = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: asked.append(request.url))
        probe.online()
        page.goto(web.url)
        door = page.locator("[data-pipeline=door]")
        expect(door).to_contain_text("none has come yet")

        for payload in (frame("red"), frame("green"), frame("green"), GREY, MARKUP):
            probe.send(f"cameras/{MARKUP}{'w' * 200}/frame", payload)
        probe.send("meters/a", json.dumps([[9, 0, 1], [8, 1, 0]] * 2))
        probe.send("taps/a", capture(connection(PLUG, CLOUD))), probe.send("taps/a", b"")
        probe.send("ups", "17", retain=True)
        expect(door.locator(".rung")).to_have_text(["On the gateway75%", "Cloud25%"])
        expect(door.locator(".recent .overruled .answer span")).to_have_text([MARKUP, "blue"])
        expect(door.locator(".plan")).to_have_text("Fixed planA threshold is set")
        expect(page.locator("[data-tile=Battery] b")).to_have_text("17%")
        expect(page.locator("[data-tile=Budget]")).to_contain_text("of 10 MB")
        expect(page.locator("[data-list=Devices]")).to_contain_text(PLUG.mac)
        expect(page.locator(".alarms")).to_contain_text(f"cameras/{MARKUP}")
        expect(page.locator(".recent .picture img")).to_have_count(5)
        wait_for(lambda: page.evaluate("[...document.images].every((image) => image.naturalWidth)"))
        assert page.locator("img[src=x], button, input").count() == 0
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert faults == []
        assert all(url.startswith(web.url) for url in asked)
        gateway.kill()
        expect(page.get_by_role("status")).to_have_text("No answer")


# The least contrast of any pill or problem with what is behind it, by WCAG's formula.
CONTRAST = """() => {
    const paint = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    const luminance = (colours) => {
        for (const colour of colours) (paint.fillStyle = colour), paint.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (node) => (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
    for (const tone of ["good", "warn", "bad", "plain", "cloud0"])
        document.body.append(Object.assign(document.createElement("span"), { className: `pill ${tone} trial` }));
    const ratios = [...document.querySelectorAll(".pill, .problem, .alarms b")].map((node) => {
        const pair = [luminance([getComputedStyle(node).color]), luminance(behind(node))];
        return Math.max(...pair) / Math.min(...pair);
    });
    document.querySelectorAll(".trial").forEach((node) => node.remove());
    return Math.min(...ratios);
}"""


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 1280, "height": 800})


def assert_readable(page):
    for width, media in ((PHONE, "screen"), (PAPER, "print"), (1280, "screen")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(UNREADABLE, SMALLEST_TEXT_PX) == []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(CONTRAST) >= 4.5


def test_a_cameras_card_has_its_picture_region_and_what_moves_and_then_its_event(site, broker, probe, page):
    yard_bundle().save(site.folder / "yard.bundle")
    web = Web()
    with HttpCamera(lambda: jpeg(yard(now_s := time.monotonic(), crossing(now_s % 6, 1, 6)))) as camera:
        view = "region = [0, 0.2, 1, 1]\nignore = [[0.7, 0.8, 1, 1]]"
        site.gateway(
            broker,
            f'{web.table}[cameras.gate]\nurl = "{camera.url}/stream"\n{view}\n{YARD}cameras = "gate"\nlook = "motion"',
        )
        probe.online()
        page.goto(web.url)
        card = page.locator("li[data-source=gate]")
        expect(card.locator("path.moving").first).to_be_attached()
        expect(card.locator("path.region")).to_have_attribute("d", "M0,0.2H1V1H0z")
        expect(card.locator("path.ignored")).to_have_count(1)
        expect(card.locator(".present")).to_have_text("red")
        expect(page.locator(".event").first).to_contain_text("red")
        wait_for(lambda: page.locator(".event img").first.evaluate("image => image.naturalWidth"))
        picture = Image.open(io.BytesIO(web.ask("/source/yard?name=gate")[1]))
        assert (picture.size, np.ptp(np.asarray(picture)[-20:, -60:]) < 8) == ((320, 144), True)
        assert_readable(page)


def test_a_slow_a_broken_and_a_stopped_camera_each_show_on_their_own_cards(site, broker, probe, page, bundles):
    web, (fast, slow, broken) = Web(), (f"cameras/warehouse-north-{n}/frame" for n in (1, 2, 3))
    hasty = patched("import gateway.observe.web.sources as s; s.SILENT_AFTER_S, s.MENDED_AFTER_S = 1, 0")
    site.gateway(broker, web.table + DOOR, launcher=hasty)
    probe.online()
    page.goto(web.url)
    probe.send(slow, frame("green")), probe.send("cameras/other/frame", b"not a frame")
    for _ in range(50):
        probe.send(fast, frame("red")), probe.send(broken, b"")
    cards = {name: page.locator(f"li[data-source='{name}']") for name in (fast, slow, broken, "cameras/other/frame")}
    expect(cards[slow]).to_contain_text("green")
    expect(cards[broken]).to_contain_text("it is empty (50 refused)")
    expect(cards["cameras/other/frame"]).to_contain_text("Not an image")
    expect(cards[fast]).to_contain_text("stopped")
    expect(page.get_by_role("status")).to_have_text("3 problems")
    assert_readable(page)
    probe.send(broken, frame("blue"))
    expect(page.get_by_role("status")).to_have_text("2 problems")
    expect(cards[broken].locator(".problem")).to_have_count(0)


def test_the_rate_only_falls_once_samples_have_stopped(site, broker, probe, page, bundles):
    web = Web()
    site.gateway(broker, web.table + DOOR)
    probe.online()
    state, rates = web.state(), []
    page.clock.install()
    page.route("**/state", lambda route: route.fulfill(json=state))
    for idle_s in (0, 5, 9, 12, 60):
        state["pipelines"]["door"]["seconds"] = [[10, 0]] * 60 + [[0, 0]] * idle_s
        page.goto(web.url)
        rates.append(page.locator(".rate:not(.asked) p").inner_text())
    assert rates == [f"{rate} a second" for rate in (10, 5, 1, 0, 0)]


def test_each_cause_has_one_line_that_says_what_to_do_and_a_first_failure_is_shown(site, broker, probe, page, bundles):
    web = Web()
    site.gateway(broker, f'{web.table}[battery]\ntopic = "ups"\n[uplink]\ntimeout_s = 0.5\n{DOOR}')
    probe.online()
    page.route("**/state", lambda route: route.abort())
    page.goto(web.url)
    expect(page.locator(".alarms")).to_contain_text("does not answer")
    page.unroute("**/state")
    probe.send("cameras/front/frame", GREY)
    expect(page.locator(".alarms")).to_contain_text("No worker serves large. Start one with `offramp worker`")
    expect(page.locator(".alarms")).to_contain_text("1 sample is waiting safely")
    broker.kill()
    wait_for(lambda: "connection refused" in web.state()["status"]["alarms"]["broker"])
    wait_for(lambda: web.state()["status"]["alarms"].keys() == {"broker", "workers large"})
    expect(page.locator(".alarms li", has_text="Check that the broker is running")).to_have_count(1)
    assert_readable(page)


def test_the_ladder_of_a_new_model_has_none_of_the_old_ones_samples(site, broker, probe, bundles):
    web = Web()
    ScriptedWorker(site, broker)
    gateway = site.gateway(broker, web.table + DOOR)
    probe.online()

    def ladder():
        return [rung["samples"] for rung in web.state()["pipelines"]["door"]["ladder"]]

    probe.send("cameras/front/frame", GREY)
    wait_for(lambda: ladder() == [0, 1])
    shutil.copy(EDGE_BUNDLE, site.folder / "small.bundle")
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: len(ladder()) > 2)
    assert not any(ladder())
    probe.send("cameras/front/frame", frame("red"))
    assert wait_for(lambda: web.state()["pipelines"]["door"]["window"]) == 1


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_thumbnail_holds_nothing_from_outside_the_region(format):
    image, encoded = Image.new("RGB", (1280, 960), "red"), io.BytesIO()
    image.paste("blue", (640, 0, 1280, 480))
    image.save(encoded, format, subsampling=0)
    picture = Image.open(io.BytesIO(ImageInput(16, 16, region=(0.5, 0, 1, 0.5)).preview(encoded.getvalue())[0]))
    assert picture.size == (160, 120)
    assert np.asarray(picture)[..., 0].max() < 12
