"""Fleet pushes, with real gateways: a swap under load, a push to many, and a bundle through a link that is cut.

python -m bench.push swap OLD.bundle NEW.bundle PHOTOS | fleet | download BUNDLE
"""

import itertools
import shutil
import signal
import statistics
import time
from pathlib import Path

import click
import psutil

from rig.fleet import TOPICS, TRUSTING, Operator, bundle, threshold
from rig.models import DOOR, colour_bundle, frame
from rig.site import Site, temporary_site, wait_for

FILE = click.Path(exists=True, path_type=Path)
LOCAL_ONLY = '[pipelines.door]\ntopics = "cameras/+/frame"\nbundle = "small.bundle"\noffload = false\n'


def _operator(site: Site, topic_filter: str = "offramp/gateway/#") -> Operator:
    broker = site.broker()
    colour_bundle("small").save(site.folder / "small.bundle")
    return Operator(site, broker, site.probe(broker, topic_filter))


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@click.argument("photos", type=FILE)
@click.option("--rate", default=100, help="Frames a second, at QoS 0.")
def swap(old: Path, new: Path, photos: Path, rate: int) -> None:
    """Frames lost, and the longest pause between results: with no swap, in a push, a rollback and a reload."""
    frames = [path.read_bytes() for path in itertools.islice(photos.glob("*.[jJ][pP]*[gG]"), 50)]
    with temporary_site() as site:
        operator = _operator(site)
        shutil.copy(old, site.folder / "small.bundle"), shutil.copy(new, site.folder / "new.bundle")
        gateway, probe = operator.gateway(LOCAL_ONLY + TRUSTING), operator.probe

        def reload() -> None:
            shutil.copy(new, site.folder / "small.bundle")
            gateway.child.send_signal(signal.SIGHUP)
            wait_for(lambda: "reloaded" in gateway.output())

        steps = {
            "no swap": lambda: time.sleep(3),
            "push": lambda: operator.push(bundle("new")).check_returncode(),
            "rollback": lambda: operator.rollback("--to", "gw").check_returncode(),
            "reload": reload,
        }
        for name, step in steps.items():
            probe.messages.clear()
            with operator.camera(frames, rate) as sent:
                time.sleep(1)
                began_s = time.monotonic()
                step()
                took_s = time.monotonic() - began_s
                time.sleep(1)
            time.sleep(1)
            results, times = probe.results(), [each.timestamp for each in probe.on("offramp/gateway/+/result/#")]
            lost, models = set(sent) - {each["id"] for each in results}, dict.fromkeys(r["model"] for r in results)
            pause_ms = 1000 * max(after - before for before, after in itertools.pairwise(times))
            memory_mb = psutil.Process(gateway.child.pid).memory_info().rss / 1e6
            click.echo(
                f"{name}: {took_s:.1f} s, {len(lost)} of {len(sent)} frames lost, longest pause {pause_ms:.0f} ms, "
                f"then {memory_mb:.0f} MB, {' -> '.join(models)}"
            )


@main.command()
@click.option("--gateways", default=20)
def fleet(gateways: int) -> None:
    """How long `push` takes from its start to its exit with all confirmed, and what a bad canary reaches."""
    with temporary_site() as site:
        operator, ids = _operator(site, "offramp/#"), [f"gw-{n:02}" for n in range(gateways)]
        for start in range(0, gateways, 4):
            operator.gateways(*ids[start : start + 4], tables=DOOR + TRUSTING)
        times_s = []
        for step in range(5):
            began_s = time.monotonic()
            operator.push(threshold(step / 10), "--all").check_returncode()
            times_s.append(time.monotonic() - began_s)
        click.echo(f"push to {gateways}: median {statistics.median(times_s):.2f} s, slowest {max(times_s):.2f} s")
        began_s = time.monotonic()
        operator.status().check_returncode()
        click.echo(f"status: {time.monotonic() - began_s:.2f} s")

        harmful = "[pipelines.door]\nmax_message_bytes = 10\n"
        with operator.camera([frame("red")], 10):
            began_s = time.monotonic()
            run = operator.push(harmful, "--group", "north", "--canary", "10%", trial_s=10)
            took_s = time.monotonic() - began_s
        failing = {message.topic.split("/")[2] for message in operator.probe.on("offramp/gateway/+/error/#")}
        sent = len(operator.probe.on(TOPICS.push("group/north")))
        click.echo(f"bad canary: exit {run.returncode} in {took_s:.1f} s, errors on {sorted(failing)}, {sent} rollouts")
        click.echo(run.stdout + run.stderr)


@main.command()
@click.argument("file", type=FILE)
@click.option("--rate", default=2_000_000, help="The link's bytes a second.")
@click.option("--delay", default=0.025, help="Its delay each way, in seconds.")
def download(file: Path, rate: int, delay: float) -> None:
    """The time and bytes that a bundle takes through a link that is cut three times."""
    with temporary_site() as site:
        operator, size_bytes = _operator(site), file.stat().st_size
        shutil.copy(file, site.folder / "new.bundle")
        link = site.link(operator.broker, rate, delay)
        operator.gateway(f'[uplink]\nurl = "{link.url}"\n{LOCAL_ONLY}{TRUSTING}')
        began_s, push = time.monotonic(), operator.begin_push(bundle("new"), "--trial", 0)
        for share in (0.25, 0.5, 0.75):
            wait_for(lambda: link.bytes["down"] > share * size_bytes, 600)  # noqa: B023
            link.cut()
        said = push.communicate()[0].splitlines()[-1]
        click.echo(
            f"{size_bytes / 1e6:.1f} MB: {said}, in {time.monotonic() - began_s:.1f} s; "
            f"{link.bytes['down'] / size_bytes:.3f} of its size came down, and {link.bytes['up'] / 1e3:.0f} kB went up"
        )


if __name__ == "__main__":
    main()
