import dataclasses

import msgspec
import numpy as np
import pytest

from gateway.errors import BadBundle, BadSample
from gateway.model.bundle import open_bundle
from gateway.model.condensed import as_replied
from gateway.model.ladder import Rule, confidence, exits, fixed_rule, softmax
from gateway.model.runner import Runner
from rig.models import colour_bundle, frame


def test_margin_is_the_lead_over_the_runner_up():
    assert confidence(np.float32([[0.1, 0.6, 0.3]]), "margin") == pytest.approx([0.3])


def test_a_sample_leaves_at_the_first_rung_whose_threshold_it_passes():
    first = np.float32([[0.9, 0.1], [0.6, 0.4], [0.5, 0.5]])
    second = np.float32([[0.5, 0.5], [0.1, 0.9], [0.6, 0.4]])
    assert exits([first, second, second], Rule("test", (0.5, 0.5, -1))).tolist() == [0, 1, 2]


def test_a_fixed_entropy_threshold_is_in_nats_and_passed_from_above():
    probabilities = np.float32([[0.8, 0.1, 0.1]])  # 0.639 nats
    manifest = colour_bundle().manifest
    assert fixed_rule(manifest, 0.65, "entropy").leaves(probabilities, 0)
    assert not fixed_rule(manifest, 0.63, "entropy").leaves(probabilities, 0)


def test_replied_scores_keep_the_likeliest_probabilities():
    logits = np.random.default_rng(0).normal(0, 3, (4, 1000)).astype(np.float32)
    assert softmax(as_replied(logits)).max(axis=1) == pytest.approx(softmax(logits).max(axis=1), rel=1e-4)


def test_a_bad_sample_does_not_spoil_its_batch():
    bundle = colour_bundle()
    red, bad, grey = Runner(bundle).climb([frame("red"), b"?", frame("grey")], fixed_rule(bundle.manifest, 0.5))
    assert (red.probabilities.argmax(), red.sure, grey.sure) == (0, True, False)
    assert isinstance(bad, BadSample)


def test_a_bundle_opens_as_it_was_saved(tmp_path):
    colour_bundle().save(tmp_path / "a.bundle")
    assert open_bundle(tmp_path / "a.bundle") == colour_bundle()


def test_a_bundle_of_a_later_format_says_to_upgrade(tmp_path):
    bundle = colour_bundle()
    dataclasses.replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, format=3)).save(tmp_path / "a.bundle")
    with pytest.raises(BadBundle, match="upgrade Offramp"):
        open_bundle(tmp_path / "a.bundle")
