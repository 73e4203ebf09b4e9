"""The chaos run at full length. Exits with 1 on any loss or leak."""

import argparse
import json
import sys

from rig.chaos import run
from rig.site import temporary_site


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with temporary_site() as site:
        totals = run(site, arguments.samples, arguments.faults, arguments.seed)
    print(json.dumps(totals, indent=1))
    sys.exit(bool(totals["lost"] or totals["never_final"] or totals["leaks"] or totals["crashes"]))


if __name__ == "__main__":
    main()
