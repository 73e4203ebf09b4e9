"""Bundles on the broker: retained chunks, kept for as long as a retained push names them."""

from collections.abc import Callable, Iterator
from pathlib import Path

from gateway.fleet.push import CHUNK_BYTES, FleetTopics, chunk_count
from offramp.fleet.roster import Roster


async def upload(roster: Roster, hash: str, file: Path) -> None:
    from offramp.calibration.progress import progress

    with progress(f"uploading the chunks of {file.name}", chunk_count(roster.index.sizes[hash])) as advance:
        await roster.channel.retain_all(_chunks(roster.topics, hash, file, advance))


def _chunks(topics: FleetTopics, hash: str, path: Path, advance: Callable[[int], None]) -> Iterator[tuple[str, bytes]]:
    with path.open("rb") as file:
        for number, chunk in enumerate(iter(lambda: file.read(CHUNK_BYTES), b"")):
            yield topics.chunk(hash, number), chunk
            advance(1)


def found_wanting(roster: Roster) -> set[str]:
    """The bundles whose chunks a gateway has found missing or damaged."""
    reports = [peer.known.fleet for peer in roster.gateways.values()]
    missing = {hash for report in reports for hash, each in report.downloads.items() if each.waits_for == "chunks"}
    return missing | {each.damaged for report in reports for each in report.refused.values() if each.damaged}


async def remove_unused(roster: Roster) -> None:
    """And save the index. It is saved first too, so that a bundle is never listed as whole while it is not."""
    index = roster.index
    await roster.save_index()
    if unused := set(index.sizes) - index.used:
        for hash in unused:
            numbers = range(chunk_count(index.sizes.pop(hash)))
            await roster.channel.retain_all((roster.topics.chunk(hash, number), b"") for number in numbers)
        await roster.save_index()
