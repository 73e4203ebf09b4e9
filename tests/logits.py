"""Made-up scores for ladders, with a known truth."""

import numpy as np

from gateway.model.manifest import CloudRung, LocalRung
from offramp.calibration.scores import RungScores, Scores

SENT_BYTES = 1000


def made_scores(count, skills=(2, 4), seed=0, shares=(0.2,) * 5, overconfidence=1, cloud=True):
    """Each rung sees the class through its own noise. Its logits are the true posterior, times `overconfidence`."""
    random = np.random.default_rng(seed)
    labels = random.choice(len(shares), count, p=shares)
    rungs = []
    for at, skill in enumerate(skills):
        seen = skill * np.eye(len(shares))[labels] + random.normal(size=(count, len(shares)))
        logits = np.float32((skill * seen + np.log(shares)) * overconfidence)
        rungs.append(RungScores(logits, np.full(count, SENT_BYTES * float(cloud and at == len(skills) - 1))))
    return Scores(tuple(rungs), labels, np.ones(count), np.arange(count))


def made_rungs(local=1, cloud=True):
    return (*(LocalRung(cost_ms=1),) * local, *(CloudRung(),) * cloud)
