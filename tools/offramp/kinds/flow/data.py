"""Captures on disk, as flows."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path

from gateway.errors import BadSample, OfframpError, UsageError
from gateway.inputs.flow.capture import starts_capture
from gateway.inputs.flow.reader import FlowReader
from gateway.inputs.flow.settings import FlowSettings
from gateway.inputs.flow.sources import PIECE_BYTES, read_pieces
from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.sample import Message, Refusal, Sample
from offramp.data.example import Example
from offramp.data.spelling import label_key
from offramp.data.table import read_table

# A type with fewer captures than this has each cut into as many stretches, so that some can be held out.
ENOUGH_GROUPS = 5
# In DATA a device is named by its MAC address, so it counts whatever its IP address is.
ANY_NETWORK = FlowSettings.model_validate({"local_networks": ("0.0.0.0/0", "::/0")})


def on_networks(networks: Sequence[str]) -> FlowSettings:
    """The settings for `--local-network`."""
    try:
        parsed = tuple(ip_network(text, strict=False) for text in networks)
    except ValueError as error:
        raise UsageError(f"--local-network: {error}; write it as 192.168.1.0/24") from None
    return FlowSettings.model_validate({"local_networks": parsed} if parsed else {})


def follow_capture(
    path: Path, spec: FlowInput, settings: FlowSettings, wanted: Collection[bytes] | None = None
) -> Iterator[Example | None]:
    """One file's or pipe's flows, in flat memory. A capture that is cut off or damaged gives what it holds.

    It gives None wherever it has caught up with the writer, so that the next flow may be long in coming.
    """
    reader = FlowReader(spec, settings, wanted)

    def samples() -> Iterator[Example | None]:
        piece = b""
        for piece in read_pieces(path):
            yield from examples(reader.read(Message("", piece, 0, 0)))
            if len(piece) < PIECE_BYTES:
                yield None
        if not piece:
            raise BadSample("the file is empty")

    def examples(found: Iterator[Sample | Refusal]) -> Iterator[Example]:
        for one in found:
            if isinstance(one, Refusal):
                _warn(path, str(one.error))
            else:
                yield Example(path, content=one.data, device=one.device, address=one.address, midstream=one.midstream)

    try:
        yield from samples()
    except BadSample as error:
        if not reader.counts["packets"]:
            raise
        _warn(path, f"{error}; the packets before that were read")
    yield from examples(reader.end(""))
    if skipped := reader.counts["unknown_link"]:
        _warn(path, f"{skipped} packets were skipped: their link is not Ethernet, Linux cooked, raw IP or loopback")
    if wanted is None and not reader.counts["flows"]:
        elsewhere = reader.counts["flows_of_no_device"]
        hint = f"none of its {elsewhere} flows is from a device on the local networks; name them with --local-network"
        _warn(path, hint if elsewhere else "it has no TCP or UDP packets")


def read_captures(folder: Path, spec: FlowInput) -> list[Example]:
    """DATA: the flows of the devices in `devices.csv`, from `<label>/` folders and from captures beside them."""
    devices = read_devices(folder)
    examples: list[Example] = []
    for file in capture_files(folder):
        label = file.relative_to(folder).parts[0]
        label = next((name for name in devices if label_key(name) == label_key(label)), label)
        if file.parent != folder and label not in devices:
            raise OfframpError(f'{folder / "devices.csv"}: no row has the label "{label}"; add one for its folder')
        labels = defaultdict(list)
        for name in devices if file.parent == folder else [label]:
            for mac in devices[name]:
                labels[mac].append(name)
        before = len(examples)
        try:
            for example in filter(None, follow_capture(file, spec, ANY_NETWORK, set(labels))):
                names = labels[bytes.fromhex((example.device or "").replace(":", ""))]
                if len(names) > 1:
                    raise OfframpError(
                        f"{file}: {example.device} is both {' and '.join(names)} in devices.csv; "
                        "move the capture into the folder of the one that it shows"
                    )
                examples.append(replace(example, label=names[0], group=str(file.relative_to(folder))))
        except BadSample as error:
            _warn(file, f"skipped: {error}")
        if len(examples) == before:
            _warn(file, f"no flow in it is from {', '.join(mac.hex(':') for mac in list(labels)[:4])}; see devices.csv")
    if not examples:
        raise OfframpError(f"{folder}: no capture has a flow from a device in devices.csv")
    for label in sorted(devices.keys() - {example.label for example in examples}):
        _warn(folder / "devices.csv", f'no capture has a flow of "{label}", so that type is left out')
    return _in_stretches(examples)


def capture_files(path: Path) -> list[Path]:
    """The captures at or under a path, told by their first bytes: `tcpdump -C` gives them any ending."""
    found = []
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts):
            with file.open("rb") as opened:
                if starts_capture(opened.read(4)) or {".pcap", ".pcapng", ".cap"} & set(file.suffixes):
                    found.append(file)
    return found


def read_devices(folder: Path) -> dict[str, set[bytes]]:
    """Each label's MAC addresses."""
    path = folder / "devices.csv"
    if not path.is_file():
        raise OfframpError(f"{folder}: flow DATA is a folder with captures and a devices.csv, with columns label,mac")
    table = read_table(path, ("label", "mac"))
    devices: dict[str, set[bytes]] = {}
    spellings: dict[str, str] = {}
    for row, (label, mac) in enumerate(zip(table.text("label"), table.text("mac"), strict=True)):
        parts = re.split("[:-]", mac)
        digits = "".join(part.zfill(2) for part in parts) if len(parts) == 6 else re.sub(r"[\s.:-]", "", mac)
        if not re.fullmatch("[0-9a-fA-F]{12}", digits):
            raise table.fault(row, f'"{mac[:40]}" is not a MAC address, such as 00:17:88:24:76:ff')
        if not label:
            raise table.fault(row, "the label is empty")
        devices.setdefault(spellings.setdefault(label_key(label), label), set()).add(bytes.fromhex(digits))
    return devices


def _in_stretches(examples: list[Example]) -> list[Example]:
    sizes = Counter((example.label, example.group) for example in examples)
    captures = Counter(label for label, _ in sizes)
    seen: Counter[tuple[str | None, str | None]] = Counter()
    for at, example in enumerate(examples):
        if captures[example.label] < ENOUGH_GROUPS:
            key = example.label, example.group
            stretch = seen[key] * ENOUGH_GROUPS // sizes[key]
            seen[key] += 1
            examples[at] = replace(example, group=f"{example.group}#{example.label}-{stretch}")
    return examples


def _warn(path: Path, what: str) -> None:
    print(f"warning: {path}: {what}", file=sys.stderr)
