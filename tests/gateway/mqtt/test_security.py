"""Logins and TLS, against a real broker."""

import subprocess

import pytest

from rig.models import DOOR, frame
from rig.site import free_port, wait_for

pytestmark = pytest.mark.usefixtures("bundles")


def certificate(folder, name, host):
    """Self-signed, so it is its own authority."""
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name}"
    files = f"-addext subjectAltName=IP:{host} -keyout {name}.key -out {name}.crt"
    subprocess.run([*command.split(), *files.split()], cwd=folder, check=True, capture_output=True)


def tls_broker(site, host="127.0.0.1"):
    """A broker with a plain listener for the probe, and the URL of one that demands a client certificate."""
    certificate(site.folder, "broker", host), certificate(site.folder, "client", host)
    port, folder = free_port(), site.folder
    files = f"certfile {folder}/broker.crt\nkeyfile {folder}/broker.key\ncafile {folder}/client.crt"
    broker = site.broker(f"allow_anonymous true\nlistener {port} 127.0.0.1\n{files}\nrequire_certificate true")
    probe = site.probe(broker)
    broker.url = f"mqtts://127.0.0.1:{port}"
    return broker, probe


CLIENT = 'cert_file = "client.crt"\nkey_file = "client.key"\nalpn = "mqtt"\n'


def test_frames_cross_tls_with_a_client_certificate(site):
    broker, probe = tls_broker(site)
    site.gateway(broker, f'{CLIENT}ca_file = "broker.crt"\n{DOOR}')
    probe.online()
    probe.send("cameras/front/frame", frame("red", (2000, 2000), "JPEG"), id="large")
    assert probe.result(id="large")["label"] == "red"


@pytest.mark.parametrize(("host", "trust"), [("127.0.0.1", ""), ("127.0.0.2", 'ca_file = "broker.crt"')])
def test_an_unknown_authority_or_another_hosts_certificate_is_refused(site, host, trust):
    broker, probe = tls_broker(site, host)
    gateway = site.gateway(broker, f"{CLIENT}{trust}\n{DOOR}")
    wait_for(lambda: "certificate verify failed" in gateway.output())
    assert not probe.status()


def test_a_wrong_password_is_reported_without_being_shown_and_a_corrected_file_is_picked_up(site):
    subprocess.run(["mosquitto_passwd", "-c", "-b", site.folder / "passwords", "gw", "right-secret"], check=True)
    broker = site.broker(f"password_file {site.folder}/passwords")
    probe = site.probe(broker, login=("gw", "right-secret"))
    (site.folder / "password").write_text("wrong-secret\n")
    gateway = site.gateway(broker, f'username = "gw"\npassword_file = "password"\n{DOOR}')
    wait_for(lambda: "Not authorized" in gateway.output())
    (site.folder / "password").write_text("right-secret\r\n")
    probe.online()
    assert "secret" not in gateway.output() + str(probe.status())
