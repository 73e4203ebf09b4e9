"""A request's token. It also carries the gateway's own answer, so the hub can show that at no cost in bytes.

    7 bytes  random, and the same in each request about one sample
    1        MARK; a token without it is all random
    1        the flags, and how many requests about the sample came before
    2        the class, little-endian; 65535 for "unknown"
    1        the confidence, in 255ths

Workers treat it as opaque.
"""

import secrets
import struct
from collections.abc import Sequence
from typing import NamedTuple

from gateway.mqtt.requests import new_token

LAYOUT = struct.Struct("<7sBBHB")
MARK = 0xA7
UNFAMILIAR, AUDIT, STEP_MASK = 0x80, 0x40, 0x3F
NO_CLASS = 0xFFFF


class LocalAnswer(NamedTuple):
    """The gateway's answer to a sample that it sends to the cloud."""

    position: int  # among the labels; -1 if it has no answer
    confidence: float
    unfamiliar: bool = False
    audit: bool = False  # it was sure, and asks only as a check

    def label(self, labels: Sequence[str]) -> str:
        return labels[self.position] if self.position >= 0 else "unknown"


def token_for(answer: LocalAnswer) -> bytes:
    if answer.position >= NO_CLASS:
        return new_token()
    flags = UNFAMILIAR * answer.unfamiliar | AUDIT * answer.audit
    confidence = min(255, round(255 * answer.confidence))
    return LAYOUT.pack(secrets.token_bytes(7), MARK, flags, answer.position & NO_CLASS, confidence)


def next_token(token: bytes) -> bytes:
    """For the same sample at a higher rung. It differs, so a late reply to the last request is not taken for it."""
    key, mark, flags, position, confidence = LAYOUT.unpack(token)
    if mark != MARK or flags & STEP_MASK == STEP_MASK:
        return new_token()
    return LAYOUT.pack(key, mark, flags + 1, position, confidence)


def read_token(token: bytes) -> tuple[bytes, int, LocalAnswer | None]:
    """The sample's key, the number of earlier requests about it, and the gateway's answer if the token has it."""
    key, mark, flags, position, confidence = LAYOUT.unpack(token)
    if mark != MARK:
        return token, 0, None
    position = -1 if position == NO_CLASS else position
    answer = LocalAnswer(position, confidence / 255, bool(flags & UNFAMILIAR), bool(flags & AUDIT))
    return key, flags & STEP_MASK, answer
