from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

from gateway.mqtt.packets import HEAD_BYTES, Malformed, Splitter, read_publish
from gateway.mqtt.requests import unpack_reply, unpack_request

texts = st.text(st.characters(codec="utf-8"), max_size=20)


def publish(topic, payload, pairs=(), version_5=True):
    """With properties as paho writes them."""
    properties = Properties(PacketTypes.PUBLISH)
    properties.PayloadFormatIndicator, properties.MessageExpiryInterval, properties.ContentType = 0, 9, "image/png"
    properties.CorrelationData = b"\x26id"
    for pair in pairs:
        properties.UserProperty = pair
    topic = topic.encode()
    body = len(topic).to_bytes(2, "big") + topic + b"\x01\x02" + (properties.pack() if version_5 else b"") + payload
    return b"\x32" + VariableByteIntegers.encode(len(body)) + body


@given(st.lists(st.tuples(texts, st.binary(max_size=300), texts), max_size=5), st.integers(1, 400), st.booleans())
def test_messages_are_read_however_the_bytes_are_cut(messages, step, version_5):
    stream = b"".join(publish(topic, data, [("a", "id"), ("id", id)], version_5) for topic, data, id in messages)
    splitter = Splitter()
    packets = [each for at in range(0, len(stream), step) for each in splitter.split(stream[at : at + step], 1000)]
    read = [read_publish(packet, version_5) for packet in packets]
    assert [(m.topic, m.payload, m.id) for m in read] == [(t, p, id if version_5 else None) for t, p, id in messages]
    assert all((m.qos, m.packet_id, m.size_bytes) == (1, 0x102, len(m.payload)) for m in read)
    assert not splitter.mid_packet


@given(st.binary(max_size=60), st.integers(0x30, 0x3F), st.booleans())
def test_any_bytes_are_read_or_called_malformed(data, first, version_5):
    for stream in (data, bytes([first, len(data)]) + data):
        with suppress(Malformed):
            for packet in Splitter().split(stream, 1000):
                assert 0 <= read_publish(packet, version_5).size_bytes <= len(data) or not packet.body


def test_a_message_far_over_the_limit_keeps_its_id_and_size_and_the_next_is_whole():
    stream = publish("t", bytes(3 * HEAD_BYTES), [("id", "huge")]) + publish("t", b"next")
    huge, following = (read_publish(packet, True) for packet in Splitter().split(stream, 1000))
    assert (huge.id, huge.payload, huge.size_bytes, following.payload) == ("huge", b"", 3 * HEAD_BYTES, b"next")


@given(st.binary(max_size=80))
def test_any_bytes_are_a_request_or_a_reply_or_nothing(data):
    request, reply = unpack_request(b"\x01" + data), unpack_reply(b"\x01" + data)
    assert request is None or b"".join(request) == data
    assert reply is None or reply.token in data
