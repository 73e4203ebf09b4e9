"""Which of a bundle's plans is in force under given conditions, and why."""

from dataclasses import dataclass, replace

from gateway.inputs.source import Effort
from gateway.model.ladder import Rule
from gateway.model.manifest import ALWAYS_LEAVE, Calibration, Manifest, Plan
from gateway.policy.conditions import Conditions
from gateway.settings.pipeline import PipelineSettings

BALANCED_SHARE_OF_FLOOR = 0.3
# What `saver` aims for first, as shares of the normal plan's; beyond that, it saves what it can.
SAVER_COMPUTE = 0.6
SAVER_OFFLOADS = 0.5
POOR_LINK_BYTES = 0.5


@dataclass(frozen=True)
class Choice:
    rule: Rule
    why: str
    plan: Plan | None = None


def choose(
    manifest: Manifest, base: Rule, settings: PipelineSettings, conditions: Conditions, offloads: bool, drifting: bool
) -> Choice:
    """In order of precedence: the link, a fixed threshold or pinned scheme, the floor, battery and heat, drift.

    `base` is the normal plan or the fixed threshold. The budget comes before all these, sample by sample.
    """
    calibration = manifest.calibration
    if settings.threshold is not None:
        return Choice(base, "a threshold is set")
    if calibration is None and base.tolerance is None:
        return Choice(base, "the bundle is not calibrated")
    level = max(conditions.battery_level, conditions.heat_level)
    name: str
    if settings.scheme:
        name, why = settings.scheme, "the scheme is pinned"
    elif level:
        name = ("balanced", "saver")[level - 1]
        why = "the battery is low" if conditions.battery_level == level else "the board is hot"
    elif drifting:
        name, why = "careful", "audits agree with the cloud less than they did"
    else:
        name, why = "normal", "there is no need to save power or data"
    if calibration is None:
        if offloads and conditions.link == "poor" and name != "saver":
            name, why = "poor-link", conditions.link_problem or "the link is poor"
        return Choice(_with_tolerance(base, name, settings.floor / 100), why)
    plan = scheme(calibration, name, settings.floor / 100)
    if offloads and conditions.link == "poor" and plan.sent_bytes:
        plan = _leaner(calibration, plan, spare_compute=name in ("balanced", "saver"))
        name, why = "poor-link", conditions.link_problem or "the link is poor"
    return Choice(replace(base, name=name, thresholds=_thresholds(plan, manifest, base)), why, plan)


def _with_tolerance(normal: Rule, name: str, floor: float) -> Rule:
    """A taught bundle has no stored plans. Its head sets its own threshold, from the accuracy that it may give up."""
    assert normal.tolerance is not None
    if normal.tolerance >= 1:  # asking the cloud more would gain nothing
        return replace(normal, name=name)
    factor = {"accurate": 0, "careful": 0.5}.get(name, 1)
    share_of_floor = {"balanced": BALANCED_SHARE_OF_FLOOR, "poor-link": 2 * BALANCED_SHARE_OF_FLOOR, "saver": 1}
    return replace(normal, name=name, tolerance=factor * normal.tolerance + share_of_floor.get(name, 0) * floor)


def effort(settings: PipelineSettings, conditions: Conditions) -> Effort:
    """How hard cameras are watched. It follows battery and heat even where the bundle has no plans."""
    if settings.scheme:
        return settings.scheme if settings.scheme in ("balanced", "saver") else "full"
    efforts: tuple[Effort, ...] = ("full", "balanced", "saver")
    return efforts[max(conditions.battery_level, conditions.heat_level)]


def scheme(calibration: Calibration, name: str, floor: float) -> Plan:
    plans, normal = calibration.plans, calibration.plans[calibration.normal]
    if name == "accurate":
        return plans[0]
    if name == "careful":
        return _careful(plans, normal)
    if name == "normal":
        return normal
    allowed = floor if name == "saver" else floor * BALANCED_SHARE_OF_FLOOR

    def cost(plan: Plan) -> tuple[float, float]:
        compute = plan.compute_ms / normal.compute_ms if normal.compute_ms else 0
        offloads = plan.offload_share / normal.offload_share if normal.offload_share else 0
        return max(0, compute - SAVER_COMPUTE) + max(0, offloads - SAVER_OFFLOADS), compute + offloads

    cheaper = [p for p in plans if p.compute_ms <= normal.compute_ms and p.offload_share <= normal.offload_share]
    return min((plan for plan in cheaper if loss(plan, normal) <= allowed), key=cost)


def loss(plan: Plan, normal: Plan) -> float:
    """Of accuracy or, on skewed data, of balanced accuracy if that is more."""
    return max(normal.accuracy - plan.accuracy, (normal.balanced_accuracy or 0) - (plan.balanced_accuracy or 0))


def floor_holds(choice: Choice, manifest: Manifest, floor: float, declined_share: float) -> bool:
    """Whether accuracy is still within `floor` of the normal plan's, with this share of offloads kept local."""
    if choice.plan is None or manifest.calibration is None:
        return not declined_share
    normal, local = manifest.calibration.plans[manifest.calibration.normal], manifest.calibration.most_local
    own_loss = loss(choice.plan, normal)
    return own_loss + declined_share * max(0, loss(local, normal) - own_loss) <= floor


def _careful(plans: tuple[Plan, ...], normal: Plan) -> Plan:
    """The cheapest that sends a third of the normal plan's confident samples to the cloud too."""
    wanted = normal.offload_share + (1 - normal.offload_share) / 3
    better = [plan for plan in plans if plan.accuracy >= normal.accuracy]
    return min(better, key=lambda plan: (max(0, wanted - plan.offload_share), plan.sent_bytes))


def _leaner(calibration: Calibration, plan: Plan, spare_compute: bool) -> Plan:
    """The most accurate plan with half the bytes, or the nearest to it. It may run more of the local rungs."""
    plans = [each for each in calibration.plans if not spare_compute or each.compute_ms <= plan.compute_ms]
    return min(plans, key=lambda each: (max(0, each.sent_bytes - POOR_LINK_BYTES * plan.sent_bytes), -each.accuracy))


def _thresholds(plan: Plan, manifest: Manifest, normal: Rule) -> tuple[float, ...]:
    """A sample held back for an important class can reach rungs that the plan never meant to use."""
    last, local = plan.thresholds.index(ALWAYS_LEAVE), len(manifest.rungs)
    if last >= local or not normal.important:
        return plan.thresholds
    return (*plan.thresholds[:last], *(ALWAYS_LEAVE,) * (local - last), *normal.thresholds[local:])
