"""The broker's password file, and the groups whose pushes each login may read."""

import hashlib
import re
import secrets
import signal
from base64 import b64decode, b64encode
from collections.abc import Sequence
from pathlib import Path

import psutil

from gateway.errors import OfframpError
from gateway.fleet.push import FleetTopics, group
from offramp.cloud.files import SECRET, write

# The user name of each part of the server. The access list gives these more than a gateway.
SERVER_LOGINS = {"worker": "worker", "hub": "offramp", "operator": "operator"}
ITERATIONS = 101  # Mosquitto's own; the passwords are random, so a slower hash would add nothing


class Logins:
    """User names with hashes of their passwords, as `mosquitto_passwd` writes them."""

    def __init__(self, cloud: Path) -> None:
        self._file, self._pid_file = cloud / "broker/passwords", cloud / "broker/pid"
        self._access_list = cloud / "broker/acl"
        lines = self._file.read_text("utf-8").splitlines() if self._file.exists() else []
        self._hashes = dict(line.partition(":")[::2] for line in lines if ":" in line)

    def __contains__(self, user: str) -> bool:
        return user in self._hashes

    def accepts(self, user: str, password: str) -> bool:
        parts = self._hashes.get(user, "").split("$")
        return len(parts) == 5 and _hashed(password, b64decode(parts[3])) == self._hashes[user]

    def add(self, user: str, password: str) -> None:
        self._hashes[user] = _hashed(password, secrets.token_bytes(12))
        self._save()

    def remove(self, user: str) -> None:
        self._hashes.pop(user, None)
        self._save()
        self.set_groups(user, ())

    def set_groups(self, user: str, groups: Sequence[str]) -> None:
        """Replaces this user's block in the access list, and keeps every other line."""
        prefix = f"topic read {FleetTopics('offramp').push(group(''))}"
        heading = f"\n# Written by `offramp cloud enrol`.\nuser {user}\n"
        block = heading + "".join(f"{prefix}{name}\n" for name in groups) if groups else ""
        before = self._access_list.read_text("utf-8")
        after, found = re.subn(f"{re.escape(heading)}(?:{re.escape(prefix)}.*\n)*", block, before)
        write(self._access_list, after if found else before + block, SECRET)

    def _save(self) -> None:
        write(self._file, "".join(f"{user}:{hashed}\n" for user, hashed in self._hashes.items()), SECRET)

    def tell_broker(self) -> bool:
        """Whether a broker is running. It reads the file again, and disconnects each client whose login has gone."""
        try:
            broker = psutil.Process(int(self._pid_file.read_text()))
            if broker.name() != "mosquitto":  # the file is left from a broker that was killed
                return False
            broker.send_signal(signal.SIGHUP)
        except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
            return False
        except psutil.AccessDenied:
            raise OfframpError("the running broker could not be told of the change; run this with sudo") from None
        return True


def _hashed(password: str, salt: bytes) -> str:
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, ITERATIONS)
    return f"$7${ITERATIONS}${b64encode(salt).decode()}${b64encode(digest).decode()}"
