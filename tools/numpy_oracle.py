"""Runs NumPy's installed tests, and repeats their NumPy calls through `st.jit`. See docs/testing.md."""

import argparse
import ast
import collections
import importlib.machinery
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parent.parent))

from symtrace.backends.selection import BACKENDS
from tests.fuzz.borrowed import Repeater, Rewriter

NUMPY = Path(np.__file__).parent
# Those that are about computing with arrays, and not about C interfaces, files, text or subclasses.
MODULES = {
    "_core": "einsum function_base half indexerrors indexing item_selection multiarray nep50_promotions "
    "numeric regression scalarmath shape_base ufunc umath umath_complex",
    "lib": "arraypad arraysetops function_base histograms index_tricks nanfunctions packbits polynomial "
    "regression shape_base stride_tricks twodim_base type_check ufunclike",
    "linalg": "linalg regression",
    "fft": "helper pocketfft",
    "polynomial": "chebyshev polynomial",
}


def main():
    every = [f"{folder}/{name}" for folder, names in MODULES.items() for name in names.split()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=every, help="such as lib/nanfunctions")
    parser.add_argument("--backend", default="numpy", choices=BACKENDS)
    parser.add_argument("--per-line", type=int, default=3, help="how many of a line's calls to repeat")
    options = parser.parse_args()
    paths = [str(NUMPY / f"{module.replace('/', '/tests/test_')}.py") for module in options.modules]
    tally, execute = collections.Counter(), importlib.machinery.SourceFileLoader.exec_module

    def report(finding):
        tally["differences"] += 1
        print(finding, file=sys.__stdout__, flush=True)

    def execute_rewritten(loader, module):
        if loader.path not in paths:
            return execute(loader, module)
        tree = ast.fix_missing_locations(Rewriter().visit(ast.parse(loader.get_source(module.__name__))))
        name = Path(loader.path).relative_to(NUMPY)
        module._repeater = Repeater(name, options.backend, options.per_line, tally, report)
        return exec(compile(tree, loader.path, "exec"), vars(module))

    # Whether NumPy's tests pass does not matter: some count references, or look for their own frame.
    with (
        mock.patch.object(importlib.machinery.SourceFileLoader, "exec_module", execute_rewritten),
        tempfile.TemporaryDirectory() as root,
    ):
        quiet = ["-qq", "--tb=no", "-rE", "--capture=sys", "--disable-warnings", "-p", "no:cacheprovider"]
        apart = ["-c", os.devnull, f"--rootdir={root}"]  # from this project's own settings
        status = pytest.main([*quiet, *apart, "--assert=plain", "-m", "not slow", *paths])
    print(", ".join(f"{count:,} {what}" for what, count in tally.items()))
    ran = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    return int(not ran or bool(tally["differences"]))


if __name__ == "__main__":
    sys.exit(main())
