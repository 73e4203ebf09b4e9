"""`evaluate` on SCENES: a folder of videos, with a `visits.csv` that says what is in them."""

from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from gateway.errors import OfframpError
from gateway.events.visits import EventChange
from offramp.calibration.progress import note, progress
from offramp.calibration.summary import table
from offramp.data.spelling import label_key
from offramp.offline import OfflineGateway
from offramp.report.words import counted, duration, listed, size
from offramp.video.files import videos_in
from offramp.video.options import Looking
from offramp.video.recordings import video_frames
from offramp.video.visits import Appearance, MarkedVisit, read_visits, score
from offramp.video.watching import Classified, RecordingWatcher


class SceneFigures(msgspec.Struct, frozen=True):
    """Of one scene, or the sums of all."""

    duration_s: float
    visits: int
    found: int
    events: int
    true_events: int  # those that overlap a required visit
    false_events: int
    samples: int
    offloaded: int  # audits too
    sent_bytes: int


class Scene(msgspec.Struct, frozen=True):
    name: str
    figures: SceneFigures
    events: list[Appearance]
    missed: list[Appearance]
    false: list[Appearance]


def evaluate_scenes(listing: Path, gateway: OfflineGateway, looking: Looking) -> list[Scene]:
    """The gateway starts each scene having learnt nothing. A video that `listing` does not name has no visits."""
    videos: dict[Path, list[MarkedVisit]] = {file: [] for file in videos_in(listing.parent)}
    if not videos:
        raise OfframpError(f"{listing.parent}: it has a {listing.name}, but no videos")
    for visit in (visits := read_visits(listing)):
        videos[_video_of(visit.scene, list(videos), listing)].append(visit)
    known = set(map(label_key, gateway.runner.manifest.labels))
    if unknown := sorted({visit.label for visit in visits if visit.required and label_key(visit.label) not in known}):
        note(f"The bundle has no class {listed(unknown)}, so such visits cannot be found.")
    scenes = []
    with progress("Watching", len(videos)) as advance:
        for file, its_visits in videos.items():
            name = click.format_filename(file.relative_to(listing.parent).with_suffix(""))
            scenes.append(_scene(name, file, its_visits, gateway, looking))
            advance(1)
    return scenes


def _video_of(scene: str, files: Sequence[Path], listing: Path) -> Path:
    """A scene is named by its file, with or without the suffix, in any letter case."""

    def names(file: Path) -> set[str]:
        inside = file.relative_to(listing.parent)
        return {label_key(str(name)) for name in (inside, inside.with_suffix(""), file.name, file.stem)}

    found = [file for file in files if label_key(scene.replace("\\", "/")) in names(file)]
    if len(found) != 1:
        problem = "may be more than one video; give its path and suffix" if found else "is not a video in that folder"
        raise OfframpError(f'{listing}: the scene "{scene}" {problem}')
    return found[0]


def _scene(name: str, file: Path, visits: list[MarkedVisit], gateway: OfflineGateway, looking: Looking) -> Scene:
    def stop(file: Path, error: Exception) -> None:
        raise OfframpError(f"{file}: {error}")

    gateway.restart()
    watcher = RecordingWatcher(gateway, looking.mode_for(gateway.runner.manifest), looking)
    events, sent = [], []
    for each in watcher.watch(video_frames(file, looking.fps), stop):
        if isinstance(each, Classified):
            sent.append(each.outcome.sent_bytes)
        elif isinstance(each, EventChange) and each.end_s is not None:
            events.append(Appearance(each.label, round(each.start_s, 3), round(each.end_s, 3)))
    events.sort(key=lambda event: event.start_s)
    scored = score(events, visits)
    figures = SceneFigures(
        round(watcher.time_s, 3),
        scored.visits,
        scored.visits - len(scored.missed),
        len(events),
        scored.true_events,
        len(scored.false_events),
        len(sent),
        sum(map(bool, sent)),
        sum(sent),
    )
    missed = [Appearance(visit.label, visit.start_s, visit.end_s) for visit in scored.missed]
    return Scene(name, figures, events, missed, scored.false_events)


def totals(scenes: Sequence[Scene]) -> SceneFigures:
    return SceneFigures(*map(sum, zip(*(msgspec.structs.astuple(scene.figures) for scene in scenes), strict=True)))


def scenes_json(scenes: Sequence[Scene]) -> bytes:
    def fields(figures: SceneFigures) -> dict[str, object]:
        each = round(figures.true_events / figures.found, 3) if figures.found else None
        return msgspec.structs.asdict(figures) | {"events_per_visit": each}

    parts = [
        {
            "scene": scene.name,
            **fields(scene.figures),
            "told": scene.events,
            "missed": scene.missed,
            "false": scene.false,
        }
        for scene in scenes
    ]
    return msgspec.json.encode(fields(totals(scenes)) | {"scenes": parts})


def scenes_text(scenes: Sequence[Scene]) -> str:
    whole = totals(scenes)
    verdict = (
        f"Found {whole.found} of {counted(whole.visits, 'visit')} with {counted(whole.true_events, 'event')}, raised "
        f"{counted(whole.false_events, 'false event')}, and sent {size(whole.sent_bytes)} "
        f"for {duration(whole.duration_s)} of video."
    )
    rows = [*(_row(scene.name, scene.figures) for scene in scenes), _row("all", whole)]
    faults = [
        f"{what}: {span.label} in {scene.name}, from {span.start_s:.1f} s to {span.end_s:.1f} s"
        for scene in scenes
        for what, spans in (("Missed", scene.missed), ("False", scene.false))
        for span in spans
    ]
    heading = ("scene", "found", "events", "false", "samples", "asked", "sent")
    return "\n".join([verdict, "", *table([heading, *rows]), *[""] * bool(faults), *faults])


def _row(name: str, figures: SceneFigures) -> list[str]:
    counts = figures.events, figures.false_events, figures.samples, figures.offloaded
    return [name, f"{figures.found} of {figures.visits}", *map(str, counts), size(figures.sent_bytes)]
