"""Applies the policy once a second, and says what it chose."""

import asyncio
import time
from collections.abc import Callable, Mapping

from gateway.model.classifier import Classifier, Running
from gateway.model.manifest import Plan
from gateway.policy.conditions import BoardReadings, Conditions, judge
from gateway.policy.plans import Choice, choose, effort, floor_holds
from gateway.process.logs import log
from gateway.readings.board import Board
from gateway.readings.link import LinkMeter
from gateway.settings.policy import BatterySettings

TICK_S = 1
# The share is noisy, and each change of `floor_holds` costs a status on the uplink.
DECLINED_HYSTERESIS = 2


class Governor:
    """Sets each pipeline's plan. `declined_share` is of its uncertain samples, those that budget or link keep local."""

    def __init__(
        self,
        battery: BatterySettings,
        board: Board,
        meter: LinkMeter,
        pipelines: Mapping[str, Running],
        declined_share: Callable[[str], float],
    ) -> None:
        self.battery, self._board, self.meter, self.pipelines = battery, board, meter, pipelines
        self._declined_share = declined_share
        self.readings, self.conditions = BoardReadings(), Conditions()
        self.drifting: set[str] = set()  # the pipelines whose agreement with the cloud has fallen
        self.choices: dict[str, Choice] = {}
        self._grounds: dict[str, tuple[object, ...]] = {}
        self.below_floor: set[str] = set()

    async def run(self) -> None:
        while True:
            self.steer()
            await asyncio.sleep(TICK_S)

    def steer(self) -> None:
        now_s, board, before = time.monotonic(), self._board, self.conditions
        self.readings = BoardReadings(board.charge, board.heat, self.meter.read(now_s, board.interface))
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
            pipeline.rule, pipeline.effort = self.choices[name].rule, effort(classifier.settings, now)
            self._check_floor(name, classifier)

    def plan_of(self, name: str) -> Plan | None:
        """The bundle's plan that is in force, if one is."""
        return self.choices[name].plan if name in self.choices else None

    def _check_floor(self, name: str, classifier: Classifier) -> None:
        declined_share = min(1, self._declined_share(name) * (DECLINED_HYSTERESIS if name in self.below_floor else 1))
        if floor_holds(self.choices[name], classifier.runner.manifest, classifier.settings.floor / 100, declined_share):
            self.below_floor.discard(name)
        else:
            self.below_floor.add(name)
