"""Why a connection failed, in words that say what to do."""

import os
import random
import socket
import ssl
from typing import NamedTuple

from gateway.errors import UsageError
from gateway.mqtt.connection import ConnectionRefused

IS_IT_RUNNING = "Check that the broker is running and can be reached, and its url."


class Outage(NamedTuple):
    problem: str
    advice: str = IS_IT_RUNNING
    away: bool = True  # the broker was not reached, as against refusing this client


def explain(error: Exception) -> Outage:
    if isinstance(error, ConnectionRefused):
        return Outage(str(error), "Check the user name and the password, and the broker's own settings.", away=False)
    if isinstance(error, ssl.SSLError):
        return Outage(str(error), "Check ca_file, the host name in the url, and this machine's clock.", away=False)
    if isinstance(error, UsageError):
        return Outage(str(error), "Put the file back.", away=False)
    if isinstance(error, socket.gaierror):
        return Outage("its name cannot be looked up", "Check the url, and this machine's network and DNS.")
    if isinstance(error, OSError) and error.errno:
        return Outage(os.strerror(error.errno).lower())
    return Outage(str(error) or type(error).__name__)


def jittered(delay_s: float) -> float:
    """So that a fleet which failed together does not return together."""
    return delay_s * random.uniform(0.5, 1)
