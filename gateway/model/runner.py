"""Runs a bundle's local rungs on ONNX Runtime."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from gateway.errors import BadBundle, BadSample, UsageError
from gateway.inputs.kinds import Input
from gateway.inputs.sample import Tensor, Unencoded
from gateway.model.bundle import Bundle
from gateway.model.graph import check_self_contained
from gateway.model.ladder import Logits, Probabilities, Rule, calibrated, confidence
from gateway.model.manifest import DRIFT_MEASURE
from gateway.settings.image import Region
from gateway.settings.runtime import TENSORRT, Options, RuntimeSettings

# Of input tensors. Three 224-pixel frames take a fifth less time each than one; more only take memory.
BATCH_BYTES = 2**19
MAX_BATCH = 256


@dataclass(frozen=True, slots=True)
class Answer:
    """Where a sample stopped among the local rungs."""

    probabilities: Probabilities
    exit: int  # the last local rung that ran, from 1
    sure: bool  # False: the rule would have it climb to the cloud
    first_confidence: float | None = None  # the first rung's DRIFT_MEASURE, if the bundle is calibrated


class Runner:
    """Safe to call from several threads at once."""

    def __init__(self, bundle: Bundle, runtime: RuntimeSettings | None = None, region: Region | None = None) -> None:
        self.manifest = bundle.manifest
        self.hash = bundle.hash
        self.model = f"{self.manifest.name}@{self.hash[:8]}"
        self.input = self.manifest.input.in_region(region)
        self._inputs = [rung.input and rung.input.in_region(region) for rung in self.manifest.rungs]
        runtime = runtime or RuntimeSettings()
        largest_bytes = max(spec.blank().nbytes for spec in self._inputs if spec)
        # How many waiting samples are worth running together. TensorRT would rebuild its engine for each new size.
        self.batch_size = 1 if TENSORRT in runtime.providers else min(max(BATCH_BYTES // largest_bytes, 1), MAX_BATCH)
        try:
            self._sessions = [open_session(graph, runtime) for graph in bundle.graphs]
            self._feeds = [session.get_inputs()[0].name for session in self._sessions]
            self.try_out()
        except UsageError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise BadBundle(f"the model {self.manifest.name} cannot run: {' '.join(str(error).split())}") from error

    def climb(self, samples: Sequence[bytes | Unencoded], rule: Rule) -> list[Answer | BadSample]:
        """Each sample's answer, or why it has none. A sample that leaves early does not run the later rungs."""
        outcomes: dict[int, Answer | BadSample] = {}
        rows, probabilities = list(range(len(samples))), None
        first: dict[int, float] = {}
        decoded: dict[Input, dict[int, Tensor]] = {}
        for index, (rung, spec) in enumerate(zip(self.manifest.rungs, self._inputs, strict=True)):
            if spec is not None:
                if spec not in decoded:
                    decoded[spec] = _decode(spec, samples, rows, outcomes)
                if probabilities is not None:
                    probabilities = probabilities[[row not in outcomes for row in rows]]
                rows = [row for row in rows if row not in outcomes]
                if not rows:
                    break
                feed = np.array([decoded[spec][row] for row in rows])
            logits, features = self.run(index, feed)
            if not np.isfinite(logits).all():
                for at in np.flatnonzero(~np.isfinite(logits).all(axis=1)).tolist():
                    logits[at], outcomes[rows[at]] = 0, BadSample("the model's scores for it are not finite")
            probabilities = calibrated(logits, rung, probabilities)
            if index == 0 and self.manifest.calibration:
                first = dict(zip(rows, confidence(probabilities, DRIFT_MEASURE).tolist(), strict=True))
            is_last = index == len(self._sessions) - 1
            for at, sure in enumerate(rule.leaves(probabilities, index).tolist()):
                if sure or is_last:
                    outcomes.setdefault(rows[at], Answer(probabilities[at], index + 1, sure, first.get(rows[at])))
            stays = [at for at, row in enumerate(rows) if row not in outcomes]
            if not stays:
                break
            rows, probabilities = [rows[at] for at in stays], probabilities[stays]
            if features is not None:
                feed = features[stays]
        return [outcomes[row] for row in range(len(samples))]

    def logits(self, samples: Sequence[bytes]) -> list[Logits]:
        """Every rung's raw scores for every sample. Raises `BadSample` if any sample cannot be read."""
        specs = {spec for spec in self._inputs if spec}
        return self._through({spec: np.stack([spec.decode(data) for data in samples]) for spec in specs})

    def run(self, rung: int, feed: Tensor) -> tuple[Logits, Tensor | None]:
        """One rung on a batch: its logits, and its features if the next rung continues from them."""
        continued = rung + 1 < len(self._inputs) and self._inputs[rung + 1] is None
        names = ["logits", "features"] if continued else ["logits"]
        outputs = self._sessions[rung].run(names, {self._feeds[rung]: feed})
        return outputs[0], outputs[1] if continued else None

    def _through(self, batches: dict[Input, Tensor]) -> list[Logits]:
        scores, features = [], None
        for index, spec in enumerate(self._inputs):
            feed = batches[spec] if spec else features
            assert feed is not None
            logits, features = self.run(index, feed)
            scores.append(logits)
        return scores

    def try_out(self) -> None:
        """Raises if the model cannot run even on a blank sample."""
        expected = (1, len(self.manifest.labels))
        for logits in self._through({spec: spec.blank()[None] for spec in self._inputs if spec}):
            if logits.shape != expected or logits.dtype != np.float32:
                raise ValueError(f"it gives {logits.dtype} {logits.shape} for {expected[1]} labels")


def _decode(
    spec: Input, samples: Sequence[bytes | Unencoded], rows: list[int], outcomes: dict[int, Answer | BadSample]
) -> dict[int, Tensor]:
    tensors = {}
    for row in rows:
        try:
            content = samples[row]
            tensors[row] = spec.decode(content) if isinstance(content, bytes) else content.decode(spec)
        except BadSample as error:
            outcomes[row] = error
    return tensors


def provider_options_for(graph: bytes, provider: str, runtime: RuntimeSettings) -> Options:
    options = runtime.provider_options.get(provider, {})
    if provider != TENSORRT:
        return options
    # TensorRT names a cached engine after the graph's shape alone, so retrained weights would get the old engine.
    engines = Path(str(options.get("trt_engine_cache_path", runtime.cache_dir / "tensorrt")))
    folder = engines / f"{ort.__version__}-{hashlib.sha256(f'{options}'.encode() + graph).hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    return {"trt_engine_cache_enable": True, **options, "trt_engine_cache_path": str(folder)}


def open_session(graph: bytes, runtime: RuntimeSettings) -> Any:
    check_self_contained(graph)
    available = ort.get_available_providers()
    for provider in runtime.providers:
        if provider not in available:
            raise UsageError(f"runtime.providers: {provider} is not in this ONNX Runtime, which has {available}")
    options = ort.SessionOptions()
    options.log_severity_level = 4  # failures reach the caller as exceptions
    options.intra_op_num_threads = runtime.model_threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # else it burns a core between samples
    provider_options = [provider_options_for(graph, provider, runtime) for provider in runtime.providers]
    session = ort.InferenceSession(graph, options, list(runtime.providers), provider_options, enable_fallback=0)
    for provider in runtime.providers:
        if provider not in session.get_providers():
            raise UsageError(f"runtime.providers: {provider} is installed but did not start; check its libraries")
    session._model_bytes = None  # a second copy of the weights, kept only for the fallback that is off
    return session
