"""docs/cloud.md and the hub's loop, from an empty server to a mistake that is gone. Only the models are stand-ins."""

import shutil
import signal
import time

from click.testing import CliRunner

from offramp.cli import offramp
from rig.hub import Cloud, Phone, succeed
from rig.image_text import save_backbone, save_image_text_model
from rig.site import wait_for
from rig.video import HttpCamera, jpeg, yard
from rig.web import chromium

ORANGE = (230, 90, 10)
# Whole frames are the same at each visit. Crops differ with timing, and the stand-in model is too small to bear that.
CHANGE = """
[pipelines.yard]
cameras = ["*"]
bundle = "yard.bundle"
look = "changes"
quiet_s = 0.5
alert = {labels}
"""


class Gate:
    """A camera in front of which an orange thing can stand."""

    def __init__(self):
        self.things = []
        self.camera = HttpCamera(lambda: jpeg(yard(time.monotonic(), self.things)))

    def visit_until(self, condition):
        self.things = [(ORANGE, 30, 10, 260, 160)]
        outcome = wait_for(condition)
        self.things = []
        return outcome


def test_a_mistake_that_reaches_a_phone_is_corrected_in_a_browser_and_gone_after_the_next_push(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(site.folder / "cache"))
    save_image_text_model(site.folder / "siglip"), save_backbone(site.folder / "backbone")
    cloud, phone, gate = Cloud(site, "--keep-samples", 30), Phone(site), Gate()
    config = cloud.enrol("gate-1")
    config.write_text(f'{config.read_text()}\n[cameras.gate]\nurl = "{gate.camera.url}/stream"\nfps = 10\n')
    cloud.run("run", config)
    worker, hub = (
        cloud.run("worker", cloud.folder / "worker.toml"),
        cloud.hub(phone.table("cooldown_s = 0\nstorm_s = 1")),
    )
    wait_for(
        lambda: "waits for a push" in hub.text() and "it has no model" in hub.text() and "ready" in worker.output()
    )

    def teach_and_push(alert, *more):
        words = "teach", "red", "blue", "-o", "yard.bundle", "--cloud-model", "siglip", "--network", "backbone", *more
        taught = CliRunner().invoke(offramp, words, catch_exceptions=False)  # here, to import torch only once
        assert taught.exit_code == 0, taught.output
        reloads = worker.output().count("reloaded")
        shutil.copy("yard-cloud.bundle", cloud.folder / "models")
        worker.child.send_signal(signal.SIGHUP)
        wait_for(lambda: worker.output().count("reloaded") > reloads)
        (site.folder / "change.toml").write_text(CHANGE.format(labels=alert))
        operator = "-c", cloud.folder / "operator.toml", "--key", cloud.folder / "fleet.key"
        succeed("fleet", "push", "change.toml", *operator, "--all", "--trial", 0)
        return taught.output

    with gate.camera:
        teach_and_push(["red"])
        mistake = gate.visit_until(lambda: phone.messages)[0]
        assert mistake["title"] == "red at gate (gate-1)" and mistake["pictures"][0].startswith(b"\xff\xd8")
        wait_for(lambda: "not ended" not in hub.text("/alerts") and hub.sample())
        assert "Cameras gate" in hub.rows()[0] and "Pushed version 1" in hub.rows()[0]

        with chromium() as browser:
            page = browser.new_page(http_credentials={"username": "any", "password": hub.token})
            while number := hub.sample():
                page.goto(f"{hub.url}review?sample={number}")
                if page.get_by_role("button", name="Yes, it is red").count():
                    page.get_by_placeholder("Another label").fill("fox")
                page.keyboard.press("Enter")
                wait_for(lambda number=number: f'<li data-sample="{number}"' in hub.html("/review"))

        succeed("hub", "export", "-c", cloud.folder / "hub.toml", "-o", "corrections")
        assert "compared with the old" in teach_and_push(["red", "fox"], "--examples", "corrections")
        mistakes = len(hub.alerts("label=red"))
        gate.visit_until(lambda: "fox at gate (gate-1)" in phone.titles())
        wait_for(lambda: "not ended" not in hub.text("/alerts"))
        assert len(hub.alerts("label=red")) == mistakes
        assert "Pushed version 2" in hub.rows()[0]
