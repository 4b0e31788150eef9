"""Finds captured numbers that the function itself replaces, such as a counter or a position in a cache."""

from symtrace.capture.recording.tracer import Tracer
from symtrace.capture.state.outside import CAPTURED_NUMBER
from symtrace.core import effects
from symtrace.ir.checks import same_constant
from symtrace.ir.paths import Path
from symtrace.ir.program import walk
from symtrace.ir.trees import map_leaves


def replaced_numbers(tracer: Tracer) -> dict[str, int]:
    """By its path's label, the place of the guard that pins each. Pinned, it would serve one call."""
    stored, examples = {}, tracer.evaluator.examples
    for node in walk(tracer.nodes):
        if node.op in effects.STORES and node.op is not effects.APPEND and type(node.args[0]) is Path:
            owner, key, *values = node.args
            key = map_leaves(lambda leaf: examples.get(leaf, leaf) if type(leaf) is Path else leaf, key)
            if node.op is effects.SET_CONTENTS:
                pairs = zip(key or range(len(values[0])), values[0], strict=False)
                stored.update({(_holder(owner), place): value for place, value in pairs})
            elif values:
                stored[_holder(owner), key] = values[0]
    found = {}
    for place, guard in enumerate(tracer.env.guards if stored else ()):
        if guard.reason == CAPTURED_NUMBER:
            path, number = guard.condition.operands[:2]
            step = path
            while step.base is not None and (_holder(step.base), step.key) not in stored:
                step = step.base  # the number may sit in a tuple that is replaced
            if step.base is not None and type(number) in (int, float, complex):  # noqa: SIM102
                if not same_constant(stored[_holder(step.base), step.key], number):
                    found[path.label] = place
    return found


def _holder(path: Path) -> Path:
    return path.base if path.key is vars and path.base is not None else path
