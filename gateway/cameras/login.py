"""Basic and Digest logins (RFC 7617 and RFC 7616), which RTSP shares with HTTP."""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable

HASHES = {"MD5": "md5", "SHA-256": "sha256"}
_PARAMETER = re.compile(r'(\w+)\s*=\s*(?:"([ !#-~]*)"|([\w.-]+))', re.ASCII)


class Login:
    """A login that is sent only once the camera has asked. It prefers Digest, which does not send the password."""

    def __init__(self, username: str | None, password: str | None) -> None:
        self._username, self._password = username, password or ""
        self._challenge: dict[str, str] | None = None  # empty for Basic
        self._count = 0

    @property
    def is_given(self) -> bool:
        return self._username is not None

    def accept(self, challenges: Iterable[str]) -> bool:
        """Take the WWW-Authenticate headers of a refusal. Returns whether another try makes sense."""
        offers: list[dict[str, str]] = []
        for text in challenges:
            fields = {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(text)}
            if "nonce" in fields and fields.get("algorithm", "MD5").upper() in HASHES:
                offers.append(fields)
            elif text.lower().startswith("basic"):
                offers.append({})
        if offers:
            self._challenge, self._count = max(offers, key=bool), 0
        return bool(offers) and self.is_given

    def headers(self, method: str, uri: str) -> dict[str, str]:
        if self._challenge is None or self._username is None:
            return {}
        if not self._challenge:
            login = f"{self._username}:{self._password}".encode()
            return {"Authorization": "Basic " + base64.b64encode(login).decode()}
        return {"Authorization": "Digest " + self._digest(self._challenge, method, uri)}

    def _digest(self, challenge: dict[str, str], method: str, uri: str) -> str:
        def hashed(*parts: object) -> str:
            name = HASHES[challenge.get("algorithm", "MD5").upper()]
            return hashlib.new(name, ":".join(map(str, parts)).encode()).hexdigest()

        realm, nonce = challenge.get("realm", ""), challenge["nonce"]
        quoted = {"username": self._username, "realm": realm, "nonce": nonce, "uri": uri}
        bare = {"algorithm": challenge["algorithm"]} if "algorithm" in challenge else {}
        salt = [nonce]
        if "qop" in challenge:
            self._count += 1
            quoted["cnonce"] = client_nonce = secrets.token_hex(8)
            bare |= {"qop": "auth", "nc": f"{self._count:08x}"}
            salt += [bare["nc"], client_nonce, "auth"]
        quoted["response"] = hashed(hashed(self._username, realm, self._password), *salt, hashed(method, uri))
        if "opaque" in challenge:
            quoted["opaque"] = challenge["opaque"]
        return ", ".join([*(f'{name}="{value}"' for name, value in quoted.items()), *map("=".join, bare.items())])
