"""Checks capture reading against tshark: `python -m bench.flow_formats FOLDER`."""

import subprocess
from collections import Counter
from ipaddress import ip_address
from pathlib import Path

import click

from gateway.inputs.flow.capture import CaptureParser
from gateway.inputs.flow.hosts import Hosts
from gateway.inputs.flow.packet import LINKS, TCP, dissect
from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.flow.table import FlowTable
from offramp.kinds.flow.data import ANY_NETWORK, capture_files

Seen = tuple[str, str, int, str, int]
NOT_THE_OUTER_LAYER = {"icmp", "icmpv6", "gre", "mpls", "llc"}


def tshark(file: Path) -> tuple[list[Seen], int]:
    """Each TCP or UDP packet's protocol, addresses and ports, and the number of streams."""
    fields = ["frame.protocols", *(f"{ip}.{end}" for ip in ("ip", "ipv6") for end in ("src", "dst"))]
    fields += [f"{protocol}.{field}" for protocol in ("tcp", "udp") for field in ("srcport", "dstport", "stream")]
    command = ["tshark", "-n", "-r", str(file), "-o", "ip.defragment:FALSE", "-o", "ipv6.defragment:FALSE"]
    command += ["-T", "fields", "-E", "occurrence=f", *(word for field in fields for word in ("-e", field))]
    frames: list[Seen] = []
    streams = set()
    for line in subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines():
        row = dict(zip(fields, line.split("\t"), strict=True))
        layers = row["frame.protocols"].split(":")
        at = next((at for at, layer in enumerate(layers) if layer in ("tcp", "udp")), 0)
        ips = [layer for layer in layers[:at] if layer in ("ip", "ipv6")]
        if len(ips) != 1 or NOT_THE_OUTER_LAYER.intersection(layers[:at]):
            continue
        ip, protocol = ips[0], layers[at]
        ports = int(row[f"{protocol}.srcport"]), int(row[f"{protocol}.dstport"])
        frames.append((protocol, row[f"{ip}.src"], ports[0], row[f"{ip}.dst"], ports[1]))
        streams.add((protocol, row[f"{protocol}.stream"]))
    return frames, len(streams)


def ours(file: Path) -> tuple[list[Seen], int]:
    def end(joined: bytes) -> tuple[str, int]:
        return str(ip_address(joined[:-2])), int.from_bytes(joined[-2:], "big")

    # tshark's streams never time out, so the clock is held still.
    frames = [(0.0, link, frame) for _, link, frame in CaptureParser().feed(file.read_bytes())]
    counts: Counter[str] = Counter()
    table = FlowTable(FlowInput(), ANY_NETWORK, Hosts(ANY_NETWORK), counts, "")
    flows = len([*table.add(frames), *table.flush()]) + counts["flows_of_no_device"]
    packets = filter(None, (dissect(link, frame) for _, link, frame in frames if link in LINKS))
    return [("tcp" if one[0] == TCP else "udp", *end(one[1]), *end(one[2])) for one in packets], flows


@click.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
def main(folder: Path) -> None:
    files, frames, flows, same_frames, same_flows = capture_files(folder), 0, 0, 0, 0
    for file in files:
        (expected, streams), (found, count) = tshark(file), ours(file)
        frames, flows = frames + len(expected), flows + streams
        same_frames, same_flows = same_frames + (found == expected), same_flows + (count == streams)
        if found != expected:
            pairs = [pair for pair in zip(found, expected, strict=False) if pair[0] != pair[1]]
            print(f"{file.name}: {len(found)} packets, and tshark has {len(expected)}; these differ: {pairs[:2]}")
        if count != streams:
            print(f"{file.name}: {count} flows, and tshark has {streams}")
    print(f"{len(files)} files, {frames} TCP and UDP packets, {flows} streams")
    print(f"every packet agrees in {same_frames} files, and the number of flows in {same_flows}")


if __name__ == "__main__":
    main()
