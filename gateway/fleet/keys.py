"""The public keys that a gateway trusts."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.errors import UsageError
from gateway.fleet.push import Verifier
from gateway.settings.load import blaming

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def trusted_keys(paths: Sequence[Path]) -> list[Verifier]:
    """With no path, the library is never imported."""
    with blaming("fleet.public_key: "):
        return [verifier(key) for path in paths for key in _read(path)]


def verifier(key: "Ed25519PublicKey") -> Verifier:
    from cryptography.exceptions import InvalidSignature

    def verifies(signature: bytes, message: bytes) -> bool:
        try:
            key.verify(signature, message)
        except InvalidSignature:
            return False
        return True

    return verifies


def _read(path: Path) -> list["Ed25519PublicKey"]:
    """A file may hold several keys, one after another."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if b"PRIVATE KEY" in content:
        raise UsageError(f"{path} is a private key, which must stay with the operator; use its .pub file")
    try:
        keys = [load_pem_public_key(b"-----BEGIN" + block) for block in content.split(b"-----BEGIN")[1:]]
    except (ValueError, UnsupportedAlgorithm):
        keys = []
    usable = [key for key in keys if isinstance(key, Ed25519PublicKey)]
    if not keys or len(usable) < len(keys):
        raise UsageError(f"{path} is not an Ed25519 public key in PEM; make one with `offramp fleet keygen`")
    return usable
