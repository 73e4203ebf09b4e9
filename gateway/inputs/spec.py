"""What a kind of input says about itself. Code outside a kind's folder knows it only through `InputSpec`."""

from typing import ClassVar, NamedTuple, TypeVar

import msgspec

from gateway.errors import BadSample, UsageError
from gateway.inputs.sample import Copy, Reader, Tensor
from gateway.inputs.source import Source
from gateway.settings.image import Region
from gateway.settings.input import InputSettings

PREVIEW_SIDE, PREVIEW_QUALITY = 160, 92

Spec = TypeVar("Spec", bound="InputSpec")


class Preview(NamedTuple):
    """A small picture of a sample."""

    content: bytes
    media_type: str


class InventoryOptions(NamedTuple):
    """For a pipeline whose samples add up to a list of devices."""

    max_devices: int
    publish_results: bool  # for each sample too


class InputSpec(msgspec.Struct, frozen=True, tag_field="kind"):
    """A bundle's description of its input. It has no state, so any thread may call it."""

    # A private sample is never shown or recorded, and leaves the gateway only where `offload = true` is set.
    private: ClassVar[bool] = True
    has_pictures: ClassVar[bool] = False  # its previews are JPEG pictures, which go with its events
    # Whether `original` and `shrink` are too slow for the event loop, or could crash.
    encodes_slowly: ClassVar[bool] = True
    settings_type: ClassVar[type[InputSettings]] = InputSettings

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def bundle_format(self) -> int:
        """The earliest format of bundle whose readers understand all of this description."""
        return 1

    @property
    def region(self) -> Region | None:
        """The part of each sample that may be seen. None: all of it."""
        return None

    def in_region(self: Spec, region: Region | None) -> Spec:
        """The same input, seeing only `region`."""
        if region is None:
            return self
        if "region" not in self.__struct_fields__:
            raise UsageError(f"a region is for images, and this bundle takes {self.kind} input")
        return msgspec.structs.replace(self, region=region)

    def as_seen(self: Spec, region: Region | None, looks: bool) -> Spec:
        """The same input, for a pipeline with this region. If the pipeline looks, that has applied the region."""
        return self.for_looking() if looks else self.in_region(region)

    def for_looking(self: Spec) -> Spec:
        """The same input, for samples that looking has cut from frames."""
        raise UsageError(f"cameras, look and ignore are for images, and this bundle takes {self.kind} input")

    def copy_for_original(self) -> Copy | None:
        """What a worker with this input must be sent in place of the original, if that will not do."""
        return None

    def open_reader(self, settings: InputSettings) -> Reader:
        """`settings` is of `settings_type`. Raises `UsageError("key: what is wrong")` if they do not suit."""
        raise NotImplementedError

    def open_source(self, settings: InputSettings) -> Source | None:
        """A source in place of the pipeline's topics, checked but not started. Raises as `open_reader` does."""
        return None

    def inventory(self, settings: InputSettings) -> InventoryOptions | None:
        return None

    def decode(self, data: bytes) -> Tensor:
        """One sample's tensor, with no batch axis. Raises `BadSample`."""
        raise NotImplementedError

    def blank(self) -> Tensor:
        """A tensor of the right shape and type, for warming a model up and testing it."""
        raise NotImplementedError

    def original(self, data: bytes, limit_bytes: int) -> bytes:
        """What the top rung is sent: at most `limit_bytes`, and nothing that the pipeline may not see."""
        if len(data) > limit_bytes:
            raise BadSample(f"the sample has {len(data)} bytes, and the uplink takes {limit_bytes}")
        return data

    def shrink(self, data: bytes, copy: Copy) -> bytes:
        """A small copy that `decode` reads as this input's view of `data`. Called on the cloud model's input."""
        raise NotImplementedError

    def preview(self, data: bytes, side: int = PREVIEW_SIDE, quality: int = PREVIEW_QUALITY) -> Preview | None:
        """For the dashboard and the hub, at most `side` pixels long. It is slow, and raises `BadSample`."""
        return None
