"""Rerun benchmarks, print their tables, and rewrite those in docs/figures.md."""

import argparse
import re
import sys
from pathlib import Path

from benchmarks.page import PAGE, blocks
from benchmarks.runner import rerun


def main(arguments=None, page=PAGE):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a benchmark, such as ledger.gas, or a group, such as ledger (default: all)",
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=PAGE.parents[2] / "shared",
        metavar="FOLDER",
        help="the outside data (default: %(default)s)",
    )
    parser.add_argument("--list", action="store_true", help="name them, with their last run")
    options, known = parser.parse_args(arguments), blocks(page)

    chosen = {}
    for asked in options.names or known:
        names = [name for name in known if asked in (name, name.partition(".")[0])]
        if not names:
            parser.error(f"no benchmark is named {asked}. See --list.")
        chosen |= dict.fromkeys(names)
    if options.list:
        for name in chosen:
            last = re.search(r"<sub>`\S+ (.*)</sub>", known[name])
            print(f"{name:28}{last[1] if last else ''}")
        return 0

    failed = []
    for number, name in enumerate(chosen, 1):
        print(f"## {name} ({number} of {len(chosen)})\n", flush=True)
        if not rerun(name, page, options.data.resolve()):
            failed.append(name)
    if failed:
        print(f"These failed, and keep their old tables: {' '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Stopped. The tables that were finished are on the page.")
