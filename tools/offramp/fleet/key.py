"""The operator's private key, and the last version that it signed."""

import os
from contextlib import suppress
from pathlib import Path

from nacl.signing import SigningKey

from gateway.errors import UsageError
from gateway.fleet.keys import as_pem, read_keys, verifier
from gateway.fleet.push import Push, verified_push
from gateway.settings.load import errors_at


def generate(path: Path) -> Path:
    """Returns the public key's path. It never overwrites a key, which could lock the operator out of a fleet."""
    public_path = path.with_name(f"{path.name}.pub")
    for each in (path, public_path):
        if each.exists():
            raise UsageError(f"{each} exists already; move it away, or choose another name")
    key = SigningKey.generate()
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(as_pem(bytes(key), "PRIVATE KEY"))
    public_path.write_bytes(as_pem(bytes(key.verify_key), "PUBLIC KEY"))
    return public_path


class FleetKey:
    def __init__(self, path: Path) -> None:
        with errors_at("--key: "):
            self._key = SigningKey(read_keys(path, "PRIVATE KEY")[0])
        self._verifier = verifier(bytes(self._key.verify_key))
        self._counter = path.with_name(f"{path.name}.version")

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message).signature

    def signed(self, payload: bytes, root: str, target: str) -> Push | None:
        """The push, if it was this key that signed it, and for this target."""
        try:
            return verified_push(payload, [self._verifier], root, target)
        except UsageError:
            return None

    def last_version(self) -> int:
        """It matters only if the broker has lost its retained messages while gateways are away."""
        try:
            return int(self._counter.read_text())
        except (OSError, ValueError):
            return 0

    def note_version(self, version: int) -> None:
        with suppress(OSError):
            self._counter.write_text(f"{version}\n")
