"""The reader of a pipeline that looks: a few of its frames, or crops of them, become samples.

It imports OpenCV, so it is itself imported only by a pipeline that needs it.
"""

import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from PIL import Image

from gateway.errors import BadSample
from gateway.inputs.fields import timestamp
from gateway.inputs.image.decoders import Levels
from gateway.inputs.image.encoding import encode
from gateway.inputs.image.picture import EncodedPicture
from gateway.inputs.image.pixels import PixelContent
from gateway.inputs.image.publishers import Publisher
from gateway.inputs.image.reader import FrameReader
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.sample import Message, Refusal, Sample, TrackEnd, View
from gateway.inputs.spec import InputSpec
from gateway.look.area import Area
from gateway.look.attention import SLOW_FRAMES_S
from gateway.look.looker import Looker
from gateway.look.looks import Feedback, Gone, Look
from gateway.look.picture import Picture
from gateway.settings.pipeline import PipelineSettings

MOST_TOPICS = 128  # each has a background of about a megabyte
LARGEST_KEPT_BYTES = 1_000_000  # of a frame that is kept for the dashboard
VIEW_QUALITY = 80
MOST_SKIPPED = 3  # frames in a row, however fast they come
SHORTEST_GAP_S = 1 / 30  # frames that come in a burst were not taken in one


@dataclass
class TopicCamera:
    """A camera that publishes its frames."""

    looker: Looker
    publisher: Publisher
    heard_s: float
    read_s: float  # later than `heard_s` while the pipeline is behind
    lock: threading.Lock = field(default_factory=threading.Lock)
    clock_s: float = 0.0  # the looker's, which runs ahead of the gateway's during a burst
    due_s: float = 0.0
    skipped: int = 0
    latest: tuple[Sample, Message] | None = None  # kept for one more look, in case no frame follows it


class LookingReader(FrameReader):
    """Keeps a `Looker` for each camera and each topic."""

    order = "source"

    def __init__(self, settings: PipelineSettings, levels: Levels | None = None) -> None:
        super().__init__(settings, levels)
        look = settings.look or "frames"
        self._look, self._area = look, Area().within(settings.region, settings.ignore)
        self._cameras = {
            name: Looker(look, self._area.within(camera.region, camera.ignore))
            for name, camera in settings.camera_tables.items()
        }
        self._topics: dict[str, TopicCamera] = {}
        self._latest: dict[str, tuple[Looker, Picture | None, float]] = {}  # by source, for `views`
        self._seeing = {name: threading.Lock() for name in self._cameras}
        self._frames = self._frames_seen = 0  # of those on topics
        self._adding = threading.Lock()

    def see(self, camera: str, picture: Picture | None, running_s: float, now: float) -> list[Sample | TrackEnd]:
        """From the thread of one of the pipeline's cameras. None: its stream is lost. Raises `BadSample`."""
        looker = self._cameras[camera]
        with self._seeing[camera]:
            found = looker.see(picture, running_s) if picture else looker.interrupt()
        if picture:
            self._latest[camera] = looker, picture, running_s
        return [_content(each, Sample(b"", camera), running_s, running_s, now) for each in found]

    def note_broken(self, camera: str, running_s: float, now: float) -> list[Sample | TrackEnd]:
        """From a camera's thread, for a picture that `see` failed on. Its tracks end if that goes on."""
        is_blind = self._cameras[camera].health.note_broken(running_s)
        return self.see(camera, None, running_s, now) if is_blind else []

    def read(self, message: Message) -> Iterable[Sample | Refusal | TrackEnd]:
        topic = self._topic(message)
        if message.retained:  # it may be weeks old, so live frames are not compared with it
            topic = replace(topic, looker=Looker(self._look, self._area))
        with topic.lock:
            topic.clock_s += max(message.running_s - topic.heard_s, SHORTEST_GAP_S)
            topic.heard_s, topic.read_s = message.running_s, time.monotonic()
            frame, self._frames = self.frame_in(message), self._frames + 1
            if isinstance(frame, Refusal):
                return self._refused(topic, frame)
            topic.latest = frame, message
            is_early = message.running_s < topic.due_s and self._look != "frames" and not message.late
            if is_early and topic.skipped < MOST_SKIPPED:
                topic.skipped += 1
                return ()
            topic.skipped, topic.due_s = 0, message.running_s + 0.9 / self.settings.fps
            self._frames_seen += 1
            return self._look_at(topic, frame, message)

    def expire(self, running_s: float) -> Iterable[Sample | Refusal | TrackEnd]:
        contents: list[Sample | Refusal | TrackEnd] = []
        for name, topic in list(self._topics.items()):
            with topic.lock:
                if topic.latest and running_s - topic.read_s >= SLOW_FRAMES_S:
                    frame, message = topic.latest
                    if topic.skipped or topic.looker.is_undecided:
                        topic.clock_s, topic.skipped = topic.clock_s + SLOW_FRAMES_S, 0
                        contents += self._look_at(topic, frame, message)
                    topic.latest = None
                if topic.publisher.cadence.is_lost(topic.heard_s + running_s - topic.read_s):
                    contents += _interrupted(name, topic)
                    if len(self._topics) >= MOST_TOPICS:
                        self._topics.pop(name, None)
                        self._latest.pop(name, None)
        return contents

    def answered(self, topic: str, track: int, label: str, sure: bool) -> None:
        published = self._topics.get(topic)
        if looker := published.looker if published else self._cameras.get(topic):
            looker.take(Feedback(track, sure, label in self.settings.background))

    def close(self) -> Iterable[TrackEnd]:
        found = [each for name in self._cameras for each in self.see(name, None, time.monotonic(), time.time())]
        for name, topic in list(self._topics.items()):
            with topic.lock:
                found += _interrupted(name, topic)
        return [each for each in found if isinstance(each, TrackEnd)]

    def views(self) -> Mapping[str, View]:
        return {name: _view(*latest) for name, latest in self._latest.copy().items()}

    def status(self) -> Mapping[str, object]:
        return {"look": self._look, "frames": self._frames, "frames_skipped": self._frames - self._frames_seen}

    def problems(self, running_s: float) -> Mapping[str, str]:
        pictures = {name: each.health.problem for name, each in self._cameras.items() if each.health.problem}
        return {**super().problems(running_s), **{f"camera {name}": problem for name, problem in pictures.items()}}

    def suits(self, spec: InputSpec) -> bool:
        return isinstance(spec, ImageInput) and spec.levels == self._levels

    def _topic(self, message: Message) -> TopicCamera:
        publisher = self._publishers.note(message.topic, message.running_s)
        with self._adding:
            if message.topic not in self._topics:
                if len(self._topics) >= MOST_TOPICS:
                    raise BadSample(f"the pipeline already looks at {MOST_TOPICS} topics; give each camera one topic")
                looker = Looker(self._look, self._area)
                publisher.health = looker.health
                self._topics[message.topic] = TopicCamera(looker, publisher, message.running_s, time.monotonic())
            return self._topics[message.topic]

    def _look_at(self, topic: TopicCamera, frame: Sample, message: Message) -> list[Sample | Refusal | TrackEnd]:
        try:
            found = topic.looker.see(picture := EncodedPicture(frame.data, self._levels), topic.clock_s)
        except BadSample as error:
            return self._refused(topic, Refusal(error, frame.topic, frame.id))
        kept = picture if frame.size_bytes <= LARGEST_KEPT_BYTES else None
        self._latest[frame.topic] = topic.looker, kept, message.running_s
        return [_content(each, frame, topic.clock_s, message.running_s, message.received) for each in found]

    def _refused(self, topic: TopicCamera, refusal: Refusal) -> list[Sample | Refusal | TrackEnd]:
        topic.latest = None
        is_blind = topic.looker.health.note_broken(topic.clock_s)
        return [refusal, *(_interrupted(refusal.topic, topic) if is_blind else ())]


def _view(looker: Looker, frame: Picture | None, seen_s: float) -> View:
    area = looker.area

    def picture(side: int) -> bytes | None:
        if frame is None:
            return None
        return encode(Image.fromarray(area.crop(frame, area.box(frame.size), side)), "jpeg", VIEW_QUALITY)

    return View(seen_s, area.region, area.ignore, looker.moving(frame.size) if frame else [], picture)


def _interrupted(name: str, topic: TopicCamera) -> list[Sample | TrackEnd]:
    heard = time.time() - (time.monotonic() - topic.heard_s)
    return [_content(each, Sample(b"", name), topic.clock_s, topic.heard_s, heard) for each in topic.looker.interrupt()]


def _content(found: Look | Gone, frame: Sample, clock_s: float, running_s: float, now: float) -> Sample | TrackEnd:
    """The three times are the frame's: on the looker's clock, on the monotonic one, and since the epoch."""
    if isinstance(found, Gone):
        return TrackEnd(frame.topic, found.track, running_s - (clock_s - found.seen_s))
    return Sample(
        PixelContent(found.pixels),
        frame.topic,
        f"{frame.id}-{found.track}" if frame.id and found.box else frame.id,
        frame.time or timestamp(now - (clock_s - found.time_s)),
        box=found.box,
        track=found.track,
        may_ask=found.may_ask,
    )
