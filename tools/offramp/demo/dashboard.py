"""The gateway's dashboard, passed on with controls for the battery and the link. A gateway itself has none."""

import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Annotated

import aiohttp
import aiomqtt
import msgspec
from aiohttp import web

from gateway.observe.web.guard import guard
from offramp.demo.link import Link

BATTERY_TOPIC = "ups/battery"
USUAL_PORT = 8787
WATCHED_FOR_S = 20  # a visitor may look at the terminal for a while
ADDED = b'<link rel="stylesheet" href="controls.css"><script type="module" src="controls.js"></script></head>'


class Controls(msgspec.Struct, forbid_unknown_fields=True):
    battery: Annotated[int, msgspec.Meta(ge=0, le=100)] = 100
    link: bool = True


class Dashboard:
    url: str

    def __init__(self, gateway_port: int, link: Link, client: aiomqtt.Client) -> None:
        self._gateway_port, self._link, self._client = gateway_port, link, client
        self._controls = Controls()
        self._seen_s = float("-inf")

    @property
    def watched(self) -> bool:
        return time.monotonic() - self._seen_s < WATCHED_FOR_S

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["Dashboard"]:
        app = web.Application(middlewares=[guard()], client_max_size=1024)
        app.router.add_get("/demo", self._show)
        app.router.add_put("/demo", self._change)  # which a browser never sends for a page from elsewhere
        app.router.add_get("/controls.{kind:js|css}", self._file)
        app.router.add_get("/{path:.*}", self._pass_on)
        try:
            listener = socket.create_server(("127.0.0.1", USUAL_PORT))
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.3)
        await runner.setup()
        async with aiohttp.ClientSession(f"http://127.0.0.1:{self._gateway_port}") as self._gateway:
            try:
                site = web.SockSite(runner, listener)
                await site.start()
                await self._apply()
                self.url = site.name
                yield self
            finally:
                await runner.cleanup()

    async def _apply(self) -> None:
        self._link.switch(self._controls.link)
        await self._client.publish(BATTERY_TOPIC, str(self._controls.battery), qos=1, retain=True)

    async def _show(self, _: web.Request) -> web.Response:
        return web.json_response(msgspec.to_builtins(self._controls))

    async def _change(self, request: web.Request) -> web.Response:
        try:
            self._controls = msgspec.json.decode(await request.read(), type=Controls)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        await self._apply()
        return await self._show(request)

    async def _file(self, request: web.Request) -> web.Response:
        kind = request.match_info["kind"]
        body = files(__package__).joinpath(f"controls.{kind}").read_bytes()
        return web.Response(body=body, content_type="text/css" if kind == "css" else "text/javascript")

    async def _pass_on(self, request: web.Request) -> web.Response:
        if request.path == "/state":
            self._seen_s = time.monotonic()
        try:
            async with self._gateway.get("/" + request.rel_url.raw_path.lstrip("/")) as answer:
                body = await answer.read()
        except aiohttp.ClientError:
            raise web.HTTPBadGateway(text="The demo's gateway does not answer.\n") from None
        body = body.replace(b"</head>", ADDED) if request.path == "/" else body
        return web.Response(status=answer.status, body=body, headers={"Content-Type": answer.headers["Content-Type"]})
