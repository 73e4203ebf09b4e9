"""`look = "motion"`: follows what moves, and makes a crop of each thing when it is worth classifying."""

import math
from dataclasses import replace
from functools import reduce

from gateway.look.area import Area
from gateway.look.attention import RESTLESS, STOPPED_AFTER_S, Attention
from gateway.look.background import Background
from gateway.look.blobs import blobs_in, spread
from gateway.look.boxes import Box
from gateway.look.looks import Feedback, Gone, Look
from gateway.look.picture import Picture, Pixels, Size
from gateway.look.tracks import Track, Tracks
from gateway.settings.image import Region

GRID_PIXELS = 320 * 180
CELL_RANGE = (2, 6)  # pixels of the frame along one of the grid; at 6, a person 30 pixels tall still makes a blob
NEW_SCENE_EXTENT, NEW_SCENE_SPREAD = 0.85, 0.5  # shares of the picture
RESTART_AT_MOST_EVERY_S = 1.5  # a picture that keeps changing everywhere, as in heavy rain, must be learnt instead
SETTLED_AFTER_S = 300  # a thing that has not moved for this long is part of the scene, as a parked car is
GHOST_AFTER_S = 1.0
MOST_LOOKS_AT_ONCE = 3
CROP_MARGIN = 1.15  # more brings in what is beside the thing, such as a parked car
WIDEST_CROP = 1.5  # as photos are; a tall thing gets a square, because a model does not know it when it is squashed
SMALLEST_CROP = 28
CROP_SIDE = 224


def grid_size(region: Box) -> Size:
    """The size at which motion is found."""
    cell = min(max(math.ceil(math.sqrt(region.area / GRID_PIXELS)), CELL_RANGE[0]), CELL_RANGE[1])
    return region.width // cell, region.height // cell


class Motion:
    """The state of one camera."""

    def __init__(self, area: Area) -> None:
        self._area, self._tracks = area, Tracks()
        self._attention: dict[int, Attention] = {}
        self._background: Background | None = None
        self._grid: Size = (0, 0)
        self._time_s, self._restarted_s = 0.0, -math.inf

    def see(self, picture: Picture, grey: Pixels, time_s: float) -> list[Look | Gone]:
        """`grey` is the picture's region at the size of the grid."""
        frame_gap_s, self._time_s = time_s - self._time_s, time_s
        if self._background is None or self._grid != grey.shape[::-1]:
            self._grid = grey.shape[1], grey.shape[0]
            hidden = self._area.hidden(picture.size, self._area.box(picture.size), self._grid)
            self._background = Background(grey, hidden, time_s)
            return self.interrupt()
        background = self._background
        foreground = background.foreground(grey, [track.reach for track in self._tracks.active if track.travelled])
        blobs = [] if foreground is None else blobs_in(foreground)
        if blobs and foreground is not None and self._is_new_scene(blobs, foreground):
            self._restarted_s = time_s
            background.restart([track.box for track in self._tracks.active if self._is_named(track)])
            return []
        found = [each for track in self._tracks.update(blobs, time_s) for each in self._ended(track)]
        for track in [track for track in self._tracks.active if self._is_scenery(track, background)]:
            background.absorb(track.box)
            self._tracks.active.remove(track)
            found += self._ended(track)
        due = [
            track for track in self._tracks.active if track.in_frame and self._is_due(track, background, frame_gap_s)
        ]
        for track in sorted(due, key=lambda track: -track.box.area)[:MOST_LOOKS_AT_ONCE]:
            if track.parent:
                found += self._split(track)
            found.append(self._look(picture, track, frame_gap_s))
        is_new = any(track.frames == 1 and track.unrest <= RESTLESS for track in self._tracks.active)
        background.learn([track.box for track in self._tracks.active if self._is_thing(track)], time_s, is_new)
        return found

    @property
    def is_undecided(self) -> bool:
        attentions = [self._attention.get(track.id) for track in self._tracks.active if track.in_frame]
        return any(each is None or each.held for each in attentions)

    def take(self, answer: Feedback) -> None:
        if attention := self._attention.get(answer.track):
            attention.take(answer)

    def interrupt(self) -> list[Look | Gone]:
        """Frames have stopped, so every track ends. The background is kept for when they come again."""
        ended, self._tracks.active = self._tracks.active, []
        return [each for track in ended for each in self._ended(track)]

    def _is_new_scene(self, blobs: list[Box], foreground: Pixels) -> bool:
        grid_area = foreground.size
        if self._time_s - self._restarted_s < RESTART_AT_MOST_EVERY_S:
            return False
        if reduce(Box.joined, blobs).area < NEW_SCENE_EXTENT * grid_area:
            return False
        grew_to_this = any(track.box.area > 0.25 * grid_area for track in self._tracks.active)
        return not grew_to_this and spread(foreground) > NEW_SCENE_SPREAD

    def _is_named(self, track: Track) -> bool:
        return track.id in self._attention and self._attention[track.id].named

    def _is_thing(self, track: Track) -> bool:
        attention = self._attention.get(track.id)
        if attention is None:
            return track.travelled or (track.frames > 1 and track.unrest <= RESTLESS and track.moved_s == track.first_s)
        return attention.state != "background" or attention.named or track.travelled

    def _is_scenery(self, track: Track, background: Background) -> bool:
        still_s = track.seen_s - track.moved_s
        if still_s < GHOST_AFTER_S or not track.in_frame:
            return False
        attention = self._attention.get(track.id)
        if attention and attention.state == "background" and not attention.named and still_s >= STOPPED_AFTER_S:
            return True
        if still_s >= SETTLED_AFTER_S:
            return True
        has_stayed = track.box.shared_area(track.first_box) > 0
        return track.frames % 4 == 0 and has_stayed and background.holds_nothing_new(track.box, False)

    def _is_whole(self, box: Box) -> bool:
        return box.left > 1 and box.top > 1 and box.right < self._grid[0] - 1 and box.bottom < self._grid[1] - 1

    def _is_due(self, track: Track, background: Background, frame_gap_s: float) -> bool:
        attention = self._attention.get(track.id)
        if track.frames == 1:
            track.unrest = background.unrest(track.box)
        if not (attention or Attention()).is_due(track, self._is_whole(track.box), frame_gap_s):
            return False
        if self._is_named(track) or not background.holds_nothing_new(track.box, track.travelled):
            return True
        track.start_again()
        return False

    def moving(self, frame: Size) -> list[Region]:
        """The boxes of the things that it follows, in shares of the frame. Any thread may ask."""
        return [self._in_shares(track.box, frame) for track in list(self._tracks.active) if track.travelled]

    def _in_frame(self, box: Box, frame: Size) -> list[float]:
        """A box of the grid, in the frame's pixels."""
        region = self._area.box(frame)
        return [region[n % 2] + edge * region.size[n % 2] / self._grid[n % 2] for n, edge in enumerate(box)]

    def _in_shares(self, box: Box, frame: Size) -> Region:
        left, top, right, bottom = (round(edge / frame[n % 2], 4) for n, edge in enumerate(self._in_frame(box, frame)))
        return left, top, right, bottom

    def _look(self, picture: Picture, track: Track, frame_gap_s: float) -> Look:
        attention = self._attention.setdefault(track.id, Attention())
        crop = _crop_around(self._in_frame(track.box, picture.size), self._area.box(picture.size))
        pixels, shares = self._area.crop(picture, crop, CROP_SIDE), self._in_shares(track.box, picture.size)
        look = Look(track.id, pixels, shares, track.seen_s, attention.may_ask(frame_gap_s))
        attention.record(look, track.box, self._is_whole(track.box))
        return look

    def _split(self, new: Track) -> list[Look | Gone]:
        """A moving thing that a new one has come out of starts afresh, since its answers may have been about either."""
        parent, new.parent = new.parent, None
        if parent is None or parent not in self._tracks.active or parent.seen_s - parent.moved_s > GHOST_AFTER_S:
            return []
        ended = self._ended(parent)
        parent.renumber()
        return ended

    def _ended(self, track: Track) -> list[Look | Gone]:
        attention = self._attention.pop(track.id, None)
        if attention is None:
            return []
        end = Gone(track.id, track.seen_s)
        if attention.held and (track.travelled or track.frames >= 3):  # it left before it could have another look
            return [replace(attention.held, may_ask=True), end]
        return [end]


def _crop_around(edges: list[float], region: Box) -> Box:
    left, top, right, bottom = edges
    width = max(CROP_MARGIN * max(right - left, bottom - top), SMALLEST_CROP)
    height = max(CROP_MARGIN * (bottom - top), width / WIDEST_CROP, SMALLEST_CROP)
    x0, x1 = _span((left + right) / 2, width, region.left, region.right)
    y0, y1 = _span((top + bottom) / 2, height, region.top, region.bottom)
    return Box(x0, y0, x1, y1)


def _span(centre: float, length: float, lowest: int, highest: int) -> tuple[int, int]:
    """About `length` pixels around the centre, moved or cut to stay within the limits."""
    whole = min(round(length), highest - lowest)
    start = min(max(round(centre - whole / 2), lowest), highest - whole)
    return start, start + whole
