"""Image DATA, and files of class names."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import OfframpError
from offramp.data.labels import read_labels
from offramp.kinds.image.data import read_images
from rig.models import COLOURS, colour_bundle, frame


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(frame("red"))


def listed(folder):
    return [(str(example.file.relative_to(folder)), example.label) for example in read_images(folder)]


def test_folders_name_the_labels_and_stray_files_are_named_and_skipped(tmp_path, capsys):
    fill(tmp_path, "fox/b.JPG", "fox/night/a", "cat/a.png", "loose.jpg", ".cache/a.jpg", "cat/@eaDir/a.jpg")
    (tmp_path / "cat/Thumbs.db").write_bytes(b"\xd0\xcf")
    (tmp_path / "fox/round").symlink_to(tmp_path)
    assert listed(tmp_path) == [("loose.jpg", None), ("cat/a.png", "cat"), ("fox/b.JPG", "fox"), ("fox/night/a", "fox")]
    assert "cat/Thumbs.db: not a JPEG" in capsys.readouterr().err


def test_a_listing_gives_labels_groups_and_weights(tmp_path, capsys):
    fill(tmp_path, "day/a.jpg", "b.jpg", "unlisted.jpg")
    rows = "\ufeffFile;Label;Group;Weight\r\nday\\a.jpg;fox;north;2,5\r\n\r\nb.jpg;;;\r\ngone.jpg;fox;;\r\n"
    (tmp_path / "labels.csv").write_text(rows)
    found = [(each.file.name, each.label, each.group, each.weight) for each in read_images(tmp_path)]
    assert found == [("a.jpg", "fox", "north", 2.5), ("b.jpg", None, None, 1.0)]
    assert "gone.jpg: No such file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("file,label\na.jpg,fox\na.jpg,cat", 'line 3: a.jpg is "cat" here and "fox" above'),
        ("file,label,weight\na.jpg,fox,0", "line 2: the weight is 0"),
        ("file,species\na.jpg,fox", 'no "label" column'),
        ("file,label\nb.jpg,fox", "no images"),
    ],
)
def test_a_listing_that_cannot_be_trusted_is_refused(tmp_path, rows, cause):
    fill(tmp_path, "a.jpg")
    (tmp_path / "labels.csv").write_text(rows)
    with pytest.raises(OfframpError, match=cause):
        read_images(tmp_path)


def test_splits_are_not_taken_for_labels(tmp_path):
    fill(tmp_path, "train/fox/a.jpg", "val/fox/a.jpg")
    with pytest.raises(OfframpError, match="splits, not labels"):
        read_images(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "red fox\ncafé\n30 zone\n"),
        ("a.txt", "\ufeff red fox \r\ncafé\r\n30 zone\r\n\r\n"),
        ("a.txt", "0 red fox\n1 café\n2 30 zone"),
        ("a.txt", "2: café\n1: red fox\n3: 30 zone"),
        ("a.txt", "red fox, café, 30 zone"),
        ("a.csv", "red fox\ncafé\n30 zone"),
        ("a.csv", "Index;Label\n1.0;café\n0;red fox\n2;30 zone\n;"),
        ("a.json", '["red fox", "café", "30 zone"]'),
        ("a.json", '{"id2label": {"1": "café", "0": "red fox", "2": "30 zone"}}'),
        ("a.json", '{"30 zone": 2, "café": 1, "red fox": 0}'),
    ],
)
def test_class_names_are_read_as_people_write_them(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_labels(str(tmp_path / name)) == ("red fox", "café", "30 zone")


def test_class_names_come_from_a_bundle_or_the_command_line(tmp_path):
    colour_bundle().save(tmp_path / "a.bundle")
    assert read_labels(str(tmp_path / "a.bundle")) == COLOURS
    assert read_labels("crane, fox,crane") == ("crane", "fox", "crane (2)")


def test_numbered_class_names_with_a_gap_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text("0 fox\n2 cat\n")
    with pytest.raises(OfframpError, match="none is number 1"):
        read_labels(str(tmp_path / "a.txt"))


@given(st.lists(st.sampled_from([*'01 ,;:\n"[]{}a', "label", "id"])), st.sampled_from(["txt", "csv", "json"]))
def test_any_file_gives_class_names_or_a_refusal(tmp_path_factory, pieces, suffix):
    path = tmp_path_factory.getbasetemp() / f"labels.{suffix}"
    path.write_text("".join(pieces))
    with contextlib.suppress(OfframpError):
        assert all(read_labels(str(path)))
