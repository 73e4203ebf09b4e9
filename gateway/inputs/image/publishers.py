"""Watches the cameras that publish frames on topics, for one that has gone or whose picture is of no use."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gateway.errors import BadSample
from gateway.inputs.image.decoders import Levels
from gateway.inputs.image.frame import Frame
from gateway.look.cadence import Cadence
from gateway.look.health import PictureHealth
from gateway.settings.image import Region

MOST_TOPICS = 1024
FORGOTTEN_AFTER_S = 600  # only to make room for another topic
CHECKED_WIDTH = 160
# A check decodes a frame a second time, so few frames get one.
CHECK_EVERY_FRAMES, CHECK_AT_LEAST_EVERY_S = 32, 10
GONE = "has stopped publishing frames; check its power, its network and its connection to the broker"


@dataclass
class Publisher:
    """One topic's camera."""

    cadence: Cadence
    health: PictureHealth = field(default_factory=PictureHealth)
    unchecked: int = 0  # frames since the last check

    def check(self, data: bytes | None, region: Region | None, levels: Levels | None, time_s: float) -> None:
        """`data` is None for a message that holds no image. Most calls do nothing."""
        self.unchecked += 1
        is_wanted = self.unchecked >= CHECK_EVERY_FRAMES or self.health.is_suspect
        if time_s - self.health.checked_s >= CHECK_AT_LEAST_EVERY_S or (is_wanted and self.health.is_due(time_s)):
            self.unchecked = 0
            self.health.check(_small_grey(data, region, levels), time_s)


class Publishers:
    """The cameras on one pipeline's topics. Any thread may call it."""

    def __init__(self) -> None:
        self._by_topic: dict[str, Publisher] = {}
        self._lock = threading.Lock()

    def note(self, topic: str, time_s: float) -> Publisher:
        """A message has come. Past the limit, a new topic is not remembered."""
        with self._lock:
            if publisher := self._by_topic.get(topic):
                publisher.cadence.note(time_s)
                return publisher
            publisher = Publisher(Cadence(time_s))
            publisher.health.checked_s = time_s  # a topic that is used once needs no check
            if len(self._by_topic) < MOST_TOPICS:
                self._by_topic[topic] = publisher
            return publisher

    def keep_only(self, is_source: Callable[[str], bool]) -> None:
        with self._lock:
            self._by_topic = {topic: each for topic, each in self._by_topic.items() if is_source(topic)}

    def problems(self, time_s: float) -> dict[str, str]:
        """By topic."""
        with self._lock:
            if len(self._by_topic) >= MOST_TOPICS:
                recent = self._by_topic.items()
                self._by_topic = {t: each for t, each in recent if time_s - each.cadence.last_s < FORGOTTEN_AFTER_S}
            publishers = list(self._by_topic.items())
        found = {topic: GONE if each.cadence.is_gone(time_s) else each.health.problem for topic, each in publishers}
        return {topic: problem for topic, problem in found.items() if problem}


def _small_grey(data: bytes | None, region: Region | None, levels: Levels | None) -> np.ndarray | None:
    try:
        frame = Frame(data or b"", region, levels)
        with frame.region_pixels("L", frame.box.width / CHECKED_WIDTH) as image:
            return np.asarray(image.reduce(max(image.width // (2 * CHECKED_WIDTH), 1)))
    except BadSample:
        return None
