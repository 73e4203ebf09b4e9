"""What `offramp fleet` remembers, retained on the broker. It is not signed, so no gateway relies on it."""

import zlib

import msgspec

from gateway.fleet.push import BundleBytes, Hash, Version

MAX_INDEX_BYTES = 2**24  # unpacked


class Index(msgspec.Struct):
    version: Version = 0  # the last that any operator used
    gateways: dict[str, tuple[str, ...]] = {}  # with their groups: on some brokers, an offline one leaves no trace
    sizes: dict[Hash, BundleBytes] = {}  # of each bundle that has chunks on the broker
    whole: set[Hash] = set()  # those whose upload was completed
    uses: dict[str, list[Hash]] = {}  # by topic, the bundles that a push names; by target, those of one on its way
    writer: str = ""  # random for each command, which can then tell its own echo from another operator's change

    def pack(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self))

    @property
    def used(self) -> set[str]:
        return {hash for hashes in self.uses.values() for hash in hashes}


def unpack_index(payload: bytes) -> Index:
    try:
        return msgspec.json.decode(zlib.decompressobj().decompress(payload, MAX_INDEX_BYTES), type=Index)
    except (zlib.error, msgspec.DecodeError, RecursionError, UnicodeError):
        return Index()
