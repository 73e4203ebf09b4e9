"""What is kept of a flow, and of the hosts at its ends."""

import msgspec

from gateway.inputs.flow.packet import TCP, IpPacket, hop_limit

KeptPacket = tuple[int, float, bytes, IpPacket]  # a packet's identity, its time, its frame and its offsets


class Host(msgspec.Struct, eq=False):
    """One MAC address, or one IP address where its MAC address is not known."""

    mac: bytes
    forwards: bool = False  # some of its packets are others'; a device may do that for a phone that sets it up
    router: bool = False  # it stands for many addresses, so its MAC address names no device
    credited: bool = False
    introduction: bytes = b""  # its last DHCP request, as `encoding.introduction` gives it
    names: tuple[bytes, ...] = ()  # the model names that it has announced
    recent: bytes = b""  # the start of the last long message among the first packets of its flows
    addresses: tuple[tuple[int, bytes, float], ...] = ()  # VLAN, IPv4 address and time, the latest last
    clients: tuple[bytes, ...] = ()  # the first few local addresses that it has served


class Flow(msgspec.Struct, eq=False):
    """One TCP connection, or the UDP packets between one pair of addresses and ports."""

    opener: bytes
    responder: bytes
    vlan: int
    start_s: float
    last_s: float
    midstream: bool
    sequence: bytes  # of its SYN
    hop_limit: int
    other_vlan: int = 0
    packets: list[KeptPacket] | None = []  # None once the flow is done
    unheard: int = 0b11  # a bit for each end that has sent nothing yet
    unread: int = 0  # once the flow is done: how many more packets to search for a model name
    by_opener: Host | None = None  # the local host at each end, once that end has sent a packet
    by_responder: Host | None = None


def new_flow(now: float, frame: bytes, packet: IpPacket, opens: bool) -> Flow:
    protocol, opener, responder, vlan, _, transport, _, _ = packet
    if (midstream := protocol == TCP and not opens) and opener[-2:] < responder[-2:]:
        opener, responder = responder, opener  # a service usually has the lower port
    sequence = frame[transport + 4 : transport + 8] if opens else b""
    return Flow(opener, responder, vlan, now, now, midstream, sequence, hop_limit(frame, packet))
