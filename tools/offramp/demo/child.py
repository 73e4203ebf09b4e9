"""The `offramp` command, ending when its stdin closes. So the daemons outlive no demo, even one that is killed.

The first line of stdin has secret variables, as JSON. They are set after the start, so no process list shows them.
"""

import json
import os
import signal
import sys
import threading

from offramp.cli import main


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    os.environ.update(json.loads(sys.stdin.buffer.readline()))
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    main()
