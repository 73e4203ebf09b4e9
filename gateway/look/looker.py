"""All that is kept about one camera between its frames."""

from collections import deque

import cv2
import numpy as np

from gateway.look import changes, motion
from gateway.look.area import HIDDEN_SHADE, Area
from gateway.look.health import PictureHealth
from gateway.look.looks import WHOLE_REGION, Feedback, Gone, Look
from gateway.look.picture import Picture, Pixels, Size
from gateway.settings.image import LookMode, Region

MOST_ANSWERS_KEPT = 256
LONGEST_FRAME_SIDE = 1280


class Looker:
    """Looks at one camera. One thread at a time gives it frames, in order, and any thread may give it feedback."""

    def __init__(self, mode: LookMode, area: Area) -> None:
        self._mode, self.area = mode, area
        self._motion, self._changes = motion.Motion(area), changes.Changes(area)
        self._answers: deque[Feedback] = deque(maxlen=MOST_ANSWERS_KEPT)
        self._frame_size: Size = (0, 0)
        self._grid: Size = (0, 0)
        self._hidden: Pixels | None = None
        self._time_s: float | None = None
        self.health = PictureHealth()

    def see(self, picture: Picture, time_s: float) -> list[Look | Gone]:
        """`time_s` is on any clock that does not jump. Raises `BadSample`."""
        self._take_answers()
        region, self._time_s = self.area.box(picture.size), time_s
        if picture.size != self._frame_size:
            self._frame_size, self._grid = picture.size, self._grid_for(picture.size)
            self._hidden = self.area.hidden(picture.size, region, self._grid)
        if self._mode == "changes":
            small = picture.rgb(region, self._grid)
            if self._hidden is not None:
                small = np.where(self._hidden[..., None], np.uint8(HIDDEN_SHADE), small)
            if self.health.is_due(time_s):
                self.health.check(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), time_s, self._hidden)
            return self._changes.see(picture, small, time_s)
        is_due = self.health.is_due(time_s)
        if is_due or self._mode == "motion":
            grey = picture.grey(region, self._grid)
            if is_due:
                self.health.check(grey, time_s, self._hidden)
            if self._mode == "motion":
                return self._motion.see(picture, grey, time_s)
        return [Look(WHOLE_REGION, self.area.crop(picture, region, LONGEST_FRAME_SIDE), None, time_s)]

    @property
    def is_undecided(self) -> bool:
        """Whether it is waiting for the next frame, to see if something in the last one is real."""
        return self._motion.is_undecided or self._changes.is_undecided

    def moving(self, frame: Size) -> list[Region]:
        return self._motion.moving(frame)

    def take(self, answer: Feedback) -> None:
        self._answers.append(answer)

    def interrupt(self) -> list[Look | Gone]:
        """The frames have stopped. Every track ends."""
        self._take_answers()
        time_s, self._time_s = self._time_s, None
        if self._mode == "frames" and time_s is not None:
            return [Gone(WHOLE_REGION, time_s)]
        return self._motion.interrupt() + self._changes.interrupt()

    def _take_answers(self) -> None:
        while self._answers:
            self._motion.take(self._answers.popleft())

    def _grid_for(self, frame: Size) -> Size:
        """A camera that changes its resolution keeps its grid if it can, and with that its background and tracks."""
        width, height = (motion if self._mode == "motion" else changes).grid_size(self.area.box(frame))
        old_width, old_height = self._grid
        is_alike = abs(old_width * height - old_height * width) < 0.03 * width * old_height and old_width >= 0.9 * width
        return self._grid if is_alike else (width, height)
