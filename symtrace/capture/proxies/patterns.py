"""einops' `rearrange`, `reduce`, `repeat` and `einsum`, as the NumPy calls that einops makes."""

import re
import string
from typing import Any

import numpy as np

from symtrace.capture.proxies.proxies import call, without_proxies
from symtrace.core.operands import is_array, miniature, untraced
from symtrace.core.shapes import impossible, product
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import as_index

Groups = list[list[str]]  # for each axis of an array, the named axes that it is made of

_GROUP = re.compile(r"\(([^)]*)\)|([^\s()]+)")


def rearrange(tensor: Any, pattern: str, **axes_lengths: Any) -> Any:
    return reduce(tensor, pattern, "rearrange", **axes_lengths)


def repeat(tensor: Any, pattern: str, **axes_lengths: Any) -> Any:
    return reduce(tensor, pattern, "repeat", **axes_lengths)


def reduce(tensor: Any, pattern: str, reduction: Any, **axes_lengths: Any) -> Any:
    x = without_proxies(tensor)
    if isinstance(x, list) and x and is_array(x[0]):
        x = call(np.stack, x)
    if not is_array(x):
        raise (TypeError if x == [] else RuntimeError)(f"einops cannot work on {type(tensor).__name__}")
    sizes = {name: as_index(size) for name, size in axes_lengths.items()}
    _check_pattern(x, pattern, reduction, list(sizes))
    left, right = _parse(pattern, x.ndim, sizes)
    for group, size in zip(left, x.shape, strict=True):
        _solve(group, size, sizes)
    before, after = ([name for group in side for name in group] for side in (left, right))
    kept, dropped = [name for name in after if name in before], [name for name in before if name not in after]

    if (dropped and reduction == "repeat") or (kept != after and reduction != "repeat"):
        raise _mismatch(f"a number in {pattern!r} stands for an axis that is on one side only")

    if any(len(group) != 1 for group in left):
        x = x.reshape([sizes[name] for name in before])
    if kept + dropped != before:
        x = x.transpose([before.index(name) for name in kept + dropped])
    if dropped:
        axes = tuple(range(len(kept), len(before)))
        x = call(reduction, x, axes) if callable(reduction) else getattr(x, reduction)(axis=axes)
    if kept != after:
        x = call(np.expand_dims, x, tuple(place for place, name in enumerate(after) if name not in before))
        x = call(np.tile, x, tuple(1 if name in before else sizes[name] for name in after))
    if any(len(group) != 1 for group in right):
        x = x.reshape([product([sizes[name] for name in group]) for group in right])
    return x


def einsum(*tensors_and_pattern: Any) -> Any:
    import einops  # the caller has imported it

    with untraced():  # it judges the pattern and the ranks
        einops.einsum(*map_leaves(miniature, without_proxies(tensors_and_pattern)))
    *tensors, pattern = tensors_and_pattern
    # Letters go in order of appearance, as in einops, since NumPy orders its loops by them.
    letters = dict(zip(dict.fromkeys(re.findall(r"\w+", pattern)), string.ascii_letters, strict=False))
    return call(np.einsum, re.sub(r"\w+", lambda name: letters[name[0]], pattern).replace(" ", ""), *tensors)


def _check_pattern(x: Any, pattern: str, reduction: Any, names: list[str]) -> None:
    """Let einops judge all that does not depend on sizes: with every number a 1, an array of ones fits."""
    import einops  # the caller has imported it

    ones = re.sub(r"\b[1-9]\d*\b", "1", pattern) if reduction != "rearrange" else pattern
    with untraced():
        einops.reduce(
            np.ones((1,) * x.ndim, x.dtype),
            ones,
            np.sum if callable(reduction) else reduction,
            **dict.fromkeys(names, 1),
        )


def _parse(pattern: str, rank: int, sizes: dict[str, Any]) -> tuple[Groups, Groups]:
    """Names every axis: those under an ellipsis, and numbers, whose lengths go into `sizes`."""
    left, right = pattern.replace("…", "...").split("->")
    rest = [f".{place}" for place in range(rank - len(_GROUP.findall(left)) + 1)]

    def names(word: str) -> list[str]:
        if not word.isdecimal():
            return rest if word == "..." else [word]
        sizes[name := f"#{len(sizes)}"] = int(word)
        return [name] * (int(word) != 1)

    def groups(side: str) -> Groups:
        found: Groups = []
        for inside, alone in _GROUP.findall(side):
            group = [name for word in (inside or alone).split() for name in names(word)]
            found += [[name] for name in group] if alone == "..." else [group]
        return found

    return groups(left), groups(right)


def _solve(group: list[str], size: Any, sizes: dict[str, Any]) -> None:
    """Work out the one length of `group` that may be unknown."""
    given = product([sizes[name] for name in group if name in sizes])
    unknown = [name for name in group if name not in sizes]
    if not require(size % given == 0 if unknown else size == given, "einops"):
        raise _mismatch("an axis does not fit the lengths in the pattern", (size,), (given,))
    if unknown:
        sizes[unknown[0]] = size // given


def _mismatch(problem: str, *shapes: Any) -> Exception:
    from einops import EinopsError

    return impossible(problem, *shapes, error=EinopsError)
