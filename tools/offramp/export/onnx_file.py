"""A user's ONNX classifier becomes a rung. This needs `onnx`, and not torch."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gateway.errors import OfframpError, UsageError
from gateway.inputs.sample import Tensor
from gateway.model.runner import open_session
from gateway.settings.runtime import RuntimeSettings
from offramp.export.adapter import OutputKind, adapt, as_logits
from offramp.export.graph import ROUNDING, check_same, run_graph
from offramp.export.importer import ImportedNetwork, Importer
from offramp.export.onnx_source import OnnxSource, open_source

MOST_FIXED_BATCH = 256
HALF_ROUNDING = 3e-2


def import_onnx(path: Path, options: Importer) -> ImportedNetwork:
    source = open_source(path, options.scores_from)
    feeding = options.feed(source)
    spec, feed = feeding.input, feeding.feed
    inputs = options.test_inputs(spec, feed)
    outputs = _outputs(source, feed.apply(inputs))
    scores = OutputKind(
        source.model.graph.output[0].name, outputs.shape[1], _gives_probabilities(source, outputs, options)
    )
    wanted = as_logits(outputs, scores)

    def checked(fixed_batch: int) -> bytes:
        graph: bytes = adapt(source.model, spec.blank(), feed, scores, fixed_batch).SerializeToString()
        try:
            got = run_graph(graph, inputs)[0]
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise OfframpError(f"it cannot be made into a rung: {' '.join(str(error).split())}") from error
        rounding = HALF_ROUNDING if source.dtype == np.float16 else ROUNDING
        check_same(*((np.exp(got), np.exp(wanted)) if scores.probabilities else (got, wanted)), rounding)
        return graph

    try:
        graph = checked(fixed_batch=0)  # most graphs that declare a batch size work with any
    except OfframpError:
        graph = checked(fixed_batch=source.shape[0] or 1)
    summary = f"{feeding.summary}; gives {'probabilities' if scores.probabilities else 'logits'}"
    classes = wanted.shape[1]
    labels = source.labels or (feeding.labels if len(feeding.labels or ()) == classes else None)
    return ImportedNetwork(graph, spec, classes, labels, summary, feeding.guessed)


def _outputs(source: OnnxSource, inputs: Tensor) -> Tensor:
    """A row of the source's own scores for each input, taken one input at a time."""
    batch = source.shape[0] or 1
    if batch > MOST_FIXED_BATCH:
        raise UsageError(f"it takes only batches of {batch}; export it with a free batch size, or with 1")
    try:
        session = _session(source)
        name = session.get_inputs()[0].name
        outputs = np.array([session.run(None, {name: np.repeat(one[None], batch, 0)})[0] for one in inputs])
    except Exception as error:
        raise OfframpError(f"ONNX Runtime cannot run it: {' '.join(str(error).split())}") from error
    if outputs.dtype.kind != "f" and outputs.dtype != np.uint8:
        raise UsageError(f"it gives {outputs.dtype}, not a score for each class; export it without its last ArgMax")
    if outputs[0].size % batch or outputs[0].size // batch not in (1, *outputs.shape[1:]):
        raise UsageError(
            f"it gives {list(outputs.shape[1:])}, not a score for each class; only classifiers can be used"
        )
    if not np.isfinite(outputs).all():
        raise OfframpError("its scores are not finite; check --scale, --mean and --std")
    return outputs.reshape(len(inputs), batch, -1)[:, 0]


def _session(source: OnnxSource) -> Any:
    """Of the file as it was given if this ONNX Runtime can load that, so that its conversion is checked too."""
    if source.unconverted:
        with suppress(Exception):
            return open_session(source.unconverted.SerializeToString(), RuntimeSettings())
    return open_session(source.model.SerializeToString(), RuntimeSettings())


def _gives_probabilities(source: OnnxSource, outputs: Tensor, options: Importer) -> bool:
    if options.scores == "probabilities" and outputs.min() < 0:
        raise UsageError("--scores says probabilities, and it gives scores below zero")
    if options.scores:
        return options.scores == "probabilities"
    if outputs.dtype == np.uint8:  # a quantised softmax counts in 256ths
        if not np.allclose(outputs.sum(axis=1), 255, rtol=0.5):
            raise UsageError("its uint8 scores are not probabilities, and their scale is unknown; export them as float")
        return True
    graph = source.model.graph
    makers = {name: node for node in graph.node for name in node.output}
    last = makers.get(graph.output[0].name)
    while last and last.op_type in ("Identity", "Reshape", "Squeeze", "Flatten", "Cast"):
        last = makers.get(last.input[0])
    sums_to_one = outputs.min() >= 0 and np.allclose(outputs.sum(axis=1, dtype=np.float32), 1, atol=0.02)
    return bool(sums_to_one or (last and last.op_type == "Sigmoid"))
