"""The operator's private key, and the last version that it signed."""

import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gateway.errors import UsageError
from gateway.fleet.keys import verifier
from gateway.fleet.push import Push, opened


def generate(path: Path) -> Path:
    """Returns the public key's path. It never overwrites a key, which could lock the operator out of a fleet."""
    public_path = path.with_name(f"{path.name}.pub")
    for each in (path, public_path):
        if each.exists():
            raise UsageError(f"{each} exists already; move it away, or choose another name")
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    public_path.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return public_path


class Key:
    def __init__(self, path: Path) -> None:
        try:
            content = path.read_bytes()
            key = serialization.load_pem_private_key(content, None)
        except OSError as error:
            raise UsageError(f"--key: {path}: {error.strerror}") from None
        except TypeError:
            raise UsageError(f"--key: {path} is encrypted; decrypt it with `openssl pkey`") from None
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            advice = "give the file without .pub" if b"PUBLIC KEY" in content else "see `offramp fleet keygen`"
            raise UsageError(f"--key: {path} is not an Ed25519 private key in PEM; {advice}")
        self.sign = key.sign
        self._verifier = verifier(key.public_key())
        self._counter = path.with_name(f"{path.name}.version")

    def signed(self, payload: bytes, root: str, target: str) -> Push | None:
        """The push, if it was this key that signed it, and for this target."""
        try:
            return opened(payload, [self._verifier], root, target)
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
