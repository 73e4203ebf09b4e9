"""The dashboard, in a real browser."""

import io
import json
import shutil
import signal

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from gateway.inputs.image.spec import ImageInput
from offramp.demo import EDGE_BUNDLE
from rig.models import DOOR, GREY, METER, colour_bundle, frame, meter_bundle
from rig.packets import CLOUD, PLUG, capture, connection, port_bundle
from rig.site import PATIENCE_S, wait_for
from rig.standins import ScriptedWorker, reply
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
        expect(door.locator(".overruled .answer span")).to_have_text([MARKUP, "blue"])
        expect(door.locator(".plan")).to_have_text("Fixed planA threshold is set")
        expect(page.locator("[data-tile=Battery] b")).to_have_text("17%")
        expect(page.locator("[data-tile=Budget]")).to_contain_text("of 10 MB")
        expect(page.locator("[data-list=Devices]")).to_contain_text(PLUG.mac)
        expect(page.locator("[data-list='Recent errors']")).to_contain_text(f"cameras/{MARKUP}")
        expect(page.locator(".picture img")).to_have_count(5)
        wait_for(lambda: page.evaluate("[...document.images].every((image) => image.naturalWidth)"))
        assert page.locator("img[src=x], button, input").count() == 0
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert faults == []
        assert all(url.startswith(web.url) for url in asked)
        gateway.kill()
        expect(page.get_by_role("status")).to_have_text("No answer")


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
