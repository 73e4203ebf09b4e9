"""EXIF's orientation: how the stored pixels must be turned for the picture to be upright."""

import struct

from PIL import ExifTags, Image

from gateway.look.boxes import Box

UPRIGHT = 1
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SWAPS_SIDES = frozenset({5, 6, 7, 8})
# Those in which the upright picture's x, or its y, runs against the stored pixels.
REVERSES_X, REVERSES_Y = frozenset({2, 3, 6, 7}), frozenset({3, 4, 7, 8})


def orientation_in(exif: bytes | None) -> int:
    if not exif:
        return UPRIGHT
    try:
        tags = Image.Exif()
        tags.load(exif)
        orientation = tags.get(ExifTags.Base.Orientation)
        return int(orientation) if orientation in TURNS else UPRIGHT
    except Exception:  # broken metadata is no reason to refuse good pixels
        return UPRIGHT


def orientation_alone(exif: bytes | None) -> bytes:
    """An EXIF block with the same orientation and no other tag. Empty if the picture is upright as it is stored."""
    if (orientation := orientation_in(exif)) == UPRIGHT:
        return b""
    return struct.pack(">4sIHHHIHHI", b"MM\0*", 8, 1, ExifTags.Base.Orientation, 3, 1, orientation, 0, 0)


def stored_box(box: Box, upright_size: tuple[int, int], orientation: int) -> Box:
    """Where a box of the upright picture lies in the stored pixels."""
    (left, top, right, bottom), (width, height) = box, upright_size
    if orientation in REVERSES_X:
        left, right = width - right, width - left
    if orientation in REVERSES_Y:
        top, bottom = height - bottom, height - top
    return Box(top, left, bottom, right) if orientation in SWAPS_SIDES else Box(left, top, right, bottom)
