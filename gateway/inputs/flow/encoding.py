"""Turns a flow into a sample's bytes.

A sample is MessagePack: the flow's first packets, and what the device said of itself in earlier flows. Each packet
is `HEADER` and then either the outline of its payload, or the whole payload with masks. The header has no addresses,
checksums, VLAN, sequence numbers or clock readings.
"""

import struct

import msgspec

from gateway.errors import BadSample
from gateway.inputs.flow.flow import Flow, Host
from gateway.inputs.flow.model_names import model_names, with_names
from gateway.inputs.flow.outline import OUTLINE_BYTES, UNKNOWN_PROTOCOL_BYTES, outline
from gateway.inputs.flow.packet import SYN, TCP, UDP, IpPacket, port_of, to_group
from gateway.inputs.flow.scrub import dhcp_request, scrub, traces

PACKET_BYTES = 56 * 56 // 2  # the paper's square of hexadecimal digits
KEPT_FRAME_BYTES = PACKET_BYTES + 64
INTRODUCTION_BYTES = 64
RECENT_BYTES = 96
LONG_BYTES = 200  # a lookup or a greeting is shorter, and a registration or an announcement longer
MAKER_BYTES = 3
LOCALLY_ADMINISTERED = 0x02  # in the first byte of a MAC address that names no maker
RANDOM_PORTS_FROM = 32768

# Marks, protocol, first hop limit, TCP flags, the device's port, the peer's port, window, payload length,
# the length of the TCP header, and the options of a SYN.
HEADER = struct.Struct("!BBBBHHHHB11s")
FROM_DEVICE, IPV6, MIDSTREAM, TO_GROUP, DONT_FRAGMENT, ZERO_ID, OPENED, PRESENT = (1 << bit for bit in range(8))

# Routers count the hop limit down from one of these. Low ones are chosen, to keep a multicast near.
_FIRST_HOP_LIMIT = bytes(
    limit if limit < 16 else next(first for first in (32, 64, 128, 255) if limit <= first) for limit in range(256)
)
_DHCP_PORTS = b"\x00\x44\x00\x43"


class Encoded(msgspec.Struct, array_like=True, gc=False):
    """A flow as a sample."""

    introduction: bytes  # the device's last DHCP request, as `introduction` gives it
    recent: bytes  # with whole payloads: the start of the device's last long message
    packets: list[bytes]
    start_s: float  # no model sees it; devices repeat themselves, and this tells a new flow from one trained on
    maker: bytes = b""  # with outlines: the part of the device's MAC address that names its maker
    names: tuple[bytes, ...] = ()  # with outlines: the model names that the device has announced


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Encoded).decode


def introduction(frame: bytes, packet: IpPacket, mac: bytes) -> bytes:
    """What a DHCP request says of its sender's firmware and model; empty for any other packet."""
    protocol, _, _, _, _, transport, payload, end = packet
    if protocol != UDP or frame[transport : transport + 4] != _DHCP_PORTS:
        return b""
    return dhcp_request(frame[payload:end], traces(mac))[:INTRODUCTION_BYTES]


def note_names(host: Host, frame: bytes, packet: IpPacket) -> None:
    """Remember the model names in a packet that is a device's answer or DHCP request."""
    protocol, source, destination, _, _, _, start, end = packet
    if payload := frame[start : min(end, KEPT_FRAME_BYTES)]:
        heard = model_names(payload, traces(host.mac), protocol, port_of(source), port_of(destination), opened=False)
        if heard:
            host.names = with_names(host.names, heard)


def encode_outline(flow: Flow, device: bytes, host: Host) -> bytes:
    """The flow as seen from `device`, the address and port at one of its ends. It updates `host.names`."""
    assert flow.packets
    peer, opened = _peer(flow, device)
    port, peer_port = port_of(device), port_of(peer)
    protocol = flow.packets[0][3][0]
    # The answer to a broadcast is a flow of its own, from the device's service to a port that was picked at random.
    if protocol == UDP and port < RANDOM_PORTS_FROM <= peer_port and not to_group(peer):
        opened = False
    header = _Header(flow, device, peer, opened)
    own, packets = None, []
    for _, _, frame, packet in flow.packets:
        _, source, _, _, _, _, start, end = packet
        kept, length = b"", 0
        if payload := frame[start:end]:
            own = own or traces(host.mac, device[:-2], peer[:-2])
            kept = outline(payload, own, port, peer_port, source == device)[:OUTLINE_BYTES]
            # The length of text depends on the names and numbers in it. The length of a peer's packet is the peer's.
            length = end - start if source == device and len(kept) <= UNKNOWN_PROTOCOL_BYTES else len(kept) + 1
            if source == device and (heard := model_names(payload, own, protocol, port, peer_port, opened)):
                host.names = with_names(host.names, heard)
        packets.append(header.pack(frame, packet, length) + kept)
    maker = host.mac[:MAKER_BYTES] if host.mac and not host.mac[0] & LOCALLY_ADMINISTERED else b""
    return _encode(Encoded(host.introduction, b"", packets, flow.start_s, maker, host.names))


def encode_masked(flow: Flow, device: bytes, host: Host) -> bytes:
    """The same with whole payloads, masked. It updates `host.recent`."""
    assert flow.packets
    peer, opened = _peer(flow, device)
    port, peer_port = port_of(device), port_of(peer)
    header = _Header(flow, device, peer, opened)
    own, packets, recent = None, [], b""
    for _, _, frame, packet in flow.packets:
        _, source, _, _, _, _, start, end = packet
        length = end - start
        if payload := frame[start:end]:
            own = own or traces(host.mac, device[:-2], peer[:-2])
            masked = scrub(payload, own, port, peer_port, source == device)
            length += len(masked) - len(payload)
            payload = masked[: PACKET_BYTES - HEADER.size]
            if source == device and len(payload) >= LONG_BYTES and not (recent or flow.midstream):
                recent = payload[:RECENT_BYTES]
        packets.append(header.pack(frame, packet, length) + payload)
    # Without the last two fields, these are the bytes whose fingerprints a bundle of this layout holds.
    encoded = _encode((host.introduction, host.recent, packets, flow.start_s))
    host.recent = recent or host.recent
    return encoded


def _peer(flow: Flow, device: bytes) -> tuple[bytes, bool]:
    """The other end of the flow, and whether the device opened it."""
    return (flow.responder, True) if device == flow.opener else (flow.opener, False)


class _Header:
    """Makes the `HEADER` of each packet of one flow."""

    __slots__ = ("_device", "_marks", "_ports")

    def __init__(self, flow: Flow, device: bytes, peer: bytes, opened: bool) -> None:
        port, peer_port = port_of(device), port_of(peer)
        # Of a port that was picked at random, only the range says anything, and only of the end that picked it.
        if opened:
            self._ports = (port if port < 1024 or port == peer_port else port & 0xF000 | 0x400, peer_port)
        else:
            self._ports = (port, peer_port if peer_port < 1024 else 0)
        self._device = device
        self._marks = PRESENT | OPENED * opened | MIDSTREAM * flow.midstream
        self._marks |= IPV6 * (len(peer) > 6) | TO_GROUP * to_group(peer)

    def pack(self, frame: bytes, packet: IpPacket, length: int) -> bytes:
        protocol, source, _, _, ip, transport, start, _ = packet
        marks, hops, window, header_bytes, options = self._marks, 0, 0, 0, b""
        flags = frame[transport + 13] if protocol == TCP else 0
        if source == self._device:
            marks |= FROM_DEVICE
            hops = _FIRST_HOP_LIMIT[frame[ip + (7 if marks & IPV6 else 8)]]
            if not marks & IPV6:
                marks |= DONT_FRAGMENT * bool(frame[ip + 6] & 0x40) | ZERO_ID * (frame[ip + 4 : ip + 6] == b"\0\0")
            if protocol == TCP:
                window, header_bytes = frame[transport + 14] << 8 | frame[transport + 15], start - transport
                if flags & SYN:
                    options = _syn_options(frame[transport + 20 : start])
        length = min(length, 0xFFFF)
        return HEADER.pack(marks, protocol, hops, flags, *self._ports, window, length, header_bytes, options)


def decode(data: bytes) -> Encoded:
    try:
        encoded = _decode(data)
    except msgspec.DecodeError as error:
        raise BadSample(f"not an encoded flow: {error}") from error
    if not encoded.packets or min(map(len, encoded.packets)) < HEADER.size:
        raise BadSample("not an encoded flow: a packet is missing or cut short")
    return encoded


def _syn_options(options: bytes) -> bytes:
    """The window scale, then the kinds in their order. Routers rewrite the segment size, so it is left out."""
    scale, kinds, at = b"\xff", bytearray(), 0
    while at < len(options):
        kind = options[at]
        kinds.append(kind)
        if kind == 3:
            scale = options[at + 2 : at + 3]
        at += 1 if kind < 2 or at + 1 == len(options) else max(options[at + 1], 2)
    return scale + kinds
