import contextlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import BadSample
from gateway.inputs.fields import MAX_DEPTH, field_at, id_at, parse_json, time_at


def test_a_path_goes_through_objects_arrays_and_keys_with_dots():
    document = {"a": {"pm2.5": [4, {"v": 5}]}}
    assert field_at(document, "a.pm2.5.1.v") == 5
    assert field_at(document, "a.pm2.5.2") is None


@pytest.mark.parametrize(
    "value", [1799137812.25, 1799137812250, "1799137812250", 1799137812250000000, "2027-01-05 09:30:12.25+01:00"]
)
def test_times_become_iso_8601(value):
    assert time_at({"t": value}, "t") == "2027-01-05T08:30:12.250Z"


@pytest.mark.parametrize("value", [None, 5000, "1970-01-01T00:00:07"])
def test_a_clock_that_is_not_set_gives_no_time(value):
    assert time_at({"t": value}, "t") is None


@pytest.mark.parametrize(("read", "value"), [(time_at, "noon"), (time_at, 1e999), (id_at, {}), (id_at, "x" * 300)])
def test_a_bad_time_or_id_names_its_field(read, value):
    with pytest.raises(BadSample, match='"at"'):
        read({"at": value}, "at")


def test_depth_is_limited_but_brackets_in_text_do_not_count():
    assert parse_json(b"[" * MAX_DEPTH + b'"\\"[[[["' + b"]" * MAX_DEPTH)
    with pytest.raises(BadSample, match="nested"):
        parse_json(b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1))


@given(st.text('{}[]":,a1\\ud80', max_size=20).map(lambda text: f'{{"a": "{text}"}}'.encode()) | st.binary())
def test_any_payload_gives_an_id_that_can_be_sent_or_is_refused(payload):
    with contextlib.suppress(BadSample):
        assert msgspec.json.encode(id_at(parse_json(payload), "a"))
