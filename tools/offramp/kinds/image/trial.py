"""A trial's frames as image DATA."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from gateway.inputs.image.spec import ImageInput
from offramp.trial.export import Exported, assign_groups, kept_chances, write_csv
from offramp.trial.record import Seen


def write_images(folder: Path, kept: list[Exported], population: Sequence[Seen]) -> list[Exported]:
    (folder / "images").mkdir()
    for number, each in enumerate(kept):
        if isinstance(each.seen.model.manifest.input, ImageInput) and (data := each.seen.data()):
            form = Image.open(io.BytesIO(data)).format or "jpg"
            each.file = f"images/{number:07}.{'jpg' if form in ('JPEG', 'MPO') else form.lower()}"
            (folder / each.file).write_bytes(data)
    kept = [each for each in kept if each.file]
    assign_groups(kept)

    def rows(listed: Sequence[Exported]) -> Iterator[Sequence[object]]:
        yield "file", "label", "labelled_by", "weight", "chance", "group", "id", "gateway", "topic", "time"
        for each, chance in zip(listed, kept_chances(listed, population), strict=True):
            seen, weights = each.seen, (round(1 / chance, 4), float(f"{chance:.6g}"))
            place = each.group, seen.id, seen.run.header.gateway, seen.topic, seen.time
            yield each.file, each.label, each.labelled_by, *weights, *place

    unlabelled = [Exported(each.seen, None, "", each.file, each.group) for each in kept]
    write_csv(folder / "labels.csv", rows([each for each in kept if each.label] or unlabelled))
    write_csv(folder / "all.csv", rows(unlabelled))
    return kept
