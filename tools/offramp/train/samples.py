"""Examples, decoded once and scored by the teacher."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gateway.errors import BadSample, OfframpError
from gateway.inputs.kinds import Input
from gateway.inputs.sample import Tensor
from gateway.model.bundle import fingerprint
from gateway.model.ladder import Logits
from gateway.model.runner import Runner
from offramp.calibration.progress import note, progress
from offramp.data.example import Example

TEACHER_BATCH = 16


@dataclass(frozen=True)
class Samples:
    examples: Sequence[Example]
    tensors: Tensor
    fingerprints: Sequence[bytes]


def decode(examples: Sequence[Example], spec: Input, folder: Path) -> Samples:
    """The tensors are mapped from a nameless file in `folder`, so DATA can be larger than memory."""
    readable, fingerprints = [], []
    blank = spec.blank()
    with tempfile.TemporaryFile(dir=folder) as file, progress("Reading", len(examples)) as advance:
        for example in examples:
            try:
                data = example.data()
                tensor = spec.decode(data)
            except (BadSample, OSError) as error:
                note(f"{example.file}: skipped: {getattr(error, 'strerror', None) or error}")
            else:
                file.write(tensor.astype(blank.dtype, copy=False).tobytes())
                readable.append(example)
                fingerprints.append(fingerprint(data + example.context))
            advance(1)
        if not readable:
            raise OfframpError("there is no sample that can be read; see docs/training.md for the layout of DATA")
        file.flush()
        return Samples(readable, np.memmap(file, blank.dtype, "r", shape=(len(readable), *blank.shape)), fingerprints)


def teach(teacher: Runner, examples: Sequence[Example]) -> Logits:
    """The teacher's logits, from its own view of each sample."""
    scores = []
    with progress("Asking the teacher", len(examples)) as advance:
        for start in range(0, len(examples), TEACHER_BATCH):
            batch = [example.data() for example in examples[start : start + TEACHER_BATCH]]
            scores.append(teacher.logits(batch)[-1])
            advance(len(batch))
    return np.concatenate(scores)
