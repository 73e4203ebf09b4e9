"""Masks the addresses, serial numbers and host names in a payload, which belong to one unit or one network."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gateway.inputs.flow.packet import DHCP_SERVER, DNS, MDNS, NTP

DHCP_OPTIONS_AT = 240
HOST_NAME_OPTIONS = (12, 81)
# Message type, parameters wanted, largest message, vendor class and user class: the firmware's choices.
FIRMWARE_OPTIONS = (53, 55, 57, 60, 77)

# It opens with what all its branches share, so that the search can pass over ordinary text quickly.
_UNIQUE = re.compile(
    rb"""[0-9A-Fa-f] (?=[0-9A-Fa-f:.-]{4}) (?:
          (?<=\d)\d{0,2}(?:\.\d{1,3}){3}                        # an IPv4 address
        | [0-9A-Fa-f]{0,11}(?:(?:::?|-)[0-9A-Fa-f]{1,12}){2,}   # a MAC or IPv6 address, a UUID, a date or a time
        | [0-9A-Fa-f]{5,} | (?<=\d)\d{4}                        # a serial number or a key
    )""",
    re.VERBOSE,
)
_REVERSE_NAME = re.compile(rb"(?:[\x01-\x03]\d{1,3}){4}(?=\x07in-addr)|(?:\x01[0-9A-Fa-f]){32}")
_LOCAL = b"\x05local\x00"
# After its first use in a message, the domain is usually a pointer to that place.
_LOCAL_NAME = re.compile(rb"[\x01-\x1f]([A-Za-z0-9][\w#-]{0,62})(?=(\x05local\x00|[\xc0-\xc7].))", re.DOTALL)
# What follows the type, class, lifetime and length of an A or an AAAA record.
_RECORDED_ADDRESS = re.compile(
    rb"(?<=\x00\x01[\x00\x80]\x01\x00...\x00\x04).{4}|(?<=\x00\x1c[\x00\x80]\x01\x00...\x00\x10).{16}", re.DOTALL
)
_BLANK = b"0" * 6  # the mask for serial numbers then takes what adjoins it too
# As in HS110 or DCS-935L. Siblings that run the same firmware differ in nothing else.
_MODEL_NUMBER = re.compile(rb"(?<![A-Za-z0-9])(?:[A-Z]{1,3}\d{3}[A-Z]{0,2}|\d{3}[A-Z]{1,2})(?![A-Za-z0-9])")


@lru_cache(1024)
def traces(mac: bytes, *addresses: bytes) -> list[bytes]:
    """The forms in which a device repeats these in its payloads and names, longest first."""
    found = [address for address in addresses if any(address)]
    if mac:
        digits = mac.hex().encode()
        upper = digits.upper()
        found += (mac, digits, upper, digits[6:], upper[6:], digits[8:], upper[8:], mac[3:])
    return found


def scrub(payload: bytes, own: list[bytes], port: int, peer_port: int, from_device: bool) -> bytes:
    """The whole payload, masked. `own` is from `traces`. The ports are the device's and its peer's."""
    if peer_port in (DNS, DHCP_SERVER, NTP):
        if not from_device:
            return b""  # the answer is the network's
        if peer_port == NTP:
            return payload[:4]  # the rest is clock readings and the server's address
        if peer_port == DHCP_SERVER:
            return dhcp_request(payload, own)
    if payload[:2] == b"\x16\x03" and payload[5:6] in (b"\x01", b"\x02") and len(payload) > 43:
        payload = payload[:11] + payload[44 + payload[43] :]  # a TLS hello's clock, nonce and session
    names = peer_port in (DNS, MDNS) or port == MDNS
    return mask_numbers(mask_dns_names(payload, own) if names else mask_traces(payload, own))


def dhcp_request(payload: bytes, own: list[bytes]) -> bytes:
    """Which options a client sends and in what order, with the values that its firmware chose."""
    kept = []
    for code, value in dhcp_options(payload):
        kept.append(bytes([code]))
        if code in HOST_NAME_OPTIONS:
            kept.append(_model_numbers(mask_traces(value, own)))
        elif code in FIRMWARE_OPTIONS:
            kept.append(mask_numbers(mask_traces(value, own)))
    return b"".join(kept)


def dhcp_options(payload: bytes) -> Iterator[tuple[int, bytes]]:
    at = DHCP_OPTIONS_AT
    while at + 1 < len(payload) and (code := payload[at]) != 255:
        if code:  # 0 is padding
            yield code, payload[at + 2 : at + 2 + payload[at + 1]]
            at += 1 + payload[at + 1]
        at += 1


def mask_numbers(payload: bytes) -> bytes:
    """Replaces each address, UUID, date and serial number that is written as text with `#`."""
    return _UNIQUE.sub(b"#", payload)


def mask_traces(payload: bytes, own: list[bytes]) -> bytes:
    """Replaces each of `traces` with zeros, which `mask_numbers` then takes for a serial number."""
    for trace in own:
        payload = payload.replace(trace, _BLANK)
    return payload


def mask_dns_names(message: bytes, own: list[bytes]) -> bytes:
    """Like `mask_traces`, for a DNS message. That also holds local host names, and addresses other than the flow's."""
    local_at = message.find(_LOCAL)
    message = _REVERSE_NAME.sub(b"#", mask_traces(_RECORDED_ADDRESS.sub(_BLANK, message), own))
    if local_at < 0:
        return message
    domains = (_LOCAL, (0xC000 | local_at).to_bytes(2, "big"))
    return _LOCAL_NAME.sub(lambda name: _model_numbers(name[1]) if name[2] in domains else name[0], message)


def _model_numbers(host_name: bytes) -> bytes:
    return b" ".join(_MODEL_NUMBER.findall(host_name))
