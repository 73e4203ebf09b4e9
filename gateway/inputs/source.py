"""Where a pipeline's messages come from."""

from collections.abc import Iterator, Mapping


class Source:
    """`pieces` blocks, so it runs in a thread of its own. It raises `OSError` if the source fails."""

    name: str  # stands where a topic would
    again = False  # whether there may be more after an end or a failure

    def pieces(self) -> Iterator[bytes]:
        raise NotImplementedError

    def is_read_once_with(self, other: "Source") -> bool:
        """Whether both read one stream, which cannot be taken up again in its middle."""
        return False

    def status(self) -> Mapping[str, object]:
        return {}
