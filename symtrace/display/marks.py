"""Marks: what runs each source line, as the generated code has it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from symtrace.backends.sites import NO_REASON, Reason, Runner, Site
from symtrace.ir.op import Aliasing
from symtrace.recorder import Line

_MAX_NAMES = 3


class Mark(NamedTuple):
    runner: Runner
    text: str
    reason: Reason = NO_REASON


def label(site: Site) -> str:
    """Machine code goes by the number that it has in the generated code."""
    return f"{site.runner} {site.name.rpartition('_')[2]}"


def named(runner: Runner, names: Iterable[str]) -> str:
    """As in `library call: svd, sort`."""
    distinct = list(dict.fromkeys(filter(None, names)))
    listed = ", ".join(distinct[:_MAX_NAMES]) + ", …" * (len(distinct) > _MAX_NAMES)
    return f"{runner}: {listed}" if distinct else str(runner)


def marks_of(
    graphs: Mapping[int, Iterable[Site]], in_python: Mapping[Line, Reason] | None = None
) -> dict[Line, list[Mark]]:
    """For the sites of some graphs, by their numbers, and the lines around those that Python runs."""
    compiled: defaultdict[Line, dict[Mark, None]] = defaultdict(dict)
    called: defaultdict[tuple[Line, Runner], list[Site]] = defaultdict(list)
    for number, sites in graphs.items():
        for site in sites:
            if site.runner in (Runner.KERNEL, Runner.LOOP):
                mark = Mark(site.runner, label(site) + f" of graph {number}" * (len(graphs) > 1))
                for node in site.nodes:
                    compiled[node.line][mark] = None
            elif site.nodes[0].aliasing is not Aliasing.VIEW:
                called[site.nodes[0].line, site.runner].append(site)
    marks = defaultdict(list, {line: _at_most_a_few(list(found)) for line, found in compiled.items()})
    for (line, runner), sites in called.items():
        reason = max((site.reason for site in sites), key=lambda reason: bool(reason.remedy))
        marks[line].append(Mark(runner, named(runner, (site.name for site in sites)), reason))
    for line, reason in (in_python or {}).items():
        marks[line].append(Mark(Runner.PYTHON, str(Runner.PYTHON), reason))
    return dict(marks)


def _at_most_a_few(marks: list[Mark]) -> list[Mark]:
    """A helper's line may be in a kernel for each of its callers."""
    if len(marks) <= 2:
        return marks
    runners = [mark.runner for mark in marks]
    counts = {runner: runners.count(runner) for runner in runners}
    return [Mark(runner, f"{n} {runner}s" if n > 1 else str(runner)) for runner, n in counts.items()]
