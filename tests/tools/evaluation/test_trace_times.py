"""The times of a trace, as spreadsheets save them."""

import pytest

from offramp.evaluation.trace import read_trace


@pytest.mark.parametrize(
    "times",
    [
        ("0", "3600", "7200"),
        ("1800000000000", "1800003600000", "1800007200000"),
        ("15/01/2027 08:00", "15/01/2027 09:00", "15/01/2027 10:00"),
        ("46402.333333", "46402.375", "46402.416667"),
    ],
)
def test_rows_are_an_hour_apart_however_the_time_is_written(tmp_path, times):
    (tmp_path / "day.csv").write_text("time,battery\n" + "".join(f"{time},50\n" for time in times))
    start_s, *later_s = (time_s for time_s, _ in read_trace(tmp_path / "day.csv"))
    assert [time_s - start_s for time_s in later_s] == pytest.approx([3600, 7200], abs=1)
