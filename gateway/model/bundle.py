"""The bundle file: a zip of `manifest.json`, `rung-N.onnx` for each local rung, and `trained-on.bin`.

It may also hold `head.msgpack`, if it is taught, and `familiar.msgpack`.
"""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from gateway.errors import BadBundle
from gateway.model.familiar import Familiar
from gateway.model.head import Head
from gateway.model.manifest import FORMAT, TAUGHT_FORMAT, Manifest
from gateway.process.state import replacing

MAX_BUNDLE_BYTES = 2**31  # unpacked; also the most that one ONNX file can hold
MAX_MANIFEST_BYTES = 2**24
MAX_EXPANSION = 20  # Offramp compresses nothing, and weights that someone zips again shrink far less
FINGERPRINT_BYTES = 8


def fingerprint(data: bytes) -> bytes:
    """What a bundle remembers of a sample that it was trained on."""
    return hashlib.sha256(data).digest()[:FINGERPRINT_BYTES]


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graphs: tuple[bytes, ...]
    trained_on: bytes = b""  # fingerprints, end to end
    head: Head | None = None  # of a taught bundle
    familiar: tuple[Familiar | None, ...] = ()  # for each rung, or empty

    @cached_property
    def hash(self) -> str:
        """Of what decides the logits, so calibrating or renaming a model leaves it as it is."""
        digest = hashlib.sha256(msgspec.json.encode(self.manifest.labels))
        for graph in self.graphs:
            digest.update(graph)
        if self.head:
            digest.update(msgspec.msgpack.encode(self.head))
        return digest.hexdigest()[:16]

    def save(self, path: Path) -> None:
        """Replace `path` in one step. The same bundle always gives the same bytes."""
        inputs = [each.input for each in (*self.manifest.rungs, self.manifest.cloud) if each and each.input]
        format = max([self.manifest.format, *(each.bundle_format for each in inputs)])
        manifest = msgspec.structs.replace(self.manifest, format=format)
        members = {"manifest.json": msgspec.json.encode(manifest), "trained-on.bin": self.trained_on}
        members |= {f"rung-{n}.onnx": graph for n, graph in enumerate(self.graphs, 1)}
        optional = {"head.msgpack": self.head, "familiar.msgpack": self.familiar}
        members |= {name: msgspec.msgpack.encode(content) for name, content in optional.items() if content}
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content)


class _Version(msgspec.Struct):
    format: int


def open_bundle(path: Path) -> Bundle:
    """Members are read by fixed names into memory, so nothing in the archive can name a path."""
    try:
        with zipfile.ZipFile(path) as archive:
            limit_bytes = min(MAX_BUNDLE_BYTES, MAX_MANIFEST_BYTES + MAX_EXPANSION * path.stat().st_size)
            if sum(member.file_size for member in archive.infolist()) > limit_bytes:
                raise ValueError(f"it unpacks to more than {limit_bytes} bytes")
            if {member.compress_type for member in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise ValueError("it is compressed in a way whose size cannot be bounded")
            if archive.getinfo("manifest.json").file_size > MAX_MANIFEST_BYTES:
                raise ValueError(f"its manifest has more than {MAX_MANIFEST_BYTES} bytes")
            manifest = _parse(_member(archive, "manifest.json"))
            graphs = tuple(_member(archive, f"rung-{n + 1}.onnx") for n in range(len(manifest.rungs)))
            head = msgspec.msgpack.decode(_member(archive, "head.msgpack"), type=Head) if manifest.taught else None
            return Bundle(manifest, graphs, _member(archive, "trained-on.bin"), head, _familiar(archive, len(graphs)))
    except OSError as error:
        raise BadBundle(f"{path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError) as error:
        hint = "make one with `offramp import`" if path.suffix == ".onnx" else "it may be damaged or cut off"
        raise BadBundle(f"{path}: not a bundle ({error.args[0] if error.args else 'cut off'}); {hint}") from error
    except (ValueError, msgspec.DecodeError) as error:
        raise BadBundle(f"{path}: not a usable bundle: {error}") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Asking for the stated size stops a member that lies about it from expanding without limit.
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)


def _familiar(archive: zipfile.ZipFile, rungs: int) -> tuple[Familiar | None, ...]:
    if "familiar.msgpack" not in archive.namelist():
        return ()
    tests = msgspec.msgpack.decode(_member(archive, "familiar.msgpack"), type=tuple[Familiar | None, ...])
    if len(tests) != rungs:
        raise ValueError("it does not have one test of unfamiliar samples for each rung")
    return tests


def _parse(text: bytes) -> Manifest:
    version = msgspec.json.decode(text, type=_Version).format
    if version not in (FORMAT, TAUGHT_FORMAT):
        raise ValueError(
            f"it has format {version}, and this Offramp reads formats up to {TAUGHT_FORMAT}; upgrade Offramp"
        )
    manifest = msgspec.json.decode(text, type=Manifest)
    if not manifest.rungs or manifest.rungs[0].input is None:
        raise ValueError("its first rung has no input")
    if len(manifest.labels) < 2:
        raise ValueError("it has fewer than two labels")
    has_exits = any(rung.input is None for rung in manifest.rungs)
    if manifest.taught and (has_exits or (manifest.cloud and len(manifest.rungs) > 1)):
        raise ValueError("its rungs are not those of a taught bundle")
    rungs = (*manifest.rungs, *(manifest.cloud.rungs if manifest.cloud else ()))
    if any(rung.temperature <= 0 for rung in rungs):
        raise ValueError("a temperature is not above zero")
    if calibration := manifest.calibration:
        if not 0 <= calibration.normal < len(calibration.plans):
            raise ValueError("its normal plan is not one of its plans")
        if any(len(plan.thresholds) != len(rungs) for plan in calibration.plans):
            raise ValueError("a plan does not have one threshold for each rung")
    return manifest
