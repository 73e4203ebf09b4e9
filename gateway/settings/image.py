"""Settings for camera pipelines."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

LookMode = Literal["frames", "changes", "motion"]
Region = tuple[float, float, float, float]
Polygon = tuple[tuple[float, float], ...]

WHOLE_FRAME: Region = (0, 0, 1, 1)
SHAPES_ARE = (
    "must be a list of rectangles, [left, top, right, bottom], or polygons, [[x, y], [x, y], [x, y], ...], "
    "in shares of the frame from 0 to 1"
)


def checked_region(region: Region) -> Region:
    left, top, right, bottom = region
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("must be left, top, right, bottom, as shares of the frame from 0 to 1")
    return region


def shared_region(first: Region | None, second: Region | None) -> Region:
    """Its left is beyond its right, or its top below its bottom, if the two do not overlap."""
    first, second = first or WHOLE_FRAME, second or WHOLE_FRAME
    return max(first[0], second[0]), max(first[1], second[1]), min(first[2], second[2]), min(first[3], second[3])


def _has_four_sides(region: object) -> object:
    if isinstance(region, list) and len(region) != 4:
        raise ValueError("must be four numbers: left, top, right, bottom")
    return region


RegionSetting = Annotated[Region, BeforeValidator(_has_four_sides), AfterValidator(checked_region)]


def polygons(shapes: object) -> tuple[Polygon, ...]:
    """Each shape is a rectangle, written as a region is, or a list of corners."""
    if not isinstance(shapes, list | tuple):
        raise ValueError(SHAPES_ARE)
    return tuple(map(_polygon, shapes))


def _polygon(shape: object) -> Polygon:
    match shape:
        case [int() | float() as left, int() | float() as top, int() | float() as right, int() | float() as bottom]:
            checked_region((left, top, right, bottom))
            return (left, top), (right, top), (right, bottom), (left, bottom)
        case [_, _, _, *_]:
            return tuple(map(_corner, shape))
    raise ValueError(SHAPES_ARE)


def _corner(corner: object) -> tuple[float, float]:
    match corner:
        case [int() | float() as x, int() | float() as y] if 0 <= x <= 1 and 0 <= y <= 1:
            return x, y
    raise ValueError(SHAPES_ARE)


IgnoreSetting = Annotated[tuple[Polygon, ...], BeforeValidator(polygons)]
