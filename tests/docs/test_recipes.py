"""The recipes' own settings, on messages of the shapes that those publishers send."""

import base64
import json

from rig.manual import blocks
from rig.models import DOOR, GREY, colour_bundle, frame, meter_bundle
from rig.site import ROOT, wait_for
from rig.standins import ScriptedWorker

PAGE = (ROOT / "docs/recipes.md").read_text()


def block(heading, language):
    return next(text for kind, text in blocks(PAGE.partition(f"## {heading}\n")[2]) if kind == language)


def test_frigate_an_esp32_and_zigbee2mqtt_get_results_and_their_other_topics_none(site, broker, probe):
    colour_bundle().save(site.folder / "birds.bundle"), colour_bundle().save(site.folder / "shed.bundle")
    meter_bundle().save(site.folder / "rooms.bundle")
    probe.send("frigate/feeder/bird/snapshot", frame("red", format="JPEG"), retain=True).wait_for_publish()
    site.gateway(
        broker, "".join(block(name, "toml") for name in ("Frigate snapshots", "An ESP32 camera", "Zigbee2MQTT"))
    )
    probe.online()
    reading = {"battery": 91, "humidity": 40.2, "linkquality": 87, "pressure": 1008, "temperature": 21.5, "update": {}}
    for topic, payload in {
        "frigate/feeder/bird": "1",
        "frigate/feeder/snapshots/state": "ON",
        "zigbee2mqtt/bridge/state": '{"state": "online"}',
        "zigbee2mqtt/climate/hall/availability": '{"state": "online"}',
        "cameras/shed/frame": frame("green", format="JPEG"),
        "cameras/gate/frame": b"data:image/jpeg;base64," + base64.encodebytes(frame("blue", format="JPEG")),
        "zigbee2mqtt/climate/hall": json.dumps(reading),
    }.items():
        probe.send(topic, payload, qos=0)
    wait_for(lambda: len(probe.results()) == 4)
    assert {result["topic"]: result["label"] for result in probe.results()} == {
        "frigate/feeder/bird/snapshot": "red",
        "cameras/shed/frame": "green",
        "cameras/gate/frame": "blue",
        "zigbee2mqtt/climate/hall": "z",
    }
    assert probe.errors() == []


def test_a_bridge_carries_requests_replies_and_the_status_and_no_results(site, broker, probe, bundles):
    bridge = block("A Mosquitto bridge", "").replace("central.example.org:1883", f"127.0.0.1:{broker.port}")
    local = site.broker(f"allow_anonymous true\n{bridge.replace('gw-1', 'gw')}")
    on_site = site.probe(local)
    ScriptedWorker(site, broker)
    site.gateway(local, DOOR)
    probe.online()
    on_site.send("cameras/front/frame", GREY)
    assert on_site.result(final=True)["decided_by"] == "cloud"
    assert probe.results() == []
