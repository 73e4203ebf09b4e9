"""What gateways and workers say to each other. All of it is in the payload, so MQTT 3.1.1 and bridges carry it."""

import secrets

import msgspec

VERSION = b"\x01"
TOKEN_BYTES = 12
HEADER_BYTES = len(VERSION) + TOKEN_BYTES
MAX_REPLY_BYTES = 4096


def new_token() -> bytes:
    return secrets.token_bytes(TOKEN_BYTES)


def pack_request(token: bytes, sample: bytes = b"") -> bytes:
    """With no sample, it asks only whether a worker is there."""
    return VERSION + token + sample


def unpack_request(payload: bytes) -> tuple[bytes, bytes] | None:
    """The token and the sample, or None if this is no request of a known version."""
    if len(payload) < HEADER_BYTES or not payload.startswith(VERSION):
        return None
    return payload[len(VERSION) : HEADER_BYTES], payload[HEADER_BYTES:]


class Reply(msgspec.Struct, frozen=True, array_like=True):
    token: bytes
    model_hash: str
    labels_hash: str
    scores: bytes = b""  # see model/condensed.py
    error: str | None = None
    retry_after_s: float | None = None  # the worker is too busy to take it
    unfamiliar: bool = False  # the sample is unlike all the examples that the worker's model was made from

    def model_named(self, name: str) -> str:
        """As a result gives it."""
        return f"{name}@{self.model_hash[:8]}"


def pack_reply(reply: Reply) -> bytes:
    return VERSION + msgspec.msgpack.encode(reply)


def unpack_reply(payload: bytes) -> Reply | None:
    if not payload.startswith(VERSION) or len(payload) > MAX_REPLY_BYTES:
        return None
    try:
        return msgspec.msgpack.decode(payload[len(VERSION) :], type=Reply)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
