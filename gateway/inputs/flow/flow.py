"""What is kept of a flow, and of the hosts at its ends."""

from gateway.inputs.flow.packet import TCP, Packet, hop_limit

Kept = tuple[int, float, bytes, Packet]  # a packet's identity, its time, its frame and its offsets


class Host:
    """One MAC address, or one IP address where its MAC address is not known."""

    __slots__ = ("addresses", "clients", "credited", "forwards", "introduction", "mac", "names", "recent", "router")

    def __init__(self, mac: bytes) -> None:
        self.mac = mac
        self.forwards = False  # some of its packets are others'; a device may do that for a phone that sets it up
        self.router = False  # it stands for many addresses, so its MAC address names no device
        self.credited = False
        self.introduction = b""  # its last DHCP request, as `encoding.introduction` gives it
        self.names: tuple[bytes, ...] = ()  # the model names that it has announced
        self.recent = b""  # the start of the last long message among the first packets of its flows
        self.addresses: tuple[tuple[int, bytes, float], ...] = ()  # VLAN, IPv4 address and time, the latest last
        self.clients: tuple[bytes, ...] = ()  # the first few local addresses that it has served


class Flow:
    """One TCP connection, or the UDP packets between one pair of addresses and ports."""

    __slots__ = (
        "by_opener",
        "by_responder",
        "hop_limit",
        "last_s",
        "midstream",
        "opener",
        "other_vlan",
        "packets",
        "responder",
        "sequence",
        "start_s",
        "unheard",
        "unread",
        "vlan",
    )

    def __init__(self, now: float, frame: bytes, packet: Packet, opens: bool) -> None:
        protocol, self.opener, self.responder, self.vlan, _, transport, _, _ = packet
        self.start_s = self.last_s = now
        self.midstream = protocol == TCP and not opens
        if self.midstream and self.opener[-2:] < self.responder[-2:]:  # a service usually has the lower port
            self.opener, self.responder = self.responder, self.opener
        self.sequence = frame[transport + 4 : transport + 8] if opens else b""
        self.hop_limit = hop_limit(frame, packet)
        self.other_vlan = 0
        self.packets: list[Kept] | None = []  # None once the flow is done
        self.unheard = 0b11  # a bit for each end that has sent nothing yet
        self.unread = 0  # once the flow is done: how many more packets to search for a model name
        # The local host at each end, once that end has sent a packet.
        self.by_opener: Host | None = None
        self.by_responder: Host | None = None
