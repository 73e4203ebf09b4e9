"""Bundles on the broker: retained chunks, kept for as long as a retained push names them."""

from collections.abc import Callable, Iterator
from pathlib import Path

from gateway.fleet.push import CHUNK_BYTES, FleetTopics, chunk_count
from offramp.fleet.roster import Roster


async def upload(roster: Roster, hash: str, file: Path) -> None:
    from offramp.calibration.progress import progress

    with progress(f"uploading the chunks of {file.name}", chunk_count(roster.index.sizes[hash])) as advance:
        await roster.channel.retain_all(_chunks(roster.topics, hash, file, advance))
    roster.index.whole.add(hash)


def _chunks(topics: FleetTopics, hash: str, path: Path, advance: Callable[[int], None]) -> Iterator[tuple[str, bytes]]:
    with path.open("rb") as file:
        for number, chunk in enumerate(iter(lambda: file.read(CHUNK_BYTES), b"")):
            yield topics.chunk(hash, number), chunk
            advance(1)


def found_missing(roster: Roster) -> set[str]:
    downloads = [peer.known.fleet.downloads for peer in roster.gateways.values() if peer.known.online]
    return {hash for each in downloads for hash, download in each.items() if download.waits_for == "chunks"}


def found_damaged(roster: Roster) -> set[str]:
    reports = [peer.known.fleet for peer in roster.gateways.values()]
    return {refusal.damaged for report in reports for refusal in report.refused.values() if refusal.damaged}


async def remove_unused(roster: Roster) -> None:
    """And save the index. It is saved first too, so that a bundle is never listed as whole while it is not."""
    unused = {hash: size for hash, size in roster.index.sizes.items() if hash not in roster.index.used}
    roster.index.whole -= set(unused)
    await roster.save_index()
    for hash, size in unused.items():
        await roster.channel.retain_all((roster.topics.chunk(hash, number), b"") for number in range(chunk_count(size)))
        roster.index.sizes.pop(hash, None)
        await roster.save_index()
