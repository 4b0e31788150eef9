"""The table of guards. Routine ones fold away, and so do the repeats of a loop or a layer."""

from collections import defaultdict
from collections.abc import Sequence

from symtrace.display.inspector.links import Links
from symtrace.display.inspector.markup import Html, cell, fold, join, note, section, table, tag
from symtrace.display.inspector.page import fragment
from symtrace.display.wording import brief_reason, clipped, counted, is_routine, routine_text
from symtrace.recorder import Line
from symtrace.symbolic.guards import Guard

_MAX_UNGROUPED = 12
_MAX_OPEN = 6
_MAX_ROWS = 200
_MAX_REPEATS = 500  # over all rows


def guards_view(guards: Sequence[Guard]) -> str:
    return fragment(guards_section(guards, Links(guards)))


def guards_section(guards: Sequence[Guard], links: Links) -> Html:
    notable = [guard for guard in guards if not is_routine(guard)]
    routine = [[guard] for guard in guards if is_routine(guard)]
    groups = _grouped(notable)
    shown, rest = (groups, []) if len(groups) <= _MAX_OPEN + 2 else (groups[:_MAX_OPEN], groups[_MAX_OPEN:])
    return section(
        "Guards",
        f"{len(notable):,} from the code" if notable else "none but the routine ones" if routine else "none",
        _table(shown, links, headed=True) if shown else None,
        fold(f"{sum(map(len, rest)):,} more", _table(rest, links)) if rest else None,
        fold(routine_text(len(routine)), _table(routine, links)) if routine else None,
    )


def _grouped(guards: Sequence[Guard]) -> list[list[Guard]]:
    if len(guards) <= _MAX_UNGROUPED:
        return [[guard] for guard in guards]
    groups: defaultdict[tuple[Line, str, str], list[Guard]] = defaultdict(list)
    for guard in guards:
        groups[guard.line, guard.kind, guard.reason].append(guard)
    return sorted(groups.values(), key=len)  # a guard that stands alone says more


def _table(groups: Sequence[Sequence[Guard]], links: Links, headed: bool = False) -> Html:
    shown, left_out = groups[:_MAX_ROWS], sum(map(len, groups[_MAX_ROWS:]))
    rows = [_row(group, links, _MAX_REPEATS // len(shown)) for group in shown]
    return join(
        table("table.guards", ("Condition", "Kind", "Reason", "Line") if headed else (), rows),
        note(f"And {counted(left_out, 'guard')} more, in `graph.guards`.") if left_out else None,
    )


def condition(guard: Guard) -> Html:
    return tag("code", clipped(str(guard), 300))


def _row(group: Sequence[Guard], links: Links, room: int) -> Html:
    first, *repeats = group
    listed = [tag("div", condition(guard)) for guard in repeats[:room]]
    listed += [tag("div.muted", f"and {len(repeats) - room:,} more")] * (len(repeats) > room)
    return tag(
        "tr.guard",
        cell("td", condition(first), fold(f"{len(repeats):,} more like it", listed) if repeats else None),
        cell("td", tag("span.badge", first.kind)),
        cell("td.reason", tag("span", clipped(brief_reason(first), 200), title=first.reason)),
        cell("td", links.place(first.line)),
        tabindex="0",
        **links.to(group),
    )
