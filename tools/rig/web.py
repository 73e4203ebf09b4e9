"""An HTTP client and a real browser, for loopback."""

import http.client
import json
import shutil
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from rig.site import free_port

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Web:
    """`table` goes in a daemon's file."""

    def __init__(self, more="", port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.table = f'[http]\nlisten = "127.0.0.1:{self.port}"\n{more}\n'

    def ask(self, path, method="GET", body=None, **headers):
        """The response's status and body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, path, body, {name.replace("_", "-"): text for name, text in headers.items()})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def state(self):
        return json.loads(self.ask("/state")[1])

    def metrics(self):
        """By name, followed by the labels' values in the order of their names."""
        families = text_string_to_metric_families(self.ask("/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples)
        return {(each.name, *(value for _, value in sorted(each.labels.items()))): each.value for each in samples}


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        try:
            yield browser
        finally:
            browser.close()
