"""A loopback Mosquitto, real Offramp processes, and a client that listens to them."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from gateway.errors import OfframpError
from rig.link import Link

PATIENCE_S = 60  # only a failing test waits this long
MOST_PORT_CLAIMS = 50  # more than one test uses
ROOT = Path(__file__).parents[2]
# The two variables point the tests at another installation, or at another Mosquitto.
OFFRAMP = [os.environ["RIG_OFFRAMP"]] if "RIG_OFFRAMP" in os.environ else [sys.executable, "-m", "offramp"]
MOSQUITTO = os.environ.get("RIG_MOSQUITTO") or shutil.which("mosquitto") or "/usr/sbin/mosquitto"


matches = lru_cache(10_000)(mqtt.topic_matches_sub)
_port_claims = []


def free_port():
    """Below the ports that outgoing connections take, so that it is still free when a broker restarts.

    A socket that is named after the port tells other test processes that it is taken, even while nothing listens on it.
    """
    while True:
        port, claim = 10_000 + secrets.randbelow(22_000), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0offramp-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            if len(_port_claims) > MOST_PORT_CLAIMS:
                _port_claims.pop(0).close()
            return port


def wait_for(condition, timeout_s=PATIENCE_S):
    """The first true value that `condition` gives.

    What it reads may not exist yet: a field of a status, a file, or a trial's record. That is an error only at the end.
    """
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if value := condition():
                return value
        except (LookupError, FileNotFoundError, OfframpError):
            if time.monotonic() > deadline:
                raise
        else:
            assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(0.01)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def patched(code):
    """A launcher that runs `code` first, to plant a fault."""
    return [sys.executable, "-c", f"import gateway\n{code}\nfrom offramp.cli import main\nmain()"]


def slow_worker(sample_s):
    """Code for `patched`, that makes a tiny model as slow as a large one and no busier."""
    return f"""import time, cloud_worker.models as m
answer, m.Model.sample_s = m.Model.answer, lambda _: {sample_s}
m.Model.answer = lambda self, tokens, samples: time.sleep({sample_s} * len(tokens)) or answer(self, tokens, samples)"""


def wall_clock_from(path):
    """The environment for a process whose date is what this file says, in libfaketime's notation."""
    return {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(path),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


def early_in_a_billing_period(folder):
    """The environment for a process whose budget is not renewed during the test, whenever that runs."""
    start_s = datetime(2027, 1, 3, 0, 10, tzinfo=timezone.utc).timestamp()
    (clock := Path(folder, "clock")).write_text(f"{start_s - time.time():+.0f}")
    return wall_clock_from(clock)


def set_clock(path, date):
    """Change the file of `wall_clock_from` in one step, since the process reads it at any moment."""
    path.with_suffix(".new").write_text(date)
    path.with_suffix(".new").replace(path)


def offramp(*arguments, **options):
    """Run the real command to its end."""
    command = [*OFFRAMP, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


class Process:
    """A child with its output in a file. It can be stopped and started again."""

    def __init__(self, command, log, environment=None):
        self.command, self.log, self.environment = [str(word) for word in command], Path(log), environment or {}
        self.start()

    def start(self):
        with self.log.open("ab") as output:
            self._start_at = output.tell()
            self.child = subprocess.Popen(self.command, stdout=output, stderr=output, env=os.environ | self.environment)

    def output(self):
        return self.log.read_text()

    def output_since_start(self):
        return self.log.read_bytes()[self._start_at :].decode()

    def kill(self):
        self.child.kill()
        self.child.wait()

    def stop(self):
        self.child.terminate()
        return self.child.wait(PATIENCE_S)


class Mosquitto(Process):
    def __init__(self, folder, settings="allow_anonymous true"):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        config = Path(folder, f"mosquitto-{self.port}.conf")
        # As root, Mosquitto would otherwise become a user that cannot read the test's folder.
        config.write_text(f"user root\nset_tcp_nodelay true\nlistener {self.port} 127.0.0.1\n{settings}\n")
        super().__init__([MOSQUITTO, "-c", config], config.with_suffix(".log"))

    def start(self):
        super().start()
        wait_for(lambda: listening(self.port))


class Probe:
    """Publishes, and keeps every message on `topic_filter`. A `persistent` one misses none while it reconnects."""

    def __init__(self, port, topic_filter="offramp/#", login=None, persistent=False, ca_file=None, version_5=True):
        self.messages, self.version_5 = [], version_5
        protocol = mqtt.MQTTv5 if version_5 else mqtt.MQTTv311
        subscribed = threading.Event()
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, secrets.token_hex(8), protocol=protocol)
        if login:
            self.client.username_pw_set(*login)
        if ca_file:
            self.client.tls_set(str(ca_file))
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.on_connect = lambda client, *_: client.subscribe(topic_filter, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        properties = Properties(PacketTypes.CONNECT)
        properties.ReceiveMaximum = 900  # or a busy test falls behind, and the broker drops what it should have seen
        properties.SessionExpiryInterval = 3600 * persistent
        # Mosquitto 2.0.11 does not save a session that began with a clean start.
        options = {"clean_start": not persistent, "properties": properties} if version_5 else {}
        self.client.connect("127.0.0.1", port, keepalive=3600, **options)
        self.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client.loop_start()
        assert subscribed.wait(PATIENCE_S)

    def send(self, topic, payload, id=None, qos=1, retain=False):
        properties = Properties(PacketTypes.PUBLISH)
        if id is not None:
            properties.UserProperty = ("id", id)
        return self.client.publish(
            topic, payload, qos=qos, retain=retain, properties=properties if self.version_5 else None
        )

    def on(self, topic_filter):
        return [message for message in list(self.messages) if matches(topic_filter, message.topic)]

    def json_on(self, topic_filter):
        return [json.loads(message.payload) for message in self.on(topic_filter) if message.payload]

    def results(self, **fields):
        results = self.json_on("offramp/gateway/+/result/#")
        return [result for result in results if fields.items() <= result.items()]

    def result(self, **fields):
        """Wait for the first result that has these fields."""
        return wait_for(lambda: self.results(**fields))[0]

    def finals(self):
        return {result["id"]: result for result in self.results(final=True)}

    def alarm(self, name, id="gw"):
        """Wait for it, and give its text. It may have ended again by the time that this returns."""
        topic = f"offramp/gateway/{id}/status"
        first = max(len(self.json_on(topic)) - 1, 0)

        def texts():
            return [each["alarms"][name] for each in self.json_on(topic)[first:] if name in each.get("alarms", {})]

        return wait_for(texts)[-1]

    def errors(self):
        return self.json_on("offramp/gateway/+/error/#")

    def status(self, id="gw", role="gateway"):
        return (self.json_on(f"offramp/{role}/{id}/status") or [{}])[-1]

    def online(self, id="gw", role="gateway"):
        wait_for(lambda: self.status(id, role).get("online"))

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Site:
    """All that one test starts, in its own folder."""

    def __init__(self, folder):
        self.folder, self.processes, self.probes, self.links = folder, [], [], []

    def broker(self, settings="allow_anonymous true"):
        self.processes.append(Mosquitto(self.folder, settings))
        return self.processes[-1]

    def recommended_broker(self, logins=False):
        """On `config/mosquitto.conf`. With `logins`, it reads `passwords` and `acl` in the site's folder."""
        skipped = ("#", "listener", *(() if logins else ("allow_anonymous", "password_file", "acl_file")))
        lines = [
            line for line in (ROOT / "config/mosquitto.conf").read_text().splitlines() if not line.startswith(skipped)
        ]
        lines += [f"persistence_location {self.folder}/", f"persistence_file broker-{len(self.processes)}.db"]
        settings = "\n".join([*lines, "" if logins else "allow_anonymous true"])
        return self.broker(settings.replace("/etc/mosquitto", str(self.folder)))

    def link(self, broker, bytes_per_s=None, delay_s=0.0):
        """Stands in for `broker` wherever one is wanted."""
        self.links.append(Link(broker.port, bytes_per_s, delay_s))
        return self.links[-1]

    def probe(self, broker, topic_filter="offramp/#", login=None, persistent=False):
        self.probes.append(
            Probe(broker.port, topic_filter, login, persistent, version_5=getattr(broker, "version_5", True))
        )
        return self.probes[-1]

    def start(self, command, config, name, environment=None, launcher=OFFRAMP):
        """Write `config` to NAME.toml, and run `offramp COMMAND` on it."""
        path = self.folder / f"{name}.toml"
        path.write_text(config)
        words = [*launcher, command, "-c", path]
        self.processes.append(Process(words, path.with_suffix(".log"), environment))
        return self.processes[-1]

    def gateway(self, broker, tables, id="gw", environment=None, launcher=OFFRAMP):
        """Start a gateway. `tables` follows the `url` line of `[broker]`. Its status is online once it takes input."""
        config = f'id = "{id}"\nstate_dir = "state-{id}"\n[broker]\nurl = "{broker.url}"\n{tables}'
        return self.start("run", config, id, environment, launcher)

    def worker(self, broker, bundles, id="w", tables="", launcher=OFFRAMP):
        names = json.dumps([str(bundle) for bundle in bundles])
        config = f'id = "{id}"\nbundles = {names}\n[broker]\nurl = "{broker.url}"\n{tables}'
        return self.start("worker", config, id, launcher=launcher)

    def close(self, show_logs=True):
        for each in (*self.probes, *self.links):
            each.close()
        for process in self.processes:
            process.kill()
            if show_logs:
                print(f"--- {process.log.name}\n{process.output()[-4000:]}")


@contextmanager
def temporary_site():
    """For a benchmark."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            yield site
        finally:
            site.close(show_logs=False)
