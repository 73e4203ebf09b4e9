"""Flows: accuracy, exits, unknown types and speed, through the `offramp` command.

python -m bench.flows split DATA WORK [--leave-out LABEL]...   # WORK/train, and WORK/test with every 4th capture
offramp train WORK/train --input flow -o X.bundle
python -m bench.flows accuracy X.bundle WORK/test
python -m bench.flows midstream WORK/test WORK/midstream      # then `accuracy` on that folder
python -m bench.flows speed X.bundle DATA WORK [--megabytes N]
python -m bench.flows inventory X.bundle CAPTURE [--devices N]
"""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path
from statistics import mean
from typing import Any

import click
import numpy as np
import psutil
from msgspec import msgpack
from msgspec.structs import replace

from gateway.inputs.flow.capture import CaptureParser, pcap_header, pcap_record
from gateway.inputs.flow.encoding import decode
from gateway.inputs.flow.packet import ETHERNET, TCP, dissect
from gateway.model.bundle import open_bundle
from gateway.model.evidence import Evidence
from gateway.model.ladder import normal_rule
from gateway.model.runner import Answer, Runner
from gateway.mqtt.messages import UNKNOWN
from offramp.kinds import read_data
from offramp.kinds.flow.data import capture_files, read_devices
from rig.site import offramp, temporary_site, wait_for

PATH = click.Path(path_type=Path)
TIMED_FLOWS = 1000
OPENING_PACKETS = 12  # of a TCP connection: enough for its own handshake and that of TLS


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("data", type=PATH)
@click.argument("work", type=PATH)
@click.option("--leave-out", multiple=True, help="A type to keep out of training altogether.")
def split(data: Path, work: Path, leave_out: tuple[str, ...]) -> None:
    for label in read_devices(data):
        for at, file in enumerate(capture_files(data / label)):
            side = work / ("test" if at % 4 == 3 or label in leave_out else "train")
            (side / label).mkdir(parents=True, exist_ok=True)
            (side / label / file.name).symlink_to(file.resolve())
    for name in ("train", "test"):
        shutil.copy(data / "devices.csv", work / name)


@main.command()
@click.argument("data", type=PATH)
@click.argument("output", type=PATH)
def midstream(data: Path, output: Path) -> None:
    """Copy DATA as a gateway that started late would see it: no UDP, and no start of any TCP connection."""
    devices = read_devices(data)
    for file in capture_files(data):
        seen: Counter[frozenset[bytes]] = Counter()
        records = []
        for time_s, link, frame in CaptureParser().feed(file.read_bytes()):
            packet = dissect(link, frame)
            if packet and packet[0] == TCP and {frame[:6], frame[6:12]} & devices[file.parent.name]:
                seen[ends := frozenset(packet[1:3])] += 1
                records += [pcap_record(time_s, frame)] * (seen[ends] > OPENING_PACKETS)
        if len(records) >= OPENING_PACKETS:
            (output / file.parent.name).mkdir(parents=True, exist_ok=True)
            (output / file.parent.name / file.name).write_bytes(pcap_header(ETHERNET) + b"".join(records))
    shutil.copy(data / "devices.csv", output)


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("data", type=PATH)
def accuracy(bundle: Path, data: Path) -> None:
    runner, devices = Runner(open_bundle(bundle)), read_devices(data)
    labels = runner.manifest.labels

    def classified(*options: str) -> list[dict[str, Any]]:
        """The results for each capture's own device, with the truth."""
        results = map(json.loads, offramp("classify", bundle, data, *options).stdout.splitlines())
        labelled = (result | {"truth": Path(result["file"]).parent.name} for result in results)
        return [each for each in labelled if each["device"] in {mac.hex(":") for mac in devices[each["truth"]]}]

    captures = sum(file.parent.name in labels for file in capture_files(data))
    costs_s = _rung_costs(runner, data)
    for options in (["--no-exits"], []):
        flows = [each for each in classified(*options) if each["truth"] in labels]
        votes: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for each in flows:
            votes[each["file"], each["truth"]][each["label"]] += 1
        right = sum(truth == counts.most_common(1)[0][0] for (_, truth), counts in votes.items())
        print(
            f"{'no exits' if options else 'exits'}: {mean(each['label'] == each['truth'] for each in flows):.1%} "
            f"of {len(flows)} flows, {right / captures:.1%} of {captures} captures by vote, "
            f"{mean(sum(costs_s[: each['exit']]) for each in flows) * 1e6:.0f} us of model time a flow"
        )
    found = classified("--devices")
    known = [each for each in found if each["truth"] in labels]
    named = Counter((each["label"] != UNKNOWN, each["best_guess"] == each["truth"]) for each in known)
    print(f"inventory: best guess right {(named[True, True] + named[False, True]) / captures:.1%}", end="; ")
    print(f"named rightly {named[True, True] / captures:.1%}, named wrongly {named[True, False] / captures:.1%}")
    missed = (each for each in known if each["best_guess"] != each["truth"])
    print("  wrong guesses:", dict(Counter(f"{each['truth']} as {each['best_guess']}" for each in missed)))
    mistaken = (each for each in known if each["label"] not in (UNKNOWN, each["truth"]))
    print("  named wrongly:", dict(Counter(f"{each['truth']} as {each['label']}" for each in mistaken)))
    print("  unknown:", dict(Counter(each["truth"] for each in known if each["label"] == UNKNOWN)))
    if strangers := [each for each in found if each["truth"] not in labels]:
        taken = Counter(f"{each['truth']} as {each['label']}" for each in strangers if each["label"] != UNKNOWN)
        print(f"types left out: {1 - taken.total() / len(strangers):.1%} of {len(strangers)} unknown", dict(taken))
    _without_context(runner, data)
    for label in ("", *labels):
        exits = Counter(each["exit"] for each in flows if label in ("", each["truth"]))
        print(f"| {label or 'all'} |", " / ".join(f"{exits[at] / (exits.total() or 1):.0%}" for at in (1, 2, 3)), "|")


def _rung_costs(runner: Runner, data: Path) -> list[float]:
    """Each rung's median processor time for one flow alone."""
    examples = read_data(data, runner.input)
    spent = []
    for example in examples[:: len(examples) // TIMED_FLOWS + 1]:
        feed: Any = runner.input.decode(example.data())[None]
        clock = [time.thread_time()]
        for rung in range(len(runner.manifest.rungs)):
            feed = runner.run(rung, feed)[1]
            clock.append(time.thread_time())
        spent.append(np.diff(clock))
    return list(np.median(spent, axis=0))


def _without_context(runner: Runner, data: Path) -> None:
    """Each flow on its own packets alone, as in the paper."""
    labels, right = runner.manifest.labels, []
    evidence: defaultdict[Path, Evidence] = defaultdict(lambda: Evidence(len(labels)))
    for example in read_data(data, runner.input):
        if example.label in labels:
            alone = msgpack.encode(replace(decode(example.data()), introduction=b"", recent=b"", names=()))
            (answer,) = runner.climb([alone], normal_rule(runner.manifest))
            assert isinstance(answer, Answer)
            right.append(labels[answer.probabilities.argmax()] == example.label)
            evidence[example.file].add(answer.probabilities)
    guessed = mean(each.identify(labels).best_guess == file.parent.name for file, each in evidence.items())
    print(f"with nothing from earlier flows: {mean(right):.1%} of flows, best guess right {guessed:.1%}")


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("data", type=PATH)
@click.argument("work", type=PATH)
@click.option("--megabytes", default=1000)
def speed(bundle: Path, data: Path, work: Path, megabytes: int) -> None:
    """Classify DATA's captures, repeated hours apart in one file. Set-up traffic is unusually rich in flows."""
    recordings = [list(CaptureParser().feed(file.read_bytes())) for file in capture_files(data)]
    packets, path = 0, work / "large.pcap"
    with path.open("wb") as file:
        file.write(pcap_header(ETHERNET))
        for turn in count():
            frames = recordings[turn % len(recordings)]
            file.writelines(pcap_record(turn * 10_000 + at - frames[0][0], frame) for at, _, frame in frames)
            packets += len(frames)
            if file.tell() > megabytes * 1e6:
                break
    began_s, memory = time.monotonic(), []
    with (work / "results").open("wb") as results:
        child = subprocess.Popen([sys.executable, "-m", "offramp", "classify", bundle, path], stdout=results)
        while child.poll() is None:
            memory.append(psutil.Process(child.pid).memory_info().rss // 10**6)
            time.sleep(0.05)
    spent_s, flows = time.monotonic() - began_s, (work / "results").read_bytes().count(b"\n")
    print(f"{packets} packets and {flows} flows in {spent_s:.1f} s: {packets / spent_s:,.0f} packets a second")
    print("peak MB in each fifth of the run:", [int(part.max()) for part in np.array_split(memory, 5)])
    path.unlink()


@main.command()
@click.argument("bundle", type=PATH)
@click.argument("capture", type=PATH)
@click.option("--devices", default=20_000)
def inventory(bundle: Path, capture: Path, devices: int) -> None:
    """Many copies of one Ethernet capture's device, each with its own MAC address, through a gateway."""
    frames = list(CaptureParser().feed(capture.read_bytes()))
    mac = bytes.fromhex(
        json.loads(offramp("classify", bundle, capture).stdout.splitlines()[0])["device"].replace(":", "")
    )
    with temporary_site() as site:
        with (site.folder / "many.pcap").open("wb") as file:
            file.write(pcap_header(ETHERNET))
            for copy in range(devices):
                other, shift_s = mac[:3] + copy.to_bytes(3, "big"), copy * 10_000 - frames[0][0]
                file.writelines(pcap_record(at + shift_s, frame.replace(mac, other)) for at, _, frame in frames)
        broker = site.broker("allow_anonymous true\nmax_queued_messages 100000")
        probe, began_s = site.probe(broker, "offramp/gateway/gw/device/+"), time.monotonic()
        pipeline = f'[pipelines.lan]\nbundle = "{bundle.resolve()}"\ncapture = "many.pcap"\nflow_results = false'
        gateway = site.gateway(broker, pipeline)
        wait_for(
            lambda: len(probe.messages) >= devices and len({each.topic for each in probe.messages}) == devices, 600
        )
        spent_s, megabytes = time.monotonic() - began_s, psutil.Process(gateway.child.pid).memory_info().rss // 10**6
        print(f"{devices} devices and {devices * len(frames)} packets in {spent_s:.1f} s, in {megabytes} MB")
        saved = site.folder / "state-gw/inventory.json"
        print(f"exit status {gateway.stop()}; state: {saved.stat().st_size} bytes")


if __name__ == "__main__":
    main()
