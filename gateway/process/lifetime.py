"""A daemon runs until it is told to stop, and exits on any failure that nothing handled."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeVar

from gateway.errors import OfframpError, UsageError
from gateway.process.logs import configure_logs, log
from gateway.process.memory import return_freed_memory, share_freed_memory
from gateway.process.service import notify, watchdog
from gateway.settings.daemon import DaemonSettings
from gateway.settings.load import errors_at, load_settings
from gateway.settings.runtime import TENSORRT

Settings = TypeVar("Settings", bound=DaemonSettings)

STOP_WITHIN_S = 4.5
TENSORRT_START_S = 3600  # a first build can take ten minutes for each rung

_tasks: set[asyncio.Task[None]] = set()  # the loop itself keeps only weak references
failure = threading.Event()  # set when the daemon is stopped by a failure, and not because it was told to stop


class Daemon(Protocol):
    async def start(self) -> None: ...

    async def stop(self) -> None: ...


def spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Start a background task whose failure ends the process."""
    task = asyncio.ensure_future(work)
    _tasks.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[None]) -> None:
    _tasks.discard(task)
    if not task.cancelled():
        task.result()  # raises into the loop's exception handler


class Chore:
    """Background work that runs, after `delay_s`, when it is requested. A request during a run brings one more."""

    def __init__(self, work: Callable[[], Awaitable[object]], delay_s: float = 0) -> None:
        self._work, self.delay_s = work, delay_s
        self.requested = self.running = False

    def request(self) -> None:
        self.requested = True
        if not self.running:
            self.running = True
            spawn(self._run())

    async def _run(self) -> None:
        while self.requested:
            if self.delay_s:
                await asyncio.sleep(self.delay_s)
            self.requested = False
            await self._work()
        self.running = False


async def wait(awaited: asyncio.Future[Any], timeout_s: float) -> bool:
    """Whether it finished in time. Unlike `asyncio.wait_for`, a timeout leaves it running."""
    if not awaited.done():
        await asyncio.wait([awaited], timeout=timeout_s)
    return awaited.done()


async def until(condition: Callable[[], object], timeout_s: float) -> bool:
    """Poll for a condition; for starting and stopping, where a few milliseconds do not matter."""
    deadline = asyncio.get_running_loop().time() + timeout_s
    while not condition() and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return bool(condition())


def serve(config: Path, kind: type[Settings], make: Callable[[Settings], Daemon]) -> NoReturn:
    """Run a daemon until SIGTERM or SIGINT. A failure to start reaches the caller."""
    settings = load_settings(config, kind)
    configure_logs(settings.log.level, settings.log.style)
    if TENSORRT in settings.runtime.providers:
        notify(f"EXTEND_TIMEOUT_USEC={TENSORRT_START_S * 10**6}")
    with errors_at(f"{config}: ", UsageError):
        status = asyncio.new_event_loop().run_until_complete(_serve(lambda: make(settings)))
    os._exit(status)  # a thread may be stuck in a DNS lookup or a model, and all that matters is on disk


async def _serve(make: Callable[[], Daemon]) -> int:
    loop = asyncio.get_running_loop()
    exit_status: asyncio.Future[int] = loop.create_future()

    def end(status: int) -> None:
        if not exit_status.done():
            exit_status.set_result(status)

    def fail(error: BaseException | None) -> None:
        failure.set()
        end(1)
        if isinstance(error, OfframpError):
            log.critical("exiting", problem=str(error))
        else:
            log.critical("exiting after an unexpected failure", exc_info=error)

    loop.set_exception_handler(lambda _, context: fail(context.get("exception") or RuntimeError(context["message"])))
    threading.excepthook = lambda thread: loop.call_soon_threadsafe(fail, thread.exc_value)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)  # loading a model can hold Python up for minutes, with nothing to drain
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until a daemon that can reload takes it
    share_freed_memory()
    gc.freeze()  # so that collections do not walk all the modules again; the models come after, and can be freed
    daemon = make()
    return_freed_memory()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, end, 0)
    await daemon.start()
    notify("READY=1")
    spawn(watchdog())
    log.info("ready")
    status = await exit_status
    notify("STOPPING=1")
    await wait(spawn(daemon.stop()), STOP_WITHIN_S)
    log.info("stopped")
    return status
