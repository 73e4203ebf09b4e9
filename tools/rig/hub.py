"""A server from `offramp cloud init`, a hub, gateways' messages to it, and a webhook that stands in for a phone."""

import json
import re
import threading
import time
from base64 import b64decode, b64encode
from html import unescape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import tomli

from cloud_worker.review import Answered, ModelDescription
from gateway.inputs.fields import timestamp
from gateway.inputs.image.spec import ImageInput
from gateway.mqtt.tokens import LocalAnswer, token_for
from offramp.cloud.logins import SERVER_LOGINS
from rig.models import COLOURS, frame
from rig.site import MOSQUITTO, OFFRAMP, Probe, Process, free_port, listening, offramp, wait_for
from rig.web import Web

PICTURE = frame("red", format="JPEG")
LARGE = ModelDescription("large@feedface", COLOURS, ImageInput(16, 16))


def succeed(*arguments, **options):
    done = offramp(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Cloud:
    """The folder that `offramp cloud init` writes, with its broker running."""

    def __init__(self, site, *options, name="cloud"):
        self.site, self.folder, self.port = site, site.folder / name, free_port()
        succeed("cloud", "init", "127.0.0.1", "--port", self.port, "-o", self.folder, *options)
        self.broker = self._started([MOSQUITTO, "-c", self.folder / "mosquitto.conf"], "mosquitto")
        wait_for(lambda: "running" in self.broker.output())

    def _started(self, command, name, environment=None):
        self.site.processes.append(Process(command, self.site.folder / f"{name}.log", environment))
        return self.site.processes[-1]

    def run(self, command, config, environment=None, launcher=OFFRAMP):
        return self._started([*launcher, command, "-c", config], f"{command}-{config.parent.name}", environment)

    def enrol(self, id, *options):
        """Returns the gateway's file."""
        succeed("cloud", "enrol", self.folder, id, "-o", self.site.folder / id, *options)
        return self.site.folder / id / "gateway.toml"

    def login(self, user):
        own = self.site.folder / user / "secrets/uplink.password"
        password = (own if own.exists() else self.folder / f"secrets/{user}.password").read_text().strip()
        return SERVER_LOGINS.get(user, user), password

    def probe(self, user, topic_filter="offramp/#"):
        self.site.probes.append(Probe(self.port, topic_filter, self.login(user), ca_file=self.folder / "ca.crt"))
        return self.site.probes[-1]

    def hub(self, tables=""):
        config = self.folder / "hub.toml"
        config.write_text(config.read_text() + tables)
        web = HubPages(token=(self.folder / tomli.loads(config.read_text())["http"]["token_file"]).read_text().strip())
        web.process = self.run("hub", config, {"OFFRAMP_HTTP__LISTEN": f"127.0.0.1:{web.port}"})
        return web.ready()


class HubPages(Web):
    """A running hub, as a person sees it."""

    def __init__(self, token=None):
        super().__init__()
        self.token, self.process = token, None

    def ask(self, path, method="GET", body=None, **headers):
        login = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return super().ask(path, method, body, **login | headers)

    def ready(self):
        wait_for(lambda: self.process.child.poll() is not None or (listening(self.port) and self._is_healthy()))
        assert self.process.child.poll() is None, self.process.output()
        return self

    def _is_healthy(self):
        try:
            return self.ask("/healthz")[0] == 200
        except ConnectionError:
            return False

    def restart(self):
        self.process.start()
        self.ready()

    def html(self, path):
        status, body = self.ask(path)
        assert status == 200, body
        return body.decode()

    def text(self, path="/"):
        return words_in(self.html(path))

    def rows(self, path="/"):
        """The text of each gateway's and worker's row, in order."""
        return [words_in(row) for row in re.split(r'<li class="peer [a-z]+">', self.html(path))[1:]]

    def alerts(self, query=""):
        """The text of each alert on a page, in order."""
        return [
            words_in(each) for each in re.findall(r'<li class="card">(.*?)</li>', self.html(f"/alerts?{query}"), re.S)
        ]

    def sample(self, query=""):
        """The number of the sample that the review page shows."""
        found = re.search(r'judging" data-sample="(\d+)', self.html(f"/review?{query}"))
        return found and int(found[1])

    def label(self, number, label, **headers):
        body = json.dumps({"label": label})
        return self.ask(f"/sample/{number}", "POST", body, **{"Content_Type": "application/json"} | headers)[0]


def words_in(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def start_hub(site, broker, tables="", top=""):
    """On a broker with no logins. `top` holds the settings that are in no table."""
    web = HubPages()
    web.process = site.start("hub", f'{top}\n[broker]\nurl = "{broker.url}"\n{web.table}{tables}', "hub")
    return web.ready()


def alert(id, gateway="gw", label="person", source="gate", at_s=None, picture=PICTURE, **fields):
    """The topic and payload of an event's start."""
    event = {"id": str(id), "phase": "start", "gateway": gateway, "source": source, "label": label, "confidence": 0.96}
    event |= {"decided_by": "cloud", "start": timestamp(at_s or time.time()), "end": None, "box": [0.4, 0.2, 0.5, 0.8]}
    event |= {"picture": b64encode(picture).decode()} if picture else {}
    return f"offramp/gateway/{gateway}/alert/yard", json.dumps(event | fields)


def status(id, **fields):
    """The topic and payload of a gateway's status."""
    pipeline = {"model": "yard@3fa9c2d1", "plan": "normal", "why": "", "samples": 10, "sent_bytes": 52_000}
    whole = {"online": True, "id": id, "version": "0.2.0", "alarms": {}, "pipelines": {"yard": pipeline}}
    return f"offramp/gateway/{id}/status", json.dumps(whole | fields)


def sample(data, cloud="blue", confidence=0.9, local=None, gateway="gw", token=None, model=LARGE):
    """The topic and payload of a worker's copy of a sample."""
    copy = Answered(token or token_for(local or LocalAnswer(0, 0.4)), model, cloud, confidence, False, data)
    return f"offramp/worker/w/sample/{gateway}", msgspec.msgpack.encode(copy)


class Phone(ThreadingHTTPServer):
    """A webhook on loopback. It keeps each notification for which `takes(notification)` is true."""

    daemon_threads = True

    def __init__(self, site):
        super().__init__(("127.0.0.1", 0), _Webhook)
        self.url = f"json://127.0.0.1:{self.server_address[1]}/secret-path"
        self.messages, self.refused, self.takes = [], 0, lambda _: True
        site.links.append(self)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def table(self, more="", name="phone"):
        return f'[notify.{name}]\nurl = "{self.url}"\n{more}\n'

    def titles(self):
        return [message["title"] for message in self.messages]

    def message(self, words):
        """Wait for the first whose title has these words."""
        return wait_for(lambda: [message for message in self.messages if words in message["title"]])[0]

    def close(self):
        self.shutdown()
        self.server_close()


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message["pictures"] = [b64decode(each["base64"]) for each in message.pop("attachments")]
        if taken := self.server.takes(message):
            self.server.messages.append(message)
        self.server.refused += not taken
        self.send_response(200 if taken else 503)
        self.end_headers()

    def log_message(self, *_):
        pass
