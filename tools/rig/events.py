"""A camera that shows states to the `DOOR` pipeline, for tests of events."""

import signal
import time

from rig.models import DOOR, GREY
from rig.site import wait_for

FRAMES = "cameras/front/frame"
STATES = f'{DOOR}look = "changes"\nquiet_s = 0.3\nbackground = "green"\n'


def show(probe, payload, until):
    """A camera sends this frame again and again."""
    return wait_for(lambda: until() or (probe.send(FRAMES, payload), time.sleep(0.1))[1])


def reload(site, gateway, old, new):
    """Change the gateway's file, and wait until it has applied that."""
    config, before = site.folder / "gw.toml", gateway.output().count("=reloaded")
    config.write_text(config.read_text().replace(old, new))
    gateway.child.send_signal(signal.SIGHUP)
    wait_for(lambda: gateway.output().count("=reloaded") > before)


def restart_with_a_backlog(site, broker, probe, quiet_s):
    """The gateway, restarted while a frame waits for the cloud, and that frame's local result."""
    tables = f'{DOOR}look = "changes"\nquiet_s = {quiet_s}\nbackground = ["red", "green"]\nalert = "blue"\n'
    gateway = site.gateway(broker, tables)
    probe.online()
    seen = show(probe, GREY, probe.results)[0]
    wait_for(lambda: probe.status()["outbox"])
    gateway.stop()
    gateway.start()
    return gateway, seen
