"""Where a pipeline's messages come from: MQTT topics, a capture or a camera."""

from collections.abc import Mapping
from typing import Literal

from gateway.inputs.intake import Intake
from gateway.settings.pipeline import PipelineSettings

Effort = Literal["full", "balanced", "saver"]


class Source:
    """Puts jobs in a pipeline's intake until it is closed. Its methods are called on the event loop.

    When the pipeline is behind, a source either waits, in `Intake.feed` or `hold_back`, or has its jobs dropped. Each
    job says which, in `droppable`.
    """

    def start(self, pipeline: str, intake: Intake) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        """It reads nothing after this, and its alarms are cleared."""
        raise NotImplementedError

    def hold_back(self, held: bool) -> None:
        """Stop or resume taking input, because the intake is full or the pipeline is stopping."""

    def follow(self, settings: PipelineSettings) -> None:
        """The pipeline's settings have changed, in a way that does not need a new source."""

    def set_effort(self, effort: Effort) -> None:
        """How much work battery and heat allow. Called once a second."""

    def problems(self) -> Mapping[str, str]:
        """The alarms to raise about its input, by name. Called once a second."""
        return {}

    def shares_a_stream_with(self, other: "Source") -> bool:
        """Whether both read one stream that cannot be taken up again in its middle."""
        return False

    @property
    def missing_connection(self) -> str | None:
        """The name of a connection that it needs, and lacks at present."""
        return None

    @property
    def backlog_s(self) -> float:
        """For how long input has been piling up before it reaches the gateway."""
        return 0

    def status(self) -> Mapping[str, object]:
        """Fields for the pipeline's part of the status."""
        return {}
