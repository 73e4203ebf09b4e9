import numpy as np

from offramp.train.split import hold_out, hold_out_missing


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


def test_each_class_gives_up_a_group_though_all_are_larger_than_the_share():
    classes = np.repeat(np.arange(4), 100)
    held = hold_out(list(np.arange(400) // 50), classes, np.zeros(400, bool), 0.2)
    assert list(np.bincount(classes[held])) == [50] * 4


def test_a_class_in_one_group_gives_up_its_last_samples_and_a_student_gets_the_same():
    groups, classes = ["only"] * 50 + list(range(50)) + ["single"], np.array([0] * 50 + [1] * 50 + [2])
    nothing = np.zeros(101, bool)
    regrouped, held, cut = hold_out_missing(groups, classes, nothing, hold_out(groups, classes, nothing, 0.2), 0.2)
    assert (list(np.flatnonzero(held[:50])), cut, held[100]) == (list(range(40, 50)), [0], False)
    assert regrouped[38:40] == ["only", None]
    students = hold_out_missing(groups, classes, ~held, hold_out(groups, classes, ~held, 0.2), 0.2)[1]
    assert list(students) == list(held)
