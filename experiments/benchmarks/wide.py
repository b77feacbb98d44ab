"""Every feature of the API at three sizes: the first call, later calls, and the ratio to a peer or a floor."""

import argparse
import re
from typing import Any

from .measure import in_fresh_process, print_table, timed
from .problems import Photograph
from .wide_jobs import Job, jobs

_SHAPES = {2: ((256, 256), (32, 32), (810, 810)), 3: ((48, 48, 48), (10, 10, 10), (104, 104, 104))}


def _job(name: str, picture: str, size: int) -> Job:
    ndim, make = jobs()[name]
    return make(Photograph(picture, _SHAPES[ndim][size]))


def _ours(name: str, picture: str, sizes: int) -> dict[str, Any]:
    row: dict[str, Any] = {"job": name}
    for size, title in enumerate(("usual", "small", "large")[:sizes]):
        job = _job(name, picture, size)
        timing = timed(job.run, repeats=0)
        first = timing.first
        # Where compiling is a small part of a long run, a repeat would tell little.
        if first < 15:
            timing = timed(job.run, repeats=0)
            timing = timed(job.run, repeats=4) if timing.best < 0.3 else timing
        row[f"{title} ms"] = 1000 * timing.best
        if size == 0:
            seconds, remark = job.rival(timing.result)
            row |= {"first call s": first, "against": job.against, "ratio": seconds / timing.best, "remark": remark}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the jobs whose names match this")
    parser.add_argument("--picture", default="coffee", help="a colour photograph in skimage.data")
    parser.add_argument("--usual", action="store_true", help="run only the usual size")
    args = parser.parse_args()
    order = ("job", "first call s", "small ms", "usual ms", "large ms", "peak GB", "against", "ratio", "remark")
    rows = []
    for name in filter(re.compile(args.pattern).search, jobs()):
        row, peak = in_fresh_process(_ours, name, args.picture, 1 if args.usual else 3)
        rows.append({column: (row | {"peak GB": peak / 1e9}).get(column, "") for column in order})
    print_table(rows)


if __name__ == "__main__":
    main()
