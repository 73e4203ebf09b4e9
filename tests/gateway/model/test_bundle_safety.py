"""A bundle reads nothing outside itself, and does not expand without limit."""

import zipfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from gateway.errors import BadBundle
from gateway.model.bundle import open_bundle
from gateway.model.graph import check_self_contained
from rig.models import colour_bundle
from rig.site import offramp

GRAPH = colour_bundle().graphs[0]


def made_external(tensor, location="../secret"):
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)


def paths_to_tensors(message, path=()):
    """From ONNX's own schema, so that a field which a later version adds fails the test."""
    for field in message.fields:
        if field.message_type and field not in path:
            if field.message_type is onnx.TensorProto.DESCRIPTOR:
                yield (*path, field)
            else:
                yield from paths_to_tensors(field.message_type, (*path, field))


def test_external_data_is_found_wherever_onnx_can_hold_a_tensor():
    paths = list(paths_to_tensors(onnx.ModelProto.DESCRIPTOR))
    assert len(paths) > 20
    for path in paths:
        model = part = onnx.ModelProto()
        for field in path:
            part = getattr(part, field.name)
            part = part.add() if hasattr(part, "add") else part
        part.CopyFrom(numpy_helper.from_array(np.float32([1])))
        check_self_contained(model.SerializeToString())
        made_external(part)
        with pytest.raises(ValueError, match="external data"):
            check_self_contained(model.SerializeToString())


def test_a_compiled_engine_is_refused():
    model = onnx.load_from_string(GRAPH)
    model.graph.node.append(helper.make_node("EPContext", [], [], domain="com.microsoft", ep_cache_context="engine"))
    with pytest.raises(ValueError, match="compiled engine"):
        check_self_contained(model.SerializeToString())


def test_the_daemons_refuse_weights_in_a_file_beside_the_bundle(tmp_path):
    (tmp_path / "weights").write_bytes(bytes(36))
    model = onnx.load_from_string(GRAPH)
    made_external(model.graph.initializer[0], "weights")
    replace(colour_bundle(), graphs=(model.SerializeToString(),)).save(tmp_path / "x.bundle")
    (tmp_path / "w.toml").write_text('bundles = "x.bundle"\n[broker]\nurl = "mqtt://127.0.0.1:1"')
    refused = offramp("worker", "-c", "w.toml", cwd=tmp_path, timeout=60)
    assert refused.returncode
    assert "keeps weights in another file" in refused.stderr
    assert "Traceback" not in refused.stderr


@given(st.integers(0, len(GRAPH) - 1), st.binary(max_size=6))
def test_a_damaged_graph_passes_or_is_refused_in_words(at, damage):
    try:
        check_self_contained(GRAPH[:at] + damage + GRAPH[at + 1 :])
    except ValueError as error:
        assert str(error).startswith("it")


@pytest.mark.parametrize(("method", "size_bytes"), [(zipfile.ZIP_DEFLATED, 40_000_000), (zipfile.ZIP_BZIP2, 10)])
def test_a_bundle_that_could_expand_without_limit_is_refused(tmp_path, method, size_bytes):
    colour_bundle().save(path := tmp_path / "x.bundle")
    with zipfile.ZipFile(path, "a", method) as archive:
        archive.writestr("rung-2.onnx", bytes(size_bytes))
    with pytest.raises(BadBundle, match=r"unpacks to more|cannot be bounded"):
        open_bundle(path)


def test_a_path_in_the_archive_is_never_written(tmp_path):
    (folder := tmp_path / "inner").mkdir()
    colour_bundle().save(path := folder / "x.bundle")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../escaped", "x")
    assert open_bundle(path).graphs == (GRAPH,)
    assert set(tmp_path.rglob("*")) == {folder, path}


@given(st.integers(0, 2000), st.binary(min_size=1, max_size=4))
def test_a_damaged_bundle_opens_unchanged_or_is_refused_in_words(tmp_path_factory, at, damage):
    if not (whole := tmp_path_factory.getbasetemp() / "whole.bundle").exists():
        colour_bundle().save(whole)
    content = whole.read_bytes()
    at %= len(content)
    (path := whole.with_name("damaged.bundle")).write_bytes(content[:at] + damage + content[at + len(damage) :])
    with suppress(BadBundle):
        assert open_bundle(path).hash == colour_bundle().hash
