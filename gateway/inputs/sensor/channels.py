"""Finds a bundle's channels among a message's fields, or by its topic."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, TypeVar

from gateway.errors import UsageError
from gateway.inputs.fields import field_at, plain_name
from gateway.inputs.sensor.settings import ChannelPlace, SensorSettings
from gateway.inputs.sensor.spec import SensorInput
from gateway.settings.broker import covers

ABSENT: Any = object()  # unlike null, which says that there is no reading

_Value = TypeVar("_Value")


def for_each_channel(spec: SensorInput, key: str, table: Mapping[str, _Value], default: _Value) -> list[_Value]:
    names = [plain_name(name) for name in spec.channels]
    for name in table:
        if plain_name(name) not in names:
            raise UsageError(f"{key}.{name}: the bundle has no such channel; it has {', '.join(spec.channels)}")
    given = {plain_name(name): value for name, value in table.items()}
    return [given.get(name, default) for name in names]


class Channels:
    """Where each of a bundle's channels is found in a pipeline's messages."""

    def __init__(self, spec: SensorInput, settings: SensorSettings) -> None:
        self.names = spec.channels
        sources = for_each_channel(spec, "channels", settings.channels, ChannelPlace())
        self._fields = [source.field for source in sources]
        self.paths = [field or name for field, name in zip(self._fields, self.names, strict=True)]
        self._plain = [plain_name(path) for path in self.paths]
        self._topics = [(at, source.topic) for at, source in enumerate(sources) if source.topic]
        self._by_level = not spec.numbered and len(self.names) > 1
        self._get = itemgetter(*self.paths)
        for at, wanted in self._topics:
            if "#" in wanted or not any(covers(topic, wanted) for topic in settings.topics):
                what = 'may use "+" but not "#"' if "#" in wanted else 'is not among "topics"; add it there'
                raise UsageError(f"channels.{self.names[at]}: {wanted} {what}")
        self.by_topic = bool(self._topics)

    def in_object(self, document: dict[str, Any]) -> tuple[Any, ...]:
        """Each channel's value, or ABSENT."""
        try:
            found = self._get(document)
        except KeyError:
            values = [_lookup(document, path) for path in self.paths]
            if ABSENT in values:
                keys = {plain_name(key): key for key in document}
                for at, name in enumerate(self._plain):
                    if values[at] is ABSENT and name in keys:
                        values[at] = document[keys[name]]
                if ABSENT not in values and all(name in keys for name in self._plain):
                    self._get = itemgetter(*(keys[name] for name in self._plain))  # the next is spelt the same way
            return tuple(values)
        return found if len(self.paths) > 1 else (found,)

    def mapped_to(self, topic: str) -> tuple[str, list[int]]:
        """The device, which is what the wildcards matched, and the channels that the settings give this topic."""
        levels, device, found = topic.split("/"), "", []
        for at, wanted in self._topics:
            if covers(wanted, topic):
                device = "/".join(level for level, mark in zip(levels, wanted.split("/"), strict=True) if mark == "+")
                found.append(at)
        return device or self._topics[0][1].partition("/")[0], found

    def named_in(self, topic: str) -> tuple[str, list[int]]:
        """The same where a level of the topic is a channel's name. The device is the topic with `+` for that level."""
        levels = topic.split("/")
        for depth in reversed(range(len(levels) if self._by_level else 0)):
            if (name := plain_name(levels[depth])) in self._plain:
                return "/".join([*levels[:depth], "+", *levels[depth + 1 :]]), [self._plain.index(name)]
        return topic, []

    def on_topic(self, document: Any, found: list[int]) -> tuple[Any, ...]:
        values = [ABSENT] * len(self.names)
        for at in found:
            values[at] = _lookup(document, self.paths[at]) if isinstance(document, dict) else document
        return tuple(values)

    def spelt(self, at: int) -> str:
        """A channel as an error names it."""
        topic = next(("/".join(levels) for channel, levels in self._topics if channel == at), None)
        where = " ".join(filter(None, [topic, self._fields[at]]))
        return f"{self.names[at]} ({where})" if where else self.names[at]


def _lookup(document: dict[str, Any], path: str) -> Any:
    return field_at(document, path, ABSENT)
