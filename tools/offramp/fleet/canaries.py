"""Which gateways try a push first."""

import math
import re
from collections.abc import Mapping

from gateway.errors import OfframpError, UsageError
from gateway.fleet.push import single
from offramp.fleet.roster import Peer


def choose_canaries(wish: str, members: Mapping[str, Peer]) -> list[str]:
    """`wish` is a percentage of the target's gateways, a number of them, or their ids with commas between."""
    online = [id for id, peer in members.items() if peer.known.online]
    amount = None if wish in members else re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*%\s*|\s*(\d{1,9})\s*", wish)
    if amount is None:
        named = list(dict.fromkeys(id.strip() for id in wish.split(",")))
        if strangers := [id for id in named if id not in online]:
            raise UsageError(
                f'--canary: "{strangers[0]}" is not a share such as 10%, or an online gateway of the target'
            )
        return named
    share, count = amount.groups()
    if not (0 < float(share) <= 100 if share else int(count) > 0):
        raise UsageError("--canary must be above 0, and at most 100%")
    if not online:
        raise OfframpError("no gateway of the target is online to be a canary; nothing was pushed")

    def shows_least(id: str) -> tuple[bool, bool]:
        """A layer of its own may hide the change, and with no samples there can be no errors."""
        known = members[id].known
        return single(id) in known.fleet.layers, not known.samples

    wanted = math.ceil(float(share) * len(members) / 100) if share else int(count)
    return sorted(sorted(online, key=shows_least)[:wanted])
