"""Which types are easily taken for each other, and which model names tell them apart.

DATA usually has one unit of each type. A network then cannot know whether two similar types differ by model or only
by firmware version, and it learns both. These facts are counted from DATA, and they overrule it.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from gateway.inputs.flow.encoding import FROM_DEVICE, HEADER, OPENED, Encoded, decode
from gateway.inputs.flow.packet import DHCP_SERVER, DNS, NTP
from offramp.data.example import Example

# Two types are siblings if they share this much of the usual messages of the one that has fewer.
SHARED_MESSAGES = 0.4
# With this many units of each, what tells two siblings apart is unlikely to be an accident of one unit.
ENOUGH_UNITS = 3
_TIME_SERVER = re.compile(rb"ntp|time")


@dataclass
class Observed:
    """What the captures of one type show. Each set holds the captures in which something was seen."""

    captures: set[str | None] = field(default_factory=set)
    units: set[str | None] = field(default_factory=set)
    messages: defaultdict[Hashable, set[str | None]] = field(default_factory=lambda: defaultdict(set))
    names: defaultdict[bytes, set[str | None]] = field(default_factory=lambda: defaultdict(set))
    units_by_name: defaultdict[bytes, set[str | None]] = field(default_factory=lambda: defaultdict(set))

    def add(self, example: Example) -> None:
        flow = decode(example.data())
        self.captures.add(example.group)
        self.units.add(example.device)
        for message in _messages(flow):
            self.messages[message].add(example.group)
        for name in flow.names:
            self.names[name].add(example.group)
            self.units_by_name[name].add(example.device)

    def usual_messages(self) -> set[Hashable]:
        return {message for message, captures in self.messages.items() if 2 * len(captures) >= len(self.captures)}

    def model_names(self) -> set[bytes]:
        """A name that few captures or few units have is more likely an owner's or a serial number."""
        return {
            name
            for name, captures in self.names.items()
            if 4 * len(captures) >= len(self.captures) and 2 * len(self.units_by_name[name]) > len(self.units)
        }

    def usually_says_its_model(self) -> bool:
        return 2 * len(set().union(*(self.names[name] for name in self.model_names()))) >= len(self.captures)


@dataclass(frozen=True)
class TypeFacts:
    """What is known of one type, apart from what the network has learnt."""

    names: frozenset[bytes]  # the model names that it announces
    needs_name: bool  # it usually announces one, so a device that has not may be a sibling that DATA lacks
    siblings: frozenset[int]  # the classes that its traffic alone does not rule out


def type_facts(examples: Iterable[Example], classes: Iterable[int], count: int) -> list[TypeFacts]:
    """One for each of `count` types. `classes` has the type of each example."""
    observed = [Observed() for _ in range(count)]
    for example, index in zip(examples, classes, strict=True):
        observed[index].add(example)
    names = [each.model_names() for each in observed]
    says_model = [bool(each.captures) and each.usually_says_its_model() for each in observed]
    facts = []
    for own, family in zip(observed, _families(observed), strict=True):
        # Types that share a MAC address are one unit, such as a hub. They share its names, and differ in no firmware.
        same_unit = {index for index, other in enumerate(observed) if own.units & other.units}
        siblings = {
            index for index in family - same_unit if min(len(own.units), len(observed[index].units)) < ENOUGH_UNITS
        }
        facts.append(
            TypeFacts(
                names=frozenset(name for index in same_unit for name in names[index]),
                needs_name=any(says_model[index] for index in same_unit),
                siblings=frozenset(siblings if own.units else ()),
            )
        )
    return facts


def describe(facts: Sequence[TypeFacts], labels: Sequence[str]) -> Iterator[str]:
    """Lines that tell the user which types may stay `unknown`, and why."""
    waiting, never = [], []
    for label, own in zip(labels, facts, strict=True):
        if any(own.names <= facts[index].names for index in own.siblings):
            never.append(label)
        elif own.needs_name or own.siblings:
            waiting.append(f"{label} ({min(own.names, key=lambda name: (len(name), name)).decode()})")
    if waiting:
        yield f"A device of these types is named only after it has announced its model: {', '.join(waiting)}."
    if never:
        yield (
            f"These types will be guessed but not named: {', '.join(never)}. Each is much like another type and "
            f"announces no model name of its own. To have them named, add captures of {ENOUGH_UNITS} units of each."
        )


def _messages(flow: Encoded) -> Iterator[Hashable]:
    """What a device says in a flow. DHCP and NTP are left out, because unrelated devices use the same clients."""
    marks, _, _, _, port, peer_port, *_ = HEADER.unpack_from(flow.packets[0])
    service = peer_port if marks & OPENED else port
    for packet in flow.packets:
        if packet[0] & FROM_DEVICE and (outline := packet[HEADER.size :]) and service not in (DHCP_SERVER, NTP):
            if service != DNS:
                yield service, outline
            elif not _TIME_SERVER.search(outline):
                yield tuple(re.findall(rb"[\w#-]+", outline)[-2:])  # the domain


def _families(observed: Sequence[Observed]) -> list[set[int]]:
    """For each type, itself and those that it is like, directly or through others."""
    messages = [each.usual_messages() for each in observed]
    families = [{index} for index in range(len(observed))]
    for first, second in combinations(range(len(observed)), 2):
        shared, fewer = len(messages[first] & messages[second]), min(len(messages[first]), len(messages[second]))
        # One message in common may be chance, unless it is all that a type says.
        if shared and shared >= max(min(2, fewer), SHARED_MESSAGES * fewer):
            joined = families[first] | families[second]
            for index in joined:
                families[index] = joined
    return families
