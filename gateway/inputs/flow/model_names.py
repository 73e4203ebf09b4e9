"""The model names that a device announces, such as `HS110`, `SP2101W` or `Insight`.

Types from one maker share their firmware, and two units of one type may run different versions of it. So only a
model name tells such types apart reliably.
"""

import re

from gateway.inputs.flow.outline import HTTP_REQUEST, TLS_RECORD
from gateway.inputs.flow.packet import DHCP_SERVER, DNS, MDNS, NTP, UDP
from gateway.inputs.flow.scrub import HOST_NAME_OPTIONS, dhcp_options, mask_numbers, mask_traces

MAX_NAMES = 8
KASA_PORT, KASA_FIRST_KEY = 9999, b"\xab"
EDIMAX_PORT = 8765

# A quick search, which spares most payloads the masking and the full search for a model number.
_DIGITS_BY_A_CAPITAL = re.compile(rb"\d\d\d(?:(?<=[A-Z]\d\d\d)|(?=[A-Z]))")
_MODEL_NUMBER = re.compile(rb"(?<![A-Za-z0-9+/%])(?:[A-Z]{1,3}\d{3,4}[A-Z]{0,2}|\d{3,4}[A-Z]{1,2})(?![A-Za-z0-9+=])")
# Separate patterns that begin with fixed text are much faster than one with alternatives.
_MODEL_FIELDS = (
    re.compile(rb"urn:(?!schemas-)[\w.-]{1,64}:device:([A-Za-z][\w-]{1,23}):"),  # a maker's own UPnP device type
    re.compile(rb"uuid:([A-Z][A-Za-z]{2,23})-\d_\d-"),  # a UPnP id that begins with a word
    re.compile(rb"""model(?:_?[Nn]ame)?(?:=|>| value="|" ?: ?")([A-Za-z][A-Za-z0-9-]{2,23})"""),
    re.compile(rb"md=(?<!\wmd=)([A-Za-z][A-Za-z0-9-]{2,23})"),  # in the TXT record of HomeKit and Google Cast
)
_ROTATED_LEFT = [bytes((byte << bits | byte >> 8 - bits) & 0xFF for byte in range(256)) for bits in range(8)]


def model_names(
    payload: bytes, own: list[bytes], protocol: int, port: int, peer_port: int, opened: bool
) -> list[bytes]:
    """The names in a payload that the device sent. `own` is from `traces`, and `opened` is true if it is the client."""
    text = _self_description(_readable(payload, port, peer_port), port, peer_port, opened and protocol != UDP)
    if not text:
        return []
    found = [mask_numbers(mask_traces(name, own)) for pattern in _MODEL_FIELDS for name in pattern.findall(text)]
    # A hub's answers over TCP list the devices behind it, so a bare model number in them need not be its own.
    if (opened or protocol == UDP) and _DIGITS_BY_A_CAPITAL.search(text):
        found += _MODEL_NUMBER.findall(mask_numbers(mask_traces(text, own)))
    return [name.upper().replace(b"-", b"") for name in found if name != b"#"]


def with_names(known: tuple[bytes, ...], heard: list[bytes]) -> tuple[bytes, ...]:
    """The latest `MAX_NAMES` different names, the newest first."""
    return tuple(dict.fromkeys([*heard, *known]))[:MAX_NAMES]


def _self_description(payload: bytes, port: int, peer_port: int, tcp_client: bool) -> bytes:
    """The part of a payload in which a device speaks of itself. A phone or a hub also names the models it looks for."""
    if peer_port == DHCP_SERVER:
        return b" ".join(value for code, value in dhcp_options(payload) if code in HOST_NAME_OPTIONS)
    if peer_port in (DNS, NTP) or TLS_RECORD.match(payload) or payload.startswith(b"M-SEARCH"):
        return b""
    if MDNS in (port, peer_port):
        # A response, or a probe: a query with authority records, by which a device claims its own names.
        return payload if payload[2:3] >= b"\x80" or any(payload[8:10]) else b""
    if tcp_client:
        return payload.partition(b"\r\n\r\n")[0] if HTTP_REQUEST.match(payload) else b""
    return payload


def _readable(payload: bytes, port: int, peer_port: int) -> bytes:
    """Undoes the simple scrambling that two makers of plugs use in place of encryption."""
    if port == KASA_PORT:  # TP-Link: JSON, with each byte XORed with the byte that was sent before it
        body = payload.removeprefix(b"\0\0" + payload[2:4])  # over TCP, a length comes first
        keys = (KASA_FIRST_KEY + body)[: len(body)]
        text = (int.from_bytes(body, "big") ^ int.from_bytes(keys, "big")).to_bytes(len(body), "big")
        return text if text.startswith(b'{"') else payload
    if peer_port == EDIMAX_PORT and 0 < (bits := payload[0] - ord("<")) < 8:  # XML, with each byte's bits rotated
        return payload.translate(_ROTATED_LEFT[bits])
    return payload
