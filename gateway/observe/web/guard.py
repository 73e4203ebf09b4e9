"""Who is answered, and the headers that keep a browser from running anything but our own files."""

import hmac
import socket
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # or any page could show a camera's thumbnails
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def guard(token: str | None = None, hosts: Iterable[str] = ()) -> Middleware:
    """A stranger's page can point a name of its own at this machine, so a name must be known. An address is safe."""
    names = {"localhost", *(_name_in(host.removeprefix("http://").removeprefix("https://")) for host in hosts)} - {""}
    if token:
        own = socket.gethostname().lower()
        names |= {own, f"{own}.local"}

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        name = _name_in(request.headers.get("Host", ""))
        if name not in names and not _is_an_address(name):
            raise web.HTTPForbidden(text="This host name is not known here; add it to `hosts` in [http].\n")
        if token and not hmac.compare_digest(_token_in(request.headers.get("Authorization", "")), token.encode()):
            raise web.HTTPUnauthorized(
                text="Give the token of [http] as the password, with any user name, or as a bearer token.\n",
                headers={"WWW-Authenticate": 'Basic realm="Offramp", charset="UTF-8"'},
            )
        if request.method not in ("GET", "HEAD") and not request.match_info.http_exception:
            _check_write(request)
        response = await handler(request)
        response.headers.update(HEADERS)
        return response

    return check


def _check_write(request: web.Request) -> None:
    """A browser sends its saved login with any site's request, so a write must show that it is from our own page."""
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")
    # Browsers send the second header only over HTTPS and to localhost. A program sends neither.
    is_ours = site == "same-origin" if site else origin is None or origin.partition("://")[2] == request.host
    if not is_ours:
        raise web.HTTPForbidden(text="A page on another site may not change anything here.\n")
    if request.content_type != "application/json":  # which no form can send, nor a script on another site
        raise web.HTTPUnsupportedMediaType(text="Send JSON, with Content-Type: application/json.\n")


def _name_in(host: str) -> str:
    with suppress(ValueError):
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    return ""


def _is_an_address(name: str) -> bool:
    with suppress(ValueError):
        return ip_address(name) is not None
    return False


def _token_in(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return b64decode(value).partition(b":")[2]
        if scheme.lower() == "bearer":
            return value.strip().encode()
    return b""
