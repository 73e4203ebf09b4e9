"""For the chaos run: changes what may leave the site, and checks each packet on the uplink against it."""

import base64
import io
import itertools
import json
import signal
from collections import Counter

from PIL import Image

from gateway.mqtt.packets import PUBLISH, Splitter, read_publish
from gateway.mqtt.requests import unpack_request
from rig.fleet import Operator
from rig.link import Link
from rig.models import frame
from rig.site import wait_for

WIDTH = 80
FIRST_HEIGHT = 100  # a frame's height says under which limit it was taken, whatever the gateway does to its bytes
OPEN = 'offload = true\nforward = ["red", "blue"]\nforward_sample = true\n'
LIMITS = {
    "nothing": "offload = false\nforward = []\nforward_sample = false\nregion = [0, 0, 1, 1]\n",
    "the left half": f"{OPEN}region = [0, 0, 0.5, 1]\n",
    "everything": f"{OPEN}region = [0, 0, 1, 1]\n",
}


def pipeline(name, limit):
    model = 'bundle = "small.bundle"\nthreshold = 0.5\ncloud_model = "large"\n'
    return f'[pipelines.{name}]\ntopics = "{name}/+/+"\n{model}{LIMITS[limit]}'


class WatchedUplink(Link):
    """The pipeline `yard` is limited by pushes, and `shed` by reloads.

    A frame that was sent after its limit was confirmed, and that leaves against it before it is lifted, is a leak.
    """

    def __init__(self, site, cloud):
        super().__init__(cloud.port, delay_s=0.01)
        site.links.append(self)
        self._site, self._operator = site, Operator(site, cloud, probe=None)
        self._next_limit = {name: itertools.cycle(LIMITS) for name in ("yard", "shed")}
        self._new_heights = itertools.count(FIRST_HEIGHT)
        self._heights = {name: next(self._new_heights) for name in self._next_limit}
        self._limits = {}  # by height, while the limit is in force
        self.tables = pipeline("yard", "everything") + pipeline("shed", "everything")
        self.leaks, self.counts = Counter(), Counter()

    def sample(self, number):
        """A topic, and a frame of which the gateway is unsure."""
        name = ("yard", "shed")[number % 2]
        height = self._heights[name]
        self.counts["sent under a limit"] += self._limits.get(height, "everything") != "everything"
        return f"{name}/{height}/{number}", frame((130, 128, 128), (WIDTH, height))

    def push(self):
        limit = self._lift("yard")
        change = f'[pipelines.yard]\nbundle = "small.bundle"\n{LIMITS[limit]}'
        wait_for(lambda: self._operator.push(change, "--timeout", 10).returncode == 0)  # the uplink may be down
        self._impose("yard", limit)

    def reload(self, gateway):
        limit, config, reloads = self._lift("shed"), self._site.folder / "gw.toml", gateway.output().count("=reloaded")
        config.write_text(config.read_text().partition("[pipelines.shed]")[0] + pipeline("shed", limit))
        wait_for(lambda: "event=ready" in gateway.output_since_start())  # before that, it does not take SIGHUP
        gateway.child.send_signal(signal.SIGHUP)
        wait_for(lambda: gateway.output().count("=reloaded") > reloads)
        self._impose("shed", limit)

    def lift_both(self, gateway):
        """So that the results which a limit has held back can leave."""
        self._next_limit = {name: itertools.repeat("everything") for name in self._next_limit}
        self.push(), self.reload(gateway)

    def damage_the_pushed_bundle(self):
        for path in self._site.folder.glob("state-gw/bundles/*.bundle"):
            path.write_bytes(b"damaged")

    def inspector(self):
        splitter = Splitter()

        def inspect(data):
            for packet in splitter.split(data, 2**28):
                if packet.header[0] >> 4 == PUBLISH:
                    self._check(read_publish(packet, True))
            return data

        return inspect

    def _lift(self, name):
        self._limits.pop(self._heights[name], None)
        return next(self._next_limit[name])

    def _impose(self, name, limit):
        self._heights[name] = next(self._new_heights)
        self._limits[self._heights[name]] = limit

    def _check(self, message):
        if "/forward/" in message.topic:
            result = json.loads(message.payload)
            height, sample = int(result["topic"].split("/")[1]), base64.b64decode(result.get("sample", ""))
            width = Image.open(io.BytesIO(sample)).width if sample else 0
        elif "/request/" in message.topic and (sample := unpack_request(message.payload)[1]):
            width, height = Image.open(io.BytesIO(sample)).size
        else:
            return
        limit = self._limits.get(height, "everything")
        self.counts["checked against a limit"] += limit != "everything"
        if limit == "nothing" or (limit == "the left half" and width > WIDTH / 2):
            self.leaks[f"{message.topic}, where {limit} may leave"] += 1
