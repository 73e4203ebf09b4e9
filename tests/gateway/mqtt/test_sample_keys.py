from types import SimpleNamespace

import pytest

from gateway.mqtt.sample_keys import SampleKeys
from gateway.process.state import StateFolder


@pytest.fixture
def state(tmp_path):
    return StateFolder(tmp_path)


def keys_of(keys, packet_ids, repeated=False):
    equal = {"topic": "t", "payload": b"1", "size_bytes": 1, "id": None, "repeated": repeated}
    deliveries = [SimpleNamespace(packet_id=packet_id, **equal) for packet_id in packet_ids]
    return [keys.key("session", keys.run_of(each), each, 0) for each in deliveries]


@pytest.mark.parametrize("packet_ids", [[n % 65_535 + 1 for n in range(70_000)], [1, 2, 1, 1, 3, 2] * 50])
def test_equal_messages_get_different_keys_when_the_broker_uses_its_packet_ids_again(state, packet_ids):
    assert len(set(keys_of(SampleKeys(state, "p"), packet_ids))) == len(packet_ids)


def test_a_message_that_is_delivered_again_keeps_its_key_across_a_wrap_and_two_crashes(state):
    unacknowledged = [*range(65_500, 65_536), *range(1, 40)]
    keys = keys_of(SampleKeys(state, "p"), [*range(1, 65_500), *unacknowledged])[-len(unacknowledged) :]
    second = SampleKeys(state, "p")
    assert keys_of(second, unacknowledged, repeated=True) == keys
    keys += keys_of(second, [40, 41])
    assert keys_of(SampleKeys(state, "p"), [*unacknowledged, 40, 41], repeated=True) == keys
