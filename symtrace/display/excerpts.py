"""Chooses the runs of source lines that a view shows."""

import ast
import itertools
import linecache
from collections import defaultdict
from collections.abc import Collection, Iterator

from symtrace.core.operands import untraced
from symtrace.recorder import Line

_MAX_WHOLE_FUNCTION = 60  # lines; of a longer one, only those that did something


def blocks_of(lines: Collection[Line], first: Line) -> Iterator[list[Line]]:
    """Runs of lines: each function that did something, the traced one first."""
    files: defaultdict[str, dict[int, Line]] = defaultdict(dict)
    for line in lines:
        files[line.filename][line.lineno] = line
    for filename, numbers in files.items():
        # A loaded graph brings its lines along. The file that it names is none of our business.
        is_here = all(type(line) is Line for line in numbers.values())
        wanted, homeless = set(numbers), set(numbers)
        for span in sorted(_functions(filename) if is_here else [], key=len):  # innermost first
            if not homeless.isdisjoint(span):
                homeless.difference_update(span)
                wanted.update(span if len(span) <= _MAX_WHOLE_FUNCTION else span[:1])
        runs = itertools.groupby(enumerate(sorted(wanted)), lambda pair: pair[1] - pair[0])
        blocks = [[numbers.get(number) or Line(filename, number) for _, number in run] for _, run in runs]
        yield from sorted(blocks, key=lambda block: first not in block)


def _functions(filename: str) -> list[range]:
    """The lines of each function in a file."""
    try:
        with untraced():
            tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [
        range(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))), node.end_lineno + 1)
        for node in ast.walk(tree)
        if isinstance(node, (ast.FunctionDef, ast.Lambda)) and node.end_lineno
    ]
