"""The HTTP server, its metrics and the alert rules."""

import base64
import re
import socket
import subprocess
import sys

import pytest

from gateway.errors import UsageError
from gateway.observe.web import metrics
from gateway.settings.load import validated
from gateway.settings.observe import HttpSettings
from rig.models import DOOR, GREY, frame
from rig.site import ROOT, listening, wait_for
from rig.web import Web

pytestmark = pytest.mark.usefixtures("bundles")

TOKEN = "correct-horse-battery"


def promtool(*words, **options):
    done = subprocess.run(["promtool", *map(str, words)], capture_output=True, check=False, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_metrics_count_what_a_subscriber_saw_and_health_follows_the_broker(site, broker, probe):
    ours, workers = Web(), Web()
    site.worker(broker, ["large.bundle"], tables=workers.table)
    site.gateway(broker, ours.table + DOOR.replace("audit = 0", "audit = 1"))
    probe.online(), probe.online("w", "worker")

    def send(first):
        for number, payload in enumerate([frame("red")] * 3 + [GREY] * 2 + [b"junk"], first):
            probe.send(f"cameras/{number}/frame", payload)
        wait_for(lambda: len(probe.results(final=True)) + len(probe.errors()) == first + 6)
        wait_for(lambda: ours.metrics()["offramp_audits_total", "door"] == first / 2 + 3)
        return ours.metrics()

    found = send(0)
    expected = {
        ("offramp_samples_total", "door"): 5,
        ("offramp_errors_total", "door"): 1,
        ("offramp_sent_bytes_total", "door"): 2 * len(GREY),
        ("offramp_results_total", "door", "1"): 3,
        ("offramp_results_total", "door", "2"): 2,
        ("offramp_agreement_ratio", "door"): 1,
        ("offramp_latency_seconds_bucket", "edge", "+Inf", "door"): 5,
        ("offramp_latency_seconds_count", "cloud", "door"): 2,
    }
    assert {key: found[key] for key in expected} == expected
    assert {key for key in send(6).keys() - found.keys() if "link" not in key[0]} == set()  # new topics, no new series
    assert workers.metrics()["offramp_worker_answered_total",] == 10
    for web in (ours, workers):
        promtool("check", "metrics", input=web.ask("/metrics")[1])
        assert web.ask("/healthz")[0] == 200
    broker.kill()
    wait_for(lambda: ours.ask("/healthz")[0] == workers.ask("/healthz")[0] == 503)
    assert b"input door" in ours.ask("/healthz")[1]
    wait_for(lambda: ("offramp_alarm", "broker") in ours.metrics())


def test_every_path_needs_the_token_and_a_known_host_and_nothing_can_be_changed(site, broker):
    (site.folder / "token").write_text(f"\ufeff{TOKEN}\r\n")
    web = Web('token_file = "token"\nhosts = ["Door.Example.org"]')
    gateway = site.gateway(broker, web.table + DOOR)
    wait_for(lambda: listening(web.port))
    bearer, basic = f"Bearer {TOKEN}", f"Basic {base64.b64encode(f'anyone:{TOKEN}'.encode()).decode()}"
    for path in ("/", "/state", "/metrics", "/healthz", "/thumbnail/1"):
        assert web.ask(path)[0] == 401
        assert {web.ask(path, Authorization=wrong)[0] for wrong in ("Bearer é", "Basic !", bearer[:-1], "Bearer")} == {
            401
        }
    assert web.ask("/", Authorization=bearer)[0] == web.ask("/metrics", Authorization=basic)[0] == 200
    for host in ("localhost:1", "[::1]:8787", "door.example.org", socket.gethostname()):
        assert web.ask("/state", Authorization=bearer, Host=host)[0] == 200
    for host in ("other.example.org", "127.0.0.1.example.org", "localhost.example.org", "", "["):
        assert web.ask("/state", Authorization=bearer, Host=host)[0] in (400, 403)
    assert web.ask("/state", "POST", Authorization=bearer)[0] == 405
    assert web.ask("/demo", "POST", Authorization=bearer)[0] == 404
    assert TOKEN not in gateway.output()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"listen": "0.0.0.0:8787"}, "needs a token"),
        ({"listen": "[::]:8787", "token": ""}, "needs a token"),
        ({"listen": "0.0.0.0:8787", "token": " " * 20}, "12 characters"),
        ({"listen": "8787"}, "an IP address and a port"),
        ({"listen": "gateway.lan:8787"}, "an IP address and a port"),
        ({"listen": "127.0.0.1:99999"}, "an IP address and a port"),
        ({"token_file": "absent"}, "No such file"),
    ],
)
def test_an_unsafe_or_wrong_listener_is_refused(tmp_path, table, message):
    with pytest.raises(UsageError, match=message):
        validated(HttpSettings, table, tmp_path).secret()


def test_a_port_in_use_is_named(site, broker):
    gateway = site.gateway(broker, Web(port=broker.port).table + DOOR)
    assert gateway.child.wait(30) == 2
    assert gateway.output().endswith(f"http.listen: cannot listen on 127.0.0.1:{broker.port}: Address already in use\n")


def test_a_daemon_does_not_import_the_server_unasked():
    code = "import sys, gateway.daemon, cloud_worker.worker; print({'aiohttp', 'prometheus_client'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_alert_rules_are_valid_fire_when_they_should_and_use_real_metrics(tmp_path):
    figures = [*metrics.GATEWAY, *metrics.PIPELINE, *metrics.WORKER]
    names = {each.name + "_total" * (each.kind == "counter") for each in figures}
    rules = ROOT / "config/alerts.yml"
    assert set(re.findall(r"offramp_(\w+)", rules.read_text())) <= names | {"alarm"}
    assert names <= set(re.findall(r"`(\w+)`", (ROOT / "docs/dashboard.md").read_text()))
    promtool("check", "rules", rules)
    (tmp_path / "test.yml").write_text(f"""
rule_files: ["{rules}"]
tests:
  - interval: 1m
    input_series:
      - {{series: 'offramp_battery_ratio{{instance="solar"}}', values: 0.1x10}}
      - {{series: 'offramp_battery_ratio{{instance="mains"}}', values: 0.1x10}}
      - {{series: 'offramp_battery_plugged{{instance="mains"}}', values: 1x10}}
    alert_rule_test:
      - alertname: OfframpBatteryLow
        eval_time: 8m
        exp_alerts:
          - exp_labels: {{instance: solar, severity: warning}}
            exp_annotations: {{summary: The battery of solar is at 10%}}
""")
    promtool("test", "rules", tmp_path / "test.yml")
