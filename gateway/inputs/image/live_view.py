"""A camera's latest frame, kept so that the dashboard can show it."""

from dataclasses import dataclass

from PIL import Image

from gateway.inputs.image.encoding import encode
from gateway.look.looker import Looker
from gateway.look.picture import Picture
from gateway.settings.image import Polygon, Region

QUALITY = 80


@dataclass(frozen=True, slots=True)
class LiveView:
    """A `View`. It has no frame if that was too large to keep."""

    looker: Looker
    frame: Picture | None
    seen_s: float

    @property
    def region(self) -> Region:
        return self.looker.area.region

    @property
    def ignore(self) -> tuple[Polygon, ...]:
        return self.looker.area.ignore

    @property
    def moving(self) -> list[Region]:
        return self.looker.moving(self.frame.size) if self.frame else []

    def picture(self, side: int) -> bytes | None:
        if self.frame is None:
            return None
        area = self.looker.area
        return encode(Image.fromarray(area.crop(self.frame, area.box(self.frame.size), side)), "jpeg", QUALITY)
