"""The gateway's dashboard, passed on with controls for the battery and the link. A gateway itself has none."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import Annotated

import aiohttp
import aiomqtt
import msgspec
from aiohttp import web

from gateway.observe.web.guard import guard
from offramp.demo.link import SwitchedLink

BATTERY_TOPIC = "ups/battery"
USUAL_PORT = 8787
WATCHED_FOR_S = 5  # time for a tab to reload
NEWS_EVERY_S = 0.2
ADDED = b'<link rel="stylesheet" href="controls.css"><script type="module" src="controls.js"></script></head>'

Baselines = dict[str, tuple[float, float]]  # for each way of classifying: its accuracy, and the share offloaded


class Controls(msgspec.Struct, forbid_unknown_fields=True):
    battery: Annotated[int, msgspec.Meta(ge=0, le=100)] = 100
    link: bool = True


class DemoDashboard:
    url: str

    def __init__(
        self, gateway_port: int, link: SwitchedLink, client: aiomqtt.Client, scores: Callable[[], Baselines]
    ) -> None:
        self._gateway_port, self._link, self._client, self._scores = gateway_port, link, client, scores
        self._controls = Controls()
        self._seen_s, self._ended = float("-inf"), False

    @property
    def watched(self) -> bool:
        """Whether a tab has the page open, even a hidden one."""
        return time.monotonic() - self._seen_s < WATCHED_FOR_S

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["DemoDashboard"]:
        app = web.Application(middlewares=[guard()], client_max_size=1024)
        app.router.add_get("/demo", self._follow)
        app.router.add_put("/demo", self._change)  # which a browser never sends for a page from elsewhere
        app.router.add_get("/controls.{kind:js|css}", self._file)
        app.router.add_get("/{path:.*}", self._pass_on)
        try:
            listener = socket.create_server(("127.0.0.1", USUAL_PORT))
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        async with aiohttp.ClientSession(f"http://127.0.0.1:{self._gateway_port}") as self._gateway:
            try:
                site = web.SockSite(runner, listener)
                await site.start()
                await self._apply()
                self.url = site.name
                yield self
            finally:
                self._ended = True
                await runner.cleanup()

    async def _apply(self) -> None:
        self._link.switch(self._controls.link)
        await self._client.publish(BATTERY_TOPIC, str(self._controls.battery), qos=1, retain=True)

    async def _follow(self, request: web.Request) -> web.StreamResponse:
        """Server-sent events, so that every tab has the same controls. A browser keeps these up in a hidden tab."""
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        with suppress(ConnectionError):
            while True:
                news = {"controls": self._controls, "scores": self._scores(), "ended": self._ended}
                await stream.write(b"data: %s\n\n" % msgspec.json.encode(news))
                if news["ended"]:
                    break
                self._seen_s = time.monotonic()
                await asyncio.sleep(NEWS_EVERY_S)
        return stream

    async def _change(self, request: web.Request) -> web.Response:
        """Only the controls that it names change."""
        try:
            changes = msgspec.json.decode(await request.read(), type=dict[str, object])
            self._controls = msgspec.convert(msgspec.to_builtins(self._controls) | changes, Controls)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        await self._apply()
        return web.json_response(msgspec.to_builtins(self._controls))

    async def _file(self, request: web.Request) -> web.Response:
        kind = request.match_info["kind"]
        body = files(__package__).joinpath(f"controls.{kind}").read_bytes()
        return web.Response(body=body, content_type="text/css" if kind == "css" else "text/javascript")

    async def _pass_on(self, request: web.Request) -> web.Response:
        try:
            async with self._gateway.get("/" + request.rel_url.raw_path_qs.lstrip("/")) as answer:
                body = await answer.read()
        except aiohttp.ClientError:
            raise web.HTTPBadGateway(text="The demo's gateway does not answer.\n") from None
        body = body.replace(b"</head>", ADDED) if request.path == "/" else body
        return web.Response(status=answer.status, body=body, headers={"Content-Type": answer.headers["Content-Type"]})
