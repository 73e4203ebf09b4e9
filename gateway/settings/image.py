"""Settings for camera pipelines."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

Region = tuple[float, float, float, float]


def checked_region(region: Region) -> Region:
    left, top, right, bottom = region
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("must be left, top, right, bottom, as shares of the frame from 0 to 1")
    return region


def _has_four_sides(region: object) -> object:
    if isinstance(region, list) and len(region) != 4:
        raise ValueError("must be four numbers: left, top, right, bottom")
    return region


RegionSetting = Annotated[Region, BeforeValidator(_has_four_sides), AfterValidator(checked_region)]
