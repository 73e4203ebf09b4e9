"""Numbers of variable length, as MQTT, protobuf and AV1 write them."""


def read_varint(data: bytes | memoryview, at: int, most_bytes: int) -> tuple[int, int]:
    """The number, and where it ends. Raises `IndexError` if it is cut off, and `OverflowError` if it is too long."""
    number = 0
    for shift in range(0, 7 * most_bytes, 7):
        byte, at = data[at], at + 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, at
    raise OverflowError
