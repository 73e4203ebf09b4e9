"""Decides when a track is worth a look."""

from dataclasses import dataclass
from typing import Literal

from gateway.look.boxes import Box
from gateway.look.looks import Feedback, Look
from gateway.look.tracks import Track

SLOW_FRAMES_S = 0.7  # between frames; from here on, a thing may well be in one frame only
ENTERING_AT_MOST_S = 1.5
RESTLESS = 0.02  # the share of the time for which a place differs with no thing in it
SMALL_AREA = 150  # pixels of the grid
KEEPS_SHAPE_S = 0.35
BETTER_SEEN, MUCH_BETTER_SEEN = 2.0, 4.0  # times the area of its largest look
STOPPED_AFTER_S = 3.0
FIRST_WAIT_S = 1.0  # before a thing with no name gets another look
NAMED_WAIT_S = 8.0
UNSURE_LOOKS, MOVING_UNSURE_LOOKS = 3, 6  # a second apart, before the waits grow

TrackState = Literal["new", "waiting", "unsure", "thing", "background"]


@dataclass(slots=True)
class Attention:
    """The looks that one track has had."""

    state: TrackState = "new"
    looks: int = 0
    looked_s: float = 0.0
    looked_box: Box | None = None
    largest_area: int = 0
    seen_whole: bool = False
    named: bool = False  # some look has shown a thing
    held: Look | None = None  # a look that the cloud may not be asked about, until its answer is known to be sure

    def is_due(self, track: Track, whole: bool, frame_gap_s: float) -> bool:
        """`whole` is false while the track touches the edge of the region."""
        if self.looked_box is None:
            return _is_real(track, frame_gap_s) and (whole or _has_entered(track, frame_gap_s))
        since_s = track.seen_s - self.looked_s
        if self.held:
            return self.state == "unsure" and (whole or since_s >= ENTERING_AT_MOST_S)
        if since_s < 0.5:
            return False
        if track.box.area >= (MUCH_BETTER_SEEN if self.named else BETTER_SEEN) * self.largest_area:
            return True
        if whole and not (self.seen_whole or self.named):
            return True
        overlap = track.box.overlap(self.looked_box)
        quick_looks = MOVING_UNSURE_LOOKS if track.travelled and overlap < 0.5 else UNSURE_LOOKS
        if self.state == "unsure" and not self.named and self.looks < quick_looks and since_s >= FIRST_WAIT_S:
            return True
        if overlap > 0.5:
            return False
        if track.seen_s - track.moved_s >= STOPPED_AFTER_S:
            return True
        wait_s = NAMED_WAIT_S if self.named else 2 * FIRST_WAIT_S
        doublings = min(max(self.looks - (2 if self.named else 4), 0), 3)
        return track.travelled and whole and since_s >= wait_s * 2**doublings

    def may_ask(self, frame_gap_s: float) -> bool:
        return self.looks > 0 or frame_gap_s >= SLOW_FRAMES_S

    def record(self, look: Look, box: Box, whole: bool) -> None:
        self.state, self.held = "waiting", None if look.may_ask else look
        self.looks, self.looked_s, self.looked_box = self.looks + 1, look.time_s, box
        self.largest_area, self.seen_whole = max(self.largest_area, box.area), self.seen_whole or whole

    def take(self, answer: Feedback) -> None:
        if not answer.sure:
            self.state = "unsure"
            return
        self.state, self.held = "background" if answer.background else "thing", None
        self.named = self.named or not answer.background


def _is_real(track: Track, frame_gap_s: float) -> bool:
    if track.travelled:
        return True
    is_large, still_s = track.box.area >= SMALL_AREA, track.seen_s - track.moved_s
    if track.unrest > RESTLESS:  # leaves and ripples do not keep their shape
        return is_large and track.frames >= 3 and still_s >= KEEPS_SHAPE_S
    return frame_gap_s >= SLOW_FRAMES_S or (track.frames >= 2 and is_large) or still_s >= KEEPS_SHAPE_S * 2


def _has_entered(track: Track, frame_gap_s: float) -> bool:
    """For a thing at the edge of the region: whether it is as well seen as it will soon be."""
    return frame_gap_s >= SLOW_FRAMES_S or track.growth < 1.1 or track.seen_s - track.first_s >= ENTERING_AT_MOST_S
