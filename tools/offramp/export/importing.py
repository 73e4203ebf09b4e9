"""Whole networks, smallest first, become the rungs of one bundle."""

from collections.abc import Sequence
from pathlib import Path

from gateway.errors import OfframpError, UsageError
from gateway.model.bundle import Bundle
from gateway.model.manifest import LocalRung, Manifest
from offramp.export.importer import ImportedNetwork, Importer


def import_network(source: str, importer: Importer) -> ImportedNetwork:
    try:
        if source.startswith("timm:"):
            return importer.from_timm(source.removeprefix("timm:"))
        from offramp.export.onnx_file import import_onnx

        return import_onnx(Path(source), importer)
    except OfframpError as error:
        raise type(error)(f"{source}: {error}") from error


def ladder_of(
    networks: Sequence[tuple[str, ImportedNetwork]], importer: Importer, name: str, labels: tuple[str, ...] | None
) -> Bundle:
    """`networks` pairs each with its source. Classes that nobody names are named by their index."""
    first_source, first = networks[0]
    named = {network.labels: source for source, network in networks if network.labels}
    for source, network in networks:
        if network.classes != first.classes:
            raise UsageError(f"{source} has {network.classes} classes and {first_source} has {first.classes}")
        importer.check_rungs(first_source, first.input, source, network.input)
    if labels is None and len(named) > 1:
        raise UsageError(f"{' and '.join(named.values())} name their classes differently; choose with --labels")
    labels = labels or next(iter(named), None) or tuple(map(str, range(first.classes)))
    if len(labels) != first.classes:
        raise UsageError(
            f"--labels names {len(labels)} classes, from {labels[0]!r} to {labels[-1]!r}, "
            f"and {first_source} has {first.classes}"
        )
    rungs = tuple(LocalRung(input=network.input, guessed=network.guessed) for _, network in networks)
    return Bundle(Manifest(name=name, labels=labels, rungs=rungs), tuple(network.graph for _, network in networks))
