import csv
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.errors import OfframpError
from offramp.data.table import read_blocks, read_table

CLEAN = "acc_x,label\n1.5,sit\n-2.25,run\n"


def saved(folder, text, encoding="utf-8"):
    (folder / "t.csv").write_bytes(text.encode(encoding))
    return folder / "t.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "Acc X;LABEL\n1,5;sit\n-2,25;run",
        'acc_x,label\n"1,5",sit\n"-2,25",run',
        "Run 3, in the hall, by day;;\n;;\nacc_x;label;\n\n1,5;sit;\n;;\n-2,25;run;\n",
        "sep=\t\nacc_x \t label\n 1.5\t sit \n\N{MINUS SIGN}2.25\trun\n",
        "acc_x,label\n1.5,sit\nacc_x,label\n-2.25,run\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text, encoding):
    table = read_table(saved(tmp_path, text, encoding), ["label"])
    assert (table.numbers("acc_x").tolist(), table.text("label")) == ([1.5, -2.25], ["sit", "run"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("y,label\n1,a", 'no "x" column'),
        ("x,X\n1,2", "2 columns"),
        ("x,label\n\n1,5,a", "line 3: 3 cells"),
        ("x,label\n1,a\nwet,a", 'line 3: x is "wet"'),
        ('x,label\n"1,234",a', "thousands"),
        ("x;label\n1.234;a\n1,5;a", "thousands"),
        ('x,label\n1,"a\n2,b\n', "quote"),
        ("x,label\n1,café", "UTF-8"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(OfframpError, match=words):
        read_table(saved(tmp_path, text, "cp1252"), ["x"]).numbers("x")


def test_a_cell_with_no_value_is_nan(tmp_path):
    assert all(map(math.isnan, read_table(saved(tmp_path, "x,y\n,1\nN/A,1\n1e999,1\nnull,1")).numbers("x")))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.floats(-1e30, 1e30), st.text('ab,;\t"|\n é').map(str.strip)), max_size=8),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path, rows, delimiter):
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("x", "label"), *rows])
    blocks = read_blocks(tmp_path / "t.csv", ["x", "label"], 3)
    assert [row for table in blocks for row in zip(table.numbers("x"), table.text("label"), strict=True)] == rows


@pytest.mark.parametrize(
    "text",
    [
        '"x","label"\n"a",1.5,"u"\n"b",2,"v"\n"c",3,"w"\n',
        '"x" "label"\n"1" 1.5 "u"\n"2" 2 "v"\n"3" 3 "w"\n',
        "x,label\n1,1.5,u\n2,2,v\n7,3,w\n",
        "# x,label\n1.5,u\n2,v\n3,w\n",
    ],
)
def test_tables_from_r_and_numpy_are_read(tmp_path, text):
    table = read_table(saved(tmp_path, text), ["label"])
    assert (table.numbers("x").tolist(), table.text("label")) == ([1.5, 2, 3], ["u", "v", "w"])


def test_unquoted_decimal_commas_are_not_taken_for_row_names(tmp_path):
    with pytest.raises(OfframpError, match="3 cells"):
        read_table(saved(tmp_path, "x,label\n21,5,u\n21,7,v\n22,0,w\n"))


@pytest.mark.parametrize("cells", ["1.013,25;2.000;7,5", "1,013.25;2,000;7.5"])
def test_a_number_with_both_marks_shows_which_is_which(tmp_path, cells):
    text = "x;label\n" + "".join(f"{cell};a\n" for cell in cells.split(";"))
    assert read_table(saved(tmp_path, text)).numbers("x").tolist() == [1013.25, 2000, 7.5]
