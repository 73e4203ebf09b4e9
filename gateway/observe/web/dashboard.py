"""The dashboard's routes. The page in `static/` asks for `state` once a second."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from typing import TypeVar

import msgspec
from aiohttp import web

from gateway.errors import BadSample
from gateway.inputs.spec import PREVIEW_QUALITY, PREVIEW_SIDE, Preview
from gateway.model.classifier import Running
from gateway.observe.inventory import Inventory
from gateway.observe.status import GatewayStatus
from gateway.observe.web.activity import Activity
from gateway.observe.web.sources import ShownSample
from gateway.observe.web.state import pipeline_state

SHOWN_DEVICES = 50
CARD_SIDE, CARD_QUALITY = 480, 80
MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}

Painted = TypeVar("Painted")


class Dashboard:
    def __init__(
        self,
        status: Callable[[], GatewayStatus],
        pipelines: Mapping[str, Running],
        activity: Activity,
        inventory: Inventory,
    ) -> None:
        self._status, self._pipelines, self._activity, self._inventory = status, pipelines, activity, inventory
        self._files = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}
        self._painter = ThreadPoolExecutor(1, "pictures")

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.get(path, self._file) for path in ("/", *(f"/{name}" for name in self._files))),
            web.get("/state", self._state),
            web.get(r"/thumbnail/{number:[0-9]{1,20}}", self._thumbnail),
            web.get("/source/{pipeline}", self._source_picture),
            web.get("/event/{pipeline}/{id}", self._event_picture),
        ]

    async def _file(self, request: web.Request) -> web.Response:
        name = request.path.removeprefix("/") or "index.html"
        return web.Response(body=self._files[name], content_type=MEDIA_TYPES[name.rpartition(".")[2]], charset="utf-8")

    async def _state(self, _: web.Request) -> web.Response:
        now_s, activity, status = time.monotonic(), self._activity, self._status().as_json()
        state = {
            "status": status,
            "uptime_s": round(now_s - activity.began_s),
            "pipelines": {
                name: pipeline_state(each, activity.lately[name], status["alarms"], now_s)
                for name, each in self._pipelines.items()
            },
            "devices": self._inventory.latest(SHOWN_DEVICES),
        }
        return web.Response(body=msgspec.json.encode(state), content_type="application/json")

    async def _thumbnail(self, request: web.Request) -> web.Response:
        number = int(request.match_info["number"])
        everything = (shown for lately in self._activity.lately.values() for shown in lately.shown)
        return await self._picture_of(next((shown for shown in everything if shown.number == number), None))

    async def _source_picture(self, request: web.Request) -> web.Response:
        """Its latest, whatever the page has been told so far."""
        name, source = request.match_info["pipeline"], request.query.get("name", "")
        if name not in self._pipelines:
            raise web.HTTPNotFound
        if view := self._pipelines[name].classifier.reader.views().get(source):
            jpeg = await self._paint(lambda: view.picture(CARD_SIDE))
            return _picture(Preview(jpeg, "image/jpeg") if jpeg else None)
        latest = self._activity.lately[name].sources.latest.get(source)
        return await self._picture_of(latest.shown if latest else None, CARD_SIDE, CARD_QUALITY)

    async def _event_picture(self, request: web.Request) -> web.Response:
        lately = self._activity.lately.get(request.match_info["pipeline"])
        found = lately.events.get(request.match_info["id"]) if lately else None
        return _picture(Preview(found.picture, "image/jpeg") if found and found.picture else None)

    async def _picture_of(
        self, shown: ShownSample | None, side: int = PREVIEW_SIDE, quality: int = PREVIEW_QUALITY
    ) -> web.Response:
        if shown and (sample := shown.sample):
            shown.picture, shown.sample = self._paint(lambda: shown.spec.preview(sample.data, side, quality)), None
        return _picture(await asyncio.shield(shown.picture) if shown and shown.picture else None)

    def _paint(self, paint: Callable[[], Painted | None]) -> asyncio.Future[Painted | None]:
        def unless_broken() -> Painted | None:
            with suppress(BadSample):
                return paint()
            return None

        return asyncio.get_running_loop().run_in_executor(self._painter, unless_broken)


def _picture(preview: Preview | None) -> web.Response:
    if preview is None:
        raise web.HTTPNotFound
    return web.Response(body=preview.content, content_type=preview.media_type)
