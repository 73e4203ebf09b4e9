"""Clears what the broker holds for a gateway that is gone."""

from gateway.errors import OfframpError
from gateway.fleet.push import canary
from gateway.mqtt.topics import Topics
from gateway.settings.daemon import Brokers
from offramp.fleet.chunks import remove_unused
from offramp.fleet.roster import open_roster


async def forget_gateway(brokers: Brokers, target: str, id: str) -> None:
    async with open_roster(brokers, target, with_workers=True) as roster:
        peer, fleet = roster.gateways.pop(id, None), roster.topics
        if peer and peer.answered and peer.known.online:
            raise OfframpError(f"{id} is online; stop it first")
        if peer is None and not roster.channel.latest.get(fleet.push(target)):
            # A hub that was down when the gateway was forgotten still lists it.
            await roster.channel.retain_all([(Topics(brokers.root).status(id), b"")])
            raise OfframpError(
                f"no gateway {id} is known; `offramp fleet status` lists those that are. "
                "If a hub still listed it, it has now been told to drop it"
            )
        topics = [Topics(brokers.root).status(id), fleet.push(target), fleet.previous(target), fleet.push(canary(id))]
        await roster.channel.retain_all((topic, b"") for topic in topics)
        roster.index.gateways.pop(id, None)
        for topic in (*topics, target):
            roster.use(topic, {})
        await remove_unused(roster)
