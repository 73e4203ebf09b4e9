"""Which format a file has, judged by its first bytes."""

import re

from gateway.errors import BrokenInput

SIGNATURE_BYTES = 16

# Each group is named as Pillow names its plugin. Its other decoders are never loaded.
_SIGNATURE = re.compile(
    rb"(?P<Jpeg>\xff\xd8\xff)|(?P<Png>\x89PNG)|(?P<WebP>RIFF....WEBP)|(?P<Avif>....ftypavi[fs])"
    rb"|(?P<Gif>GIF8[79]a)|(?P<Bmp>BM....\0\0\0\0)|(?P<Tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<Heic>....ftyp(?:he[iv][cxms]|m[is]f1))",
    re.DOTALL,
)
FORMAT_NAMES = "JPEG, PNG, WebP, AVIF, TIFF, GIF or BMP"


def is_image(data: bytes) -> bool:
    """Judged by the first `SIGNATURE_BYTES`. HEIC counts, so that it is refused by name wherever it is found."""
    return _SIGNATURE.match(data) is not None


def format_of(data: bytes) -> str:
    """The name of Pillow's plugin for it. Raises `BrokenInput`."""
    if not (signature := _SIGNATURE.match(data)):
        raise not_an_image(data)
    if signature.lastgroup == "Heic":
        raise BrokenInput(f"the image is HEIC, which Offramp does not read; use {FORMAT_NAMES}")
    return str(signature.lastgroup)


def not_an_image(data: bytes) -> BrokenInput:
    if not data:
        return BrokenInput("not an image: it is empty")
    return BrokenInput(f"not an image: it starts with {ascii(data[:12])[1:]}; use {FORMAT_NAMES}")
