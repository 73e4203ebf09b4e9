"""Refuses an ONNX graph that would make the runtime open a file. The base install has no ONNX parser of its own."""

from collections.abc import Iterator

from gateway.varint import read_varint

VARINT_BYTES = 10
MAX_DEPTH = 100  # of nested messages; protobuf's own limit

# From onnx.proto: each field through which a message can hold a tensor or a node, and what it holds.
HOLDS = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
EXTERNAL_DATA, DATA_LOCATION, OP_TYPE = 13, 14, 4
VARINT, COUNTED, FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def check_self_contained(graph: bytes) -> None:
    """Raises `ValueError`."""
    if graph[4:8] == b"ORTM":  # the runtime would read it as its own format, whatever else it could be
        raise ValueError("it is not ONNX")
    try:
        _check(memoryview(graph), "model", 0)
    except (IndexError, KeyError, OverflowError):
        raise ValueError("it is not ONNX, or is cut off") from None


def _check(message: memoryview, kind: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError("its graphs are nested too deeply")
    for field, value in _fields(message):
        if kind == "tensor" and (field == EXTERNAL_DATA or (field == DATA_LOCATION and value != 0)):
            raise ValueError(
                "it keeps weights in another file (ONNX external data), and a bundle must hold all its own"
            )
        if not isinstance(value, memoryview):
            continue
        if kind == "node" and field == OP_TYPE and bytes(value) == b"EPContext":
            raise ValueError("it loads a compiled engine (EPContext), and a bundle may hold only a plain graph")
        if field in HOLDS[kind]:
            _check(value, HOLDS[kind][field], depth + 1)


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at, VARINT_BYTES)
        if not 8 <= tag < 2**32:  # protobuf would cut a longer tag down to another
            raise IndexError
        if tag & 7 == VARINT:
            number, at = read_varint(message, at, VARINT_BYTES)
            yield tag >> 3, number
            continue
        length, at = read_varint(message, at, VARINT_BYTES) if tag & 7 == COUNTED else (FIXED_BYTES[tag & 7], at)
        if at + length > len(message):
            raise IndexError
        yield tag >> 3, message[at : at + length]
        at += length
