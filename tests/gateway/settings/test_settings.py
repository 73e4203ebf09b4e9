import re
from typing import get_args

import pytest

from gateway.errors import UsageError
from gateway.mqtt.topics import distinct_filters
from gateway.settings.daemon import GatewaySettings, WorkerSettings
from gateway.settings.load import load_settings
from rig.models import DOOR
from rig.site import ROOT, offramp

BASE = 'id = "gw"\n[broker]\nurl = "mqtt://127.0.0.1:1"\n'


def load(folder, text):
    (folder / "gateway.toml").write_text(text)
    return load_settings(folder / "gateway.toml", GatewaySettings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + DOOR.replace("bundle =", "bundel ="), 'pipelines.door.bundel is not a setting; did you mean "bundle"?'),
        (BASE + DOOR.replace("0.5", '"high"'), "pipelines.door.threshold must be a valid number"),
        (BASE + DOOR.replace("door", '"a/b"'), "pipelines.a/b must be a name"),
        (BASE.replace("mqtt:", "http:"), "broker.url must look like mqtt://"),
        (BASE.replace(":1", ":port"), "broker.url must look like mqtt://"),
        (BASE.replace(":1", ":1/topic"), "broker.url must look like mqtt://"),
        ('root = "site/#"\n' + BASE, "root must be a topic with no wildcard"),
        (BASE + 'ca_file = "ca.pem"', "broker has TLS settings, so its url must start with mqtts://"),
        (BASE + DOOR.replace("audit = 0", "audit = true"), "pipelines.door.audit must be a number, not true or false"),
        (BASE + DOOR.replace("0.5", "false"), "pipelines.door.threshold must be a number, not true or false"),
        (BASE + DOOR + "region = [0, 0, 1]", "pipelines.door.region must be four numbers"),
        (BASE + '[battery]\ntopic = "ups/+"', "battery takes one topic, with no + or #"),
        (BASE.replace("//", "//:secret@"), "broker has a password, so it needs a username"),
        ('id = "gw"', "broker is missing"),
        ('id = "gw"\nbroker = "mqtt://host"', "broker must be a table"),
        ("id = gw", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(UsageError) as raised:
        load(tmp_path, text)
    assert str(raised.value).startswith(f"{tmp_path / 'gateway.toml'}: {message}")


@pytest.mark.usefixtures("bundles")
@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (DOOR.replace("small", "absent"), "pipelines.door.bundle: "),
        (DOOR.replace("small", "~no-such-user/small"), "pipelines.door.bundle: "),
        (DOOR.replace("small", r"\u0000"), "pipelines.door.bundle must be a path"),
        (DOOR.replace("0.5", "[0.5, 0.5]"), "pipelines.door.threshold: give one number"),
        (DOOR.replace("threshold = 0.5", ""), "pipelines.door.cloud_model needs a plan"),
        (f'[runtime]\nproviders = ["NoSuchProvider"]{DOOR}', "runtime.providers: NoSuchProvider is not in"),
        (f'username = "u"\npassword_file = "absent"{DOOR}', "broker.password_file: "),
    ],
)
def test_the_gateway_refuses_to_start_in_one_line(tmp_path, tables, message):
    (tmp_path / "gateway.toml").write_text(BASE + tables)
    run = offramp("run", "-c", tmp_path / "gateway.toml")
    (line,) = run.stderr.splitlines()
    assert run.returncode == 2
    assert line.startswith(f"{tmp_path / 'gateway.toml'}: ")
    assert message in line


def test_a_state_folder_that_cannot_be_made_is_a_wrong_setting(tmp_path):
    (config := tmp_path / "gateway.toml").write_text(f'state_dir = "gateway.toml/state"\n{BASE}')
    run = offramp("run", "-c", config)
    assert (run.returncode, run.stderr) == (2, f"{config}: state_dir: {config}/state: Not a directory\n")


def test_paths_are_relative_to_the_file(tmp_path):
    settings = load(tmp_path, BASE + DOOR)
    assert (settings.state_dir, settings.pipelines["door"].bundle) == (tmp_path / "state", tmp_path / "small.bundle")


def test_the_environment_overrides_the_file_and_the_uplink_follows(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFRAMP_BROKER__URL", "mqtt://127.0.0.2")
    monkeypatch.setenv("OFFRAMP_PIPELINES__DOOR__OFFLOAD", "false")
    settings = load(tmp_path, BASE + "keepalive_s = 5" + DOOR)
    assert (settings.uplink.address, settings.uplink.keepalive_s) == ("127.0.0.2:1883", 5)
    assert settings.pipelines["door"].offload is False


def test_a_separate_uplink_is_not_given_the_local_password(tmp_path):
    settings = load(tmp_path, BASE + 'username = "u"\npassword = "p"\n[uplink]\nurl = "mqtt://127.0.0.2"')
    assert (settings.broker.login(), settings.uplink.login()) == (("u", "p"), (None, None))


@pytest.mark.parametrize("mark", "/#?")
def test_a_password_in_a_wrong_url_is_neither_shown_nor_taken_for_a_port(tmp_path, mark):
    with pytest.raises(UsageError) as raised:
        load(tmp_path, BASE.replace("127.0.0.1:1", f"user:54321{mark}x@host"))
    assert "54321" not in str(raised.value)


def test_check_knows_a_workers_file_with_bundle_for_bundles(tmp_path):
    (tmp_path / "worker.toml").write_text(f'bundle = "large.bundle"\n{BASE}')
    assert 'did you mean "bundles"?' in offramp("check", "-c", tmp_path / "worker.toml").stderr


def test_a_filter_that_another_covers_is_dropped_and_a_partial_overlap_is_refused():
    assert distinct_filters(["a/b", "a/#", "a", "c/+", "c/+", "c/d/e"]) == ("a/#", "c/+", "c/d/e")
    with pytest.raises(UsageError, match="overlap"):
        distinct_filters(["a/+/c", "a/b/+"])


def test_the_example_files_load():
    assert load_settings(ROOT / "config/gateway.toml", GatewaySettings).pipelines
    assert load_settings(ROOT / "config/worker.toml", WorkerSettings).bundles


def settings_in(annotation):
    for name, field in getattr(annotation, "model_fields", {}).items():
        inner = list(settings_in(field.annotation))
        yield from inner or [name]
    for argument in get_args(annotation):
        yield from settings_in(argument)


def test_the_manual_names_every_setting():
    quoted = " ".join(re.findall("`([^`\n]+)`", "".join(page.read_text() for page in ROOT.glob("docs/*.md"))))
    names = {*settings_in(GatewaySettings), *settings_in(WorkerSettings)}
    assert names - set(re.findall(r"\w+", quoted)) == set()
