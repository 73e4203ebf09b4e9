"""Sends notifications through Apprise. Each URL has its own queue and thread, so one that fails delays no other."""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gateway.errors import UsageError
from gateway.process.alarms import Alarms
from gateway.settings.load import errors_at
from offramp.hub import notices
from offramp.hub.alerts import picture_of
from offramp.hub.database import HubDatabase
from offramp.hub.settings import NotifySettings

POLL_S = 0.5
STORM_MESSAGES = 5  # more than this within `storm_s` is a storm
MOST_IN_A_SUMMARY = 20_000
FIRST_RETRY_S, LONGEST_RETRY_S = 1, 300
TRIES_WITH_PICTURE = 2  # after these, the text goes alone if the service refuses it with the picture


class Destination:
    """One Apprise URL. It holds a secret, so only its name is ever shown."""

    def __init__(self, name: str, url: str, settings: NotifySettings) -> None:
        import apprise  # a hub with no [notify] is spared its time and memory

        self.name, self.settings = name, settings
        self._apprise = apprise.Apprise()
        if not self._apprise.add([url]):
            raise UsageError(f"notify.{name}: Apprise cannot use the URL; see https://appriseit.com for their forms")

    def send(self, title: str, body: str, jpeg: bytes | None = None) -> list[str] | None:
        """None if it was sent, or else what Apprise said, which may quote the URL. Slow."""
        from apprise import NotifyFormat
        from apprise.attachment.memory import AttachMemory

        picture = AttachMemory(jpeg, "alert.jpg", "image/jpeg") if jpeg else None
        # Saying that it is text makes Apprise escape it for services that take HTML.
        result = self._apprise.notify(body, title, body_format=NotifyFormat.TEXT, attach=picture)
        return None if result else [entry.message for entry in result.logs()]


def destinations_of(tables: Mapping[str, NotifySettings]) -> list[Destination]:
    """A table's second URL is named "NAME 2", and so on."""
    destinations = []
    for name, settings in tables.items():
        with errors_at(f"notify.{name}."):
            urls = settings.urls()
        destinations += [Destination(f"{name} {n}" if n > 1 else name, url, settings) for n, url in enumerate(urls, 1)]
    return destinations


class Notifier:
    """Sends one destination what is due, until its service takes it."""

    def __init__(self, destination: Destination, database: HubDatabase, alarms: Alarms) -> None:
        self._destination, self._database, self._alarms = destination, database, alarms
        self._thread = ThreadPoolExecutor(1, "notify")
        self._sent_s: deque[float] = deque(maxlen=STORM_MESSAGES)
        self._failures = 0

    async def run(self) -> None:
        name, settings = self._destination.name, self._destination.settings
        while True:
            room = STORM_MESSAGES - sum(time.monotonic() - at_s < settings.storm_s for at_s in self._sent_s)
            due = partial(notices.due, destination=name, cooldown_s=settings.cooldown_s, most=MOST_IN_A_SUMMARY)
            rows = await self._database.read(partial(due, now_s=time.time())) if room else []
            if not rows:
                await asyncio.sleep(POLL_S)
                continue
            is_storm = len(rows) > room
            rows = rows if is_storm else rows[:1]
            if await self._send(rows):
                self._failures = 0
                self._alarms.set(f"notify {name}", None)
                self._sent_s.extend([time.monotonic()] * (STORM_MESSAGES if is_storm else 1))
                await self._database.write(partial(notices.mark_sent, rows=rows, now_s=time.time()))
            else:
                advice = "they wait and are tried again. To see why, run: offramp hub notify -c hub.toml"
                self._alarms.set(f"notify {name}", f"the service does not take notifications; {advice}")
                await asyncio.sleep(min(FIRST_RETRY_S * 2 ** min(self._failures, 20), LONGEST_RETRY_S))
                self._failures += 1

    async def _send(self, rows: list[sqlite3.Row]) -> bool:
        latest, jpeg = max(row["alert"] or 0 for row in rows), None
        if self._destination.settings.pictures:
            jpeg = await self._database.read(lambda db: picture_of(db, latest))

        def send() -> bool:
            text = notices.text_of(rows)
            if self._destination.send(*text, jpeg) is None:
                return True
            return bool(jpeg) and self._failures >= TRIES_WITH_PICTURE and self._destination.send(*text) is None

        return await asyncio.get_running_loop().run_in_executor(self._thread, send)
