"""A line for each result, error and change of status."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from gateway.mqtt.topics import Topics
from gateway.settings.daemon import Brokers
from offramp.broker import connect, subscribe


async def lines(brokers: Brokers, gateway: str, as_json: bool) -> AsyncIterator[str]:
    topics = Topics(brokers.root)
    shown_status: dict[str, str] = {}
    async with connect(brokers.broker) as client:
        await subscribe(client, topics.result(gateway, "+"), topics.error(gateway, "+"), topics.status(gateway))
        async for message in client.messages:
            topic = message.topic.value
            id, channel, *pipeline = topic.removeprefix(topics.gateway("")).split("/")
            try:
                body = msgspec.json.decode(message.payload, type=dict[str, Any])
                line = f"{'/'.join([id, *pipeline])}  {DESCRIBE[channel](body)}"
            except (msgspec.DecodeError, RecursionError, KeyError, TypeError, ValueError, AttributeError):
                continue  # a cleared status, or a stranger's message
            if channel == "status":
                if shown_status.get(id) == line:
                    continue
                shown_status[id] = line
            yield msgspec.json.encode({"topic": topic, channel: body}).decode() if as_json else printable(line)


def printable(text: str) -> str:
    """A label or a topic must not steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _result(result: dict[str, Any]) -> str:
    where = "cloud" if result["decided_by"] == "cloud" else f"exit {result['exit']}"
    notes = [where, "" if result["final"] else "asking the cloud", result.get("reason"), result.get("late") and "late"]
    source = result.get("device") or result["topic"]
    answer = f"{result['label']} {result['confidence']:.0%}"
    return f"{result['time']}  {source}  {result['id']}  {answer} ({', '.join(filter(None, notes))})"


def _error(error: dict[str, Any]) -> str:
    return f"error  {error['topic']}  {error['id']}  {error['error']}"


def _status(status: dict[str, Any]) -> str:
    alarms = [f"{name}: {problem}" for name, problem in status.get("alarms", {}).items()]
    return "; ".join(["online", *alarms]) if status["online"] else "offline"


DESCRIBE = {"result": _result, "error": _error, "status": _status}
