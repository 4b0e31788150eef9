"""Writes the coverage table of docs/operations.md from the op table and the fusion rules."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np

from symtrace.backends.native.codegen.operators import supports
from symtrace.capture.proxies import (
    callbacks,
    compositions,  # noqa: F401  (they add to EXPANSIONS)
)
from symtrace.capture.proxies.expansions import EXPANSIONS
from symtrace.core.decompositions import has_exact_pieces
from symtrace.core.table import OPS, name_of
from symtrace.loops.fusion.rules import RULES
from symtrace.numpy_ops import counting
from symtrace.numpy_ops.general import REFUSED, method_op

PAGE = Path(__file__).parent.parent / "docs" / "operations.md"
MARK = "<!-- The rest is written by tools/coverage_table.py. -->"
_INDEXING = {"getitem": "x[key]", "setitem": "x[key] = value", "fill": "x.fill", "flatten": "x.flatten"}
_FUSED_AS_PRODUCTS = {"deg2rad", "degrees", "rad2deg", "radians"}  # so kernels have no operator for them


def _is_public(name: str) -> bool:
    """Whether it is a function of NumPy's. Ufuncs, which vary by version, share one entry."""
    root = name.partition(".")[0]
    return name in _INDEXING or (hasattr(np, root) and not _is_ufunc(root))


def _is_ufunc(name: str) -> bool:
    return isinstance(getattr(np, name, None), np.ufunc)


def _expansion_name(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    return f"{owner.__name__}.{function.__name__}" if isinstance(owner, np.ufunc) else name_of(function)


def tiers() -> dict[str, list[str]]:
    method_op("sort"), method_op("partition")  # these are defined at their first use
    rules = {op.name: op.infer for op in OPS.values() if op.infer and not (op.effect or op.custom)}
    rules = {name: rule for name, rule in rules.items() if _is_public(name)}
    counted = {name for name, rule in rules.items() if inspect.getmodule(rule) is counting}
    expansions = {_expansion_name(f): inspect.getmodule(e) for f, e in EXPANSIONS.items()}
    expansions = {name: module for name, module in expansions.items() if not _is_ufunc(name)}
    called_back = {name for name, module in expansions.items() if module is callbacks}
    ufuncs = {op.name for op in OPS.values() if op.ufunc is not None and op.name in vars(np)}
    with_an_operator = {u for u in ufuncs if any(supports(u, np.dtype(code)) for code in "?qQd")}
    fused = RULES.keys() | {op.name for op in OPS.values() if has_exact_pieces(op)}
    found = {
        "ufuncs with a kernel": with_an_operator | _FUSED_AS_PRODUCTS,
        "symbolic, fused": rules.keys() & fused,
        "symbolic, as other ops or from shapes alone": expansions.keys() - rules.keys() - called_back,
        "symbolic, run by NumPy": rules.keys() - fused - counted,
        "run-time size": counted,
        "callback traced": called_back,
    }
    return {tier: sorted(_INDEXING.get(name, name) for name in names) for tier, names in found.items()}


def table() -> str:
    rows = [f"| {tier} | {', '.join(f'`{name}`' for name in names)} |" for tier, names in tiers().items()]
    for cause in dict.fromkeys(REFUSED.values()):
        names = ", ".join(f"`{name}`" for name in REFUSED if REFUSED[name] == cause)
        rows.append(f"| refused: {cause} | {names} |")
    return "\n".join(["| tier | functions |", "| --- | --- |", *rows]) + "\n"


def page() -> str:
    """The page as it should be."""
    return f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n\n{table()}"


if __name__ == "__main__":
    PAGE.write_text(page())
