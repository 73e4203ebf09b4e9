"""Cameras as a pipeline's source.

Each camera's own thread decodes and looks, while the frame is still in the processor's cache. Only the few samples
that looking makes go through the pipeline's queue.
"""

import time
from collections.abc import Mapping

from gateway.cameras.camera import Camera
from gateway.errors import BrokenInput
from gateway.inputs.image.looking import LookingReader
from gateway.inputs.intake import Intake, Job
from gateway.inputs.sample import Message, Reader, Sample
from gateway.inputs.source import Effort, Source
from gateway.look.picture import Picture
from gateway.process.faults import as_bad_sample
from gateway.settings.camera import CameraSettings

BALANCED_SHARE = 0.5  # of `fps`
LEAST_BALANCED_FPS = 2.0
BEHIND_SHARE, BEHIND_WINDOW_S = 0.25, 10.0  # an alarm, when more than this share of the due pictures is dropped
BEHIND = "is decoded too slowly, and frames are dropped; use its sub-stream, or lower its resolution or frame rate"


class SharedCamera:
    """One connection to a camera, for all the pipelines that watch it."""

    def __init__(self, name: str, settings: CameraSettings) -> None:
        self.camera = Camera(name, settings, self._deliver)
        self.sources: tuple[CameraSource, ...] = ()
        self.is_behind = False
        self._counted_s, self._dropped = time.monotonic(), 0

    def review(self) -> None:
        """It works as hard as any of its pipelines wants."""
        feed, fps = self.camera.feed, self.camera.settings.fps
        efforts = {source.effort for source in self.sources}
        feed.key_frames_only = efforts == {"saver"}
        feed.fps = fps if "full" in efforts else min(fps, max(BALANCED_SHARE * fps, LEAST_BALANCED_FPS))
        if (elapsed_s := time.monotonic() - self._counted_s) >= BEHIND_WINDOW_S:
            self.is_behind = feed.dropped - self._dropped > BEHIND_SHARE * elapsed_s * feed.fps
            self._counted_s, self._dropped = time.monotonic(), feed.dropped

    def _deliver(self, name: str, picture: Picture | None) -> None:
        for source in self.sources:
            source.see(name, picture)


class CameraSource(Source):
    """A pipeline's cameras. `shared` holds those of the whole gateway, by name."""

    def __init__(self, reader: Reader, shared: dict[str, SharedCamera]) -> None:
        assert isinstance(reader, LookingReader)
        self._reader, self._shared = reader, shared
        self._watched: dict[str, SharedCamera] = {}
        self._refusals: dict[str, str] = {}
        self.effort: Effort = "full"

    def start(self, pipeline: str, intake: Intake) -> None:
        self._intake = intake
        for name, settings in self._reader.settings.camera_tables.items():
            if is_new := name not in self._shared:
                self._shared[name] = SharedCamera(name, settings)
            self._watched[name] = shared = self._shared[name]
            shared.sources += (self,)
            if is_new:
                shared.camera.start()

    async def close(self) -> None:
        for name, shared in self._watched.items():
            shared.sources = tuple(source for source in shared.sources if source is not self)
            if not shared.sources:
                self._shared.pop(name).camera.close()

    def set_effort(self, effort: Effort) -> None:
        self.effort = effort
        for shared in self._watched.values():
            shared.review()

    def problems(self) -> Mapping[str, str]:
        found = {
            name: each.camera.problem or self._refusals.get(name) or (BEHIND if each.is_behind else None)
            for name, each in self._watched.items()
        }
        return {f"camera {name}": problem for name, problem in found.items() if problem}

    def status(self) -> Mapping[str, object]:
        return {"effort": self.effort, "cameras": {name: each.camera.status() for name, each in self._watched.items()}}

    def see(self, name: str, picture: Picture | None) -> None:
        """In the camera's thread."""
        running_s, now = time.monotonic(), time.time()
        try:
            contents = self._reader.see(name, picture, running_s, now)
            self._refusals.pop(name, None)
        except BrokenInput:
            self._watched[name].camera.feed.broken += 1
            contents = self._reader.note_broken(name, running_s, now)
        except Exception as error:
            self._refusals[name] = f"gives frames that cannot be looked at: {as_bad_sample(error)}"
            contents = self._reader.note_broken(name, running_s, now)
        for content in contents:
            job = Job(Message(name, b"", now, running_s, content=content), droppable=isinstance(content, Sample))
            if isinstance(content, Sample):
                job.size_bytes += content.size_bytes
                self._intake.put([job])
            else:  # an event waits for this, so it is never dropped
                self._intake.feed(job)
