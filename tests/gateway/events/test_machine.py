from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.events.machine import EventMachine
from gateway.events.visits import Sighting


class Scene:
    """One camera, on a recording's clock."""

    def __init__(self, look):
        self.machine, self.changes = EventMachine(look, ["nothing"], quiet_s=5), []

    def at(self, now_s):
        self.changes += self.machine.advance(now_s)
        return [(each.phase, each.label, each.start_s, each.end_s) for each in self.changes]

    def see(self, time_s, label, track=0, confidence=0.9, box=None):
        self.at(time_s)
        self.machine.see(Sighting("gate", track, label, confidence, "edge", time_s, box), time_s)

    def ask(self, time_s, label, track=0):
        self.machine.expect(f"key {time_s}", Sighting("gate", track, label, 0.6, "edge", time_s), time_s)

    def answer(self, now_s, time_s, label, track=0):
        self.at(now_s)
        self.machine.complete(f"key {time_s}", Sighting("gate", track, label, 0.9, "cloud", time_s), now_s)

    def gone(self, time_s, track):
        self.machine.end_track("gate", track, time_s, time_s)


def test_a_doubtful_cloud_answer_starts_an_event_only_once_another_agrees():
    scene = Scene("motion")
    for time_s, track, label in ((1, 1, "animal"), (2, 1, "person"), (3, 1, "person")):
        assert scene.at(time_s) == []
        scene.machine.see(Sighting("gate", track, label, 0.7 + time_s / 100, "cloud", time_s), time_s)
    assert scene.at(3) == [("start", "person", 2, None)]


def test_people_who_overlap_or_follow_closely_are_one_event_with_the_best_picture():
    scene = Scene("motion")
    scene.see(1, "person", 1, box=(0, 0, 0.1, 0.1)), scene.see(2, "person", 2, box=(0, 0, 0.5, 0.5))
    scene.gone(3, 1), scene.gone(4, 2), scene.see(8, "person", 3, box=(0, 0, 0.2, 0.2))
    assert scene.at(600) == [("start", "person", 1, None)]  # the third stands still
    scene.gone(600, 3)
    assert (len(scene.at(604)), scene.at(605)[1]) == (1, ("end", "person", 1, 600))
    assert (scene.changes[1].best.track, scene.changes[0].id) == (2, scene.changes[1].id)


def test_one_wrong_look_at_a_thing_starts_no_second_event():
    scene = Scene("motion")
    scene.see(1, "person", 1, 0.7), scene.see(2, "animal", 1, 0.95), scene.see(3, "nothing", 1)
    scene.see(4, "vehicle", 2, confidence=0.4), scene.see(5, None, 3)
    assert scene.at(60) == [("start", "person", 1, None)]


def test_a_flicker_in_a_stream_neither_starts_nor_ends_an_event():
    scene = Scene("frames")
    for n, label in enumerate(["nothing", "fault", "fault", "nothing", *["fault"] * 4, "nothing", "fault"]):
        scene.see(n, label)
    for n in range(10, 20):
        scene.see(n, "nothing")
    assert scene.at(20) == [("start", "fault", 4, None), ("end", "fault", 4, 10)]


def test_a_slow_sensors_state_is_one_event_which_ends_when_it_falls_silent():
    scene = Scene("frames")
    for minute, label in enumerate(["nothing", "fault", "fault", "fault"]):
        scene.see(60 * minute, label)
    assert scene.at(300) == [("start", "fault", 60, None)]
    assert scene.at(360)[1] == ("end", "fault", 60, 180)


def test_a_single_frame_that_nothing_contradicts_is_an_event():
    scene = Scene("frames")
    scene.see(0, "lynx")
    assert scene.at(5) == [("start", "lynx", 0, None), ("end", "lynx", 0, 0)]


def test_a_state_lasts_until_it_changes_or_its_stream_is_lost():
    scene = Scene("changes")
    scene.see(0, "open"), scene.see(900, "shut"), scene.gone(1000, 0), scene.see(2000, "shut")
    assert [each for each in scene.at(2000) if each[0] == "end"] == [
        ("end", "open", 0, 900),
        ("end", "shut", 900, 1000),
    ]
    assert scene.at(2000)[-1] == ("start", "shut", 2000, None)


def test_the_clouds_answer_is_awaited_for_a_few_seconds_and_then_the_local_one_stands():
    scene = Scene("motion")
    scene.ask(0, "animal", 1), scene.answer(1, 0, "person", 1), scene.ask(2, "vehicle", 2)
    assert (scene.at(5), scene.changes[0].best.decided_by) == ([("start", "person", 0, None)], "cloud")
    assert scene.at(6)[1] == ("start", "vehicle", 2, None)


def test_an_answer_that_comes_after_its_track_has_ended_still_makes_an_event():
    scene = Scene("motion")
    scene.ask(0, None, 1), scene.gone(0.5, 1), scene.answer(1, 0, "person", 1)
    assert scene.at(9) == [("start", "person", 0, None), ("end", "person", 0, 0.5)]


@pytest.mark.parametrize(("local", "late"), [(None, True), ("person", False)])
def test_a_backlog_gives_one_event_with_the_true_times_unless_it_was_told_already(local, late):
    scene = Scene("motion")
    scene.ask(0, local, 1), scene.at(4), scene.ask(9, local, 1), scene.at(13), scene.gone(20, 1)
    scene.answer(3600, 0, "person", 1), scene.answer(3600, 9, "person", 1)
    assert scene.at(3610) == [("start", "person", 0, None), ("end", "person", 0, 20)]
    assert {each.late for each in scene.changes} == {late}


def test_answers_from_before_a_restart_are_gathered_into_their_visits():
    scene = Scene("motion")
    for time_s, track in ((0, 1), (30, 1), (32, 2), (500, 3)):
        scene.answer(3600, time_s, "person", track)
    assert [each[2:] for each in scene.at(3610) if each[0] == "end"] == [(0, 32), (500, 500)]


def test_a_late_answer_that_nothing_has_contradicted_is_an_event_also_at_a_stop():
    scene = Scene("frames")
    scene.ask(0, None), scene.answer(3600, 0, "lynx")
    assert [each.label for each in scene.machine.late_events()] == ["lynx"]
    assert [(each.phase, each.start_s) for each in scene.machine.close(3601)] == [("start", 0), ("end", 0)]


STEPS = st.tuples(
    st.sampled_from(["see", "ask", "answer", "gone"]),
    st.sampled_from([0.1, 1, 7]),
    st.sampled_from(["a", "b", "nothing", None]),
    st.integers(1, 3),
)


@given(st.sampled_from(["motion", "changes", "frames"]), st.lists(STEPS, max_size=40))
def test_every_start_gets_one_end_and_no_two_live_events_share_a_label(look, steps):
    scene, now_s, asked = Scene(look), 0, []
    for action, step_s, label, track in steps:
        now_s, track = now_s + step_s, track if look == "motion" else 0
        if action == "see":
            scene.see(now_s, label, track)
        elif action == "ask":
            scene.ask(now_s, label, track), asked.append((now_s, track))
        elif action == "gone":
            scene.gone(now_s, track)
        elif asked:
            time_s, track = asked.pop(0)
            scene.answer(now_s, time_s, label, track)
    changes, open_ids = scene.changes + scene.machine.close(now_s), {}
    for change, following in zip(changes, [*changes[1:], None], strict=False):
        if change.phase == "start" and not (following and following.id == change.id):
            assert change.label not in open_ids.values()
            open_ids[change.id] = change.label
        elif change.phase == "end":
            assert change.start_s <= change.end_s
            open_ids.pop(change.id, None)
    assert set(Counter(change.id for change in changes).values()) <= {2}
    assert not open_ids


def test_a_late_answer_from_before_a_restart_is_not_about_the_new_thing_with_its_number():
    scene = Scene("motion")
    scene.see(5000, "vehicle", 1), scene.gone(5010, 1)
    scene.answer(5020, 100, "person", 1)
    assert scene.at(5030)[2:] == [("start", "person", 100, None), ("end", "person", 100, 100)]


def test_a_state_holds_after_its_camera_came_back_with_an_earlier_clock():
    scene = Scene("changes")
    scene.see(5000, "nothing"), scene.gone(5001, 0)
    for time_s in (10, 70, 130):
        scene.at(5000 + time_s)
        scene.machine.see(Sighting("gate", 0, "open", 0.9, "edge", time_s), 5000 + time_s)
    assert scene.at(5200) == [("start", "open", 10, None)]
