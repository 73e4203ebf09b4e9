from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.inputs.batch import Batches
from gateway.inputs.intake import JOB_OVERHEAD_BYTES, Intake, Job
from gateway.inputs.sample import Message, Reader


def job(name, qos):
    return Job(Message(name, bytes(1000 - len(name) - JOB_OVERHEAD_BYTES), 0, 0), droppable=qos == 0)


def test_qos_0_is_shed_oldest_first_and_the_gap_is_marked():
    intake = Intake(2000, lambda _: None)
    intake.put([job("held", 1), job("old", 0), job("new", 0), job("newest", 0)])
    assert [(each.message.topic, each.follows_loss) for each in intake.take(9, 0)] == [("held", False), ("new", True)]
    assert intake.shed == 1


def test_qos_1_pauses_reading_until_there_is_room():
    pauses = []
    intake = Intake(2000, pauses.append)
    intake.put([job("a", 1), job("b", 1), job("c", 1)])
    intake.release(intake.take(1, 0)[0].size_bytes)
    assert (pauses, intake.shed) == ([True, False], 0)


def test_lanes_wait_while_results_cannot_leave():
    intake = Intake(2000, lambda _: None)
    intake.put([job("a", 1), job("b", 1), job("c", 1)])
    assert (len(intake.take(9, 0)), len(intake.take(9, 0))) == (2, 0)
    intake.release(1000)
    assert len(intake.take(9, 0)) == 1


def test_each_waiting_job_goes_to_one_lane_and_no_lane_takes_more_than_a_batch():
    intake = Intake(10**6, lambda full: None)
    with ThreadPoolExecutor(2) as lanes:
        taking = [lanes.submit(intake.take, 3, 30) for _ in range(2)]
        intake.put([Job(Message(str(n), b"", 0, 0), droppable=True) for n in range(7)])
    batches = [*(future.result() for future in taking), intake.take(3, 0), intake.take(3, 0)]
    assert max(map(len, batches)) == 3
    assert sorted(job.message.topic for batch in batches for job in batch) == list("0123456")


def test_the_topic_that_holds_the_most_is_shed_first():
    intake = Intake(1_000_000, lambda _: None)
    for _ in range(3):
        intake.put(Job(Message(f"small-{n}", bytes(1000), 0, 0), droppable=True) for n in range(63))
        intake.put([Job(Message("huge", bytes(400_000), 0, 0), droppable=True)])
    topics = [each.message.topic for each in intake.take(999, 0)]
    assert (len(topics), topics.count("huge"), intake.shed) == (3 * 63 + 1, 1, 2)


def test_a_frame_over_the_limit_can_wait_beside_small_ones():
    intake = Intake(100_000, lambda _: None)
    intake.put([job("small", 0), Job(Message("huge", bytes(400_000), 0, 0), droppable=True), job("small", 0)])
    assert intake.shed == 0


def test_a_source_is_read_by_one_lane_at_a_time_and_in_order():
    intake = Intake(10**6, lambda _: None)
    intake.put(jobs := [job("a", 0), job("a", 0), job("b", 0)])
    first = intake.take(1, 0, by_source=True)
    assert (first, intake.take(9, 0, by_source=True), intake.take(9, 0, by_source=True)) == (jobs[:1], jobs[2:], [])
    intake.finish_reading(first, 0, [])
    assert intake.take(9, 0, by_source=True) == jobs[1:2]


class Gathering(Reader):
    """It keeps every message for a sample that is not complete yet."""

    def read(self, message):
        return ()


@pytest.mark.parametrize(("qos", "left_for_the_loop"), [((0, 0), 0), ((0, 1), 2)])
def test_messages_that_need_no_answer_and_no_acknowledgement_are_freed_in_the_lane(qos, left_for_the_loop):
    intake, reader = Intake(2000, lambda _: None), Gathering()
    intake.put([job("a", qos[0]), job("b", qos[1])])
    batch = Batches("door", intake).take(reader, 9)
    assert batch.read(reader) == []
    assert (len(batch.jobs), intake.idle) == (left_for_the_loop, not left_for_the_loop)
