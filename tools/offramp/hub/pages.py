"""The hub's routes. Pages are rendered here from `templates/`, which escape every value."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from importlib.resources import files
from typing import Annotated, Any
from unicodedata import normalize

import jinja2
import msgspec
from aiohttp import web

from gateway.errors import BadSample
from gateway.inputs.fields import timestamp
from gateway.process.alarms import Alarms
from offramp.hub import alerts, samples
from offramp.hub.database import HubDatabase
from offramp.hub.fleet import Fleet, StoredPeer
from offramp.hub.settings import HubSettings

GATEWAYS_ON_A_PAGE = 50
ALERTS_ON_A_PAGE = 24
MOST_CHOICES = 2500  # offered in a filter; any other can be typed
MOST_KEYS = 9  # labels that have a button and a digit
SHOWN_REVIEWED = 6
SAMPLE_SIDE = 720
STOPPED_WORKER_SHOWN_S = 86400  # a worker that is started by hand has a new id each time
NUMBER = "{number:[0-9]{1,18}}"
FILES = {
    "dashboard.css": ("gateway.observe.web", "text/css"),
    "icon.svg": ("gateway.observe.web", "image/svg+xml"),
    "hub.css": ("offramp.hub", "text/css"),
    "hub.js": ("offramp.hub", "text/javascript"),
}


class Labelling(msgspec.Struct, frozen=True):
    """The body of the hub's one write. `null` takes a label back."""

    label: Annotated[str, msgspec.Meta(max_length=samples.LONGEST_LABEL, pattern=r"\S")] | None


class Pages:
    """The fleet, alerts and review pages, with their pictures."""

    def __init__(self, settings: HubSettings, fleet: Fleet, database: HubDatabase, alarms: Alarms) -> None:
        self._settings, self._fleet, self._database, self._alarms = settings, fleet, database, alarms
        self._files = {name: (files(package) / "static" / name).read_bytes() for name, (package, _) in FILES.items()}
        self._painter = ThreadPoolExecutor(1, "previews")
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("offramp.hub"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {"iso": timestamp, "span": _span, "commas": "{:,}".format, "share": "{:.0%}".format}

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.get(f"/{name}", self._file) for name in FILES),
            web.get("/", self._fleet_page),
            web.get("/alerts", self._alerts_page),
            web.get("/review", self._review_page),
            web.get(f"/picture/{NUMBER}", self._picture),
            web.get(f"/sample/{NUMBER}", self._sample),
            web.post(f"/sample/{NUMBER}", self._label),
        ]

    async def _file(self, request: web.Request) -> web.Response:
        name = request.path[1:]
        return web.Response(body=self._files[name], content_type=FILES[name][1], charset="utf-8")

    def _render(self, request: web.Request, page: str, **values: Any) -> web.Response:
        def link(**changes: str | int) -> str:
            """To this page, with some of its query changed."""
            return f"?{request.rel_url.update_query(changes).raw_query_string}"

        common = {"page": page, "query": request.query, "link": link, "now_s": time.time()}
        text = self._templates.get_template(f"{page}.html").render(values | common, alarms=self._alarms.active)
        response = web.Response(text=text, content_type="text/html")
        response.enable_compression()  # a phone fetches the page again every few seconds
        return response

    async def _fleet_page(self, request: web.Request) -> web.Response:
        now_s, words, skipped = time.time(), request.query.get("find", "").casefold().split(), _number(request, "skip")
        rows = sorted(((peer, peer.problems(now_s)) for peer in self._fleet), key=_worst_first)
        gateways = [row for row in rows if row[0].role == "gateway"]
        found = [row for row in gateways if not words or _has_words(*row, words)]
        workers = [
            (peer, problems)
            for peer, problems in rows
            if peer.role == "worker" and (peer.online or now_s - peer.heard_s < STOPPED_WORKER_SHOWN_S)
        ]
        return self._render(
            request,
            "fleet",
            total=len(gateways),
            silent=sum(not peer.online for peer, _ in gateways),
            alarmed=sum(peer.online and bool(problems) for peer, problems in gateways),
            found=len(found),
            gateways=found[skipped : skipped + GATEWAYS_ON_A_PAGE],
            skipped=skipped,
            step=GATEWAYS_ON_A_PAGE,
            workers=workers[:GATEWAYS_ON_A_PAGE],
            workers_online=sum(peer.online for peer, _ in workers),
        )

    async def _alerts_page(self, request: web.Request) -> web.Response:
        gateway, source, label = (request.query.get(name, "").strip() for name in ("gateway", "camera", "label"))
        period = _moment(request, "from"), _moment(request, "to")
        search = alerts.Search(gateway, source, label, *period, _number(request, "older") or None)

        def read(db: sqlite3.Connection) -> dict[str, Any]:
            found = alerts.find_alerts(db, search, ALERTS_ON_A_PAGE + 1)
            return {
                "alerts": found[:ALERTS_ON_A_PAGE],
                "has_older": len(found) > ALERTS_ON_A_PAGE,
                "choices": {
                    "gateway": alerts.choices(db, "gateway", MOST_CHOICES),
                    "camera": alerts.choices(db, "source", MOST_CHOICES),
                    "label": alerts.choices(db, "label", MOST_CHOICES),
                },
            }

        values = await self._database.read(read)
        return self._render(request, "alerts", filtered=search != alerts.Search(), **values)

    async def _review_page(self, request: web.Request) -> web.Response:
        gateway, skipped, chosen = (
            request.query.get("gateway", ""),
            _number(request, "skip"),
            _number(request, "sample"),
        )

        def read(db: sqlite3.Connection) -> dict[str, Any]:
            sample = samples.find_sample(db, chosen) or samples.next_to_review(db, gateway, skipped)
            labels = samples.model_of(db, sample["model"]).labels if sample else ()
            # With many labels, only the two answers get a key.
            answers = (sample["cloud_label"], sample["local_label"]) if sample else ()
            keyed = labels if len(labels) <= MOST_KEYS else [each for each in dict.fromkeys(answers) if each in labels]
            waiting, checked = samples.counts(db, gateway)
            reviewed = samples.last_reviewed(db, SHOWN_REVIEWED)
            values = {"sample": sample, "labels": labels[:MOST_CHOICES], "keyed": keyed, "reviewed": reviewed}
            return values | {"waiting": waiting, "checked": checked}

        values = await self._database.read(read)
        return self._render(request, "review", limits=self._settings.review, skipped=skipped, **values)

    async def _picture(self, request: web.Request) -> web.Response:
        number = int(request.match_info["number"])
        if not (jpeg := await self._database.read(lambda db: alerts.picture_of(db, number))):
            raise web.HTTPNotFound
        return web.Response(body=jpeg, content_type="image/jpeg")

    async def _sample(self, request: web.Request) -> web.Response:
        """Never the gateway's own bytes: a picture is drawn from them."""
        number = int(request.match_info["number"])
        if found := await self._database.read(lambda db: samples.input_and_data(db, number)):
            (spec, data), loop = found, asyncio.get_running_loop()
            with suppress(BadSample):
                if preview := await loop.run_in_executor(self._painter, spec.preview, data, SAMPLE_SIDE):
                    return web.Response(body=preview.content, content_type=preview.media_type)
        raise web.HTTPNotFound

    async def _label(self, request: web.Request) -> web.Response:
        try:
            label = msgspec.json.decode(await request.read(), type=Labelling).label
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise web.HTTPBadRequest(text=f"A label has 1 to {samples.LONGEST_LABEL} characters.\n") from None
        number, label = int(request.match_info["number"]), label and normalize("NFC", " ".join(label.split()))
        if label and not label.isprintable():
            raise web.HTTPBadRequest(text="A label cannot have control characters.\n")
        if not await self._database.write(lambda db: samples.set_label(db, number, label, time.time())):
            raise web.HTTPNotFound(text="This sample has been deleted, to keep to the limits in [review].\n")
        return web.Response(status=204)


def _worst_first(row: tuple[StoredPeer, dict[str, str]]) -> tuple[bool, int, str]:
    peer, problems = row
    return peer.online, -len(problems), peer.id


def _has_words(peer: StoredPeer, problems: dict[str, str], words: list[str]) -> bool:
    models = (pipeline.model for pipeline in peer.status.pipelines.values())
    text = " ".join((peer.id, *peer.status.fleet.groups, *models, *problems)).casefold()
    return all(word in text for word in words)


def _number(request: web.Request, name: str) -> int:
    text = request.query.get(name) or "0"
    if not (text.isdecimal() and len(text) < 19):
        raise web.HTTPBadRequest(text=f"`{name}` must be a whole number.\n")
    return int(text)


def _moment(request: web.Request, name: str) -> float | None:
    """A time as the browser's clock shows it. The page adds `zone`, in minutes east of UTC."""
    if not (text := request.query.get(name)):
        return None
    try:
        moment, zone = datetime.fromisoformat(text), timezone(timedelta(minutes=int(request.query.get("zone") or 0)))
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise web.HTTPBadRequest(text=f"`{name}` must be a time such as 2027-01-05T08:30.\n") from None


def _span(seconds: float) -> str:
    for unit, unit_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
