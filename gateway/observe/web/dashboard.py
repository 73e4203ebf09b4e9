"""The dashboard's routes. The page in `static/` asks for `state` once a second."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

import msgspec
from aiohttp import web

from gateway.errors import BadSample
from gateway.inputs.sample import Sample
from gateway.observe.inventory import Inventory
from gateway.observe.status import GatewayStatus
from gateway.observe.watched import Watched, ladder_names
from gateway.observe.web.activity import Activity, Lately, Shown

SHOWN_DEVICES = 50
FILES = {
    "/": ("index.html", "text/html"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/dashboard.css": ("dashboard.css", "text/css"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


class Dashboard:
    def __init__(
        self,
        status: Callable[[], GatewayStatus],
        pipelines: Mapping[str, Watched],
        activity: Activity,
        inventory: Inventory,
    ) -> None:
        self._status, self._pipelines, self._activity, self._inventory = status, pipelines, activity, inventory
        self._files = {name: (files(__package__) / "static" / name).read_bytes() for name, _ in FILES.values()}
        self._painter = ThreadPoolExecutor(1, "thumbnails")

    def routes(self) -> list[web.RouteDef]:
        pages = [web.get(path, self._file) for path in FILES]
        return [*pages, web.get("/state", self._state), web.get(r"/thumbnail/{number:[0-9]{1,20}}", self._thumbnail)]

    async def _file(self, request: web.Request) -> web.Response:
        name, content_type = FILES[request.path]
        return web.Response(body=self._files[name], content_type=content_type, charset="utf-8")

    async def _state(self, _: web.Request) -> web.Response:
        now_s, activity = time.monotonic(), self._activity
        state = {
            "status": self._status().as_json(),
            "uptime_s": round(now_s - activity.began_s),
            "pipelines": {name: _view(each, activity.lately[name], now_s) for name, each in self._pipelines.items()},
            "errors": [
                {"age_s": round(now_s - at_s), "pipeline": pipeline, **msgspec.structs.asdict(error)}
                for at_s, pipeline, error in reversed(activity.errors)
            ],
            "devices": self._inventory.latest(SHOWN_DEVICES),
        }
        return web.Response(body=msgspec.json.encode(state), content_type="application/json")

    async def _thumbnail(self, request: web.Request) -> web.Response:
        number = int(request.match_info["number"])
        everything = (shown for lately in self._activity.lately.values() for shown in lately.shown)
        shown = next((shown for shown in everything if shown.number == number), None)
        if shown and shown.sample:
            loop = asyncio.get_running_loop()
            shown.thumbnail, shown.sample = loop.run_in_executor(self._painter, _paint, shown, shown.sample), None
        if not (shown and shown.thumbnail and (picture := await asyncio.shield(shown.thumbnail))):
            raise web.HTTPNotFound
        return web.Response(body=picture[0], content_type=picture[1])


def _paint(shown: Shown, sample: Sample) -> tuple[bytes, str] | None:
    try:
        return shown.spec.preview(sample.data)
    except BadSample:
        return None


def _view(pipeline: Watched, lately: Lately, now_s: float) -> dict[str, Any]:
    classifier = pipeline.classifier
    steps = list(lately.steps) if lately.model == classifier.runner.model else []
    manifest = classifier.runner.manifest
    local = len(manifest.rungs)
    names = ladder_names(manifest)[: None if classifier.route else local]
    left = Counter(step.rung for step in steps if not step.kept_local)
    return {
        "kind": manifest.input.kind,
        "cloud_model": classifier.route and classifier.route.model,
        "audit": classifier.settings.audit,
        "window": len(steps),
        "ladder": [{"name": name, "cloud": at >= local, "samples": left[at]} for at, name in enumerate(names)],
        "waiting": left[None],
        "kept_local": sum(step.kept_local for step in steps),
        "local_ms": _percentiles([step.local_s for step in steps]),
        "cloud_ms": _percentiles([step.cloud_s for step in steps if step.cloud_s is not None]),
        "seconds": list(lately.seconds),
        "recent": [
            {
                "number": shown.number,
                "age_s": round(now_s - shown.at_s),
                "picture": bool(shown.sample or shown.thumbnail),
                "local": shown.local,
                "closing": shown.closing,
                "audit_label": shown.audit_label,
            }
            for shown in reversed(lately.shown)
        ],
    }


def _percentiles(latencies_s: list[float]) -> dict[str, float] | None:
    if not latencies_s:
        return None
    latencies_s.sort()
    return {f"p{at}": round(1000 * latencies_s[len(latencies_s) * at // 100], 2) for at in (50, 95)}
