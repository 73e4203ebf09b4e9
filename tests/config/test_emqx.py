"""The example for EMQX. No package of EMQX can be installed for the tests, so its rules run on Mosquitto."""

import json
import re
import subprocess

import pytest

from rig.models import DOOR, GREY
from rig.site import ROOT, wait_for

pytestmark = pytest.mark.usefixtures("bundles")

RULE = re.compile(r'\{allow, (?:all|\{username, "(\w+)"\}), (publish|subscribe), (\[.*?\])\}\.', re.DOTALL)
USERS = "worker", "operator", "offramp", "gw-1", "gw-2"


def as_mosquitto_acl(text):
    assert RULE.sub("", re.sub("%%.*", "", text)).strip() == "{deny, all}."
    lines = []
    for user, action, topics in RULE.findall(text):
        rule = f"{'topic' if user else 'pattern'} {'write' if action == 'publish' else 'read'}"
        lines += [f"user {user}"] * bool(user) + [f"{rule} {topic}" for topic in json.loads(topics)]
    return "\n".join(lines).replace("${username}", "%u") + "\n"


def login(user):
    return f'username = "{user}"\npassword = "secret"\n'


def test_it_asks_for_passwords_and_denies_what_no_rule_allows():
    settings = {line.split("#")[0].strip() for line in (ROOT / "config/emqx/emqx.conf").read_text().splitlines()}
    assert {"authentication = [", "mechanism = password_based", "no_match = deny"} <= settings


def test_its_rules_let_the_uplinks_job_through_and_show_samples_to_workers_alone(site, broker, probe):
    (site.folder / "passwords").write_text("".join(f"{user}:secret\n" for user in USERS))
    subprocess.run(["mosquitto_passwd", "-U", site.folder / "passwords"], check=True, capture_output=True)
    (site.folder / "acl").write_text(as_mosquitto_acl((ROOT / "config/emqx/acl.conf").read_text()))
    cloud = site.recommended_broker(logins=True)
    listeners = {user: site.probe(cloud, "#", login=(user, "secret")) for user in USERS}
    operator = listeners["operator"]
    site.worker(cloud, ["large.bundle"], tables=login("worker"))
    site.gateway(broker, f'[uplink]\nurl = "{cloud.url}"\n{login("gw-1")}{DOOR}forward = ["blue"]', id="gw-1")
    probe.online("gw-1"), operator.online("gw-1"), operator.online("w", "worker")
    probe.send("cameras/front/frame", GREY)
    assert probe.result(final=True)["decided_by"] == "cloud"
    wait_for(lambda: operator.on("offramp/gateway/gw-1/forward/door"))
    listeners["offramp"].send("offramp/fleet/call", b"last")
    wait_for(lambda: all(listener.on("offramp/fleet/call") for listener in listeners.values()))
    assert [user for user, listener in listeners.items() if listener.on("offramp/cloud/#")] == ["worker"]
