"""The bundles that a worker serves."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from gateway.errors import BadSample, UsageError
from gateway.model.bundle import Bundle, open_bundle
from gateway.model.condensed import condense
from gateway.model.ladder import Logits, Mask
from gateway.model.manifest import labels_hash
from gateway.model.runner import Runner
from gateway.mqtt.requests import Reply
from gateway.process.faults import run_batch
from gateway.settings.daemon import WorkerSettings
from gateway.settings.load import errors_at
from gateway.settings.runtime import RuntimeSettings


class Model:
    """One bundle, ready to answer requests. Bundles with the same network share one copy of it."""

    def __init__(self, bundle: Bundle, runtime: RuntimeSettings | None = None) -> None:
        self.runner = Runner(bundle, runtime)
        self._labels_hash = labels_hash(bundle.manifest.labels)
        # An imported model knows more than the data that it was calibrated on.
        self._is_from_examples = bool(bundle.trained_on)

    def reply(self, token: bytes, retry_after_s: float | None = None) -> Reply:
        """A reply with no scores: to a probe, or to a request that must wait."""
        return Reply(token, self.runner.hash, self._labels_hash, retry_after_s=retry_after_s)

    def answer(self, tokens: list[bytes], samples: list[bytes]) -> list[Reply]:
        """The last rung's raw scores: the gateway applies its own temperature."""
        outcomes = run_batch(self._scores, samples, self.runner.try_out)
        return [
            replace(self.reply(token), error=str(each)[:300])
            if isinstance(each, BadSample)
            else replace(self.reply(token), scores=each[0], unfamiliar=each[1])
            for token, each in zip(tokens, outcomes, strict=True)
        ]

    def logits(self, samples: Sequence[bytes]) -> tuple[Logits, Mask]:
        """The last rung's, and whether each sample is unfamiliar. Calibration calls this too."""
        outputs = self.runner.outputs(samples)
        return outputs[-1].logits, self.runner.unfamiliar(outputs) & self._is_from_examples

    def _scores(self, samples: Sequence[bytes]) -> list[tuple[bytes, bool]]:
        logits, unfamiliar = self.logits(samples)
        return [(condense(row).pack(), far) for row, far in zip(logits, unfamiliar.tolist(), strict=True)]

    def sample_s(self) -> float:
        """A first estimate of one sample's time."""
        began_s = time.perf_counter()
        self.runner.try_out()
        return time.perf_counter() - began_s


def load_models(settings: WorkerSettings) -> dict[str, Model]:
    """By name. Slow."""
    models = {}
    for path in settings.bundle_files():
        with errors_at("bundles: "):
            bundle = open_bundle(path)
            if bundle.manifest.name in models:
                raise UsageError(f'two bundles are named "{bundle.manifest.name}"')
        models[bundle.manifest.name] = Model(bundle, settings.runtime)
    return models
