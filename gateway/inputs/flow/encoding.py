"""A flow becomes a sample's bytes, with nothing left in them that depends on the network.

A sample is MessagePack: the device's introduction, its most recent long message, and the flow's first packets.
The first two are there because siblings run the same firmware, and say which model they are in one flow of many.

Each packet is `HEADER` and then its scrubbed payload. The header has no addresses, checksums, VLAN, sequence numbers
or clock readings.
"""

import struct

import msgspec

from gateway.errors import BadSample
from gateway.inputs.flow.flow import Flow, Host
from gateway.inputs.flow.packet import SYN, TCP, UDP, Packet, to_group
from gateway.inputs.flow.scrub import dhcp_request, scrub, traces

PACKET_BYTES = 56 * 56 // 2  # the paper's square of hexadecimal digits
KEPT_FRAME_BYTES = PACKET_BYTES + 64
INTRODUCTION_BYTES = 64
RECENT_BYTES = 96
LONG_BYTES = 200  # a lookup or a greeting is shorter, and a registration or an announcement longer

# Marks, protocol, first hop limit, TCP flags, the device's port, the peer's port, window, payload length,
# the length of the TCP header, and the options of a SYN.
HEADER = struct.Struct("!BBBBHHHHB11s")
FROM_DEVICE, IPV6, MIDSTREAM, TO_GROUP, WHOLE, UNNUMBERED, OPENED, PRESENT = (1 << bit for bit in range(8))

# Routers count the hop limit down from one of these. Low ones are chosen, to keep a multicast near.
_FIRST_HOP_LIMIT = bytes(
    limit if limit < 16 else next(first for first in (32, 64, 128, 255) if limit <= first) for limit in range(256)
)
_DHCP_PORTS = b"\x00\x44\x00\x43"


class Encoded(msgspec.Struct, array_like=True, gc=False):
    introduction: bytes
    recent: bytes
    packets: list[bytes]
    start_s: float  # no model sees it; devices repeat themselves, and this tells a new flow from one trained on


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Encoded).decode


def introduction(frame: bytes, packet: Packet, mac: bytes) -> bytes:
    """What a DHCP request says of its sender's firmware and model; empty for any other packet."""
    protocol, _, _, _, _, transport, payload, end = packet
    if protocol != UDP or frame[transport : transport + 4] != _DHCP_PORTS:
        return b""
    return dhcp_request(frame[payload:end], traces(mac))[:INTRODUCTION_BYTES]


def encode(flow: Flow, device: bytes, host: Host) -> bytes:
    """The flow as seen from `device`, the address and port at one of its ends. It updates `host.recent`."""
    assert flow.packets
    opened = device == flow.opener
    peer = flow.responder if opened else flow.opener
    port, peer_port = device[-2] << 8 | device[-1], peer[-2] << 8 | peer[-1]
    # Of a port that was picked at random, only the range says anything, and only of the end that picked it.
    if opened:
        ports = (port if port < 1024 or port == peer_port else port & 0xF000 | 0x400, peer_port)
    else:
        ports = (port, peer_port if peer_port < 1024 else 0)
    common = PRESENT | OPENED * opened | MIDSTREAM * flow.midstream | IPV6 * (len(peer) > 6) | TO_GROUP * to_group(peer)
    own, packets, recent = None, [], b""
    for _, _, frame, (protocol, source, _, _, ip, transport, start, end) in flow.packets:
        marks, hops, window, header_bytes, options = common, 0, 0, 0, b""
        flags = frame[transport + 13] if protocol == TCP else 0
        if from_device := source == device:
            marks |= FROM_DEVICE
            hops = _FIRST_HOP_LIMIT[frame[ip + (7 if common & IPV6 else 8)]]
            if not common & IPV6:
                marks |= WHOLE * bool(frame[ip + 6] & 0x40) | UNNUMBERED * (frame[ip + 4 : ip + 6] == b"\0\0")
            if protocol == TCP:
                window, header_bytes = frame[transport + 14] << 8 | frame[transport + 15], start - transport
                if flags & SYN:
                    options = _syn_options(frame[transport + 20 : start])
        length = end - start
        if payload := frame[start:end]:
            own = own or traces(host.mac, device[:-2], peer[:-2])
            clean = scrub(payload, own, port, peer_port, from_device)
            length += len(clean) - len(payload)
            payload = clean[: PACKET_BYTES - HEADER.size]
            if from_device and len(payload) >= LONG_BYTES and not (recent or flow.midstream):
                recent = payload[:RECENT_BYTES]
        header = HEADER.pack(marks, protocol, hops, flags, *ports, window, min(length, 0xFFFF), header_bytes, options)
        packets.append(header + payload)
    encoded = Encoded(host.introduction, host.recent, packets, flow.start_s)
    host.recent = recent or host.recent
    return _encode(encoded)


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
