"""Finds the TCP or UDP packet in a frame. It runs for every frame, so it makes offsets, not objects."""

import struct

TCP, UDP = 6, 17
DNS, DHCP_SERVER, NTP, MDNS = 53, 67, 123, 5353
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10

ETHERNET, RAW_IP, COOKED, COOKED_2 = 1, 101, 113, 276
# For each link type: where its EtherType is, if it has one, and where its payload begins.
LINKS: dict[int, tuple[int | None, int]] = {
    ETHERNET: (12, 14),
    COOKED: (14, 16),
    COOKED_2: (0, 20),
    **dict.fromkeys((RAW_IP, 12, 14, 228, 229), (None, 0)),
    **dict.fromkeys((0, 108), (None, 4)),  # BSD loopback
}
VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
IPV4, IPV6, PPPOE = 0x0800, 0x86DD, 0x8864
HOP_BY_HOP, ROUTING, FRAGMENT, AUTHENTICATION, DESTINATION = 0, 43, 44, 51, 60

# Protocol; source and destination, each an address followed by a port; VLAN (0: none; stacked tags are joined);
# and the offsets of the IP header, the transport header, the payload and the packet's end.
IpPacket = tuple[int, bytes, bytes, int, int, int, int, int]

_ipv4 = struct.Struct("!BxH2xHxB2x4s4s").unpack_from
_ipv6 = struct.Struct("!4xHBx16s16s").unpack_from


def dissect(link: int, frame: bytes) -> IpPacket | None:
    """None for another protocol, a later fragment, or headers that are cut short. `link` must be in `LINKS`."""
    type_at, ip = LINKS[link]
    vlan = 0
    try:
        if type_at is not None:
            kind = frame[type_at] << 8 | frame[type_at + 1]
            if kind != IPV4:
                for _ in range(3):
                    if kind not in VLAN_TAGS:
                        break
                    vlan = vlan << 12 | (frame[ip] & 0x0F) << 8 | frame[ip + 1]
                    kind = frame[ip + 2] << 8 | frame[ip + 3]
                    ip += 4
                if kind == PPPOE and frame[ip + 6 : ip + 8] in (b"\x00\x21", b"\x00\x57"):
                    ip += 8
                elif kind not in (IPV4, IPV6):
                    return None
        version = frame[ip] >> 4
        if version == 4:
            first, length, fragment, protocol, source, destination = _ipv4(frame, ip)
            if fragment & 0x1FFF or first < 0x45:
                return None
            transport = ip + (first & 0x0F) * 4
            end = ip + length if length else len(frame)  # 0: the network card was left to split it
        elif version == 6:
            length, protocol, source, destination = _ipv6(frame, ip)
            transport = ip + 40
            end = transport + length if length else len(frame)
            while protocol in (HOP_BY_HOP, ROUTING, FRAGMENT, AUTHENTICATION, DESTINATION):
                if protocol == FRAGMENT and (frame[transport + 2] or frame[transport + 3] & 0xF8):
                    return None
                size = 8 + frame[transport + 1] * (4 if protocol == AUTHENTICATION else 8)
                protocol, transport = frame[transport], transport + size
        else:
            return None
        if protocol == TCP:
            payload = transport + (frame[transport + 12] >> 4) * 4
            if payload < transport + 20 or len(frame) < transport + 20:
                return None
        elif protocol == UDP and len(frame) >= transport + 8:
            payload = transport + 8
        else:
            return None
    except (IndexError, struct.error):
        return None
    if payload > end:
        return None
    source += frame[transport : transport + 2]
    destination += frame[transport + 2 : transport + 4]
    return protocol, source, destination, vlan, ip, transport, payload, end


def link_addresses(link: int, frame: bytes) -> tuple[bytes, bytes]:
    """The source's and the destination's MAC address; empty where the link does not say."""
    if link == ETHERNET:
        return frame[6:12], frame[:6]
    if link == COOKED and frame[2:6] == b"\x00\x01\x00\x06":
        return frame[6:12], b""
    if link == COOKED_2 and frame[8:10] == b"\x00\x01" and frame[11] == 6:
        return frame[12:18], b""
    return b"", b""


def hop_limit(frame: bytes, packet: IpPacket) -> int:
    ip = packet[4]
    return frame[ip + 8] if frame[ip] < 0x60 else frame[ip + 7]


def identity(frame: bytes, packet: IpPacket) -> int:
    """The same for two copies of a packet, even from both sides of a router."""
    _, source, _, _, ip, transport, _, end = packet
    return hash((source, frame[ip + 4 : ip + 6], frame[transport:end]))


def port_of(end: bytes) -> int:
    return end[-2] << 8 | end[-1]


def to_group(destination: bytes) -> bool:
    """Whether an address and port is a multicast one, or IPv4's broadcast to all."""
    return destination[0] >= 224 if len(destination) == 6 else destination[0] == 0xFF
