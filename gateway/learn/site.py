"""What has been learnt of a site, and how it changes the last local rung's answer. It never touches the cloud's."""

from dataclasses import replace
from functools import cached_property

import msgspec
import numpy as np

from gateway.model.ladder import Logits, Mask, Probabilities, Rule, log, softmax
from gateway.model.manifest import ALWAYS_LEAVE, NEVER_LEAVE
from gateway.model.runner import Answer

KNOWN_PRIOR = 0.9  # a class with less has seldom been seen
SEEN_PRIOR = 0.1  # and with less than this, never beyond doubt
# The base model's mistakes fall mostly on classes that the site never shows, and asking about all of them would cost
# most of the gain. A true newcomer soon brings a sample that is likelier than this.
NEWCOMER_PROBABILITY = 0.7


class Site(msgspec.Struct, frozen=True, dict=True):
    """Which of a calibrated bundle's classes one site shows."""

    priors: tuple[float, ...]  # a factor for each class: 1 for all that the site shows, however rarely
    temperature: float  # on top of the bundle's
    threshold_scale: float
    samples: int  # that it was fitted to

    @cached_property
    def _log_priors(self) -> Logits:
        return log(np.array(self.priors, np.float32))

    def summary(self) -> dict[str, object]:
        classes = sum(prior >= KNOWN_PRIOR for prior in self.priors)
        return {"classes": classes, "temperature": self.temperature, "threshold_scale": self.threshold_scale}

    def probabilities(self, base: Probabilities) -> Probabilities:
        return softmax(log(base) / np.float32(self.temperature) + self._log_priors)

    def doubts(self, base: Probabilities, learnt: Probabilities) -> Mask:
        """Where learning would overrule the base model on a class that the site has seldom seen."""
        said = base.argmax(axis=-1)
        prior = np.exp(self._log_priors[said])
        credible = (prior >= SEEN_PRIOR) | (base.max(axis=-1) >= NEWCOMER_PROBABILITY)
        doubted: Mask = (said != learnt.argmax(axis=-1)) & (prior < KNOWN_PRIOR) & credible
        return doubted

    def review(self, answer: Answer, rule: Rule) -> Answer:
        probabilities, sure = self.answers(answer.probabilities, rule, answer.exit - 1)
        return msgspec.structs.replace(answer, probabilities=probabilities, sure=bool(sure) and not answer.unfamiliar)

    def answers(self, base: Probabilities, rule: Rule, rung: int) -> tuple[Probabilities, Mask]:
        """The probabilities to answer with, and whether each sample may leave. In doubt, the base model answers."""
        learnt, threshold = self.probabilities(base), rule.thresholds[rung]
        doubted = self.doubts(base, learnt)
        if ALWAYS_LEAVE < threshold < NEVER_LEAVE:
            scaled = (*rule.thresholds[:rung], threshold * self.threshold_scale, *rule.thresholds[rung + 1 :])
            rule = replace(rule, thresholds=scaled)
        sure = rule.leaves(learnt, rung) & ~rule.holds_back(base)
        if threshold > ALWAYS_LEAVE:
            sure &= ~doubted
        return np.where(doubted[..., None], base, learnt), sure
