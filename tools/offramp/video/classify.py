"""`classify` for videos, and for pictures that are looked at as one camera's frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from gateway.errors import OfframpError
from gateway.events.visits import EventChange
from offramp.offline import OfflineGateway
from offramp.video.files import is_video
from offramp.video.options import Looking
from offramp.video.recordings import Complain, picture_frames, video_frames
from offramp.video.watching import Classified, RecordingWatcher


def watched(
    files: Sequence[Path], gateway: OfflineGateway, looking: Looking, events: bool, complain: Complain
) -> Iterator[tuple[dict[str, Any], str]]:
    """Each result or event, as JSON and as text. `files` is one video, or else pictures."""
    if is_video(files[0]):
        look, frames = looking.mode_for(gateway.runner.manifest), video_frames(files[0], looking.fps)
    else:
        look, frames = looking.look or "frames", picture_frames(files, looking.fps, complain)
    gateway.restart()
    try:
        for each in RecordingWatcher(gateway, look, looking).watch(frames, complain):
            if isinstance(each, Classified) and not events:
                yield _result(each)
            elif isinstance(each, EventChange) and events and each.end_s is not None:
                yield _event(each, each.end_s)
    except OfframpError as error:
        complain(files[0], error)


def _result(sample: Classified) -> tuple[dict[str, Any], str]:
    result = sample.outcome.result
    fields = {"file": result.file, "time_s": round(sample.time_s, 3), **msgspec.to_builtins(result)}
    thing = f" (thing {result.track})" if result.track else ""
    source = "cloud" if result.decided_by == "cloud" else f"exit {result.exit}"
    text = f"{result.file} at {sample.time_s:.1f} s{thing}: {result.label}, {result.confidence:.0%}, {source}"
    return fields, text + ", unsure" * bool(result.reason)


def _event(event: EventChange, end_s: float) -> tuple[dict[str, Any], str]:
    best = event.best
    fields = {"file": best.picture, "label": event.label, "start_s": round(event.start_s, 3), "end_s": round(end_s, 3)}
    fields |= {"confidence": best.confidence, "decided_by": best.decided_by, "box": best.box}
    return fields, f"{best.picture}: {event.label} from {event.start_s:.1f} s to {end_s:.1f} s, {best.confidence:.0%}"
