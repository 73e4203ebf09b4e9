"""Follows each blob from frame to frame."""

import itertools
import math
from dataclasses import dataclass, field
from operator import sub

from gateway.look.boxes import Box

LOST_AFTER_S = 1.0
HIDDEN_AT_MOST_S = 30.0  # inside another thing's blob
MOST_TRACKS = 24
SPLIT_SHARE = 0.15  # of a blob; a smaller part that comes away is a limb or a shadow
STILL_WITHIN = 0.15  # of its side

_ids = itertools.count(1)  # shared, so that a camera's ids stay unique when its pipeline is reloaded


@dataclass(eq=False, slots=True)
class Track:
    """One thing, as it has been followed. Boxes are in pixels of the grid."""

    id: int
    box: Box
    first_box: Box
    first_s: float
    seen_s: float
    rest_box: Box  # where it was when it last moved
    moved_s: float
    matched_s: float
    frames: int = 1
    step: tuple[int, int] = (0, 0)  # its latest move
    growth: float = 1.0  # of its area, in its latest frame
    path: float = 0.0
    travelled: bool = False  # it has gone somewhere, as leaves and ripples do not
    parent: "Track | None" = None  # the track whose blob it came out of
    unrest: float = 0.0  # of the place where it appeared, before it did
    in_frame: bool = True  # it has a blob of its own in the latest frame

    def follow(self, box: Box, time_s: float) -> None:
        earlier = self.box
        left, top, right, bottom = map(sub, box, earlier)
        self.step = (left + right) // 2, (top + bottom) // 2
        self.path += math.hypot(*self.step)
        self.growth = box.area / earlier.area
        self.box, self.seen_s, self.matched_s, self.in_frame = box, time_s, time_s, True
        self.frames += 1
        if max(abs(now - then) for now, then in zip(box, self.rest_box, strict=True)) > 2 + STILL_WITHIN * box.side:
            self.rest_box, self.moved_s = box, time_s
        if not self.travelled and self.frames >= 3:
            distance = math.hypot(*box.shift_from(self.first_box))
            self.travelled = distance >= 3 + 0.3 * box.side and distance >= 0.5 * self.path

    def renumber(self) -> None:
        self.id = next(_ids)

    def start_again(self) -> None:
        """Its moves so far were not those of a thing."""
        self.first_box, self.path, self.travelled = self.box, 0.0, False

    @property
    def reach(self) -> Box:
        """Where it will be found in the next frame."""
        return self.box.joined(self.box.moved(*self.step)).grown(4)

    def fit(self, box: Box) -> float:
        """Above 0 if the blob may be this thing, and higher the likelier it is."""
        expected = self.box.moved(*self.step)
        reach = 3 + 0.5 * min(self.box.side, box.side)
        if (gap := min(expected.gap(box), self.box.gap(box))) > reach:
            return 0
        likeness = min(box.area, self.box.area) / max(box.area, self.box.area)
        if gap < 0:
            return 0.1 * likeness + max(expected.overlap(box), self.box.overlap(box))
        return 0.1 * likeness if likeness > 0.3 else 0


@dataclass
class Tracks:
    """The things that one camera has in view."""

    active: list[Track] = field(default_factory=list)

    def update(self, blobs: list[Box], time_s: float) -> list[Track]:
        """Match the tracks to this frame's blobs, and return those that are lost."""
        pairs = [(fit, t, b) for t in self.active for b in blobs if (fit := t.fit(b)) > 0]
        free, earlier = dict.fromkeys(blobs), [(track, track.box.moved(*track.step)) for track in self.active]
        for track in self.active:
            track.in_frame = False
        for _, track, blob in sorted(pairs, key=lambda pair: -pair[0] - 0.2 * pair[1].travelled):
            if not track.in_frame and blob in free:
                del free[blob]
                track.follow(blob, time_s)
        for track in self.active:
            if not track.in_frame and _is_hidden(track, blobs, time_s):
                track.seen_s = time_s
        lost = [track for track in self.active if time_s - track.seen_s > (LOST_AFTER_S if track.frames > 1 else 0)]
        self.active = [track for track in self.active if track not in lost]
        for track in lost:
            track.parent = None  # or a chain of them would grow for ever
        for blob in list(free)[: MOST_TRACKS - len(self.active)]:
            parent = next((track for track, box in earlier if _is_part(blob, box)), None)
            self.active.append(Track(next(_ids), blob, blob, time_s, time_s, blob, time_s, time_s, parent=parent))
        return lost


def _is_part(blob: Box, whole: Box) -> bool:
    return blob.area > SPLIT_SHARE * whole.area and whole.shared_area(blob) > blob.area / 2


def _is_hidden(track: Track, blobs: list[Box], time_s: float) -> bool:
    """Whether it has become part of a larger blob, as a standing person does when another passes."""
    if track.frames < 3 or time_s - track.matched_s > HIDDEN_AT_MOST_S:
        return False
    return any(blob.shared_area(track.box) > 0.7 * track.box.area for blob in blobs)
