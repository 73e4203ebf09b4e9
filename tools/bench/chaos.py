"""Kill and cut at random while samples flow, and count what is lost, wrong or repeated. Exits with 1 on any loss."""

import argparse
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tests.models import DOOR, GREY, frame, save_door_bundles
from tests.rig import temporary_site, wait_for

# What is sent, and how it must end.
KINDS = [(frame("red"), "edge red"), (GREY, "cloud blue"), (b"no frame", "error")]
SHARES = [55, 40, 5]
SETTLE_S = 240


class Ledger:
    """Each sample has a topic of its own, so it can be followed even where the gateway makes up its id."""

    def __init__(self, probe: Any) -> None:
        self._probe, self._read = probe, 0
        self.expected: dict[str, str] = {}
        self.ended: dict[str, list[str]] = {}
        self._provisional_ids: set[str] = set()
        self._final_ids: set[str] = set()

    def send(self, chance: random.Random) -> None:
        (payload, outcome), number = chance.choices(KINDS, SHARES)[0], len(self.expected)
        self.expected[topic := f"cameras/{number}/frame"] = outcome
        self._probe.send(topic, payload, id=str(number) if number % 2 else None)

    def is_settled(self) -> bool:
        for message in self._probe.messages[self._read :]:
            self._read += 1
            body = json.loads(message.payload)
            if body.get("final") is False:
                self._provisional_ids.add(body["id"])
            elif "topic" in body:
                outcome = "error" if "error" in body else f"{body['decided_by']} {body['label']}"
                self.ended.setdefault(body["topic"], []).append(outcome)
                self._final_ids.add(body["id"])
        return len(self.ended) == len(self.expected) and self._provisional_ids <= self._final_ids

    def totals(self) -> dict[str, int]:
        return {
            "samples": len(self.expected),
            "lost": len(self.expected.keys() - self.ended.keys()),
            "never_final": len(self._provisional_ids - self._final_ids),
            "wrong_or_local": sum(self.expected[topic] not in outcomes for topic, outcomes in self.ended.items()),
            "duplicates": sum(len(outcomes) - 1 for outcomes in self.ended.values()),
        }


def run(site: Any, samples: int, faults: int, seed: int) -> dict[str, Any]:
    save_door_bundles(site.folder)
    local, cloud = site.recommended_broker(), site.recommended_broker()
    near, uplink = site.link(local), site.link(cloud, delay_s=0.01)
    probe = site.probe(local, "offramp/gateway/gw/#")
    workers = [site.worker(cloud, ["large.bundle"], id=f"w{n}") for n in range(2)]
    gateway = site.gateway(near, f'[uplink]\nurl = "{uplink.url}"\nkeepalive_s = 3\ntimeout_s = 3\n{DOOR}')
    probe.online()
    chance, ledger, crashes = random.Random(seed), Ledger(probe), []

    def kill(process: Any) -> None:
        if process.child.poll() is not None:
            crashes.append(process.output()[-2000:])
        process.kill()
        process.start()

    def for_a_while(fail: Callable[[], None]) -> None:
        fail()
        time.sleep(chance.uniform(0, 1))
        uplink.restore()

    kinds: dict[str, Callable[[], None]] = {
        "kill the gateway": lambda: kill(gateway),
        "kill a worker": lambda: kill(chance.choice(workers)),
        "cut the uplink": lambda: for_a_while(lambda: uplink.cut(stay_down=True)),
        "silence the uplink": lambda: for_a_while(uplink.drop),
        "kill the cloud's broker": lambda: kill(cloud),
        "cut the local link": near.cut,
    }
    shares = [name for name, share in zip(kinds, (4, 2, 1, 1, 1, 1), strict=True) for _ in range(share)]
    plan = chance.sample(shares * (faults // len(shares) + bool(faults % len(shares))), faults)
    began_s = time.monotonic()
    for number, name in enumerate(plan, 1):
        strike_at = len(probe.messages) + chance.randint(1, samples // faults)  # while results are coming
        while len(ledger.expected) < samples * number // faults:
            ledger.send(chance)
        with suppress(AssertionError):
            wait_for(lambda: len(probe.messages) >= strike_at)  # noqa: B023
        kinds[name]()
    with suppress(AssertionError):
        wait_for(ledger.is_settled, SETTLE_S)
        wait_for(lambda: probe.status().get("outbox") == 0)
    ledger.is_settled()
    crashes += [each.output()[-2000:] for each in (gateway, *workers) if each.child.poll() is not None]
    return ledger.totals() | {
        "left_in_outbox": probe.status().get("outbox"),
        "crashes": crashes,
        "faults": dict(Counter(plan)),
        "seconds": round(time.monotonic() - began_s),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with temporary_site() as site:
        totals = run(site, arguments.samples, arguments.faults, arguments.seed)
    print(json.dumps(totals, indent=1))
    sys.exit(bool(totals["lost"] or totals["never_final"] or totals["crashes"]))


if __name__ == "__main__":
    main()
