"""A trial's windows as sensor DATA."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gateway.inputs.sensor.spec import SensorInput
from offramp.kinds.sensor.columns import WEIGHT_COLUMN
from offramp.trial.export import Exported, assign_groups, kept_chances, write_csv
from offramp.trial.record import Seen


def write_windows(folder: Path, kept: list[Exported], population: Sequence[Seen], spec: SensorInput) -> list[Exported]:
    """A row with no label follows each window, so that reading the file cuts exactly these."""

    def fits(seen: Seen) -> bool:
        its = seen.model.manifest.input
        return isinstance(its, SensorInput) and its.has_channels_of(spec) and its.length == spec.length

    kept = [each for each in kept if fits(each.seen) and each.seen.data()]
    assign_groups(kept)
    labelled = [each for each in kept if each.label]
    weights = {id(each): round(1 / c, 4) for each, c in zip(labelled, kept_chances(labelled, population), strict=True)}

    def rows() -> Iterator[Sequence[object]]:
        timed = spec.rate_hz is not None and spec.length > 1
        yield *spec.channels, *["time_s"] * timed, "label", "labelled_by", "group", WEIGHT_COLUMN
        row = 0
        for each in kept:
            each.file = "windows.csv"
            values = np.frombuffer(each.seen.data() or b"", "<f4").reshape(-1, len(spec.channels))
            about = each.label, each.labelled_by, each.group, weights.get(id(each))
            # By way of text, so that 0.1 is not written as 0.10000000149.
            lines = [(line, about) for line in values.astype(str).astype(float).tolist()]
            if spec.length > 1:
                lines.append((lines[-1][0], (None, "", each.group, None)))
            for line, rest in lines:
                yield *line, *[round(row / (spec.rate_hz or 1), 9)] * timed, *rest
                row += 1

    write_csv(folder / "windows.csv", rows())
    return kept
