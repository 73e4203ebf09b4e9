"""Frames as cameras wrap them."""

import base64
import contextlib
import json
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gateway.errors import BadSample
from gateway.inputs.image.reader import FrameReader
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Message, Refusal
from gateway.settings.pipeline import PipelineSettings
from rig.models import DOOR, frame
from rig.pictures import opened, saved, scene
from rig.site import wait_for

JPEG = saved(scene(40, 30))
TEXT = base64.b64encode(JPEG).decode()


def read(payload, **settings):
    payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    (sample,) = FrameReader(PipelineSettings(bundle="x", **settings)).read(Message("t", payload, 0, 0))
    if isinstance(sample, Refusal):
        raise sample.error
    return sample


WRAPPED = {
    "raw": JPEG,
    "base64": TEXT.encode(),
    "wrapped lines": base64.encodebytes(JPEG).replace(b"\n", b"\r\n"),
    "url-safe, unpadded": base64.urlsafe_b64encode(JPEG).rstrip(b"="),
    "C string": TEXT.encode() + b"\0",
    "data URL": f"data:image/jpeg;base64,{TEXT}".encode(),
    "escaped data URL": f"data:image/jpeg;base64,{quote(TEXT, safe='')}".encode(),
    "JSON string": TEXT,
    "Buffer": {"type": "Buffer", "data": list(JPEG)},
    "field": {"battery": 3.7, "name": "door", "image": TEXT},
    "nested Buffer": {"events": [{"payload": {"type": "Buffer", "data": list(JPEG)}}]},
}


@pytest.mark.parametrize("form", WRAPPED)
def test_each_wrapping_gives_the_frames_own_bytes(form):
    assert read(WRAPPED[form]).data == JPEG


def test_named_fields_give_the_frame_its_id_and_its_time():
    message = {"thumbnail": TEXT[:400], "shot": {"jpeg": f"data:;base64,{TEXT}", "n": 7}, "at": 1800000000}
    sample = read(message, field="shot.jpeg", id_field="shot.n", time_field="at")
    assert (sample.data, sample.id, sample.time) == (JPEG, "7", "2027-01-15T08:00:00.000Z")


@pytest.mark.parametrize(
    ("payload", "settings", "cause"),
    [
        (b"", {}, "it is empty"),
        (b"ON", {}, "not an image: it starts with 'ON'"),
        (b'{"image": "/9j/', {}, "not JSON"),
        ({"count": 3}, {}, "none of its fields holds one"),
        ({"a": TEXT, "b": TEXT}, {}, "images in 'a' and 'b'; set the pipeline's `field`"),
        ({"img": TEXT}, {"field": "image"}, "no field \"image\"; its image is in 'img'"),
        ({"image": "http://camera/shot.jpg"}, {"field": "image"}, "starts with 'http://camer'"),
        ({"image": ""}, {"field": "image"}, "it is empty"),
        ({"image": {"type": "Buffer", "data": [255, 216, 256]}}, {"field": "image"}, "not an image"),
    ],
)
def test_a_message_with_no_frame_is_refused_with_its_cause(payload, settings, cause):
    with pytest.raises(BadSample, match=cause):
        read(payload, **settings)


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.sampled_from(["Buffer", TEXT[:9], TEXT[:30]]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["type", "data", "a"]), inner),
    max_leaves=8,
)


@given(VALUES | st.binary(), st.sampled_from([None, "a", "data"]))
def test_any_message_gives_a_frame_or_a_refusal(payload, field):
    with contextlib.suppress(BadSample):
        assert read(payload, field=field, id_field="type").data.startswith(JPEG[:3])


@pytest.mark.usefixtures("bundles")
def test_a_gateway_reads_json_frames_and_names_the_bad_one_by_its_id(site, broker, probe):
    site.gateway(broker, DOOR + 'id_field = "n"\nregion = [0.5, 0, 1, 1]\n')
    probe.online()
    image = scene(64, 48)
    image.paste("red", (0, 0, 36, 48)), image.paste("green", (36, 0, 64, 48))
    for id, data in {"cut": frame("red", format="JPEG")[:-20], "whole": saved(image)}.items():
        probe.send("cameras/a/frame", json.dumps({"n": id, "image": base64.b64encode(data).decode()}))
    assert probe.result(id="whole")["label"] == "green"
    (error,) = wait_for(probe.errors)
    assert error["id"] == "cut"
    assert "cut off" in error["error"]


def test_a_pipeline_that_looks_sees_a_thermal_frame_between_its_levels():
    counts = np.tile(np.linspace(7940, 8180, 320).astype(np.uint16), (240, 1))  # all within one step of 256
    reader = ImageInput(16, 16, 1, levels=(7940, 8180)).open_reader(
        PipelineSettings(bundle="x", topics=["t"], look="changes")
    )
    messages = (Message("t", saved(Image.fromarray(counts), "PNG"), second, second) for second in range(10))
    sample = next(content for message in messages for content in reader.read(message))
    assert np.ptp(opened(sample.data)) > 240
