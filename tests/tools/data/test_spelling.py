from pathlib import Path

import pytest

from offramp.calibration.scoring import label_indices
from offramp.data.example import Example
from offramp.data.spelling import label_key, one_spelling, without_wrong_guesses


def labelled(*labels, **fields):
    return [Example(Path("x"), label, **fields) for label in labels]


@pytest.mark.parametrize(
    "spellings",
    [
        ("sit down", "Sit\N{NO-BREAK SPACE}Down", "SIT  DOWN ", "sit_down\N{ZERO WIDTH SPACE}"),
        ("1", "1.0", "01", "+1", "1,0", "1.00E+00"),
        ("-1", "\N{MINUS SIGN}1.0"),
        ("0", "-0.0"),
        ("100", "100.0"),
    ],
)
def test_spellings_of_one_label_take_the_commonest(spellings):
    assert {example.label for example in one_spelling(labelled(*spellings[::-1], spellings[0]))} == {spellings[0]}


def test_labels_that_differ_stay_apart():
    labels = ["1", "-1", "10", "0.1", "1,000", "1e3", "1000", "a", "a+"]
    assert len(set(map(label_key, labels))) == len(labels)


def test_a_models_class_is_found_by_its_name_then_another_spelling_then_its_index():
    examples = labelled("cardigan", "Cardigan", "SEA LION", "2.0")
    assert list(label_indices(examples, ["Cardigan", "cardigan", "sea lion"])) == [1, 0, 2, 2]
    assert list(label_indices(labelled("20", "10"), ["10.0", "20.0"])) == [1, 0]


def test_folders_that_name_no_class_are_not_labels():
    examples = labelled("north", "south", label_is_guess=True)
    assert [example.label for example in without_wrong_guesses(examples, ["idle", "busy"])] == [None, None]
    assert without_wrong_guesses(examples, ["North", "east"]) == examples
