"""Discovery, as Home Assistant would read it: its rules for topics and keys, and its templates in Jinja."""

import json
import re
import signal

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.observe.home_assistant import slug
from rig.models import DOOR, GREY, METER, frame, meter_bundle
from rig.site import wait_for
from rig.standins import ScriptedWorker, reply

pytestmark = pytest.mark.usefixtures("bundles")

TOPIC = re.compile(r"homeassistant/(sensor|binary_sensor)/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config")
DOCUMENTED = {
    *("availability_template", "availability_topic", "device", "device_class", "entity_category", "icon", "name"),
    *("json_attributes_topic", "origin", "state_class", "state_topic", "unique_id", "unit_of_measurement"),
    "value_template",
}
FRONT = "door cameras/Tür vorn/frame"


def entities(probe):
    """Each entity's state, by its name."""
    latest = {message.topic: message.payload for message in list(probe.messages)}

    def rendered(config, kind, template):
        payload = latest.get(config[f"{kind}_topic"])
        jinja = ImmutableSandboxedEnvironment().from_string(config[template])
        return payload and jinja.render(value_json=json.loads(payload))

    states = {}
    for config in (json.loads(payload) for topic, payload in latest.items() if TOPIC.fullmatch(topic) and payload):
        assert config.keys() <= DOCUMENTED and config["device"]["identifiers"]
        state = rendered(config, "state", "value_template")  # on the last will too, where it must not raise
        online = rendered(config, "availability", "availability_template") == "online"
        states[config["name"]] = state if online else "unavailable"
    return states


def test_each_source_has_entities_that_follow_the_gateway_and_go_with_their_pipeline(site, broker):
    probe = site.probe(broker, "#")
    meter_bundle().save(site.folder / "meter.bundle")
    gateway = site.gateway(broker, f'[home_assistant]\n[battery]\ntopic = "ups"\n{DOOR}{METER}')
    probe.online()
    probe.send("cameras/Tür vorn/frame", frame("green")), probe.send("meters/a", "[0, 0, 9]")
    probe.send("ups", "80", retain=True)
    expected = {FRONT: "green", "meter meters/a": "z", "meter meters/a confidence": "100.0", "Battery": "80"}
    expected |= {"Problem": "OFF", "Outbox": "0", "Link": "good", "door plan": "fixed"}
    wait_for(lambda: entities(probe).items() >= expected.items())
    late = site.probe(broker, "#")
    wait_for(lambda: entities(late).items() >= expected.items())
    late.send("last", b"")  # it comes after all that is retained
    wait_for(lambda: late.on("last"))
    configs = late.json_on("homeassistant/#")
    assert len({config["unique_id"] for config in configs}) == len(configs) == len(entities(late))

    file = site.folder / "gw.toml"
    file.write_text(file.read_text().replace(METER, ""))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: not any("meter" in name for name in entities(probe)))
    gateway.kill()
    wait_for(lambda: set(entities(probe).values()) == {"unavailable"})
    file.write_text(file.read_text().replace("[home_assistant]", "[home_assistant]\nenabled = false"))
    gateway.start()
    wait_for(lambda: entities(probe) == {})


def test_a_late_cloud_answer_never_overwrites_a_newer_sample(site, broker):
    probe, worker = site.probe(broker, "#"), ScriptedWorker(site, broker, lambda token: [])
    site.gateway(broker, f"[home_assistant]\n{DOOR}")
    probe.online()
    probe.send("cameras/Tür vorn/frame", GREY, id="old")
    wait_for(lambda: worker.tokens)
    probe.send("cameras/Tür vorn/frame", frame("green"), id="new")
    probe.result(id="new")
    worker.reply(reply(worker.tokens[0]))
    probe.result(id="old", label="blue")
    probe.send("cameras/back/frame", GREY)
    worker.reply(reply(wait_for(lambda: worker.tokens[1:])[0]))
    wait_for(lambda: entities(probe).get("door cameras/back/frame") == "blue")  # an answer to the newest does count
    assert entities(probe)[FRONT] == "green"

    # Lanes work side by side, so a small frame overtakes the large one before it.
    probe.send("cameras/Tür vorn/frame", frame("red", (4000, 3000)), id="slow")
    probe.send("cameras/Tür vorn/frame", frame("blue"), id="quick")
    probe.result(id="slow"), probe.result(id="quick")
    probe.send("cameras/back/frame", frame("green"))
    wait_for(lambda: entities(probe)["door cameras/back/frame"] == "green")
    assert entities(probe)[FRONT] == "blue"


def test_names_that_differ_get_ids_that_differ():
    names = ["a/b", "a_b", "a-b", "a b", "ä", "ö", "", "x" * 41, "x" * 42]
    assert len(set(map(slug, names))) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,50}", slug(name)) for name in names)
