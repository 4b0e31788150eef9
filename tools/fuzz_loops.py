"""Compares random programs of loops and branches, traced and plain. Give a count, and a first seed:

python tools/fuzz_loops.py 2000 0
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.capture import exit_programs, loop_programs

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--exits", action="store_true", help="with `try`, `with` and every way out")
    options = parser.parse_args()
    difference = (exit_programs if options.exits else loop_programs).difference
    differing = 0
    for seed in range(options.first, options.first + options.count):
        if found := difference(seed):
            differing += 1
            print(found, flush=True)
    print(f"{differing} of {options.count} programs differ")
    sys.exit(bool(differing))
