"""The score so far: the gateway's final results against the frames' labels."""

from collections import Counter, deque
from dataclasses import dataclass, field

from gateway.mqtt.messages import Result
from offramp.demo.camera import DemoFrame

RECENT = 14


@dataclass
class DemoTally:
    exits: int
    waiting: dict[str | None, DemoFrame] = field(default_factory=dict)  # by id
    places: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)
    recent: deque[tuple[DemoFrame, Result]] = field(default_factory=lambda: deque(maxlen=RECENT))

    @property
    def count(self) -> int:
        return self.places.total()

    def add(self, result: Result) -> None:
        """Provisional results and repeats do not count."""
        if result.final and (frame := self.waiting.pop(result.id, None)):
            self.places[place_of(result)] += 1
            answers = {"edge only": frame.edge_only, "Offramp": result.label, "cloud only": frame.cloud_only}
            self.right.update(name for name, label in answers.items() if label == frame.label)
            self.recent.appendleft((frame, result))

    def shares(self) -> dict[str, float]:
        """Where the frames were decided."""
        places = [*(f"exit {number + 1}" for number in range(self.exits)), "cloud"]
        return {place: self.places[place] / max(self.count, 1) for place in places}

    def comparison(self) -> dict[str, tuple[float, float]]:
        """The accuracy and the share offloaded, for each way of classifying the same frames."""
        offloaded = {"edge only": 0.0, "Offramp": self.shares()["cloud"], "cloud only": 1.0}
        return {name: (self.right[name] / max(self.count, 1), share) for name, share in offloaded.items()}


def place_of(result: Result) -> str:
    return "cloud" if result.decided_by == "cloud" else f"exit {result.exit}"
