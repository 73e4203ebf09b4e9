"""Finds the frames that belong together, so that a burst is never both trained on and held out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from itertools import pairwise

import numpy as np
import torch
from PIL import ExifTags, Image

from gateway.inputs.sample import Tensor
from offramp.data.example import Example

BURST_GAP_S = 10
THUMBNAIL_PX = 8
# Two frames are near-duplicates at this share of the usual distance to the nearest frame of another class. So the
# yardstick shrinks for a fixed camera, where all frames look alike.
NEAR = 0.6
NEIGHBOURS = 4
LOOK_BACK = 10_000  # frames of the same class, in file order; it keeps the time linear
BLOCK = 512
# A time-lapse or a slow drift links a whole class. Such chains are cut, at their weakest links.
LARGEST_SHARE = 0.34

_DATE = re.compile(r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D{0,4}(\d\d)\D?(\d\d)\D?(\d\d)")
_EPOCH = re.compile(r"(?<!\d)(1[4-9]\d{8}|2\d{9})(?:\d{3})?(?!\d)")

NearPair = tuple[float, int, int]  # how weak it is, from 0 to 1, and two rows


def bursts(examples: Sequence[Example], tensors: Tensor) -> Sequence[str | int]:
    """A key for each frame: its stated group, or else one that it shares with frames close in time or in looks."""
    by_label: dict[str | None, list[int]] = defaultdict(list)
    loose = [row for row, example in enumerate(examples) if example.group is None]
    for row in loose:
        by_label[examples[row].label].append(row)
    links = [*_close_in_time(examples, loose), *_close_in_looks(list(by_label.values()), tensors)] if loose else []
    leader, size = list(range(len(examples))), [1] * len(examples)

    def find(row: int) -> int:
        while leader[row] != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    for weakness, one, other in sorted(links):
        limit = LARGEST_SHARE * max(len(by_label[examples[row].label]) for row in (one, other))
        one, other = find(one), find(other)
        if one != other and (size[one] + size[other] <= limit or weakness == 0):
            leader[other] = one
            size[one] += size[other]
    return [find(row) if example.group is None else example.group for row, example in enumerate(examples)]


def _close_in_time(examples: Sequence[Example], rows: list[int]) -> Iterator[NearPair]:
    times = sorted((taken_s, row) for row in rows if (taken_s := _taken_s(examples[row])) is not None)
    for (earlier_s, one), (later_s, other) in pairwise(times):
        if later_s - earlier_s <= BURST_GAP_S:
            yield (later_s - earlier_s + 1) / (BURST_GAP_S + 1), one, other


def _taken_s(example: Example) -> float | None:
    """From the file's name, or else from EXIF. Its modification time says only when it was copied."""
    if epoch := _EPOCH.search(example.file.stem):
        return float(epoch[1])
    try:
        date = _DATE.search(example.file.stem)
        if not date and example.file.suffix.lower() in (".jpg", ".jpeg"):
            with Image.open(example.file) as image:
                date = _DATE.search(str(image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)))
        if not date:
            return None
        return datetime.strptime("".join(date.groups()), "%Y%m%d%H%M%S").replace(tzinfo=timezone.utc).timestamp()
    except (ValueError, OSError, SyntaxError):
        return None


def _close_in_looks(classes: list[list[int]], tensors: Tensor) -> Iterator[NearPair]:
    thumbnails = torch.cat([_thumbnails(tensors[at : at + BLOCK // 4]) for at in range(0, len(tensors), BLOCK // 4)])
    near = NEAR * _yardstick(classes, thumbnails)
    for rows in classes:
        own = thumbnails[rows]
        for start in range(0, len(rows), BLOCK):
            first = max(0, start - LOOK_BACK)
            distances = torch.cdist(own[start : start + BLOCK], own[first : start + BLOCK])
            distances += torch.full_like(distances, torch.inf).triu(start - first)  # each looks only backwards
            nearest = distances.topk(min(NEIGHBOURS, distances.shape[1]), largest=False)
            for at, rank in (nearest.values <= near).nonzero().tolist():
                one, other = rows[start + at], rows[first + int(nearest.indices[at, rank])]
                same = np.array_equal(tensors[one], tensors[other])
                yield 0.0 if same else float(nearest.values[at, rank] + 1) / (near + 1), one, other


def _thumbnails(tensors: Tensor) -> torch.Tensor:
    """Less their own mean, since exposure shifts within a burst."""
    pixels = torch.from_numpy(np.array(tensors)).permute(0, 3, 1, 2).float()
    small = torch.nn.functional.adaptive_avg_pool2d(pixels, THUMBNAIL_PX).flatten(1)
    return small - small.mean(1, keepdim=True)


def _yardstick(classes: list[list[int]], thumbnails: torch.Tensor) -> float:
    rows = torch.tensor([row for members in classes for row in members])
    kinds = torch.tensor([kind for kind, members in enumerate(classes) for _ in members])
    probes, others = (slice(None, None, 1 + len(rows) // most) for most in (BLOCK, LOOK_BACK))
    distances = torch.cdist(thumbnails[rows[probes]], thumbnails[rows[others]])
    if len(classes) == 1:  # unlabelled frames: a distance that few pairs are within stands in
        return float(distances.quantile(0.1))
    return float(distances.masked_fill(kinds[probes, None] == kinds[others], torch.inf).amin(1).median())
