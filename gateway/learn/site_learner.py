"""Fits a `Site`, tests it on later cloud answers, and uses it only if it predicts them better than the base model."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice

from gateway.learn.drift import Cusum
from gateway.learn.observation import Observation
from gateway.learn.site import Site
from gateway.learn.site_fitting import fit_site
from gateway.model.ladder import Rule, normal_rule
from gateway.model.manifest import Manifest

MOST_SAMPLES = 1200
MOST_SCORES = 2_400_000  # of all classes, for each model: 20 MB in all
FEWEST_SAMPLES = 300
FEWEST_ANSWERS = 15
SAMPLES_BETWEEN_FITS = 100
ADOPT_NATS = math.log(1000)  # against the base model: odds of a thousand to one
REJECT_NATS = -3
LONGEST_TEST_ANSWERS = 100
REVERT_NATS = 9
CLOUD_MISTAKES = 0.1  # the share of the cloud's answers that are taken to follow the base model, whatever the site


class SiteLearner:
    """The learner of a calibrated bundle, for `learn = true`."""

    def __init__(self, manifest: Manifest, rule: Rule | None = None, site: Site | None = None) -> None:
        assert manifest.calibration is not None
        self.learnt = site
        self._rule, self._rung = rule or normal_rule(manifest), len(manifest.rungs) - 1
        self._calibration = manifest.calibration
        self._capacity = max(FEWEST_SAMPLES, min(MOST_SAMPLES, MOST_SCORES // len(manifest.labels)))
        self._memory: deque[Observation] = deque(maxlen=self._capacity)
        self._since_fit = self._since_agreed = 0
        self._candidate: Site | None = None
        self._over_base_nats = self._over_site_nats = 0.0
        self._test_answers = 0
        self._site_changed = Cusum(REVERT_NATS)

    def observe(self, observations: Sequence[Observation]) -> None:
        """Now and then this fits a model, which takes milliseconds."""
        for observation in observations:
            self._observe(observation)

    def status(self) -> dict[str, object]:
        return {"adopted": self.learnt is not None, **(self.learnt.summary() if self.learnt else {})}

    def _observe(self, seen: Observation) -> None:
        self._memory.append(seen)
        self._since_fit += 1
        self._since_agreed += 1
        if seen.cloud is not None and seen.at_last_rung:
            self._test_on(seen, int(seen.cloud.argmax()))
        enough = len(self._memory) >= min(self.learnt.samples if self.learnt else FEWEST_SAMPLES, self._capacity)
        if self._candidate is None and enough and self._since_fit >= SAMPLES_BETWEEN_FITS:
            self._propose()

    def _propose(self) -> None:
        self._since_fit = 0
        if sum(seen.cloud is not None and seen.at_last_rung for seen in self._memory) >= FEWEST_ANSWERS:
            self._candidate = fit_site(self._memory, self._rule, self._rung, self._calibration)
            self._over_base_nats = self._over_site_nats = self._test_answers = 0

    def _test_on(self, seen: Observation, answer: int) -> None:
        """Which samples reach the cloud depends on their local scores alone, so it favours neither model here."""
        site_nats = _lead_nats(self.learnt, seen, answer)
        self._site_changed.add(-site_nats)
        if self._site_changed.alarmed:
            self._start_afresh()
            return
        if not self._site_changed.nats:
            self._since_agreed = 0
        if self._candidate:
            nats = _lead_nats(self._candidate, seen, answer)
            self._over_base_nats += nats
            self._over_site_nats += nats - site_nats
            self._test_answers += 1
            if min(self._over_base_nats, self._over_site_nats) < REJECT_NATS:
                self._candidate = None
            elif self._over_base_nats >= ADOPT_NATS and self._test_answers >= FEWEST_ANSWERS:
                self.learnt, self._candidate = self._candidate, None
            elif self._test_answers >= LONGEST_TEST_ANSWERS:
                self._candidate = None

    def _start_afresh(self) -> None:
        """The site has changed: go back to the base model, and keep only what came since."""
        recent = islice(self._memory, max(0, len(self._memory) - self._since_agreed), None)
        self._memory = deque(recent, maxlen=self._capacity)
        self.learnt = self._candidate = None
        self._site_changed = Cusum(REVERT_NATS)


def _lead_nats(site: Site | None, seen: Observation, answer: int) -> float:
    """How much better than the base model a site predicted the cloud's answer."""
    if site is None:
        return 0
    ratio = (float(site.probabilities(seen.base)[answer]) + 1e-9) / (float(seen.base[answer]) + 1e-9)
    return math.log(CLOUD_MISTAKES + (1 - CLOUD_MISTAKES) * ratio)
