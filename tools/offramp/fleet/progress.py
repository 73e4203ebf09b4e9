"""How far one gateway has got with one push."""

from dataclasses import dataclass
from typing import Literal

from gateway.fleet.push import Push
from offramp.fleet.roster import Peer

PushStage = Literal["confirmed", "on trial", "applying", "downloading", "waiting", "offline", "refused", "failing"]
FAILED: set[PushStage] = {"refused", "failing"}

WAITS = {"chunks": "the broker lacks a chunk", "budget": "waits for its data budget", "disk": "its disk is full"}


@dataclass(frozen=True)
class PushProgress:
    stage: PushStage
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.stage}: {self.detail}" if self.detail else self.stage


def progress_of(peer: Peer, push: Push) -> PushProgress:
    report = peer.known.fleet
    refusal, layer = report.refused.get(push.target), report.layers.get(push.target)
    if refusal and refusal.id == push.id:
        return PushProgress("refused", refusal.problem or "")
    if layer and layer.id == push.id and not report.on_trial:
        return PushProgress("confirmed")
    if not peer.known.online:
        return PushProgress("offline", "" if peer.status else "it has not been heard from")
    if layer and layer.id == push.id and report.unserved:
        advice = "correct cloud_model, or start a worker with `offramp worker`"
        return PushProgress("failing", f"workers {', '.join(report.unserved)}: no worker answers; {advice}")
    if layer and layer.id == push.id:
        return PushProgress("on trial")
    for hash, download in report.downloads.items():
        if hash in push.bundles:
            amount = f"{download.have_bytes / 1e6:.1f} of {download.size_bytes / 1e6:.1f} MB"
            return PushProgress(
                "downloading", f"{amount}; {WAITS[download.waits_for]}" if download.waits_for else amount
            )
    pending = report.pending.get(push.target)
    return PushProgress("applying") if pending and pending.id == push.id else PushProgress("waiting", "no answer")
