"""What default calibration gives on photos that it did not see: the mean over random splits of labelled DATA.

    python -m bench.ladder DATA --local SMALL.bundle [LARGE.bundle] --cloud CLOUD.bundle --cache DIR

Each model, and each copy that a split asks for, is scored once and kept in DIR. Empty it when DATA or a model changes.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gateway.inputs.sample import Copy
from gateway.model.bundle import open_bundle
from gateway.model.manifest import CloudRung
from gateway.model.runner import Runner
from offramp.calibration.copies import CANDIDATES, Copied, try_copies
from offramp.calibration.costs import timed
from offramp.calibration.figures import figures_of
from offramp.calibration.goal import Goal
from offramp.calibration.outcomes import outcomes_of
from offramp.calibration.plans import normal_plan
from offramp.calibration.reliability import rung_names
from offramp.calibration.scores import Indices, RungScores, Scores
from offramp.calibration.scoring import ScoredData, Scorer, label_indices
from offramp.data.example import Example
from offramp.kinds import read_data


class Cache:
    def __init__(self, folder: Path, examples: Sequence[Example]) -> None:
        self._folder, self._examples = folder, examples
        folder.mkdir(parents=True, exist_ok=True)

    def scores(self, name: str, score: Callable[[Sequence[Example]], RungScores], rows: Indices) -> RungScores:
        """The scores of these rows. Those that the cache lacks are worked out and added to it."""
        file, count = self._folder / f"{name}.npz", len(self._examples)
        known = dict(np.load(file)) if file.exists() else {"sent_bytes": np.full(count, np.nan)}
        missing = rows[np.isnan(known["sent_bytes"][rows])]
        if len(missing):
            fresh = score([self._examples[row] for row in missing])
            known.setdefault("logits", np.zeros((count, fresh.logits.shape[1]), np.float32))
            known["logits"][missing], known["sent_bytes"][missing] = fresh.logits, fresh.sent_bytes
            np.savez(file, **known)
        return RungScores(known["logits"], known["sent_bytes"]).rows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--local", type=Path, nargs="+", required=True, help="bundles of one rung, the smallest first")
    parser.add_argument("--cloud", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=50)
    parser.add_argument("--samples", type=int, nargs="+", default=[500], help="that calibrate; the rest are measured")
    parser.add_argument("--copies", nargs="*", metavar="FORMAT-QUALITY", help="the candidates, if not all")
    arguments = parser.parse_args()
    local, goal = [open_bundle(path) for path in arguments.local], Goal()
    examples = read_data(arguments.data, local[0].manifest.input)
    cache, everything = Cache(arguments.cache, examples), np.arange(len(examples))
    asker = Scorer(local[0], open_bundle(arguments.cloud))

    def top_of(scorer: Scorer, some: Sequence[Example]) -> RungScores:
        return scorer.score(some).scores.rungs[-1]

    def copy_of(among: Indices, rows: Indices, copy: Copy) -> RungScores:
        return cache.scores(f"{copy.format}-{copy.quality}", partial(asker.score_copy, copy=copy), among[rows])

    scorers = {bundle.manifest.name: Scorer(bundle) for bundle in local} | {"original": asker}
    scored = tuple(cache.scores(name, partial(top_of, scorer), everything) for name, scorer in scorers.items())
    scores = Scores(scored, label_indices(examples, local[0].manifest.labels), np.ones(len(examples)), everything)
    costs = ScoredData(examples, scores, ())
    ladder = (*(timed(bundle, Runner(bundle), costs).manifest.rungs[0] for bundle in local), CloudRung())
    named = arguments.copies
    candidates = [copy for copy in CANDIDATES if named is None or f"{copy.format}-{copy.quality}" in named]

    def split(seed: int, count: int) -> tuple[str, tuple[float, ...]]:
        seen, unseen = np.split(np.random.default_rng(seed).permutation(everything), [count])
        copied, tested = Copied(ladder, scores.rows(seen)), scores.rows(unseen)
        if candidates:
            copied = try_copies(ladder, copied.scores, goal, partial(copy_of, seen), candidates)
        fitted, thresholds = normal_plan(copied.rungs, copied.scores, goal)
        for rung in fitted:
            if isinstance(rung, CloudRung) and rung.copy:
                tested = tested.with_copy(copy_of(everything, unseen, rung.copy))
        each = figures_of(outcomes_of(fitted, tested, goal.measure).under(thresholds))
        figures = each.loss.value * 100, each.offload_share.value * 100, each.sent_bytes / 1e3, each.compute_ms
        return "; ".join(rung_names(fitted)[len(local) :]), figures

    names = ("points below the cloud", "% offloaded", "kB for each frame seen", "ms of model time")
    for count in arguments.samples:
        chosen, results = zip(*(split(seed, count) for seed in range(arguments.splits)), strict=True)
        print(f"calibrated on {count}; cloud rungs: {dict(Counter(chosen))}")
        for name, values in zip(names, np.transpose(results), strict=True):
            print(f"{values.mean():6.2f} {name} (standard deviation {values.std():.2f})", flush=True)


if __name__ == "__main__":
    main()
