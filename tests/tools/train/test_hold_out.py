import numpy as np

from offramp.train.split import hold_out


def test_groups_stay_whole_and_every_class_is_on_both_sides():
    classes = np.array([0] * 900 + [1] * 90 + [2] * 10)
    groups = np.arange(1000) // 2
    held = hold_out(list(groups), classes, np.zeros(1000, bool), 0.2)
    assert not set(groups[held]) & set(groups[~held])
    assert list(np.bincount(classes[held])) == [180, 18, 2]


def test_a_class_with_one_group_is_trained_on_and_a_sample_with_no_group_is_never_held_out():
    groups = ["only"] * 20 + [None] * 20 + list(range(60))
    held = hold_out(groups, np.array([0] * 20 + [1] * 80), np.zeros(100, bool), 0.2)
    assert (held[:40].sum(), held[40:].sum()) == (0, 12)
