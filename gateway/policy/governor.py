"""Applies the policy once a second, and says what it chose."""

import asyncio
import time
from collections.abc import Mapping
from typing import Protocol

from gateway.model.classifier import Classifier
from gateway.model.ladder import Rule
from gateway.model.manifest import Plan
from gateway.policy.conditions import Conditions, Readings, judge
from gateway.policy.plans import Choice, choose, floor_holds
from gateway.process.logs import log
from gateway.readings.board import Board
from gateway.readings.link import LinkMeter
from gateway.settings.policy import BatterySettings

TICK_S = 1
# The share is noisy, and each change of `floor_holds` costs a status on the uplink.
DECLINED_HYSTERESIS = 2


class Steered(Protocol):
    classifier: Classifier
    rule: Rule


class Governor:
    def __init__(
        self, battery: BatterySettings, board: Board, meter: LinkMeter, pipelines: Mapping[str, Steered]
    ) -> None:
        self.battery, self._board, self._meter, self.pipelines = battery, board, meter, pipelines
        self.readings, self.conditions = Readings(), Conditions()
        self.drifting: set[str] = set()  # the pipelines whose agreement with the cloud has fallen
        self.choices: dict[str, Choice] = {}
        self._grounds: dict[str, tuple[object, ...]] = {}
        self._below_floor: set[str] = set()

    async def run(self) -> None:
        while True:
            self.steer()
            await asyncio.sleep(TICK_S)

    def steer(self) -> None:
        now_s, board, before = time.monotonic(), self._board, self.conditions
        self.readings = Readings(board.charge, board.heat, self._meter.read(now_s, board.interface))
        self.conditions = now = judge(before, self.readings, self.battery, now_s)
        if before.link != now.link and self.readings.link.connected:  # the client logs its own outages
            log.info("link", quality=now.link, why=now.link_problem)
        for name in set(self._grounds) - set(self.pipelines):  # or a removed pipeline's model stays in memory
            del self._grounds[name], self.choices[name]
        for name, pipeline in self.pipelines.items():
            classifier, drifting = pipeline.classifier, name in self.drifting
            grounds = classifier, now.battery_level, now.heat_level, now.link == "poor", drifting
            if grounds != self._grounds.get(name):  # a bundle can hold hundreds of plans
                self._grounds[name] = grounds
                manifest, offloads = classifier.runner.manifest, classifier.route is not None
                choice = choose(manifest, classifier.rule, classifier.settings, now, offloads, drifting)
                if choice != self.choices.get(name):
                    log.info("plan", pipeline=name, plan=choice.rule.name, why=choice.why)
                self.choices[name] = choice
            pipeline.rule = self.choices[name].rule

    def plan_of(self, name: str) -> Plan | None:
        """The bundle's plan that is in force, if one is."""
        return self.choices[name].plan if name in self.choices else None

    def status(self) -> dict[str, object]:
        charge, heat, link = self.readings.charge, self.readings.heat, self.readings.link
        return {
            "battery": charge and {"percent": round(charge.percent), "plugged": charge.plugged},
            "heat": heat and {"celsius": round(heat.celsius), "throttle_c": heat.throttle_c},
            "link": {
                "quality": self.conditions.link,
                "why": self.conditions.link_problem,
                "round_trip_ms": link.round_trip_s and round(1000 * link.round_trip_s),
                "kbit_per_s": link.bytes_per_s and round(link.bytes_per_s / 125),
                "wifi_dbm": link.interface and link.interface.wifi_dbm,
            },
        }

    def pipeline_status(self, name: str, declined_share: float) -> dict[str, object]:
        """`declined_share` is of the pipeline's uncertain samples, those that the budget or link keeps local."""
        if name not in self.choices:
            self.steer()
        choice, classifier = self.choices[name], self.pipelines[name].classifier
        if name in self._below_floor:
            declined_share = min(1, DECLINED_HYSTERESIS * declined_share)
        holds = floor_holds(choice, classifier.runner.manifest, classifier.settings.floor / 100, declined_share)
        (self._below_floor.discard if holds else self._below_floor.add)(name)
        return {"plan": choice.rule.name, "why": choice.why, "floor_holds": holds}
