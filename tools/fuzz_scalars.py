"""Compare N random scalar expressions with plain Python, by bits, result type and exception type.

python tools/fuzz_scalars.py 1000000
"""

import argparse
import random
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.symbolic import trees

MAX_DIFFERENCES = 20
REPORT_EVERY = 100_000


def fuzz(count: int, seed: int) -> Counter[str]:
    """Expressions on which Python itself has no answer are skipped, and do not count toward `count`."""
    generator = random.Random(seed)
    totals: Counter[str] = Counter()
    next_report = REPORT_EVERY
    while totals["expressions"] < count and totals["differences"] < MAX_DIFFERENCES:
        tree = trees.random_tree(generator)
        points = trees.random_points(generator, tree)
        try:
            totals.update(trees.compare(tree, points))
        except Exception as error:
            totals.update(expressions=1, differences=1)
            print(f"{trees.source(tree)}\n  at {points}\n  {type(error).__name__}: {error}", flush=True)
        if totals["expressions"] == next_report < count:
            print(f"{next_report:,} so far, {totals['differences']} differences", flush=True)
            next_report += REPORT_EVERY
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, metavar="N", help="how many expressions")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    start = time.perf_counter()
    totals = fuzz(options.count, options.seed)
    print(
        f"{totals['expressions']:,} expressions, {totals['differences']} differences, "
        f"in {time.perf_counter() - start:.0f} s ({time.process_time():.0f} s of CPU)\n"
        f"{totals['raised']:,} raised at their hints; {totals['skipped']:,} more had no answer in Python\n"
        f"other points: {totals['replayed']:,} replayed, {totals['rejected']:,} rejected by a guard"
    )
    return 1 if totals["differences"] else 0


if __name__ == "__main__":
    sys.exit(main())
