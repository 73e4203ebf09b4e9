"""A line for each result, error, event, alert and change of status."""

import asyncio
from typing import Any

import aiomqtt
import click
import msgspec

from gateway.errors import OfframpError
from gateway.mqtt.dots import restore_dots
from gateway.mqtt.messages import UNKNOWN
from gateway.mqtt.topics import Topics
from gateway.settings.broker import BrokerSettings
from gateway.settings.daemon import Brokers
from offramp.broker import connect, subscribe

ON_THE_UPLINK = ("forward/+", "alert/+")


class Watcher:
    """Prints what gateways publish."""

    def __init__(self, brokers: Brokers, gateway: str, as_json: bool) -> None:
        self._brokers, self._gateway, self._as_json = brokers, gateway, as_json
        self._topics = Topics(brokers.root)
        self._shown_status: dict[str, str] = {}

    async def run(self) -> None:
        listeners = [self._listen(self._brokers.broker, "result/+", "error/+", "status", "event/+", *ON_THE_UPLINK)]
        if self._brokers.has_two_brokers:
            listeners.append(self._listen_to_the_uplink())
        await asyncio.gather(*listeners)

    async def _listen_to_the_uplink(self) -> None:
        """The site's own results are still worth showing while the uplink is down."""
        try:
            await self._listen(self._brokers.uplink, *ON_THE_UPLINK)
        except OfframpError as error:
            click.echo(f"forwarded results and alerts are not shown: {error}", err=True)

    async def _listen(self, broker: BrokerSettings, *channels: str) -> None:
        async with connect(broker) as client:
            refusals = []
            for channel in channels:  # a login may have the right to only some of them
                try:
                    await subscribe(client, f"{self._topics.gateway(self._gateway)}/{channel}")
                except OfframpError as error:
                    refusals.append(str(error))
            if len(refusals) == len(channels):
                raise OfframpError(refusals[0])
            for refusal in refusals:
                click.echo(refusal, err=True)
            try:
                async for message in client.messages:
                    self._show(message)
            except aiomqtt.MqttError:
                raise OfframpError(f"{broker.address}: the connection was lost; start `offramp watch` again") from None

    def _show(self, message: aiomqtt.Message) -> None:
        topic = restore_dots(message.topic.value)
        id, channel, *pipeline = topic.removeprefix(self._topics.gateway("")).split("/")
        try:
            body = msgspec.json.decode(message.payload, type=dict[str, Any])
            line = f"{'/'.join([id, *pipeline])}  {DESCRIBE[channel](body)}"
        except (msgspec.DecodeError, RecursionError, KeyError, TypeError, ValueError, AttributeError):
            return  # a cleared status, or another program's message
        if body.get("new_device") and body.get("phase") == "end" and not self._as_json:
            return  # it comes with its start, and does not mean that the device has gone
        if channel == "status":
            if self._shown_status.get(id) == line:
                return
            self._shown_status[id] = line
        click.echo(msgspec.json.encode({"topic": topic, channel: body}).decode() if self._as_json else printable(line))


def printable(text: str) -> str:
    """A label or a topic must not steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _result(result: dict[str, Any]) -> str:
    where = "cloud" if result["decided_by"] == "cloud" else f"exit {result['exit']}"
    notes = [where, "" if result["final"] else "asking the cloud", result.get("reason"), result.get("late") and "late"]
    source = result.get("device") or result["topic"]
    answer = f"{result['label']} {result['confidence']:.0%}"
    return f"{result['time']}  {source}  {result['id']}  {answer} ({', '.join(filter(None, notes))})"


def _forwarded(result: dict[str, Any]) -> str:
    return f"forwarded  {_result(result)}{', with its sample' if 'sample' in result else ''}"


def _alert(event: dict[str, Any]) -> str:
    return _event(event).replace("event", "alert", 1)


def _event(event: dict[str, Any]) -> str:
    label = event["label"]
    when, what = (event["end"], f"{label} ends") if event["phase"] == "end" else (event["start"], f"{label} starts")
    if event.get("new_device"):
        what = "new device, of unknown type" if label == UNKNOWN else f"new device, of type {label}"
    return f"event  {when}  {event['source']}  {event['id']}  {what}"


def _error(error: dict[str, Any]) -> str:
    return f"error  {error['topic']}  {error['id']}  {error['error']}"


def _status(status: dict[str, Any]) -> str:
    alarms = [f"{name}: {problem}" for name, problem in status.get("alarms", {}).items()]
    return "; ".join(["online", *alarms]) if status["online"] else "offline"


DESCRIBE = {
    "result": _result,
    "error": _error,
    "status": _status,
    "forward": _forwarded,
    "event": _event,
    "alert": _alert,
}
