"""Which device a flow belongs to: who is local, who is a router, and who is behind one."""

import socket
from collections import OrderedDict
from collections.abc import Collection, Iterable
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

from gateway.inputs.flow.flow import Flow, Host
from gateway.inputs.flow.packet import IpPacket, hop_limit, link_addresses, to_group
from gateway.inputs.flow.scrub import dhcp_options
from gateway.inputs.flow.settings import PRIVATE_NETWORKS, FlowSettings

DHCP_CLIENT_PORT = b"\x00\x44"
REQUESTED_ADDRESS_OPTION = 50
ROUTER_PORTS = (b"\x00\x35", b"\x00\x43", b"\x02\x23")  # DNS, DHCP and DHCPv6 are answered by the network itself
NO_ADDRESS = bytes(4)  # a device uses it until DHCP has given it one
LINK_LOCAL = (b"\xa9\xfe", b"\xfe\x80")
# Packets set out with a hop limit of 64, 128 or 255, and each router takes one off.
ROUTED_HOP_LIMITS = frozenset(start - hops for start in (64, 128, 255) for hops in (1, 2, 3))
# Addresses that one MAC address uses within this time are taken to be in use together.
TOGETHER_S = 60.0
# A host that serves this many local clients, such as a broker, is not the device of interest in their flows.
SERVER_CLIENTS = 4


class FlowOwner(NamedTuple):
    """The device that a flow belongs to."""

    device: str
    address: str | None
    end: bytes  # the device's address and port in the flow
    host: Host


class Networks:
    """A set of IP networks, with a cached test of whether an address is in one."""

    def __init__(self, networks: Iterable[IPv4Network | IPv6Network]) -> None:
        self._ranges = [(net.network_address.packed, net.broadcast_address.packed) for net in networks]
        self.contains = lru_cache(4096)(self._contains)

    def _contains(self, address: bytes) -> bool:
        return any(len(first) == len(address) and first <= address <= last for first, last in self._ranges)


class Hosts:
    """Learns the local network from its traffic. `wanted` names the only MAC addresses to credit, for training."""

    def __init__(self, settings: FlowSettings, wanted: Collection[bytes] | None = None) -> None:
        self._local = Networks(settings.local_networks).contains
        self._private = Networks(PRIVATE_NETWORKS).contains
        self._routers = {router.packed for router in settings.routers}
        self._wanted = wanted
        self._limit = 2 * settings.max_devices + 16  # phones, routers and the like are hosts too
        self._hosts: OrderedDict[bytes, Host] = OrderedDict()
        self._services: OrderedDict[tuple[int, bytes], None] = OrderedDict()

    def heard(self, now: float, link: int, frame: bytes, packet: IpPacket) -> Host | None:
        """Learn from the first packet that one end of a flow sends. Returns its host, if that is a local one."""
        _, source, destination, vlan, _, _, _, _ = packet
        address, mac = source[:-2], link_addresses(link, frame)[0]
        if not (self._local(address) or (address == NO_ADDRESS and mac)):
            if mac and len(address) == 16:
                # IPv6 gives a local device public addresses too. They come from its MAC address, unrouted.
                host = self._hosts.get(mac)
                if host and host.credited and not host.router and hop_limit(frame, packet) in (64, 128, 255):
                    return None if self._private(address) else host
            elif mac and not self._private(address):
                self._host(mac, mac).router = True
            return None
        if mac and hop_limit(frame, packet) in ROUTED_HOP_LIMITS:
            self._host(mac, mac).forwards = True
            mac = b""
        host = self._host(mac, mac) if mac else self._unnamed(address, vlan)
        if source[-2:] in ROUTER_PORTS and source[-2:] != destination[-2:]:
            self._services[vlan, address] = None
            if len(self._services) > 1024:
                self._services.popitem(last=False)
        if source[-2:] == DHCP_CLIENT_PORT:
            host.addresses = ()  # it may be about to move
        elif not host.router and not to_group(destination):
            host.router = _is_shared(host, vlan, address, now)
        return host

    def credit(self, flow: Flow) -> FlowOwner | None:
        """The device whose flow this is. None if only routers and remote hosts sent anything."""
        opener, responder = flow.by_opener, flow.by_responder
        if opener and not self._is_device(opener, flow.opener, flow):
            opener = None
        if responder and not self._is_device(responder, flow.responder, flow):
            responder = None
        if opener and responder:
            client = flow.opener[:-2]
            if len(responder.clients) < SERVER_CLIENTS and client not in responder.clients:
                responder.clients += (client,)
            is_server = len(responder.clients) == SERVER_CLIENTS
            if is_server or _rank(opener, flow.opener) > _rank(responder, flow.responder):
                responder = None
        host, end = (responder, flow.responder) if responder else (opener, flow.opener)
        if host is None:
            return None
        host.credited = True
        address = socket.inet_ntop(socket.AF_INET if len(end) == 6 else socket.AF_INET6, end[:-2])
        if host.mac and (self._wanted or not host.router):
            known = _requested_address(flow) if end[:-2] == NO_ADDRESS else address
            return FlowOwner(host.mac.hex(":"), known, end, host)
        tags = [str(tag) for shift in (24, 12, 0) if (tag := flow.vlan >> shift & 0xFFF)]
        device = f"vlan{'.'.join(tags)}-{address}" if tags else address
        return FlowOwner(device, address, end, self._unnamed(end[:-2], flow.vlan))

    def is_public(self, end: bytes) -> bool:
        return not self._private(end[:-2])

    def _is_device(self, host: Host, end: bytes, flow: Flow) -> bool:
        if self._wanted is not None:
            return host.mac in self._wanted
        address = end[:-2]
        if address in self._routers or (flow.vlan, address) in self._services:
            return False
        # What a router sends for itself is told from what it forwards by the address alone.
        if _looks_like_router(end):
            return not (host.router or host.forwards)
        return not (host.router and (address == NO_ADDRESS or address[:2] in LINK_LOCAL or to_group(flow.responder)))

    def _unnamed(self, address: bytes, vlan: int) -> Host:
        return self._host(address + vlan.to_bytes(5, "big"), b"")

    def _host(self, key: bytes, mac: bytes) -> Host:
        if host := self._hosts.get(key):
            self._hosts.move_to_end(key)
            return host
        if len(self._hosts) == self._limit:
            self._hosts.popitem(last=False)
        host = self._hosts[key] = Host(mac)
        return host


def _requested_address(flow: Flow) -> str | None:
    """The address that a DHCP client last asked for."""
    for _, _, frame, (*_, payload, end) in reversed(flow.packets or ()):
        requested = dict(dhcp_options(frame[payload:end])).get(REQUESTED_ADDRESS_OPTION, b"")
        if len(requested) == 4:
            return socket.inet_ntoa(requested)
    return None


def _looks_like_router(end: bytes) -> bool:
    return len(end) == 6 and end[3] in (1, 254)


def _rank(host: Host, end: bytes) -> tuple[bool, ...]:
    """Between two local hosts, the higher has the flow; if they are level, the one that answered."""
    return not _looks_like_router(end), bool(host.mac) and not host.router, host.credited


def _is_shared(host: Host, vlan: int, address: bytes, now: float) -> bool:
    """Note an address of this host, and say whether it has more at once than one device would."""
    if len(address) != 4 or address[:2] in LINK_LOCAL:
        return False
    if len(host.addresses) == 1 and host.addresses[0][:2] == (vlan, address):
        host.addresses = ((vlan, address, now),)
        return False
    others = [seen for seen in host.addresses if seen[:2] != (vlan, address) and abs(now - seen[2]) <= TOGETHER_S]
    returned = bool(others) and host.addresses[-1] in others and any(seen[1] == address for seen in host.addresses)
    host.addresses = (*others[-2:], (vlan, address, now))
    # A device may move once, or keep a set-up network of its own beside the real one, and both may be in 192.168.
    return (
        len({seen[1] for seen in others} - {address}) >= 2
        or any(seen[0] != vlan and seen[0] and vlan for seen in others)
        or (returned and any(seen[1] != address and seen[1][:3] == address[:3] for seen in others))
    )
