"""Every topic that Offramp uses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from urllib.parse import quote

from gateway.errors import UsageError
from gateway.settings.broker import covers


def level(name: str) -> str:
    """Any text as one topic level: a slash or a wildcard in it stays text."""
    return quote(name, safe=":@=,")


@dataclass(frozen=True)
class Topics:
    """The names of Offramp's own topics. An id or a pipeline may be `+`, to make a filter."""

    root: str = "offramp"

    def gateway(self, id: str) -> str:
        return f"{self.root}/gateway/{id}"

    def result(self, id: str, pipeline: str) -> str:
        return f"{self.gateway(id)}/result/{pipeline}"

    def error(self, id: str, pipeline: str) -> str:
        return f"{self.gateway(id)}/error/{pipeline}"

    def forward(self, id: str, pipeline: str) -> str:
        return f"{self.gateway(id)}/forward/{pipeline}"

    def event(self, id: str, pipeline: str) -> str:
        return f"{self.gateway(id)}/event/{pipeline}"

    def picture(self, id: str, pipeline: str, source: str) -> str:
        return f"{self.gateway(id)}/picture/{pipeline}/{level(source)}"

    def alert(self, id: str, pipeline: str) -> str:
        return f"{self.gateway(id)}/alert/{pipeline}"

    def status(self, id: str) -> str:
        return f"{self.gateway(id)}/status"

    def device(self, id: str, device: str) -> str:
        return f"{self.gateway(id)}/device/{level(device)}"

    def reply(self, id: str) -> str:
        return f"{self.gateway(id)}/reply"

    def request(self, model: str, id: str) -> str:
        return f"{self.root}/cloud/{level(model)}/request/{id}"

    def worker_status(self, id: str) -> str:
        return f"{self.root}/worker/{id}/status"

    def sample(self, worker: str, gateway: str) -> str:
        return f"{self.root}/worker/{worker}/sample/{gateway}"

    @property
    def own(self) -> tuple[str, ...]:
        """The prefixes of Offramp's own messages, which no pipeline takes as input."""
        return tuple(f"{self.root}/{branch}/" for branch in ("gateway", "cloud", "worker", "fleet"))


def distinct_filters(filters: Sequence[str]) -> tuple[str, ...]:
    """Filters that match the same topics as these, each topic once: a broker sends a copy for each that matches."""
    for text in filters:
        if re.match(r"(rtsps?|rtmps?|https?|mqtts?)://|/dev/video", text, re.IGNORECASE):  # it may hold a password
            raise UsageError('topics: one of them is an address; give MQTT topics, such as "cameras/+/frame"')
        levels = text.split("/")
        wild = [part for part in levels if set(part) & set("+#")]
        if not text or "\0" in text or set(wild) - {"+", "#"} or "#" in levels[:-1]:
            raise UsageError(f'topics: "{text}" is not a topic filter; + and # are whole levels, and # comes last')
    unique = list(dict.fromkeys(filters))
    kept = tuple(text for text in unique if not any(other != text and covers(other, text) for other in unique))
    for first, second in combinations(kept, 2):
        if _overlap(first, second):
            raise UsageError(f'topics: "{first}" and "{second}" overlap, so a sample could come twice; use one filter')
    return kept


def _overlap(first: str, second: str) -> bool:
    firsts, seconds = first.split("/"), second.split("/")
    if first.startswith("$") != second.startswith("$"):
        return False
    for a, b in zip(firsts, seconds, strict=False):
        if "#" in (a, b):
            return True
        if a != b and "+" not in (a, b):
            return False
    shorter, longer = sorted((firsts, seconds), key=len)
    return longer[len(shorter) :] in ([], ["#"])
