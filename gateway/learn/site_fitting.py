"""Works out which classes a site shows, from remembered samples and the cloud's answers."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gateway.learn.observation import Observation
from gateway.learn.site import Site
from gateway.model.ladder import Probabilities, Rule, confidence, log, passes, softmax
from gateway.model.manifest import Calibration

# The two models' mistakes are related, so their probabilities are multiplied only to these powers.
LOCAL_POWER = 0.5
CLOUD_POWER = 0.8
ROUNDS = 8
ABSENT_PRIOR = 0.005
# A class is as likely present as absent with this much evidence for it among this many samples.
PRESENT_NATS, PRESENT_AMONG = 10, 800
TEMPERATURES = (0.8, 1.0, 1.25, 1.6)
THRESHOLD_SCALES = np.linspace(0.25, 1, 16)


def fit_site(seen: Sequence[Observation], rule: Rule, rung: int, calibration: Calibration) -> Site:
    base = np.stack([each.base for each in seen])
    answered = np.array([each.cloud is not None for each in seen])
    cloud = np.stack([each.cloud for each in seen if each.cloud is not None])
    evidence = log(base)
    evidence[answered] = LOCAL_POWER * evidence[answered] + CLOUD_POWER * log(cloud)
    priors = _priors(softmax(evidence))
    priors[list(rule.important)] = 1
    site = Site(tuple(priors.round(4).tolist()), 1, 1, len(seen))

    last = np.array([each.at_last_rung for each in seen])
    belief = softmax(evidence[answered] + log(priors))
    site = _with_temperature(site, base[answered & last], belief[last[answered]])
    return _with_threshold(site, base[last], _cloud_accuracy(calibration, base), rule, rung)


def _priors(likelihoods: Probabilities) -> Probabilities:
    """Whether each class is present, and not how often: a prior that followed frequency would hide the rare ones.

    The shares come from expectation-maximisation. A class's evidence is the likelihood lost by taking it away.
    """
    counts = np.ones(likelihoods.shape[1], np.float32)
    for _ in range(ROUNDS):
        belief = likelihoods * counts
        belief /= belief.sum(axis=1, keepdims=True)
        counts = belief.sum(axis=0) + np.float32(0.05)
    nats = -np.log1p(-0.999 * belief).sum(axis=0) - counts
    needed = PRESENT_NATS * np.sqrt(len(likelihoods) / PRESENT_AMONG)
    present = 0.5 + 0.5 * np.tanh(2 * (nats - needed) / needed)
    priors: Probabilities = (ABSENT_PRIOR + (1 - ABSENT_PRIOR) * present**2).astype(np.float32)
    return priors


def _with_temperature(site: Site, base: Probabilities, belief: Probabilities) -> Site:
    choices = [replace(site, temperature=temperature) for temperature in sorted(TEMPERATURES, key=lambda t: t != 1)]
    return max(choices, key=lambda each: float((belief * log(each.probabilities(base))).sum()))


def _with_threshold(site: Site, base: Probabilities, cloud_accuracy: float, rule: Rule, rung: int) -> Site:
    """The lowest at which no fewer right answers are expected than without learning."""
    learnt, left = site.probabilities(base), rule.leaves(base, rung)
    sureness, likely_right = confidence(learnt, rule.measure), learnt.max(axis=1)
    corrected = (likely_right - learnt[np.arange(len(base)), base.argmax(axis=1)])[left].sum()
    gained = ~left & ~site.doubts(base, learnt)
    for scale in THRESHOLD_SCALES:
        kept = gained & passes(sureness, scale * rule.thresholds[rung])
        if corrected + (likely_right[kept] - cloud_accuracy).sum() >= 0:
            break
    return replace(site, threshold_scale=round(float(scale), 2))


def _cloud_accuracy(calibration: Calibration, base: Probabilities) -> float:
    """On the samples that learning would keep local. No label tells it, so it is worked out from calibration's figures.

    The cloud errs less on a site that the base model finds easy. It errs more on offloaded samples, by at most the
    inverse of their share; those at stake are the easier of them, and are given the cube root of that.
    """
    plans = calibration.plans
    hardness = (1 - float(base.max(axis=1).mean())) / max(1 - calibration.most_local.accuracy, 1e-6)
    concentration = max(plans[calibration.normal].offload_share, 0.2) ** (-1 / 3)
    return float(1 - (1 - plans[0].accuracy) * min(hardness, 1) * concentration)
