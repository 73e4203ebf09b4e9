"""A camera's message becomes a frame: raw, base64, a data URL, or one of those inside JSON."""

import binascii
import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from gateway.errors import BadSample
from gateway.inputs.fields import field_at, id_at, parse_json, time_at
from gateway.inputs.image.decoders import Levels
from gateway.inputs.image.formats import SIGNATURE_BYTES, is_image, not_an_image
from gateway.inputs.image.publishers import Publishers
from gateway.inputs.sample import Message, Reader, Refusal, Sample, TrackEnd
from gateway.inputs.spec import InputSpec
from gateway.settings.pipeline import PipelineSettings

MOST_FIELDS_SEARCHED = 1000

_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s{0,64}[{\["]')
_DATA_URL = re.compile(rb"\s{0,64}data:[^,]{0,256},", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/-_".encode()))
_URL_ESCAPES = {b"%2B": b"+", b"%2F": b"/", b"%3D": b"", b"%0A": b"", b"%0D": b""}
_HEAD_CHARACTERS = 512  # enough for a data URL's preamble and an image's signature


class FrameReader(Reader):
    """Each message's frame is a sample, as it came."""

    def __init__(self, settings: PipelineSettings, levels: Levels | None = None) -> None:
        self.settings, self._levels, self._publishers = settings, levels, Publishers()

    def read(self, message: Message) -> Iterable[Sample | Refusal | TrackEnd]:
        frame, publisher = self.frame_in(message), self._publishers.note(message.topic, message.running_s)
        data = frame.data if isinstance(frame, Sample) else None
        publisher.check(data, self.settings.region, self._levels, message.running_s)
        return [frame]

    def problems(self, running_s: float) -> Mapping[str, str]:
        return {f"camera {topic}": problem for topic, problem in self._publishers.problems(running_s).items()}

    def adopt(self, spec: InputSpec, is_source: Callable[[str], bool]) -> None:
        self._publishers.keep_only(is_source)

    def frame_in(self, message: Message) -> Sample | Refusal:
        payload, settings, id = message.payload, self.settings, message.id
        if is_image(payload):
            return Sample(payload, message.topic, id)
        try:
            if not _JSON.match(payload):
                return Sample(_image_in(payload), message.topic, id)
            document = parse_json(payload)
            id = id_at(document, settings.id_field) or id
            data = _image_in(_named(document, settings.field) if settings.field else _only_image(document))
            return Sample(data, message.topic, id, time_at(document, settings.time_field))
        except BadSample as error:
            return Refusal(error, message.topic, id)


def _named(document: Any, field: str) -> Any:
    if (value := field_at(document, field)) is None:
        path, _ = next(_images(document), ("", None))
        raise BadSample(f'the JSON has no field "{field}"' + (f"; its image is in {path!a:.80}" if path else ""))
    return value


def _only_image(document: Any) -> Any:
    found = list(islice(_images(document), 2))
    if not found:
        raise BadSample("not an image: it is JSON, and none of its fields holds one")
    if len(found) > 1:
        (first, _), (second, _) = found
        raise BadSample(f"the JSON has images in {first!a:.80} and {second!a:.80}; set the pipeline's `field`")
    return found[0][1]


def _images(document: Any) -> Iterator[tuple[str, Any]]:
    """The fields that begin as an image does, with their dotted paths, the shallowest first."""
    fields: list[tuple[tuple[str, ...], Any]] = [((), document)]
    for path, value in fields:
        if is_image(_bytes_of(value, _HEAD_CHARACTERS)):
            yield ".".join(path), value
        elif isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            room = min(MOST_FIELDS_SEARCHED - len(fields), len(value) if isinstance(value, dict) else SIGNATURE_BYTES)
            fields += [((*path, str(key)), member) for key, member in islice(members, room)]


def _image_in(value: Any) -> bytes:
    if is_image(data := _bytes_of(value)):
        return data
    if isinstance(value, bytes):
        raise not_an_image(value)
    raise BadSample(str(not_an_image(str(value)[:20].encode(errors="replace"))))  # `field` may name the wrong one


def _bytes_of(value: Any, most: int | None = None) -> bytes:
    """What base64, a data URL, a list of bytes or Node's Buffer holds in its first `most` items; else nothing."""
    if isinstance(value, dict) and value.get("type") == "Buffer":
        value = value.get("data")
    if isinstance(value, list):
        try:
            return bytes(value[:most] if most else value)
        except (TypeError, ValueError):
            return b""
    if not isinstance(value, str | bytes):
        return b""
    text = value[:most].encode(errors="replace") if isinstance(value, str) else value
    if preamble := _DATA_URL.match(text):
        text = text[preamble.end() :]
    if b"%" in text:  # ESP32-CAM sketches often URL-encode their base64
        for escape, character in _URL_ESCAPES.items():
            text = text.replace(escape, character).replace(escape.lower(), character)
    text = text.translate(_URL_SAFE, _NOT_BASE64)
    # Padding is optional, and text that was cut off may end in a character that is no whole byte.
    return binascii.a2b_base64((text[:-1] if len(text) % 4 == 1 else text) + b"==")
