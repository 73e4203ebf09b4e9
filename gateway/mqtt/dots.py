"""Dots in topics. NATS refuses them, and RabbitMQ turns them into slashes.

On those brokers, each dot in Offramp's own topics is sent as %2E. On any other, topics stay as they are. Every client
finds out in the same way (`dialect.py`), so gateways, workers and commands agree without a setting.
"""

import re

ESCAPED_DOT = "%2E"
# Whatever the root is, one of these follows it. Other programs' topics are left alone.
_OWN_TOPIC = re.compile(r"/(?:gateway|cloud|worker|fleet)/")


def escape_dots(topic: str) -> str:
    return topic.replace(".", ESCAPED_DOT) if "." in topic and _OWN_TOPIC.search(topic) else topic


def restore_dots(topic: str) -> str:
    return topic.replace(ESCAPED_DOT, ".") if ESCAPED_DOT in topic and _OWN_TOPIC.search(topic) else topic
