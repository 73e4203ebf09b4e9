"""Tries what a config file names, without disturbing a daemon that runs on it."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cloud_worker.models import load_models
from gateway.errors import OfframpError, UsageError
from gateway.fleet.keys import trusted_keys
from gateway.model.classifier import load_classifier
from gateway.model.route import Route
from gateway.mqtt.connection import Delivery
from gateway.mqtt.requests import Reply, new_token, pack_request, unpack_reply
from gateway.mqtt.topics import Topics
from gateway.process.logs import configure_logs
from gateway.settings.broker import BrokerSettings
from gateway.settings.camera import CameraSettings
from gateway.settings.daemon import GatewaySettings, WorkerSettings
from gateway.settings.load import errors_at, load_settings, read_toml
from offramp.channel import open_channel
from offramp.hub.notifier import destinations_of
from offramp.hub.settings import HubSettings
from offramp.losses import losses, shortcomings

WORKER_PATIENCE_S = 5


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "failed"]
    subject: str
    text: str


async def findings(config: Path) -> AsyncIterator[Finding]:
    """Raises `UsageError` where the daemon would refuse to start."""
    configure_logs("error", "text")
    tables = read_toml(config)
    role, kind = _role_of(config, tables)
    settings: GatewaySettings | WorkerSettings | HubSettings = load_settings(config, kind)
    yield Finding("ok", "settings", f"{config} is a {role}'s file")
    with errors_at(f"{config}: ", UsageError):
        if settings.http:
            settings.http.secret()
        if isinstance(settings, HubSettings):
            checks = _hub(settings)
        else:
            checks = _worker(settings) if isinstance(settings, WorkerSettings) else _gateway(settings)
        async for finding in checks:
            yield finding


def _role_of(config: Path, tables: dict[str, Any]) -> tuple[str, type[GatewaySettings | WorkerSettings | HubSettings]]:
    if "bundles" in tables or ("bundle" in tables and "pipelines" not in tables):
        return "worker", WorkerSettings
    if "id" not in tables and (config.stem == "hub" or tables.keys() & {"notify", "review", "alerts"}):
        return "hub", HubSettings
    return "gateway", GatewaySettings


async def _hub(settings: HubSettings) -> AsyncIterator[Finding]:
    for destination in destinations_of(settings.notify):
        yield Finding("ok", f"notify {destination.name}", "Apprise knows its URL; `offramp hub notify` sends a test")
    yield await _reach("broker", settings.broker, ())


async def _worker(settings: WorkerSettings) -> AsyncIterator[Finding]:
    for model in load_models(settings).values():
        yield Finding("ok", "bundle", f"{model.runner.model} runs on {settings.runtime.providers[0]}")
    yield (broker := await _reach("broker", settings.broker, ()))
    if broker.level == "ok":
        for text in await shortcomings(settings.broker, shared=settings.shared is not False):
            yield Finding("warning", "broker", text)


async def _gateway(settings: GatewaySettings) -> AsyncIterator[Finding]:
    classifiers = {name: load_classifier(name, each, settings.runtime) for name, each in settings.pipelines.items()}
    for name, classifier in classifiers.items():
        cloud = f"asks {classifier.route.model} when unsure" if classifier.route else "never offloads"
        cloud += f', look = "{classifier.look}"' * classifier.settings.looks
        yield Finding("ok", f"pipeline {name}", f"{classifier.runner.model}, plan {classifier.rule.name}, {cloud}")
    if not classifiers:
        yield Finding("warning", "pipelines", "there are none, so nothing is classified")
    watched = {name for each in settings.pipelines.values() for name in each.camera_tables}
    with ThreadPoolExecutor(len(settings.cameras) + 1) as pool:
        loop = asyncio.get_running_loop()
        for finding in [loop.run_in_executor(pool, _watch, *each) for each in settings.cameras.items()]:
            yield await finding
    for name in sorted(settings.cameras.keys() - watched):
        yield Finding("warning", f"camera {name}", "no pipeline names it in `cameras`, so it is not watched")
    yield _writable("state_dir", settings.state_dir)
    if settings.trial and settings.trial.folder:
        yield _writable("trial.folder", settings.trial.folder)
    if keys := trusted_keys(settings.fleet.public_key):
        yield Finding("ok", "fleet", f"pushes are taken from {len(keys)} {'keys' if keys[1:] else 'key'}")
    if settings.uses_broker:
        filters = [text for each in settings.pipelines.values() for text in each.topics]
        yield (broker := await _reach("broker", settings.broker, filters))
        if broker.level == "ok":
            for text in await losses(settings.broker, Topics(settings.root).gateway(settings.id)):
                yield Finding("warning", "broker", text)
    uplink = await _reach("uplink", settings.uplink, [Topics(settings.root).reply(settings.id)])
    if settings.has_two_brokers or uplink.level == "failed":
        yield uplink
    if uplink.level == "ok":
        for text in await shortcomings(settings.uplink) if settings.has_two_brokers else ():
            yield Finding("warning", "uplink", text)
        for route in {each.route.key: each.route for each in classifiers.values() if each.route}.values():
            yield await _ask_a_worker(settings, route)


def _watch(name: str, camera: CameraSettings) -> Finding:
    from gateway.cameras.camera import described
    from gateway.cameras.survey import survey

    try:
        codec, (width, height), fps = survey(camera)
    except OfframpError as error:
        return Finding("failed", f"camera {name}", described(camera, error))
    return Finding(
        "ok", f"camera {name}", f"{camera.address} gives {codec}, {width}x{height}, {fps:.0f} frames a second"
    )


def _writable(key: str, folder: Path) -> Finding:
    """It makes no folder, which would belong to the wrong user if the gateway runs as another."""
    try:
        existing = next(path for path in (folder, *folder.parents) if path.is_symlink() or path.exists())
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        return Finding("failed", key, f"cannot write to {folder}: {error.strerror}; name a folder that this user can")
    return Finding("ok", key, f"{folder} can be written")


async def _reach(table: str, broker: BrokerSettings, filters: Sequence[str]) -> Finding:
    try:
        async with open_channel(broker, filters):
            return Finding("ok", table, f"{broker.address} takes the connection")
    except UsageError:
        raise
    except OfframpError as error:
        return Finding("failed", table, str(error))


async def _ask_a_worker(settings: GatewaySettings, route: Route) -> Finding:
    topics, token, subject = Topics(settings.root), new_token(), f"cloud model {route.model}"
    request = topics.request(route.model, settings.id)
    answer: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    def listen(delivery: Delivery) -> None:
        if (reply := unpack_reply(delivery.payload)) and reply.token == token and not answer.done():
            answer.set_result(reply)

    try:
        async with open_channel(settings.uplink, [topics.reply(settings.id)], listen) as channel:
            await channel.publish(request, pack_request(token), retain=False)
            reply = await asyncio.wait_for(answer, WORKER_PATIENCE_S)
    except asyncio.TimeoutError:
        return Finding("failed", subject, f"no worker answers on {request}; start one with `offramp worker`")
    except OfframpError as error:
        return Finding("failed", subject, str(error))
    if problem := route.mismatch(reply):
        return Finding("warning" if reply.labels_hash == route.labels_hash else "failed", subject, problem)
    return Finding("ok", subject, f"a worker answers with {route.model}@{reply.model_hash[:8]}")
