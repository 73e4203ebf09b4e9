"""Turns one pipeline's results into events. It is pure: it does no I/O, and is told the time.

There are two clocks. A sighting's `time_s` is the sample's own, and gives an event its times. `now_s` is running time,
and decides how long to wait. On a recording they are the same.
"""

from collections import OrderedDict, deque
from collections.abc import Collection, Iterable
from dataclasses import replace

from gateway.events.visits import EventChange, Sighting, TrackHistory, Visit
from gateway.settings.image import LookMode

CLOUD_PATIENCE_S = 4  # after this, the gateway's own answer stands in for the cloud's
LEAST_CONFIDENCE = 0.5  # for one look to name a thing that moves
# The cloud answers every crop, however blurred. Its doubt must be this low, in one look or over several, for an event.
MOST_DOUBT = 0.4
BLANKS_THAT_UNNAME = 2
TOLD_LEAD = 0.5
# Where every frame or window has a result, a label counts once it has lasted this long. Anything less is a flicker.
STEADY_RESULTS, STEADY_S = 3, 0.5
SILENT_GAPS = 3  # a source that misses this many results has stopped
LONGEST_GAP_S = 900  # a longer one is a pause, and not the source's pace
MOST_TRACKS = 20_000
REMEMBERED_EVENTS = 200

ToldEvent = tuple[str, str, float, float]  # an event's source, label, start and end


class EventMachine:
    """One pipeline's events, of which one may be open for each source and label. `advance` and `close` return them.

    `look` says what a result means: a thing that stays until its track ends ("motion"), a state that holds until the
    next result ("changes"), or one of a stream of results ("frames", which sensors are too).
    """

    def __init__(
        self, look: LookMode, background: Collection[str], quiet_s: float, told: Iterable[ToldEvent] = ()
    ) -> None:
        self._look, self._background, self._quiet_s = look, background, quiet_s
        self._longest_delay_s = CLOUD_PATIENCE_S + quiet_s  # a larger step back in time is a clock that was set
        self._told = deque(told, maxlen=REMEMBERED_EVENTS)  # so that a late answer does not tell a visit again
        self._tracks: OrderedDict[tuple[str, int], TrackHistory] = OrderedDict()  # the longest unheard first
        self._awaited: OrderedDict[str, tuple[Sighting, float]] = OrderedDict()  # by key, with when to stop waiting
        self._open: dict[tuple[str, str], Visit] = {}  # by source and label
        self._past: dict[tuple[str, str], Visit] = {}  # those that late answers are putting together
        self._changes: list[EventChange] = []

    @property
    def idle(self) -> bool:
        """Whether `advance` has nothing to do."""
        return not (self._open or self._past or self._awaited or self._changes)

    def awaits(self, key: str) -> bool:
        return key in self._awaited

    def open_events(self) -> list[Visit]:
        return [visit for visit in self._open.values() if visit.told]

    def late_events(self) -> list[Visit]:
        """The visits that late answers have shown, and that will be told if no further answer comes."""
        unconfirmed = [each for each in self._open.values() if self._look == "frames" and each.late and not each.told]
        return unconfirmed + [each for each in self._past.values() if self._is_steady(each)]

    def expect(self, key: str, local: Sighting, now_s: float) -> None:
        """The gateway's own answer to a sample that the cloud is asked about."""
        self._awaited.setdefault(key, (local, now_s + CLOUD_PATIENCE_S))
        track = self._track(local.source, local.track)
        track.first_s = min(track.first_s, local.time_s)

    def complete(self, key: str, final: Sighting, now_s: float) -> None:
        """The final answer to such a sample, however late."""
        if awaited := self._awaited.pop(key, None):
            self.see(replace(final, picture=awaited[0].picture), now_s)
        elif (track := self._tracks.get((final.source, final.track))) is None or final.time_s < track.first_s:
            self._see_in_the_past(final, final.time_s, now_s)  # from before a restart; tracks are numbered afresh
        elif final.time_s >= track.time_s or (self._look == "motion" and track.ended_s is None):
            self.see(replace(final, late=True), now_s)
        else:
            self._see_in_the_past(final, track.ended_s or final.time_s if final.track else final.time_s, now_s)

    def complete_earlier(self, final: Sighting, now_s: float) -> None:
        """The final answer to a sample from before this machine began, whose clock may have been another."""
        self._see_in_the_past(final, final.time_s, now_s)

    def see(self, sighting: Sighting, now_s: float) -> None:
        """A final answer."""
        track = self._track(sighting.source, sighting.track)
        if sighting.label is None:
            return
        if self._look != "motion" and 0 < track.time_s - sighting.time_s < self._longest_delay_s:
            return  # a newer result has overtaken it
        if track.ended_s is not None and not sighting.track and self._shows_stream_is_back(sighting, track.ended_s):
            track.ended_s = None
        if track.ended_s is not None and sighting.late:
            self._see_in_the_past(sighting, track.ended_s, now_s)
            return
        if self._look == "frames" and sighting.time_s - track.time_s > self._silent_after_s(track):
            self._leave(track, sighting.track, track.time_s, now_s)
        track.gap_s, track.time_s, track.heard_s = sighting.time_s - track.time_s, sighting.time_s, now_s
        label = self._name(track, sighting) if self._look == "motion" else sighting.label
        if track.visit and track.visit.label != label:
            self._leave(track, sighting.track, sighting.time_s, now_s)
        if label == sighting.label and label not in self._background:
            self._join(track, sighting, now_s)
        if track.ended_s is not None:
            self._leave(track, sighting.track, track.ended_s, now_s)

    def tell_once(self, sighting: Sighting) -> None:
        """Something that has simply happened, such as a new device. Its start and end come together."""
        if sighting.label is not None and sighting.label not in self._background:
            visit = Visit(sighting.label, sighting, sighting.time_s, sighting.time_s, 0, 0, late=False)
            self._tell_start(visit)
            self._finish({}, visit)

    def end_track(self, source: str, number: int, seen_s: float, now_s: float) -> None:
        """It was last in view at `seen_s`. Answers about it may still come."""
        track = self._track(source, number)
        track.ended_s = seen_s
        self._leave(track, number, seen_s, now_s)

    def advance(self, now_s: float) -> list[EventChange]:
        """Let time pass, and return the starts and ends since the last call."""
        while self._awaited and (oldest := next(iter(self._awaited.items())))[1][1] <= now_s:
            del self._awaited[oldest[0]]
            self.see(oldest[1][0], now_s)
        for (source, _), visit in list(self._open.items()):
            if self._look == "frames" and visit.tracks:
                track = self._track(source, 0)
                if now_s - visit.opened_s >= self._quiet_s:
                    self._tell_start(visit)  # a slow source, and nothing has contradicted it
                if now_s - track.heard_s >= self._silent_after_s(track):
                    self._leave(track, 0, track.time_s, track.heard_s)
            if not visit.tracks and now_s - visit.left_s >= self._quiet_s:
                self._finish(self._open, visit)
        for visit in [each for each in self._past.values() if now_s - each.left_s >= self._quiet_s]:
            self._finish(self._past, visit)
        return self.take_changes()

    def take_changes(self) -> list[EventChange]:
        changes, self._changes = self._changes, []
        return changes

    def close(self, now_s: float) -> list[EventChange]:
        """End every event, because the pipeline or the recording has ended."""
        for sighting, _ in self._awaited.values():
            self.see(sighting, now_s)
        self._awaited.clear()
        for visit in self.late_events():
            self._tell_start(visit)
        for (_, number), track in self._tracks.items():
            self._leave(track, number, self._present_s(track, now_s), now_s)
        for visits in (self._open, self._past):
            for visit in list(visits.values()):
                self._finish(visits, visit)
        return self.take_changes()

    def seen_until_s(self, visit: Visit, now_s: float) -> float:
        """The end that an open event would have if it were closed now."""
        tracks = (self._tracks.get((visit.best.source, number)) for number in visit.tracks)
        return max([visit.last_s, *(self._present_s(track, now_s) for track in tracks if track)])

    def _shows_stream_is_back(self, sighting: Sighting, ended_s: float) -> bool:
        """A camera that has restarted may have lost its clock."""
        return sighting.time_s > ended_s or (not sighting.late and ended_s - sighting.time_s > self._longest_delay_s)

    def _present_s(self, track: TrackHistory, now_s: float) -> float:
        """A thing or a state is there until it is known to have gone. A stream's label lasts to its last result."""
        return track.time_s if self._look == "frames" else track.time_s + now_s - track.heard_s

    def _track(self, source: str, number: int) -> TrackHistory:
        if (track := self._tracks.get((source, number))) is None:
            if len(self._tracks) >= MOST_TRACKS:
                (_, old_number), old = self._tracks.popitem(last=False)
                self._leave(old, old_number, old.time_s, old.heard_s)
            track = self._tracks[source, number] = TrackHistory()
        self._tracks.move_to_end((source, number))
        return track

    def _silent_after_s(self, track: TrackHistory) -> float:
        return max(self._quiet_s, SILENT_GAPS * track.gap_s if track.gap_s <= LONGEST_GAP_S else 0)

    def _name(self, track: TrackHistory, sighting: Sighting) -> str | None:
        """A thing has the label that most of its looks gave, so one wrong look starts no second event."""
        assert sighting.label is not None
        if sighting.label in self._background:
            track.blanks += 1
            if track.blanks >= BLANKS_THAT_UNNAME:
                track.votes.clear()
        elif sighting.confidence >= LEAST_CONFIDENCE:
            track.blanks, track.votes[sighting.label] = 0, track.votes.get(sighting.label, 0) + sighting.confidence
        told = track.visit.label if track.visit and track.visit.told else None  # it stands until clearly outvoted
        return max(track.votes, key=lambda label: track.votes[label] + TOLD_LEAD * (label == told), default=None)

    def _join(self, track: TrackHistory, sighting: Sighting, now_s: float) -> None:
        assert sighting.label is not None
        visit = self._open.get((sighting.source, sighting.label))
        if visit and not visit.tracks and sighting.time_s - visit.last_s > self._quiet_s:
            self._finish(self._open, visit)  # a backlog is being read, faster than it was made
        track.visit = visit = self._add(self._open, sighting, sighting.time_s, now_s)
        visit.tracks.add(sighting.track)
        # A source that speaks only now and then, such as a trail camera, will not confirm its result.
        if self._is_steady(visit) or (self._look == "frames" and self._quiet_s < track.gap_s < float("inf")):
            self._tell_start(visit)

    def _leave(self, track: TrackHistory, number: int, seen_s: float, now_s: float) -> None:
        if visit := track.visit:
            track.visit, visit.last_s, visit.left_s = None, max(visit.last_s, seen_s), now_s
            visit.tracks.discard(number)
            if not (visit.told or visit.tracks):
                self._open.pop((visit.best.source, visit.label), None)  # a flicker

    def _see_in_the_past(self, sighting: Sighting, until_s: float, now_s: float) -> None:
        """Late answers about one visit are gathered, and its start and end are then told together."""
        label, quiet_s = sighting.label, self._quiet_s
        if label is None or label in self._background:
            return
        if self._look == "motion" and sighting.confidence < LEAST_CONFIDENCE:
            return
        spans = [(start_s, end_s) for *name, start_s, end_s in self._told if name == [sighting.source, label]]
        if (live := self._open.get((sighting.source, label))) and live.told:
            spans.append((live.start_s, float("inf")))
        if any(start_s - quiet_s <= until_s and sighting.time_s <= end_s + quiet_s for start_s, end_s in spans):
            return
        if visit := self._past.get((sighting.source, label)):
            near = visit.start_s - quiet_s <= until_s and sighting.time_s <= visit.last_s + quiet_s
            if not (near or (sighting.track and sighting.track in visit.tracks)):
                self._finish(self._past, visit)
        self._add(self._past, replace(sighting, late=True), until_s, now_s).tracks.add(sighting.track)

    def _add(self, visits: dict[tuple[str, str], Visit], sighting: Sighting, until_s: float, now_s: float) -> Visit:
        assert sighting.label is not None
        if (visit := visits.get(name := (sighting.source, sighting.label))) is None:
            visit = Visit(sighting.label, sighting, sighting.time_s, until_s, now_s, now_s, sighting.late)
            visits[name] = visit
        if not visit.told:
            visit.start_s = min(visit.start_s, sighting.time_s)
        if sighting.quality > visit.best.quality:
            visit.best = sighting
        visit.doubt *= sighting.doubt
        visit.last_s, visit.left_s, visit.sightings = max(visit.last_s, until_s), now_s, visit.sightings + 1
        return visit

    def _is_steady(self, visit: Visit) -> bool:
        if self._look == "motion":
            return visit.doubt <= MOST_DOUBT
        lasted = visit.sightings >= STEADY_RESULTS and visit.last_s - visit.start_s >= STEADY_S
        return lasted or self._look != "frames"

    def _tell_start(self, visit: Visit) -> None:
        if not visit.told:
            visit.told = True
            self._changes.append(visit.change("start"))

    def _finish(self, visits: dict[tuple[str, str], Visit], visit: Visit) -> None:
        visits.pop((visit.best.source, visit.label), None)
        if visits is self._past and self._is_steady(visit):
            self._tell_start(visit)
        if visit.told:
            self._changes.append(visit.change("end"))
            self._told.append((visit.best.source, visit.label, visit.start_s, visit.last_s))
