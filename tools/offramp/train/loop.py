"""The training loop: a weighted joint loss over the exits, from labels, a teacher, or both."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from gateway.errors import OfframpError
from gateway.inputs.sample import Tensor
from gateway.model.ladder import Logits
from offramp.calibration.progress import note, progress
from offramp.train.checkpoint import Checkpoint
from offramp.train.hardware import best_device, keep_freed_memory
from offramp.train.muon import Muon
from offramp.train.network import Network
from offramp.train.recipe import Schedule

UNLABELLED = -1
EPOCH_LINES = 15
WARM_UP_SHARE = 0.1
SETTLING_BATCHES = 30
TEACHER_SHARE = 0.5  # of a labelled sample's loss
TEACHER_TEMPERATURE = 2.0


@dataclass(frozen=True)
class Lessons:
    """What to learn from: `rows` of the three arrays."""

    rows: NDArray[np.intp]
    tensors: Tensor
    classes: NDArray[np.int64]
    teacher: Logits | None = None


def fit(
    network: Network,
    lessons: Lessons,
    schedule: Schedule,
    augment: Callable[[torch.Tensor], torch.Tensor],
    seed: int,
    checkpoint: Checkpoint,
) -> None:
    """Each step's randomness comes from the seed and its number, so a resumed run ends where an unbroken one does."""
    device, precision = best_device()
    keep_freed_memory()
    network.to(device).train()
    optimizers = _optimizers(network, schedule, precision)
    batches = math.ceil(len(lessons.rows) / schedule.batch)
    epochs = max(schedule.epochs, math.ceil(schedule.min_steps / batches))
    steps = epochs * batches
    weights = schedule.exit_weights[-len(network.heads) :] or (1.0,) * len(network.heads)
    parts: list[Any] = [network, *optimizers]
    first = checkpoint.restore(parts)
    note(f"Training for {epochs} epochs, on {device.type} in {str(precision).removeprefix('torch.')}.")
    started_s, recent = time.monotonic(), []
    with checkpoint.guarding(), progress("Training steps", steps - first) as advance:
        for step in range(first, steps):
            epoch, at = divmod(step, batches)
            if at == 0 or step == first:
                order = np.array_split(draw(lessons, schedule.balance, np.random.default_rng([seed, epoch])), batches)
            rows = order[at]
            torch.manual_seed(int(np.random.SeedSequence([seed, epoch, at]).generate_state(1)[0]))
            batch = augment(torch.from_numpy(lessons.tensors[rows]).to(device))
            with torch.autocast(device.type, precision, enabled=precision != torch.float32):
                exits = network(batch)
            classes = torch.from_numpy(lessons.classes[rows]).to(device)
            teacher = None if lessons.teacher is None else torch.from_numpy(lessons.teacher[rows]).to(device)
            losses = [exit_loss(logits.float(), classes, teacher, schedule.label_smoothing) for logits in exits]
            loss = torch.stack([weight * loss for weight, loss in zip(weights, losses, strict=True)]).sum()
            if not loss.isfinite():
                raise OfframpError(f"training broke down in epoch {epoch + 1}: look for extreme values in the data")
            torch.autograd.backward(loss / sum(weights))
            rate = min((step + 1) / (steps * WARM_UP_SHARE), (steps - step) / (steps * (1 - WARM_UP_SHARE)))
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = group["peak"] * rate
                optimizer.step()
                optimizer.zero_grad()
            advance(1)
            recent.append(loss.item() / sum(weights))
            if at + 1 == batches and (epochs - epoch - 1) % math.ceil(epochs / EPOCH_LINES) == 0:
                left_s = round((time.monotonic() - started_s) * (steps - step - 1) / (step + 1 - first))
                note(f"Epoch {epoch + 1} of {epochs}: loss {np.mean(recent):.3f}, {timedelta(seconds=left_s)} left")
                recent.clear()
            checkpoint.offer(parts, step + 1, last=step + 1 == steps)
    torch.manual_seed(seed)
    order = np.array_split(draw(lessons, schedule.balance, np.random.default_rng(seed)), batches)[:SETTLING_BATCHES]
    _settle_norms(network, (augment(torch.from_numpy(lessons.tensors[rows]).to(device)) for rows in order))
    network.cpu().eval()


@torch.no_grad()
def _settle_norms(network: Network, batches: Iterable[torch.Tensor]) -> None:
    """Measure the batch norms' statistics afresh: after a short run, their running means still lag far behind."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d) and module.training:
            module.reset_running_stats()
            module.momentum = None
    for batch in batches:
        network(batch)


def exit_loss(
    logits: torch.Tensor, classes: torch.Tensor, teacher: torch.Tensor | None, smoothing: float
) -> torch.Tensor:
    hard = functional.cross_entropy(
        logits, classes, ignore_index=UNLABELLED, reduction="none", label_smoothing=smoothing
    )
    if teacher is None:
        return hard.mean()
    wanted = (teacher / TEACHER_TEMPERATURE).softmax(1)
    soft = functional.kl_div((logits / TEACHER_TEMPERATURE).log_softmax(1), wanted, reduction="none").sum(1)
    share = torch.where(classes == UNLABELLED, 1.0, TEACHER_SHARE)
    return ((1 - share) * hard + share * TEACHER_TEMPERATURE**2 * soft).mean()


def draw(lessons: Lessons, balance: float, random: np.random.Generator) -> NDArray[np.intp]:
    """One epoch's rows, with rare classes repeated. Where the classes are level, each row comes once."""
    rows = random.permutation(lessons.rows)
    classes = lessons.classes[rows]
    if lessons.teacher is not None:
        classes = np.where(classes == UNLABELLED, lessons.teacher.argmax(1)[rows], classes)
    by_class = np.argsort(classes, kind="stable")
    ends = np.cumsum(np.bincount(classes)[classes[by_class]] ** -float(balance))
    picks = (np.arange(len(rows)) + random.uniform(0.01, 0.99)) * ends[-1] / len(rows)
    return random.permutation(rows[by_class[np.searchsorted(ends, picks)]])


def _optimizers(network: Network, schedule: Schedule, precision: torch.dtype) -> list[torch.optim.Optimizer]:
    hidden = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Linear)
    orthogonal = {
        module.weight
        for module in network.segments.modules()
        if schedule.optimizer == "muon" and isinstance(module, hidden) and getattr(module, "groups", 1) == 1
    }
    groups: dict[tuple[bool, float, float], list[torch.Tensor]] = {}
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            peak = schedule.learning_rate * (schedule.segment_rate if name.startswith("segments") else 1)
            decay = schedule.weight_decay if weight.ndim > 1 else 0.0
            groups.setdefault((weight in orthogonal, peak, decay), []).append(weight)
    muon: list[dict[str, Any]] = []
    adamw: list[dict[str, Any]] = []
    for (is_muon, peak, decay), weights in groups.items():
        (muon if is_muon else adamw).append({"params": weights, "peak": peak, "weight_decay": decay})
    return [torch.optim.AdamW(adamw, fused=True), *([Muon(muon, precision)] if muon else [])]
