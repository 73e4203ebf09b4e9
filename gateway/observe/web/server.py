"""The HTTP server that the gateway, the worker and the hub share. Only the hub has routes that write."""

import logging
import os
import socket
from collections.abc import Callable, Iterable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder

from gateway.errors import UsageError
from gateway.observe.web.guard import guard
from gateway.process.logs import log
from gateway.settings.observe import HttpSettings

IDLE_CONNECTION_S = 75
STOP_WITHIN_S = 0.3


@web.middleware
async def _log_faults(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        log.exception("a page failed", path=request.path)
        raise


class Server:
    """Serves `/metrics`, `/healthz` and a daemon's own routes, behind the guard."""

    def __init__(
        self,
        settings: HttpSettings,
        metrics: Callable[[], Iterable[Metric]],
        disconnected: Callable[[], list[str]],
        routes: Iterable[web.RouteDef] = (),
    ) -> None:
        """Raises `UsageError`. `disconnected` names the connections that the daemon needs and lacks."""
        self._collect, self._disconnected = metrics, disconnected
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        app = web.Application(middlewares=[guard(settings.secret(), settings.hosts), _log_faults], client_max_size=4096)
        app.add_routes([web.get("/metrics", self._metrics), web.get("/healthz", self._health), *routes])
        logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # it logs a traceback for each garbled request
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=STOP_WITHIN_S, keepalive_timeout=IDLE_CONNECTION_S
        )
        host = settings.address[0]
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server(settings.address, family=family, dualstack_ipv6=host == "::")
        except (OSError, ValueError) as error:
            cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            raise UsageError(f"http.listen: cannot listen on {settings.listen}: {cause}") from None

    async def start(self) -> None:
        await self._runner.setup()
        site = web.SockSite(self._runner, self._socket)
        await site.start()
        log.info("serving", address=site.name)

    async def stop(self) -> None:
        await self._runner.cleanup()

    def collect(self) -> Iterable[Metric]:
        return self._collect()

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": content_type})

    async def _health(self, _: web.Request) -> web.Response:
        disconnected = self._disconnected()
        body = {"healthy": not disconnected, "disconnected": disconnected}
        return web.json_response(body, status=503 if disconnected else 200)
