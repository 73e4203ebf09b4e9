"""Peers that misbehave on cue: a worker, a listener that is no broker, and a broker with AWS IoT's limits."""

import io
import itertools
import socketserver
import threading
import time
from functools import cache

import numpy as np
from PIL import Image

from gateway.model.condensed import condense
from gateway.model.manifest import labels_hash
from gateway.mqtt.packets import PUBLISH, Splitter, read_publish
from gateway.mqtt.requests import Reply, pack_reply, unpack_request
from rig.link import Link
from rig.models import COLOURS
from rig.site import Probe

CONNECT = 1
BURST = 5  # messages that `AwsIot` takes beyond its rate


@cache
def noise(size_bytes):
    """A grey frame of about this size, of which the small model is unsure."""
    side, encoded = int((size_bytes / 3) ** 0.5), io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)).save(encoded, "PNG")
    return encoded.getvalue()


def reply(token, logits=(0, 0, 9), labels=COLOURS, **fields):
    return pack_reply(Reply(token, "feedface", labels_hash(labels), condense(np.float32(logits)).pack(), **fields))


class ScriptedWorker(Probe):
    """It answers probes, and sends what `answer(token)` lists for each sample."""

    def __init__(self, site, broker, answer=lambda token: [reply(token)]):
        super().__init__(broker.port, "$share/offramp/offramp/cloud/+/request/+")
        self.answer, self.tokens = answer, []
        self.client.on_message = self._receive
        site.probes.append(self)

    def reply(self, payload):
        return self.send("offramp/gateway/gw/reply", payload)

    def _receive(self, _client, _data, message):
        token, sample = unpack_request(message.payload)
        if sample:
            self.tokens.append(token)
        for payload in self.answer(token) if sample else [reply(token)]:
            self.reply(payload)


class Listener(socketserver.ThreadingTCPServer):
    """It reads a CONNECT and sends `answer`; then it hangs up, or stays and says nothing."""

    daemon_threads = True

    def __init__(self, site, answer=b"", hang_up=False):
        super().__init__(("127.0.0.1", 0), None)
        self.answer, self.hang_up, self.port = answer, hang_up, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        site.probes.append(self)

    def finish_request(self, client, _address):
        client.recv(4096)
        client.sendall(self.answer)
        while not self.hang_up and client.recv(4096):
            pass

    def handle_error(self, *_):
        pass

    def close(self):
        self.shutdown()
        self.server_close()


class AwsIot(Link):
    """In front of Mosquitto, with the quotas that AWS documents. It does not announce them."""

    def __init__(self, site, broker, publishes_per_s=100):
        self.publishes_per_s, self.discarded, self.hang_ups = publishes_per_s, 0, 0
        self.retained_s, self.retained_too_soon = {}, []
        super().__init__(broker.port, bytes_per_s=512 * 1024)
        site.links.append(self)

    def inspector(self):
        # The rate is judged over the whole connection, since this process sees a bunch whenever it has been held up.
        splitter, began_s, published, version = Splitter(), time.monotonic(), itertools.count(1), []

        def passes(packet):
            kind = packet.header[0] >> 4
            if kind == CONNECT:
                version.append(packet.body[6])
            if kind != PUBLISH:
                return True
            message = read_publish(packet, version == [5])
            if message.size_bytes > 128 * 1024 or message.topic.count("/") > 7 or len(message.topic) > 256:
                self.hang_ups += 1
                raise ConnectionError
            if next(published) > BURST + self.publishes_per_s * (time.monotonic() - began_s):
                self.discarded += 1
                return False
            if message.retained:
                if time.monotonic() - self.retained_s.get(message.topic, -1) < 1:
                    self.retained_too_soon.append(message.topic)
                self.retained_s[message.topic] = time.monotonic()
            return True

        return lambda data: b"".join(each.header + each.body for each in splitter.split(data, 2**28) if passes(each))


class OldBroker(Link):
    """In front of Mosquitto, it refuses MQTT 5 as a broker does that knows only 3.1.1."""

    def __init__(self, site, broker):
        super().__init__(broker.port)
        site.links.append(self)

    def inspector(self):
        """Mosquitto gives that same refusal to a version that it does not know."""
        return lambda data: data.replace(b"\x04MQTT\x05", b"\x04MQTT\x06")
