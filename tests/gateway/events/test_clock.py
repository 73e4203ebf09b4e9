import time

import pytest

from gateway.events.clock import SteadyClock


@pytest.mark.parametrize("step_s", [3600, -3600, 5])
def test_a_step_is_taken_out_of_the_times_that_follow_the_gateways_clock_and_of_no_others(monkeypatch, step_s):
    clock, wall_s, running_s, wall = SteadyClock(), time.time(), time.monotonic(), time.time
    assert clock.correction_s("camera", wall_s, running_s) == clock.correction_s("sensor", 500, running_s) == 0
    monkeypatch.setattr(time, "time", lambda: wall() + step_s)
    assert clock.correction_s("camera", wall_s + 2 + step_s, running_s + 2) == pytest.approx(step_s, abs=0.5)
    assert clock.correction_s("camera", wall_s + 1, running_s + 1) == 0  # another lane was slower
    assert clock.correction_s("sensor", 502, running_s + 2) == 0
    assert clock.correction_s("sensor", 2900, running_s + 3) == 0  # it sends its backlog
