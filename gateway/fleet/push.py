"""A push, as it is signed and sent: a format byte, an Ed25519 signature, and JSON."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from gateway.errors import UsageError
from gateway.settings.fleet import check_pushable

FORMAT = b"\x01"
PURPOSE = b"offramp fleet push\0"  # signed with each push, so that nothing else that the key signs can pass for one
SIGNATURE_BYTES = 64
MAX_PUSH_BYTES = 60_000  # Azure Event Grid retains up to 64 kB, and AWS IoT 128 kB
MAX_DOWNLOAD_BYTES = 2**31
CHUNK_BYTES = 32_000  # the most that a worker's reply waits behind on a slow link
LONGEST_PROBATION_S = 86400

ALL = "all"

Hash = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]  # SHA-256 of a bundle's file
BundleBytes = Annotated[int, msgspec.Meta(gt=0, le=MAX_DOWNLOAD_BYTES)]
Version = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
Verifier = Callable[[bytes, bytes], bool]  # of a signature and a message


def group(name: str) -> str:
    return f"group/{name}"


def single(id: str) -> str:
    return f"gateway/{id}"


def canary(id: str) -> str:
    return f"canary/{id}"


def targets_of(id: str, groups: Sequence[str]) -> list[str]:
    """A gateway's layers, the lowest first."""
    return [ALL, *map(group, dict.fromkeys(groups)), single(id)]


@dataclass(frozen=True)
class FleetTopics:
    """Gateways subscribe to each by its exact name, since AWS IoT gives a wildcard no retained messages."""

    root: str

    @property
    def prefix(self) -> str:
        return f"{self.root}/fleet/"

    def push(self, target: str) -> str:
        return f"{self.prefix}{target}"

    def previous(self, target: str) -> str:
        return f"{self.prefix}previous/{target}"

    def chunk(self, hash: str, number: int) -> str:
        return f"{self.prefix}bundle/{hash}/{number}"

    @property
    def call(self) -> str:
        return f"{self.prefix}call"

    @property
    def index(self) -> str:
        return f"{self.prefix}index"


class PushId(msgspec.Struct, frozen=True, omit_defaults=True):
    version: Version = 0
    id: Annotated[str, msgspec.Meta(max_length=32)] = ""  # random: two operators may choose the same version


class Push(PushId, frozen=True, kw_only=True, forbid_unknown_fields=True):
    root: str
    target: str
    tables: dict[str, Any] = {}  # a pipeline's `bundle` is a hash
    bundles: dict[Hash, BundleBytes] = {}
    probation_s: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_PROBATION_S)] = msgspec.field(default=0, name="trial_s")
    stands_for: str | None = None  # on a canary: the target whose layer it replaces, while it is the newer
    previous: Version = 0  # what a rollback returns to; 0 is an empty layer

    @property
    def layer(self) -> str:
        """The target whose layer it fills."""
        return self.stands_for or self.target


def chunk_count(size_bytes: int) -> int:
    return -(-size_bytes // CHUNK_BYTES)


def bundle_tables(tables: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The pipelines that name a bundle."""
    return ((name, table) for name, table in tables.get("pipelines", {}).items() if "bundle" in table)


def signed_payload(push: Push, sign: Callable[[bytes], bytes]) -> bytes:
    body = msgspec.json.encode(push)
    payload = FORMAT + sign(PURPOSE + FORMAT + body) + body
    if len(payload) > MAX_PUSH_BYTES:
        raise UsageError(f"the push has {len(payload)} bytes, over the limit of {MAX_PUSH_BYTES}")
    return payload


def verified_push(payload: bytes, keys: Sequence[Verifier], root: str, target: str) -> Push:
    """The push, if one of the keys signed it for this target and it sets only what it may. Else `UsageError`."""
    if not keys:
        raise UsageError("no key is trusted; set fleet.public_key in the gateway's own file")
    if not payload.startswith(FORMAT) or len(payload) > MAX_PUSH_BYTES:
        raise UsageError("it is not a signed push in a format that this Offramp reads")
    signature, body = _parts(payload)
    if not any(verifies(signature, PURPOSE + FORMAT + body) for verifies in keys):
        raise UsageError("its signature is not that of a trusted key")
    push = unverified_push(payload)
    if push is None:
        raise UsageError("it is not a push that this Offramp reads; upgrade Offramp")
    if (push.root, push.target) != (root, target):
        raise UsageError(f"it was signed for another target, {FleetTopics(push.root).push(push.target)}")
    check_pushable(push.tables)
    for name, table in bundle_tables(push.tables):
        if not isinstance(table["bundle"], str) or table["bundle"] not in push.bundles:
            raise UsageError(f"pipelines.{name}.bundle must go with the push, and cannot be a path on the gateway")
    return push


def unverified_push(payload: bytes) -> Push | None:
    """The push in a payload, with no check of its signature."""
    if len(payload) > MAX_PUSH_BYTES:
        return None
    try:
        return msgspec.json.decode(_parts(payload)[1], type=Push)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def _parts(payload: bytes) -> tuple[bytes, bytes]:
    body_at = len(FORMAT) + SIGNATURE_BYTES
    return payload[len(FORMAT) : body_at], payload[body_at:]
