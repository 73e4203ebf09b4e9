"""The outline of a payload: only the parts that are the same on every unit of a type, on any network and any day.

It keeps what is listed here and drops everything else. So a key, a password or an owner's name for something is
dropped even when it has a form that no pattern expects.
"""

import re
import zlib

from gateway.inputs.flow.packet import DHCP_SERVER, DNS, MDNS, NTP
from gateway.inputs.flow.scrub import dhcp_request, mask_dns_names, mask_numbers, mask_traces

OUTLINE_BYTES = 160
# Of a protocol that is not understood, this much usually holds a fixed header and no more.
UNKNOWN_PROTOCOL_BYTES = 8
DNS_HEADER_BYTES = 12
TLS_RECORD = re.compile(rb"[\x14-\x17]\x03[\x00-\x04]")
TLS_SESSION_AT = 43
TLS_SERVER_NAME_EXTENSION = b"\0\0"

# SSDP and RTSP have the same form as HTTP.
HTTP_REQUEST = re.compile(rb"([A-Z_-]{3,16}) (\S+) (?:HTTP|RTSP)/")
_NOT_PATH = re.compile(rb"^\w+://[^/]*|[?;].*")  # a URL's user, password and host, and its query
_HTTP_RESPONSE = re.compile(rb"(?:HTTP|RTSP)/\d\.\d \d{3}")
_KEPT_HEADER = re.compile(rb"\n(?:host|user-agent|server|[ns]t): ?([^\r\n]{1,64})", re.IGNORECASE)
# A part of a path that is long, or has a digit, may be a key or the id of a unit.
_PATH_ID = re.compile(rb"(?<![^/])(?:[^/]{24,}|[^/]*[\d%=+@][^/]*)")
_MDNS_SERVICE = re.compile(rb"[\x02-\x10](_(?!tcp|udp)[a-z0-9-]{2,15})(?=\x04_tcp|\x04_udp|[\xc0-\xc7])")
# In a text protocol, a value follows the first of these.
_FIRST_WORD = re.compile(rb"[!-~]+?[ :=]")


def outline(payload: bytes, own: list[bytes], port: int, peer_port: int, from_device: bool) -> bytes:
    """`own` is from `traces`. The ports are the device's and its peer's."""
    if not from_device:
        # The peer is a phone, a server or the router. Only what it asks of the device says anything about the device.
        request = HTTP_REQUEST.match(payload)
        return _request_line(request, own) if request else b""
    if peer_port == DNS:
        question = payload[DNS_HEADER_BYTES:].partition(b"\0")[0] + b"\0"
        return mask_numbers(mask_dns_names(question, own))
    if peer_port == NTP:
        return payload[:4]  # the rest is clock readings and the server's address
    if peer_port == DHCP_SERVER:
        return dhcp_request(payload, own)
    if MDNS in (port, peer_port):
        return b" ".join([payload[2:4], *dict.fromkeys(_MDNS_SERVICE.findall(payload))])
    if TLS_RECORD.match(payload):
        return payload[:3] + (_client_hello(payload, own) if payload[0] == 0x16 and payload[5:6] == b"\x01" else b"")
    if request := HTTP_REQUEST.match(payload):
        return _request_line(request, own) + _header_values(payload, own)
    if response := _HTTP_RESPONSE.match(payload):
        return response[0] + _header_values(payload, own)
    start = mask_numbers(mask_traces(payload[: 4 * UNKNOWN_PROTOCOL_BYTES], own))[:UNKNOWN_PROTOCOL_BYTES]
    word = _FIRST_WORD.match(start)
    return word[0] if word else start


def _request_line(request: re.Match[bytes], own: list[bytes]) -> bytes:
    """The method and the path, without the query."""
    path = _NOT_PATH.sub(b"", request[2])[:OUTLINE_BYTES]
    return request[1] + b" " + _PATH_ID.sub(b"#", mask_traces(path, own))


def _header_values(message: bytes, own: list[bytes]) -> bytes:
    """The headers that name the server and the software."""
    values = _KEPT_HEADER.findall(message.partition(b"\r\n\r\n")[0])
    return b" " + mask_numbers(mask_traces(b" ".join(values), own))


def _client_hello(hello: bytes, own: list[bytes]) -> bytes:
    """A checksum of the cipher suites, which stands for the TLS library, and the name of the server."""

    def field(at: int, length_bytes: int) -> tuple[bytes, int]:
        """The value that follows a length, and where it ends."""
        end = at + length_bytes + int.from_bytes(hello[at : at + length_bytes], "big")
        return hello[at + length_bytes : end], end

    _, at = field(TLS_SESSION_AT, 1)
    suites, at = field(at, 2)
    at = field(at, 1)[1] + 2  # past the compression methods and the length of all the extensions
    library = zlib.crc32(suites).to_bytes(4, "big")
    while at < len(hello):
        kind, (value, at) = hello[at : at + 2], field(at + 2, 2)
        if kind == TLS_SERVER_NAME_EXTENSION:
            return library + mask_numbers(mask_traces(value[5:], own))
    return library
