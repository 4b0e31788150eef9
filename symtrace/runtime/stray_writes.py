"""Notices a write to an argument that the graph takes to be only read, and takes it back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.ir.op import Op
from symtrace.ir.program import Node
from symtrace.ir.trees import leaves


def may_write_by_accident(node: Node) -> bool:
    """Whether a library function with no rule gets a 0-d array, which `n += 1` in its code would change."""
    is_unruled = node.details.form is not None and not node.op.custom
    return is_unruled and any(not (v.ndim or v.scalar or v in node.writes) for v in node.reads())


def watched(op: Op, on_write: Callable[[], BaseException]) -> Callable[..., Any]:
    """The op's reference, but it raises `on_write()` after a write that the op does not declare.

    Every array is watched for a custom op. A library function is trusted with all but 0-d ones.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        declared = _arrays(
            [None if op.custom else kwargs.get("out"), op.writes and op.writes(*args, **kwargs)]
        )
        saved = [
            (array.view(), array.tobytes())  # the view stays writable if the call locks the array
            for array in _arrays((args, kwargs))
            if (op.custom or not array.ndim) and array.flags.writeable
            if not any(np.may_share_memory(array, other) for other in declared)
        ]
        try:
            result = op.reference(*args, **kwargs)
        except Exception:
            if not _restore(saved):
                raise
        else:
            if not _restore(saved):
                return result
        raise on_write()

    return call


def _arrays(tree: Any) -> list[np.ndarray[Any, Any]]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, np.ndarray) and not leaf.dtype.hasobject]


def _restore(saved: list[tuple[np.ndarray[Any, Any], bytes]]) -> bool:
    """Says whether any array had changed."""
    changed = [(array, before) for array, before in saved if array.tobytes() != before]
    for array, before in changed:
        array[...] = np.frombuffer(before, array.dtype).reshape(array.shape)
    return bool(changed)
