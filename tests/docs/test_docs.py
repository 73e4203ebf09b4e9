"""The manual's examples: the README's run as they stand, and every other is at least understood."""

import re
import shlex
import shutil
import sys

import click
import numpy as np
import pytest
import tomli

from gateway.settings.daemon import GatewaySettings
from gateway.settings.load import overlaid, validated
from offramp.cli import offramp as cli
from offramp.hub.settings import HubSettings
from rig.models import colour_graph, frame
from rig.packets import CAMERA, CLOUD, PLUG, capture, connection
from rig.recordings import recording
from rig.site import ROOT, Process, offramp, wait_for

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@each_page
def test_settings_in_the_manual_are_accepted(page):
    base = {"id": "gw", "broker": {"url": "mqtt://127.0.0.1"}}
    for text in blocks(page.read_text(), "toml"):
        tables = tomli.loads(text)
        if text.startswith("# hub.toml"):
            assert validated(HubSettings, overlaid({"broker": base["broker"]}, tables), ROOT)
            continue
        if not tables.keys() & GatewaySettings.model_fields.keys():  # a pipeline's own lines
            tables = {"pipelines": {"door": {"bundle": "door.bundle", **tables}}}
        assert validated(GatewaySettings, overlaid(base, tables), ROOT).id


@each_page
def test_commands_in_the_manual_have_the_options_that_it_gives(page):
    for line in re.findall(r"(?:^|^    |^    sudo |`)offramp ([^`\n#|]+)", page.read_text(), re.MULTILINE):
        command, words = cli, line.split()
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        known = {"--help"} | {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word.strip("[]") for word in words if re.match(r"\[?--?[a-z]", word)} <= known, line


@each_page
def test_links_in_the_manual_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def readme(heading, language="sh"):
    return blocks((ROOT / "README.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0], language)


@pytest.fixture
def folder(site, broker, monkeypatch):
    """The README's `site`, with its broker on another port."""
    monkeypatch.chdir(site.folder)
    monkeypatch.setenv("OFFRAMP_BROKER__URL", broker.url)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for name in ("gateway.toml", "worker.toml"):
        shutil.copy(ROOT / "config" / name, name)
    return site.folder


def run_all(block):
    for line in block.splitlines():
        done = offramp(*shlex.split(line)[1:])
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done


def start(site, line):
    words = shlex.split(line)
    site.processes.append(Process([sys.executable, "-m", *words], site.folder / f"{words[1]}.log"))
    return site.processes[-1]


def test_the_readmes_camera_runs_from_import_to_results(site, probe, folder):
    """Two tiny ONNX files stand in for the timm models, which would have to be downloaded."""
    (folder / "frames").mkdir()
    for n, colour in enumerate(np.random.default_rng(0).integers(256, size=(60, 3)).tolist()):
        (folder / f"frames/{n}.jpg").write_bytes(frame(tuple(colour), format="JPEG"))
    models, daemons, camera = readme("Your own camera")
    for name, weights in zip(re.findall(r"timm:\S+", models), ([10, 10, 10], [10, 10, 14]), strict=True):
        (folder / f"{name[5:]}.onnx").write_bytes(colour_graph(np.diag(weights)))
        models = models.replace(name, f"{name[5:]}.onnx")
    run_all(models)
    *_, watch = [start(site, line) for line in daemons.splitlines()]
    wait_for(lambda: "online" in watch.output() and probe.json_on("offramp/worker/+/status"))
    run_all(camera)
    wait_for(lambda: len({result["id"] for result in probe.results(final=True)}) == 60)
    assert {result["decided_by"] for result in probe.results(final=True)} == {"edge", "cloud"}
    wait_for(lambda: "(cloud" in watch.output())


def test_the_readmes_sensor_and_capture_run_from_training_to_results(site, probe, folder):
    for seed, name in enumerate(("walk", "run", "rest")):
        recording(folder / f"recordings/{name}.csv", seed, rows=640)
    for label, device, port in (("plug", PLUG, 443), ("camera", CAMERA, 554)):
        (folder / "captures" / label).mkdir(parents=True)
        for day in range(5):
            frames = [
                packet
                for n in range(8)
                for packet in connection(device, CLOUD, (40000 + n, port), bytes([65 + n, 65 + day]))
            ]
            (folder / f"captures/{label}/{day}.pcap").write_bytes(capture(frames, start_s=day * 86400))
    (folder / "captures/devices.csv").write_text(f"label,mac\nplug,{PLUG.mac}\ncamera,{CAMERA.mac}\n")
    shutil.copy("captures/plug/0.pcap", "today.pcap")
    (commands,), (pipelines,) = readme("A sensor, and a capture"), readme("A sensor, and a capture", "toml")
    assert PLUG.mac in run_all(commands.replace(" -o ", " --epochs 2 -o ")).stdout
    (folder / "gateway.toml").write_text((folder / "gateway.toml").read_text().partition("[pipelines")[0] + pipelines)
    start(site, "offramp run -c gateway.toml")
    probe.online("gw-1")
    run_all("offramp replay recordings/walk.csv --topic imu/+ -c gateway.toml --limit 128")
    run_all("offramp replay today.pcap --topic taps/1 -c gateway.toml")
    assert probe.result(device="imu/walk")
    assert probe.result(device=PLUG.mac)
