"""The `offramp` command, ending when its stdin closes. So the daemons outlive no demo, even one that is killed."""

import os
import signal
import threading

from offramp.cli import main


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    main()
