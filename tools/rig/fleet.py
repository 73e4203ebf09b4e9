"""An operator with a key, for tests and benchmarks of pushes."""

import itertools
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from gateway.fleet.push import FleetTopics, Push, signed_payload
from offramp.fleet.key import FleetKey, generate
from rig.models import DOOR, frame
from rig.site import offramp, wait_for

TRUSTING = '[fleet]\npublic_key = "fleet.key.pub"\ngroups = ["north"]\n'
TOPICS = FleetTopics("offramp")

# `rig.models.DOOR` is unsure of this frame, at a margin of 0.5, and sure of it at 0.
FAINT = frame((135, 128, 128))


def threshold(value):
    return f"[pipelines.door]\nthreshold = {value}\n"


def bundle(name):
    return f'[pipelines.door]\nbundle = "{name}.bundle"\n'


class Operator:
    def __init__(self, site, broker, probe):
        self.site, self.broker, self.probe = site, broker, probe
        self.key = site.folder / "fleet.key"
        generate(self.key)
        self._numbers = itertools.count()

    def gateways(self, *ids, tables=DOOR + TRUSTING, broker=None):
        processes = [self.site.gateway(broker or self.broker, tables, id) for id in ids]
        for id in ids:
            self.probe.online(id)
        return processes

    def gateway(self, tables=DOOR + TRUSTING, broker=None):
        return self.gateways("gw", tables=tables, broker=broker)[0]

    def restart(self, gateway, id="gw"):
        """After it has ended."""
        wait_for(lambda: not self.probe.status(id)["online"])
        gateway.start()
        self.probe.online(id)

    def _words(self, change, options, key):
        path = self.site.folder / "change.toml"
        path.write_text(change)
        aimed = () if {"--to", "--group", "--all"} & set(options) else ("--to", "gw")
        return "fleet", "push", path, "--key", key or self.key, "--broker", self.broker.url, *aimed, *options

    def push(self, change, *options, key=None, trial_s=0):
        return offramp(*self._words(change, (*options, "--trial", trial_s), key))

    def begin_push(self, change, *options):
        words = [sys.executable, "-m", "offramp", *map(str, self._words(change, options, None))]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def rollback(self, *options):
        return offramp("fleet", "rollback", "--key", self.key, "--broker", self.broker.url, "--trial", 0, *options)

    def status(self, *options):
        return offramp("fleet", "status", "--broker", self.broker.url, *options)

    def statuses(self):
        return json.loads(self.status("--json").stdout)

    def seal(self, version, tables, target="gateway/gw", **fields):
        """A push that has skipped the command's own checks."""
        push = Push(version, f"id{next(self._numbers)}", root="offramp", target=target, tables=tables, **fields)
        return signed_payload(push, FleetKey(self.key).sign)

    def report(self, id="gw"):
        return self.probe.status(id).get("fleet", {})

    def refusal(self, words, target="gateway/gw"):
        """Wait for the status to give a reason with these words."""
        wait_for(lambda: words in self.report().get("refused", {}).get(target, {}).get("problem", ""))

    def ask(self, payload=FAINT, id="gw"):
        """The gateway's first result for one frame."""
        name = f"asked-{next(self._numbers)}"
        self.probe.send("cameras/front/frame", payload, id=name)
        return self.probe.result(id=name, gateway=id)

    @contextmanager
    def camera(self, payloads, per_s=100, qos=0):
        """Gives the ids that it has sent. At QoS 0, nothing that the gateway drops can come again."""
        sent, done = [], threading.Event()

        def send():
            began_s = time.monotonic()
            for count, payload in enumerate(itertools.cycle(payloads)):
                if done.wait(max(0, began_s + count / per_s - time.monotonic())):
                    return
                sent.append(f"frame-{next(self._numbers)}")
                self.probe.send("cameras/front/frame", payload, id=sent[-1], qos=qos)

        thread = threading.Thread(target=send)
        thread.start()
        try:
            yield sent
        finally:
            done.set()
            thread.join()
