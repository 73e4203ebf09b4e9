"""`offramp cloud enrol` and `revoke`: one gateway's login and folder."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path

from gateway.errors import OfframpError, UsageError
from gateway.mqtt.connection import Delivery
from gateway.mqtt.status import last_will
from gateway.mqtt.topics import Topics
from gateway.process.lifetime import until
from gateway.settings.broker import BrokerSettings
from gateway.settings.fleet import MOST_GROUPS
from gateway.settings.load import read_toml, validated
from gateway.settings.table import is_a_name
from offramp.channel import open_channel
from offramp.cloud.files import PUBLIC, SECRET, filled, locked, make_folder, new_secret, write, write_once
from offramp.cloud.logins import SERVER_LOGINS, Logins
from offramp.cloud.server import broker_of, url_of

SHARED_FILES = ("ca.crt", "fleet.key.pub")
STATUS_PATIENCE_S = 2


def enrol(cloud: Path, id: str, groups: Sequence[str], folder: Path) -> bool:
    """Writes each file that is missing. Returns whether a running broker has been told."""
    _check_id(id)
    _check_groups("--group", groups)
    broker, password_file = broker_of(cloud), folder / "secrets/uplink.password"
    with locked(cloud):
        _check_folder(cloud, id, folder)
        groups = _groups_in_force(folder / "gateway.toml", groups)
        logins = Logins(cloud)
        password = password_file.read_text("utf-8").strip() if password_file.exists() else ""
        if id in logins and not logins.accepts(id, password):
            raise UsageError(
                f"{id} is enrolled already, and {folder} does not have its password. "
                f"To replace its login, first run: offramp cloud revoke {cloud} {id}"
            )
        make_folder(folder)
        for name in SHARED_FILES:
            write_once(folder / name, (cloud / name).read_bytes(), PUBLIC)
        url, listed = url_of(broker.host, broker.port), json.dumps(list(groups), ensure_ascii=False)
        settings = filled("gateway.toml", id=id, url=url, groups=listed, secret=new_secret())
        write_once(folder / "gateway.toml", settings, PUBLIC)
        if id not in logins:  # never the password that the folder has: it may be the one that was stolen
            write(password_file, (password := new_secret()) + "\n", SECRET)
            logins.add(id, password)
        logins.set_groups(id, groups)
        return logins.tell_broker()


def revoke(cloud: Path, id: str) -> bool:
    """Returns whether a running broker has been told."""
    _check_id(id)
    broker_of(cloud)
    with locked(cloud):
        logins = Logins(cloud)
        enrolled = id in logins
        logins.remove(id)
        told = logins.tell_broker()  # in either case: an earlier try may have failed to tell it
    if not enrolled:
        raise UsageError(f"{id} has no login in {cloud}; it is revoked already, or its id is spelt otherwise")
    if told:
        try:
            asyncio.run(_mark_offline(cloud, id))
        except OfframpError as error:
            raise OfframpError(
                f"{id} is revoked, but may still be listed as online ({error}). "
                f"To drop it, run: offramp fleet forget {id} -c operator.toml"
            ) from None
    return told


async def _mark_offline(cloud: Path, id: str) -> None:
    """Mosquitto sends no last will for a client whose login has gone, so its status would say "online" for ever."""
    login = {"username": "operator", "password_file": "secrets/operator.password", "ca_file": "ca.crt"}
    broker = broker_of(cloud)
    operator = validated(BrokerSettings, {"url": url_of(broker.host, broker.port), **login}, cloud)
    topic, statuses = Topics().status(id), list[Delivery]()
    async with open_channel(operator, [topic], statuses.append) as channel:
        if await until(lambda: bool(statuses), STATUS_PATIENCE_S):  # a gateway that never started has none
            await channel.publish(topic, last_will(id))


def _check_id(id: str) -> None:
    _check_name("ID", id)
    if id in (*SERVER_LOGINS, *SERVER_LOGINS.values()):
        raise UsageError(f'ID: "{id}" is one of the server\'s own logins; choose another')


def _check_groups(argument: str, groups: Sequence[str]) -> None:
    for group in groups:
        _check_name(argument, group)
    if len(groups) > MOST_GROUPS:
        raise UsageError(f"{argument}: a gateway can be in at most {MOST_GROUPS} groups")


def _check_name(argument: str, name: str) -> None:
    try:
        is_a_name(name)
    except ValueError as error:
        raise UsageError(f"{argument} {error}") from None


def _check_folder(cloud: Path, id: str, folder: Path) -> None:
    """Refuses a folder that is another gateway's, or another fleet's."""
    config, authority = folder / "gateway.toml", folder / "ca.crt"
    if folder.exists() and folder.samefile(cloud):
        raise UsageError("-o: the server's folder must never be copied to a gateway; give a new folder")
    if authority.exists() and authority.read_bytes() != (cloud / "ca.crt").read_bytes():
        raise UsageError(f"{authority} is from another server; give another folder")
    if config.exists() and (read_toml(config).get("id") != id or not authority.exists()):
        raise UsageError(f"{config} was not written for {id} by this server; give another folder")


def _groups_in_force(config: Path, given: Sequence[str]) -> Sequence[str]:
    """A gateway's file is never changed, so where there is one, its groups count."""
    if not config.exists():
        return given
    written = read_toml(config).get("fleet", {}).get("groups", [])
    groups = [str(name) for name in (written if isinstance(written, list) else [written])]
    _check_groups(f"{config}: fleet.groups", groups)
    if set(given) - set(groups):
        raise UsageError(f"{config} exists and is kept; to change its groups, edit `groups` in it and run this again")
    return groups
