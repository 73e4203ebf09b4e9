"""`offramp cloud init`: the server's folder."""

import getpass
import re
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from gateway.errors import UsageError
from gateway.settings.broker import BrokerSettings
from gateway.settings.load import read_toml
from offramp.cloud import certificates
from offramp.cloud.files import PUBLIC, SECRET, filled, locked, make_folder, new_secret, write, write_once
from offramp.cloud.logins import SERVER_LOGINS, Logins
from offramp.fleet.key import generate

DEFAULT_PORT = 8883


def broker_of(folder: Path) -> BrokerSettings:
    """The broker's address, as gateways are to be given it."""
    if not (folder / "mosquitto.conf").exists():
        raise UsageError(f"{folder}: it has no mosquitto.conf; give the folder that `offramp cloud init` wrote")
    try:
        return BrokerSettings(url=read_toml(folder / "hub.toml")["broker"]["url"])
    except (KeyError, TypeError, ValueError):
        raise UsageError(f"{folder / 'hub.toml'}: broker.url must look like mqtts://HOST:8883") from None


def url_of(host: str, port: int) -> str:
    return f"mqtts://[{host}]:{port}" if ":" in host else f"mqtts://{host}:{port}"


def init(host: str, port: int | None, folder: Path, keep_samples_days: int | None) -> str:
    """Writes each file that is missing, and changes none that is there. Returns the broker's URL."""
    host, folder = _checked_host(host), folder.absolute()
    if not str(folder).isprintable():
        raise UsageError("-o: Mosquitto cannot read a path that has a control character in it")
    make_folder(folder)
    with locked(folder):
        port = _port_for(folder, host, port)
        url = url_of(host, port)
        _write_certificates(folder, host)
        _write_logins(folder)
        if not (folder / "fleet.key.pub").exists():  # the private half may have moved to the operator's computer
            generate(folder / "fleet.key").chmod(PUBLIC)
        write_once(folder / "secrets/http.token", new_secret() + "\n", SECRET)
        make_folder(folder / "models")
        review = filled("review.toml", days=keep_samples_days or 30)
        if not keep_samples_days:
            review = re.sub(r"(?m)^(?=.)", "# ", review)
        password = (folder / "secrets/operator.password").read_text("utf-8").strip()
        # Any client that knows another's client id can disconnect it and drop its queue, so each id has a secret part.
        write_once(folder / "worker.toml", filled("worker.toml", url=url, secret=new_secret()), PUBLIC)
        write_once(folder / "hub.toml", filled("hub.toml", url=url, secret=new_secret(), review=review), PUBLIC)
        write_once(folder / "operator.toml", filled("operator.toml", url=url, password=password), SECRET)
        write_once(folder / "broker/acl", filled("acl"), SECRET)
        listener = f"{port} {_loopback_address(host)}".strip()
        broker = filled("mosquitto.conf", listener=listener, folder=folder, user=getpass.getuser())
        write_once(folder / "mosquitto.conf", broker, PUBLIC)
    return url


def _checked_host(host: str) -> str:
    with suppress(ValueError):
        address = ip_address(host.strip("[]"))
        if not (address.is_unspecified or "%" in host):
            return str(address)
    with suppress(UnicodeError):
        name = host.encode("idna").decode().lower().removesuffix(".")
        if re.fullmatch(r"([a-z0-9-]+\.)*[a-z][a-z0-9-]*", name):
            return name
    raise UsageError("HOST must be the name or IP address by which gateways reach this server, with no scheme or port")


def _loopback_address(host: str) -> str:
    """A broker that is set up for loopback listens nowhere else."""
    with suppress(ValueError):
        return host if ip_address(host).is_loopback else ""
    return "127.0.0.1" if host == "localhost" else ""


def _port_for(folder: Path, host: str, port: int | None) -> int:
    """Refuses a folder whose files, which are kept, would not match those that are added."""
    if (folder / "hub.toml").exists() and (folder / "mosquitto.conf").exists():
        broker = broker_of(folder)
        if (broker.host, broker.port) != (host, port or broker.port):
            raise UsageError(f"{folder} is set up for {broker.address}, which its gateways use; give another folder")
        if f"{folder}/broker/" not in (folder / "mosquitto.conf").read_text("utf-8"):
            raise UsageError(f"{folder} has moved; delete its mosquitto.conf, and run this again to write a new one")
        return broker.port
    for name in ("mosquitto.conf", "worker.toml", "hub.toml", "operator.toml", "ca.crt"):
        if (folder / name).exists() and not (folder / "secrets/ca.key").exists():
            raise UsageError(f"{folder / name} is from another set-up; move it away, or give another folder")
    return port or DEFAULT_PORT


def _write_certificates(folder: Path, host: str) -> None:
    authority, certificate = folder / "secrets/ca.key", folder / "broker/broker.crt"
    if not (folder / "ca.crt").exists():
        key = write_once(authority, certificates.new_key(), SECRET)
        write(folder / "ca.crt", certificates.authority_certificate(key), PUBLIC)
    if not (certificate.exists() and (folder / "broker/broker.key").exists()):
        key = write_once(folder / "broker/broker.key", certificates.new_key(), SECRET)
        write(certificate, certificates.broker_certificate(host, key, authority.read_bytes()), PUBLIC)


def _write_logins(folder: Path) -> None:
    logins = Logins(folder)
    for part, user in SERVER_LOGINS.items():
        password = write_once(folder / f"secrets/{part}.password", new_secret() + "\n", SECRET).decode().strip()
        if not logins.accepts(user, password):
            logins.add(user, password)
    logins.tell_broker()
