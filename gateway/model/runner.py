"""Runs a bundle's local rungs on ONNX Runtime."""

import copy
import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import msgspec
import numpy as np
import onnxruntime as ort

from gateway.errors import BadBundle, BadSample, UsageError
from gateway.inputs.kinds import Input
from gateway.inputs.sample import Tensor, Unencoded
from gateway.model.bundle import Bundle
from gateway.model.familiar import summarised
from gateway.model.graph import check_self_contained
from gateway.model.ladder import Logits, Mask, Probabilities, Rule, calibrated, confidence
from gateway.model.manifest import DRIFT_MEASURE
from gateway.model.matrix import Floats, unit_rows
from gateway.settings.image import Region
from gateway.settings.runtime import TENSORRT, ProviderOptions, RuntimeSettings

# Of input tensors. Three 224-pixel frames take less time each than one; more only take memory.
BATCH_BYTES = 2**19
MAX_BATCH = 256

_open_sessions: WeakValueDictionary[tuple[bytes, str], Any] = WeakValueDictionary()
_opening = threading.Lock()


class Answer(msgspec.Struct, frozen=True, gc=False):
    """Where a sample stopped among the local rungs."""

    probabilities: Probabilities
    exit: int  # the last local rung that ran, from 1
    sure: bool  # False: the rule would have it climb to the cloud
    first_confidence: float | None = None  # the first rung's DRIFT_MEASURE, if the bundle is calibrated
    unfamiliar: bool = False  # far from all that the model knows, and so never sure
    embedding: Floats | None = None  # from a taught bundle, for its head to learn from
    signs: Floats | None = None  # from a head that learns: what the risk of this answer depends on


class Outputs(NamedTuple):
    """What one rung gives for a batch."""

    logits: Logits  # in a taught bundle, they are all zero before the last rung
    features: Tensor | None  # if the next rung continues from them
    embedding: Floats | None  # in a taught bundle: rows of length 1
    own_signature: Floats | None

    @property
    def signature(self) -> Floats:
        """The most telling output that the graph has, for the test of unfamiliar samples."""
        choices = self.own_signature, self.embedding, self.features, self.logits
        return summarised(next(output for output in choices if output is not None))


class Runner:
    """Runs one bundle. Safe to call from several threads at once."""

    def __init__(
        self, bundle: Bundle, runtime: RuntimeSettings | None = None, region: Region | None = None, looks: bool = False
    ) -> None:
        """`looks`: its samples are cut from frames by looking."""
        self.manifest, self.head = bundle.manifest, bundle.head
        self.hash = bundle.hash
        self.model = f"{self.manifest.name}@{self.hash[:8]}"
        self._set_view(region, looks)
        self._familiar = bundle.familiar or (None,) * len(self._inputs)
        runtime = runtime or RuntimeSettings()
        largest_bytes = max(spec.blank().nbytes for spec in self._inputs if spec)
        # How many waiting samples are worth running together. TensorRT would rebuild its engine for each new size.
        self.batch_size = 1 if TENSORRT in runtime.providers else min(max(BATCH_BYTES // largest_bytes, 1), MAX_BATCH)
        try:
            self._sessions = [shared_session(graph, runtime) for graph in bundle.graphs]
            self._feeds = [session.get_inputs()[0].name for session in self._sessions]
            self._output_names = [self._wanted_outputs(rung) for rung in range(len(self._sessions))]
            self.try_out()
        except UsageError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise BadBundle(f"the model {self.manifest.name} cannot run: {' '.join(str(error).split())}") from error

    def seeing(self, region: Region | None, looks: bool) -> "Runner":
        """The same model, with another view of its input. It needs no file."""
        other = copy.copy(self)
        other._set_view(region, looks)
        return self if other._inputs == self._inputs else other

    def _set_view(self, region: Region | None, looks: bool) -> None:
        self.input = self.manifest.input.as_seen(region, looks)
        self._inputs = [rung.input and rung.input.as_seen(region, looks) for rung in self.manifest.rungs]

    def climb(self, samples: Sequence[bytes | Unencoded], rule: Rule) -> list[Answer | BadSample]:
        """Each sample's answer, or why it has none. A sample that leaves early does not run the later rungs.

        A sample that any rung finds unfamiliar runs all the local rungs, and is not sure.
        """
        outcomes: dict[int, Answer | BadSample] = {}
        rows, probabilities = list(range(len(samples))), None
        first: dict[int, float] = {}
        decoded: dict[Input, dict[int, Tensor]] = {}
        unfamiliar = np.zeros(len(samples), bool)
        embeddings: list[dict[int, Floats]] = []  # of the earlier rungs of a taught bundle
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
            outputs = self.run_rung(index, feed, [np.array([each[row] for row in rows]) for each in embeddings])
            logits, embedding = outputs.logits, outputs.embedding
            finite = np.isfinite(logits if embedding is None else np.hstack([logits, embedding])).all(axis=1)
            for at in () if finite.all() else np.flatnonzero(~finite).tolist():
                logits[at], outcomes[rows[at]] = 0, BadSample("the model's scores for it are not finite")
            probabilities = calibrated(logits, rung, probabilities)
            if index == 0 and self.manifest.calibration:
                first = dict(zip(rows, confidence(probabilities, DRIFT_MEASURE).tolist(), strict=True))
            if embedding is not None:
                embeddings.append(dict(zip(rows, embedding, strict=True)))
            unfamiliar[rows] |= self._rejects(index, outputs)
            is_last, strange = index == len(self._sessions) - 1, unfamiliar[rows]
            leaves = rule.leaves(probabilities, index) & ~strange & (is_last or not self.head)
            for at, (row, sure, far) in enumerate(zip(rows, leaves.tolist(), strange.tolist(), strict=True)):
                if (sure or is_last) and row not in outcomes:
                    own = None if embedding is None else embedding[at]
                    outcomes[row] = Answer(probabilities[at], index + 1, sure, first.get(row), far, own)
            stays = [at for at, row in enumerate(rows) if row not in outcomes]
            if not stays:
                break
            rows, probabilities = [rows[at] for at in stays], probabilities[stays]
            if outputs.features is not None:
                feed = outputs.features[stays]
        return [outcomes[row] for row in range(len(samples))]

    def outputs(self, samples: Sequence[bytes]) -> list[Outputs]:
        """Every rung's outputs for every sample. Raises `BadSample` if any sample cannot be read."""
        specs = {spec for spec in self._inputs if spec}
        return self._through({spec: np.array([spec.decode(data) for data in samples]) for spec in specs})

    def logits(self, samples: Sequence[bytes]) -> list[Logits]:
        """Every rung's raw scores for every sample. Raises `BadSample` if any sample cannot be read."""
        return [each.logits for each in self.outputs(samples)]

    def unfamiliar(self, outputs: Sequence[Outputs]) -> Mask:
        """For each sample, whether any rung finds it unfamiliar."""
        return np.asarray(np.any([self._rejects(index, each) for index, each in enumerate(outputs)], axis=0))

    def run(self, rung: int, feed: Tensor) -> tuple[Logits, Tensor | None]:
        """One rung on a batch: its logits, and its features if the next rung continues from them."""
        return self.run_rung(rung, feed)[:2]

    def try_out(self) -> None:
        """Raises if the model cannot run even on a blank sample."""
        expected = (1, len(self.manifest.labels))
        outputs = self._through({spec: spec.blank()[None] for spec in self._inputs if spec})
        for logits in (each.logits for each in outputs):
            if logits.shape != expected or logits.dtype != np.float32:
                raise ValueError(f"it gives {logits.dtype} {logits.shape} for {expected[1]} labels")
        self.unfamiliar(outputs)

    def _wanted_outputs(self, rung: int) -> list[str]:
        continued = rung + 1 < len(self._inputs) and self._inputs[rung + 1] is None
        has_signature = any(output.name == "signature" for output in self._sessions[rung].get_outputs())
        return ["embedding" if self.head else "logits"] + ["features"] * continued + ["signature"] * has_signature

    def run_rung(self, rung: int, feed: Tensor, earlier_embeddings: Sequence[Floats] = ()) -> Outputs:
        """One rung on a batch, with all its outputs."""
        names = self._output_names[rung]
        given = dict(zip(names, self._sessions[rung].run(names, {self._feeds[rung]: feed}), strict=True))
        if self.head is None:
            return Outputs(given["logits"], given.get("features"), None, given.get("signature"))
        embeddings = [*earlier_embeddings, unit_rows(given["embedding"])]
        has_all = len(embeddings) == len(self._sessions)
        logits = self.head.logits(embeddings) if has_all else np.zeros((len(feed), self.head.classes), np.float32)
        return Outputs(logits, None, embeddings[-1], given.get("signature"))

    def _rejects(self, rung: int, outputs: Outputs) -> Mask:
        """A head that starts with no knowledge finds everything unfamiliar, until it has learnt."""
        if familiar := self._familiar[rung]:
            return familiar.rejects(outputs.signature)
        return np.full(len(outputs.logits), bool(self.head and not (self.head.phrases or self.head.examples)))

    def _through(self, batches: dict[Input, Tensor]) -> list[Outputs]:
        outputs: list[Outputs] = []
        for index, spec in enumerate(self._inputs):
            feed = batches[spec] if spec else outputs[-1].features
            assert feed is not None
            embeddings = [each.embedding for each in outputs if each.embedding is not None]
            outputs.append(self.run_rung(index, feed, embeddings))
        return outputs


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


def provider_options_for(graph: bytes, provider: str, runtime: RuntimeSettings) -> ProviderOptions:
    options = runtime.provider_options.get(provider, {})
    if provider != TENSORRT:
        return options
    # TensorRT names a cached engine after the graph's shape alone, so retrained weights would get the old engine.
    engines = Path(str(options.get("trt_engine_cache_path", runtime.cache_dir / "tensorrt")))
    folder = engines / f"{ort.__version__}-{hashlib.sha256(f'{options}'.encode() + graph).hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    return {"trt_engine_cache_enable": True, **options, "trt_engine_cache_path": str(folder)}


def shared_session(graph: bytes, runtime: RuntimeSettings) -> Any:
    """All runners with the same graph use one session, and so one copy of its weights. It closes with the last."""
    key = hashlib.sha256(graph).digest(), runtime.model_dump_json(exclude={"lanes"})
    with _opening:
        if (session := _open_sessions.get(key)) is None:
            session = _open_sessions[key] = open_session(graph, runtime)
    return session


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
