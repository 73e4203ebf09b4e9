"""The flow table: keeps each flow's first packets, and then only remembers that the flow is done."""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator

from gateway.inputs.flow.capture import CapturedFrame
from gateway.inputs.flow.encoding import KEPT_FRAME_BYTES, encode_masked, encode_outline, introduction, note_names
from gateway.inputs.flow.flow import Flow, new_flow
from gateway.inputs.flow.hosts import FlowOwner, Hosts
from gateway.inputs.flow.packet import ACK, LINKS, SYN, TCP, IpPacket, dissect, hop_limit, identity, port_of
from gateway.inputs.flow.settings import FlowSettings
from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.sample import Sample

# After this much silence, the same addresses and ports are a new flow. TCP's outlasts its two-hour keep-alive.
UDP_IDLE_S, TCP_IDLE_S = 120.0, 7500.0
# A mirror port's copies come within microseconds; TCP resends after 200 ms at the soonest.
DUPLICATE_S = 0.05
# These hold packets, so they are bounded more tightly than the table: to about 25 MB.
MAX_WAITING = 4096
TIDY_AFTER = 4096
# A device often says its model in its answer to a request, which comes just after a TCP flow's first five packets.
ANSWER_PACKETS = 4

FlowKey = tuple[int | bytes, ...]


class FlowTable:
    """The flows of one capture, by that capture's clock, so that the result does not depend on how it arrives."""

    def __init__(self, spec: FlowInput, settings: FlowSettings, hosts: Hosts, counts: Counter[str], topic: str) -> None:
        self._packets, self._outlined = spec.packets, spec.layout == "outline"
        self._hosts, self._counts, self._topic = hosts, counts, topic
        self._wait_s, self._max_flows = settings.flow_wait_s, settings.max_flows
        self._max_waiting = min(MAX_WAITING, settings.max_flows // 2)
        self._flows: dict[FlowKey, Flow] = {}
        self._waiting: OrderedDict[Flow, None] = OrderedDict()
        self._tidy_at = min(TIDY_AFTER, settings.max_flows)
        self.clock_s = 0.0

    def __len__(self) -> int:
        return len(self._flows)

    def add(self, frames: Iterable[CapturedFrame]) -> Iterator[Sample]:
        """The flows that these frames complete, and those whose wait ends meanwhile."""
        count, now, flows = 0, self.clock_s, self._flows
        try:
            for now, link, frame in frames:
                count += 1
                if link not in LINKS:
                    self._counts["unknown_link"] += 1
                    continue
                packet = dissect(link, frame)
                if packet is None:
                    continue
                protocol, source, destination, vlan, _, transport, _, _ = packet
                key: FlowKey = (
                    (protocol, source, destination) if source < destination else (protocol, destination, source)
                )
                flow = flows.get(key)
                opens = protocol == TCP and frame[transport + 13] & (SYN | ACK) == SYN
                if flow and flow.packets is None and not opens and flow.vlan == vlan and 0 <= now - flow.last_s < 1:
                    flow.last_s = now  # most packets end here
                    if flow.unread:
                        _read_answer(flow, frame, packet)
                    continue
                if flow is not None and flow.vlan != vlan and vlan and flow.vlan and not _routed(flow, frame, packet):
                    key += (vlan,)  # two VLANs may use the same addresses
                    flow = flows.get(key)
                if flow is not None and flow.packets is not None and abs(now - flow.start_s) > self._wait_s:
                    yield from self._finish(flow)
                if flow is None or _is_idle(flow, key, now) or (opens and _reopens(flow, now, frame, transport)):
                    if flow is not None and flow.packets is not None:
                        yield from self._finish(flow)
                    yield from self.expire(now)
                    flow = self._open(key, new_flow(now, frame, packet, opens))
                flow.last_s = now
                if flow.unread:
                    _read_answer(flow, frame, packet)
                elif flow.packets is not None and self._keep(flow, now, link, frame, packet):
                    yield from self._finish(flow)
        finally:
            self._counts["packets"] += count
            self.clock_s = now
        yield from self.expire(now)

    def expire(self, now: float) -> Iterator[Sample]:
        """The flows that have waited long enough for more packets."""
        while self._waiting:
            oldest = next(iter(self._waiting))
            if abs(now - oldest.start_s) <= self._wait_s and len(self._waiting) < self._max_waiting:
                break
            yield from self._finish(oldest)

    def flush(self) -> Iterator[Sample]:
        """The capture has ended: every flow that is still waiting."""
        yield from self.expire(math.inf)
        self._flows.clear()

    def _open(self, key: FlowKey, flow: Flow) -> Flow:
        if len(self._flows) >= self._tidy_at:
            self._tidy(flow.start_s)
        self._flows[key] = flow
        self._waiting[flow] = None
        return flow

    def _tidy(self, now: float) -> None:
        """Drop the flows that have timed out, and if the table is still nearly full, those silent longest.

        Doing many at once spares each packet a reordering.
        """
        flows = self._flows
        done = [key for key, flow in flows.items() if flow.packets is None]
        for key in done:
            if _is_idle(flows[key], key, now):
                del flows[key]
        if (excess := len(flows) - self._max_flows * 3 // 4) > 0:
            for key in sorted(filter(flows.__contains__, done), key=lambda key: flows[key].last_s)[:excess]:
                del flows[key]
                self._counts["flows_forgotten"] += 1
        self._tidy_at = min(2 * len(flows) + TIDY_AFTER, self._max_flows)

    def _keep(self, flow: Flow, now: float, link: int, frame: bytes, packet: IpPacket) -> bool:
        """Add a packet to a waiting flow, and say whether the flow is now complete."""
        assert flow.packets is not None
        mark = identity(frame, packet)
        for earlier, seconds, _, _ in flow.packets:
            if earlier == mark and abs(now - seconds) <= DUPLICATE_S:
                self._counts["duplicates"] += 1
                return False
        flow.packets.append((mark, now, frame[:KEPT_FRAME_BYTES], packet))
        opener = packet[1] == flow.opener
        if flow.unheard & (end := 1 if opener else 2):
            flow.unheard ^= end
            host = self._hosts.heard(now, link, frame, packet)
            if opener:
                flow.by_opener = host
            else:
                flow.by_responder = host
            if host and (said := introduction(frame, packet, host.mac)):
                host.introduction = said
                if self._outlined:  # now, because a DHCP flow is short and so waits while later flows finish
                    note_names(host, frame, packet)
        return len(flow.packets) == self._packets

    def _finish(self, flow: Flow) -> Iterator[Sample]:
        del self._waiting[flow]
        if credit := self._hosts.credit(flow):
            self._counts["flows"] += 1
            data = self._encode(flow, credit)
            yield Sample(data, self._topic, device=credit.device, address=credit.address, midstream=flow.midstream)
        else:
            self._counts["flows_of_no_device"] += 1
            if flow.midstream and flow.packets and len(flow.packets) < self._packets:
                flow.last_s = -math.inf  # the device may yet speak on this quiet connection: begin again if it does
        flow.packets = flow.by_opener = None
        flow.by_responder = credit.host if credit and flow.unread else None

    def _encode(self, flow: Flow, credit: FlowOwner) -> bytes:
        if not self._outlined:
            return encode_masked(flow, credit.end, credit.host)
        answered = credit.end == flow.responder
        # Where the start was not seen, the opener is a guess. A device nearly always opens its flows to the internet.
        if answered and flow.midstream and port_of(credit.end) >= 1024 and self._hosts.is_public(flow.opener):
            flow.opener, flow.responder, answered = flow.responder, flow.opener, False
        data = encode_outline(flow, credit.end, credit.host)
        flow.unread = ANSWER_PACKETS if answered and not credit.host.names else 0
        return data


def _is_idle(flow: Flow, key: FlowKey, now: float) -> bool:
    return abs(now - flow.last_s) > (TCP_IDLE_S if key[0] == TCP else UDP_IDLE_S)


def _reopens(flow: Flow, now: float, syn: bytes, transport: int) -> bool:
    """Whether a SYN begins a new connection on the same ports, and is neither resent nor a copy."""
    return syn[transport + 4 : transport + 8] != flow.sequence or abs(now - flow.start_s) > UDP_IDLE_S


def _read_answer(flow: Flow, frame: bytes, packet: IpPacket) -> None:
    assert flow.by_responder is not None
    if packet[1] == flow.responder:
        note_names(flow.by_responder, frame, packet)
    flow.unread -= 1
    if not flow.unread:
        flow.by_responder = None


def _routed(flow: Flow, frame: bytes, packet: IpPacket) -> bool:
    """Whether this is the flow's opener seen again, past a router, on another VLAN."""
    if packet[1] == flow.opener and abs(hop_limit(frame, packet) - flow.hop_limit) == 1:
        flow.other_vlan = packet[3]
    return packet[3] == flow.other_vlan
