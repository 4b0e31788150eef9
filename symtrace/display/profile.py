"""Profile: where the time of one call went, by source line; and its text."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symtrace.analysis.profiler import Measurement, measure
from symtrace.backends.sites import NO_REASON, Reason, Reasons, Runner, Site
from symtrace.capture.signature import Signature
from symtrace.display.excerpts import blocks_of
from symtrace.display.marks import named
from symtrace.display.widening import REMEDY, Widening, widened
from symtrace.display.wording import clipped, duration, percentage, place_text
from symtrace.ir.program import Node, Value
from symtrace.recorder import Line, file_text

_WORTH_A_REASON = 0.05  # of the time
_MUCH_OVERHEAD = 0.2
_VISIBLE = 0.005  # a smaller share is not named beside a larger one
_AT_A_GATE = 5e-6  # seconds for each visit, in which Python can only have handed the line to a graph
_MAX_SOURCE = 60  # characters
_MAX_LINES = 200


@dataclass(frozen=True)
class Row:
    """The time of one line, or of the `lines` that are fused. Guards and call overhead have none.

    `ran_by` is "kernel", "compiled loop", "library call", "Python" or "guards and call overhead".
    """

    lines: tuple[Line, ...]  # the time is shown at the first
    seconds: float
    share: float
    ran_by: Runner
    name: str = ""  # the op's, or the one in the generated code
    reason: str = ""
    remedy: str = ""

    def __repr__(self) -> str:
        places = "".join(f" {line}" for line in sorted(self.lines))
        return f"<{duration(self.seconds)} ({percentage(self.share)}){places}: {self.ran_by}>"


class Shown(NamedTuple):
    """What stands beside one line."""

    rows: list[Row]  # those whose time is here, slowest first
    labels: list[tuple[Runner, str]]
    remarks: list[Reason]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def share(self) -> float:
        return sum(row.share for row in self.rows)


class Profile:
    """`by_line` has the rows, slowest first. They add up to `seconds`, which leaves out `compile_seconds`."""

    def __init__(
        self, name: str, line: Line, found: Measurement, why: Callable[[Line], Reason | None]
    ) -> None:
        """`why` gives no reason for a line that is in a compiled part."""
        self.result, self.compile_seconds = found.result, found.one_off
        self.name, self.line = name, line
        spent: defaultdict[tuple[Any, ...], float] = defaultdict(float, {_OVERHEAD: 0})
        for account, seconds in found.seconds.items():
            is_site = isinstance(account, Site)
            spent[_of_site(account) if is_site else _of_line(account, found, why)] += seconds  # type: ignore[arg-type]
        self.seconds = sum(spent.values())
        rows = (
            Row(lines, seconds, seconds / (self.seconds or 1), runner, name, *reason)
            for (lines, runner, name, reason), seconds in spent.items()
        )
        self.by_line = sorted(rows, key=lambda row: -row.seconds)
        self._widenings = {
            widening: share
            for widening, seconds in _seconds_on_doubles(found).items()
            if (share := seconds / (self.seconds or 1)) >= _WORTH_A_REASON
        }
        self._callers = {
            line: None
            for site in found.seconds
            if isinstance(site, Site)
            for node in site.nodes
            for line in node.callers()
        }

    @property
    def _overhead(self) -> Row:
        return next(row for row in self.by_line if row.ran_by is Runner.OVERHEAD)

    def _shares(self) -> dict[Runner, float]:
        shares = {runner: sum(r.share for r in self.by_line if r.ran_by is runner) for runner in Runner}
        return {runner: share for runner, share in shares.items() if share >= _VISIBLE}

    def _notes(self) -> Iterator[str]:
        if self.compile_seconds >= 1e-3:
            yield f"Tracing and compiling took {duration(self.compile_seconds)} more, which is paid once."
        if self._overhead.share >= _MUCH_OVERHEAD:
            yield "Timing slows the interpreter, so overhead and short Python steps look too large."

    def _lines(self) -> dict[Line, Shown]:
        shown: defaultdict[Line, Shown] = defaultdict(lambda: Shown([], [], []))
        for row in self.by_line:
            for line in row.lines[:1]:
                shown[line].rows.append(row)
        for here in shown.values():
            here.labels.extend(_labels(here.rows))
            telling = (row for row in here.rows if row.share >= _WORTH_A_REASON or _has_remedy(row))
            here.remarks.extend(
                dict.fromkeys(_remark(row, len(here.labels)) for row in telling if row.reason)
            )
        for row in self.by_line:
            for line in row.lines[1:]:
                labels = shown[line].labels
                if not labels or (row.share >= _WORTH_A_REASON and row.ran_by not in dict(labels)):
                    shown[line].labels.append(
                        (row.ran_by, f"{row.ran_by}, timed at {place_text(row.lines[0], line.filename)}")
                    )
        for (line, text), share in self._widenings.items():
            why = f"{text}, and {percentage(share)} of the time is spent on the doubles."
            shown[line].remarks.insert(0, Reason(why, REMEDY))
        return {line: shown[line] for line in (*self._callers, *shown)}

    def __str__(self) -> str:
        shares = ", ".join(f"{percentage(share)} {runner}" for runner, share in self._shares().items())
        text = [
            f"profile of {self.name}(): {duration(self.seconds)}   ({shares})",
            *self._notes(),
        ]
        shown, filename = self._lines(), None
        blocks = list(blocks_of([self.line, *shown], self.line))
        sources = {
            line: clipped(source, _MAX_SOURCE)
            for block in blocks
            for line, source in zip(block, _dedented(block), strict=True)
        }
        width = max(len(sources[line]) for line in (self.line, *shown))
        if len(sources) > _MAX_LINES:
            slowest = sorted(shown, key=lambda line: -shown[line].seconds)[:_MAX_LINES]
            blocks = [kept for block in blocks if (kept := [line for line in block if line in slowest])]
        for block in blocks:
            text += ["", *([file_text(block[0].filename)] if block[0].filename != filename else [])]
            filename = block[0].filename
            for line in block:
                text += _line_text(line, sources[line].ljust(width), shown.get(line))
        overhead = self._overhead
        return "\n".join([*text, "", f"{_figures(overhead.seconds, overhead.share)}  {overhead.ran_by}"])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from symtrace.display.inspector.profile import profile_view

        return profile_view(self)


def profile_of(
    call: Callable[[], Any],
    signature: Signature,
    reasons_of: Callable[[Any], Reasons | None] = lambda _: None,
) -> Profile:
    """`reasons_of` takes each jitted function and graph that the call has entered."""
    found = measure(call, signature.definition.filename)
    known = list(filter(None, map(reasons_of, found.callees.values())))
    by_line = {line: reason for reasons in known for line, reason in reasons.by_line.items()}
    rest = known[0].of_the_rest if known else None
    return Profile(signature.name, signature.definition, found, lambda line: by_line.get(line, rest))


_OVERHEAD = (), Runner.OVERHEAD, "", NO_REASON


def _of_site(site: Site) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(node.line for node in site.nodes)), site.runner, site.name, site.reason


def _of_line(line: Line, found: Measurement, why: Callable[[Line], Reason | None]) -> tuple[Any, ...]:
    reason = found.callers[line].reason if line in found.callers else why(line)
    if reason is None and found.seconds[line] < _AT_A_GATE * found.visits[line]:
        return _OVERHEAD
    return (
        (line,),
        Runner.PYTHON,
        "",
        reason or Reason("Python ran it until its graph was compiled, or on values that no graph takes."),
    )


def _seconds_on_doubles(found: Measurement) -> Counter[Widening]:
    origins: dict[Value, Widening] = {}
    for replay in found.replays:
        origins |= widened(replay.block)
    seconds: Counter[Any] = Counter()
    for site, spent in found.seconds.items():
        values = (
            (value for node in site.nodes for value in _arrays_of(node)) if isinstance(site, Site) else ()
        )
        if widening := next(filter(None, map(origins.get, values)), None):
            seconds[widening] += spent  # type: ignore[assignment]
    return seconds


def _arrays_of(node: Node) -> Iterator[Value]:
    """A sum of singles that is kept in one double costs nothing more."""
    whole = node.origin or node
    touched = () if node.regions else (*whole.defines(), *whole.reads())
    return (value for value in touched if type(value) is Value and value.ndim)


def _remark(row: Row, labels: int) -> Reason:
    """Beside other work, it says which call it is about."""
    is_one_of_several = labels > 1 and row.name and row.reason.startswith("It ")
    return Reason(f"`{row.name}`{row.reason[2:]}" if is_one_of_several else row.reason, row.remedy)


def _has_remedy(row: Row) -> bool:
    return bool(row.remedy) and row.share >= _VISIBLE


def _labels(rows: Sequence[Row]) -> Iterator[tuple[Runner, str]]:
    groups: defaultdict[Runner, list[Row]] = defaultdict(list)
    for row in rows:
        if row is rows[0] or row.share >= _WORTH_A_REASON:
            groups[row.ran_by].append(row)
    for runner, group in groups.items():
        text = named(runner, () if runner in (Runner.KERNEL, Runner.LOOP) else (row.name for row in group))
        yield runner, text + f" ({percentage(sum(row.share for row in group))})" * (len(groups) > 1)


def _dedented(block: Sequence[Line]) -> list[str]:
    return textwrap.dedent("\n".join(line.source() for line in block)).split("\n")


def _figures(seconds: float, share: float) -> str:
    return f"{duration(seconds):>9} {percentage(share):>4}"


def _line_text(line: Line, source: str, shown: Shown | None) -> Iterator[str]:
    figures = _figures(shown.seconds, shown.share) if shown and shown.rows else ""
    labels = "; ".join(text for _, text in shown.labels) if shown else ""
    yield f"{figures:14} {line.number:>5}  {source}   {labels}".rstrip()
    for remark in shown.remarks if shown else ():
        words = " ".join(remark).replace("`", "")
        yield from textwrap.wrap(words, 110, initial_indent=" " * 22 + "^ ", subsequent_indent=" " * 24)
