"""Kill, cut, push and reload at random while samples flow, and count what is lost, wrong, repeated or leaked."""

import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from rig.fleet import TRUSTING
from rig.leaks import WatchedUplink
from rig.models import DOOR, GREY, frame, save_door_bundles

# What is sent, and how it must end.
KINDS = [(frame("red"), "edge red"), (GREY, "cloud blue"), (b"no frame", "error")]
SHARES = [55, 40, 5]
LIMITED_SHARE = 0.2  # go to pipelines whose limits change, so they may end in any way
LOOK_EVERY_S = 0.01
IDLE_LOOKS = 12_000  # with no message. Counted, not timed, so that a slow or suspended machine is not taken for a loss.


class Ledger:
    """Each sample has a topic of its own, so it can be followed even where the gateway makes up its id."""

    def __init__(self, probe: Any, uplink: WatchedUplink) -> None:
        self._probe, self._uplink, self._read = probe, uplink, 0
        self.expected: dict[str, str | None] = {}
        self.ended: dict[str, list[str]] = {}
        self.taken: set[str] = set()
        self._provisional_ids: set[str] = set()
        self._final_ids: set[str] = set()

    def send(self, chance: random.Random) -> None:
        (payload, outcome), number = chance.choices(KINDS, SHARES)[0], len(self.expected)
        topic = f"cameras/{number}/frame"
        if chance.random() < LIMITED_SHARE:
            (topic, payload), outcome = self._uplink.sample(number), None
        self.expected[topic] = outcome
        self._probe.send(topic, payload, id=str(number) if number % 2 else None)

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Or until nothing has come for two minutes."""
        idle_looks = 0
        while idle_looks < IDLE_LOOKS:
            idle_looks = 0 if self._catch_up() else idle_looks + 1
            if condition():
                return
            time.sleep(LOOK_EVERY_S)

    def is_settled(self) -> bool:
        return len(self.ended) == len(self.expected) and self._provisional_ids <= self._final_ids

    def _catch_up(self) -> bool:
        news = False
        for message in self._probe.messages[self._read :]:
            self._read += 1
            body = json.loads(message.payload)
            if "topic" not in body:  # a status
                continue
            news = True
            self.taken.add(body["topic"])
            if body.get("final") is False:
                self._provisional_ids.add(body["id"])
            else:
                outcome = "error" if "error" in body else f"{body['decided_by']} {body['label']}"
                self.ended.setdefault(body["topic"], []).append(body.get("reason", outcome))
                self._final_ids.add(body["id"])
        return news

    def totals(self) -> dict[str, Any]:
        return {
            "samples": len(self.expected),
            "lost": len(self.expected.keys() - self.ended.keys()),
            "never_final": len(self._provisional_ids - self._final_ids),
            "other_outcomes": dict(
                Counter(got[0] for topic, got in self.ended.items() if self.expected[topic] not in (None, *got))
            ),
            "duplicates": sum(len(outcomes) - 1 for outcomes in self.ended.values()),
        }


def run(site: Any, samples: int, faults: int, seed: int) -> dict[str, Any]:
    save_door_bundles(site.folder)
    local, cloud = site.recommended_broker(), site.recommended_broker()
    near, uplink = site.link(local), WatchedUplink(site, cloud)
    probe = site.probe(local, "offramp/gateway/gw/#", persistent=True)
    site.probe(cloud, "offramp/gateway/gw/forward/+")  # forwarded results wait until something subscribes
    workers = [site.worker(cloud, ["large.bundle"], id=f"w{n}") for n in range(2)]
    tables = f'[uplink]\nurl = "{uplink.url}"\nkeepalive_s = 3\ntimeout_s = 3\n{TRUSTING}{DOOR}{uplink.tables}'
    gateway = site.gateway(near, tables)
    probe.online()
    uplink.push(), uplink.reload(gateway)
    chance, ledger, crashes = random.Random(seed), Ledger(probe, uplink), []

    def kill(process: Any, meanwhile: Callable[[], None] = lambda: None) -> None:
        if process.child.poll() is not None:
            crashes.append(process.output()[-2000:])
        process.kill()
        meanwhile()
        process.start()

    def for_a_while(fail: Callable[[], None]) -> None:
        fail()
        time.sleep(chance.uniform(0, 1))
        uplink.restore()

    def restart_the_local_broker() -> None:
        """It saves its queues as it stops. What a killed broker loses, no gateway can save."""
        local.stop()
        time.sleep(chance.uniform(0, 1))
        local.start()

    kinds: dict[str, Callable[[], None]] = {
        "kill the gateway": lambda: kill(gateway),
        "kill a worker": lambda: kill(chance.choice(workers)),
        "cut the uplink": lambda: for_a_while(lambda: uplink.cut(stay_down=True)),
        "silence the uplink": lambda: for_a_while(uplink.drop),
        "kill the cloud's broker": lambda: kill(cloud),
        "cut the local link": near.cut,
        "restart the local broker": restart_the_local_broker,
        "push": uplink.push,
        "reload": lambda: uplink.reload(gateway),
        "kill the gateway and damage its bundle": lambda: kill(gateway, uplink.damage_the_pushed_bundle),
    }
    shares = [name for name, share in zip(kinds, (3, 2, 1, 1, 1, 1, 1, 2, 1, 2), strict=True) for _ in range(share)]
    plan = chance.sample(shares * (faults // len(shares) + bool(faults % len(shares))), faults)
    began_s = time.monotonic()
    for number, name in enumerate(plan, 1):
        strike_at = len(ledger.expected) + chance.randint(1, samples // faults)  # while results are coming
        while len(ledger.expected) < samples * number // faults:
            ledger.send(chance)
        ledger.wait_until(lambda: len(ledger.taken) >= strike_at)  # noqa: B023
        kinds[name]()
        print(f"{number}: {name}, with {len(ledger.ended)} of {len(ledger.expected)} final", file=sys.stderr)
    uplink.lift_both(gateway)
    ledger.wait_until(lambda: ledger.is_settled() and probe.status().get("outbox") == 0)
    if not ledger.is_settled():
        print(probe.status(), gateway.output()[-5000:], file=sys.stderr)
    crashes += [each.output()[-2000:] for each in (gateway, *workers) if each.child.poll() is not None]
    return ledger.totals() | {
        "left_in_outbox": probe.status().get("outbox"),
        "leaks": dict(uplink.leaks),
        **uplink.counts,
        "crashes": crashes,
        "faults": dict(Counter(plan)),
        "seconds": round(time.monotonic() - began_s),
    }
