"""The public keys that a gateway trusts. Signatures are libsodium's: `cryptography` would cost 8 MB more of memory."""

import binascii
import re
from collections.abc import Sequence
from pathlib import Path

from gateway.errors import UsageError
from gateway.fleet.push import Verifier
from gateway.settings.load import errors_at

KEY_BYTES = 32
# An Ed25519 key's DER is one of these and then the key (RFC 8410), so OpenSSL reads and writes the same files.
DER_PREFIXES = {
    "PUBLIC KEY": bytes.fromhex("302a300506032b6570032100"),
    "PRIVATE KEY": bytes.fromhex("302e020100300506032b657004220420"),
}


def trusted_keys(paths: Sequence[Path]) -> list[Verifier]:
    """With no path, the library is never imported."""
    with errors_at("fleet.public_key: "):
        return [verifier(key) for path in paths for key in read_keys(path, "PUBLIC KEY")]


def verifier(public_key: bytes) -> Verifier:
    from nacl.exceptions import CryptoError
    from nacl.signing import VerifyKey

    def verifies(signature: bytes, message: bytes) -> bool:
        try:
            VerifyKey(public_key).verify(message, signature)
        except CryptoError:
            return False
        return True

    return verifies


def as_pem(key: bytes, kind: str) -> bytes:
    body = binascii.b2a_base64(DER_PREFIXES[kind] + key).decode()
    return f"-----BEGIN {kind}-----\n{body}-----END {kind}-----\n".encode()


def read_keys(path: Path, kind: str) -> list[bytes]:
    """A file may hold several, one after another. Raises `UsageError`."""
    try:
        blocks = re.findall(r"-----BEGIN ([A-Z ]+)-----([^-]*)", path.read_text("ascii", errors="ignore"))
        ders = [binascii.a2b_base64(body) for _, body in blocks]
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except binascii.Error:
        ders = []
    for found, _ in blocks:
        if found != kind:
            advice = "use its .pub file" if kind == "PUBLIC KEY" else "use the unencrypted file without .pub"
            raise UsageError(f"{path} holds a PEM {found.lower()}, and a {kind.lower()} is needed; {advice}")
    if not ders or any(der[:-KEY_BYTES] != DER_PREFIXES[kind] for der in ders):
        raise UsageError(f"{path} is not an Ed25519 {kind.lower()} in PEM; make one with `offramp fleet keygen`")
    return [der[-KEY_BYTES:] for der in ders]
