"""Views of what did not fit: failed guards, retraces, and the graphs of a jitted function."""

from collections.abc import Mapping, Sequence

from symtrace.backends.sites import Reason
from symtrace.display.comparison import MAX_DIFFERENCES, RAISE_THE_LIMIT, Summary, Usage, differences
from symtrace.display.domain import Term
from symtrace.display.events import Event, Mismatch
from symtrace.display.inspector.guards import condition
from symtrace.display.inspector.highlighting import highlighted
from symtrace.display.inspector.markup import (
    Content,
    Html,
    cell,
    fold,
    join,
    note,
    prose,
    section,
    table,
    tag,
)
from symtrace.display.inspector.page import fragment
from symtrace.display.inspector.source import Remarks, chip, notes, source_view
from symtrace.display.marks import Mark
from symtrace.display.wording import brief_reason, clipped, counted, place_text, source_text
from symtrace.ir.program import walk
from symtrace.recorder import Line, file_text
from symtrace.symbolic.guards import GuardFailure

_MAX_FAILURES = 50
_MAX_CARDS_OPEN = 6


def _header(title: Content, aside: str = "") -> Html:
    return tag("div.header", tag("div", title), tag("div.muted", aside) if aside else None)


def _quoted(place: str, source: str) -> Content:
    return [tag("span.place", place), tag("div.quote", tag("code", highlighted(source))) if source else None]


def _labelled(rows: Mapping[str, Content]) -> Html:
    cells = [tag("tr", cell("td.label", name), cell("td", value)) for name, value in rows.items() if value]
    return table("table.failure", (), cells)


def _failure(failure: GuardFailure, traced: str = "", remedy: str = "") -> Html:
    guard, got = failure.guard, failure.describe_values()
    line, reason = guard.culprit or guard.line, brief_reason(guard) if remedy else guard.reason
    rows: dict[str, Content] = {
        "needs": condition(guard),
        "traced": traced and tag("code", clipped(traced, 400)),
        "got": got and tag("code.got", clipped(got, 400)),
        "because": _quoted(f"{place_text(line)}, {clipped(reason, 200)}", source_text(line)),
        "remedy": prose(remedy),
    }
    return _labelled(rows)


def failures_view(headline: str, failures: Sequence[GuardFailure]) -> str:
    mark = tag("span.got", "✗ ") if failures else tag("span.passed", "✓ ")
    left_out = len(failures) - _MAX_FAILURES
    return fragment(
        _header([mark, tag("b", headline)]),
        [tag("div.section", _failure(failure)) for failure in failures[:_MAX_FAILURES]],
        tag("div.section", note(f"And {left_out:,} more, in this list.")) if left_out > 0 else None,
    )


def _mismatch(mismatch: Mismatch) -> Html:
    traced = GuardFailure(mismatch.failure.guard, mismatch.traced_on).describe_values()
    caption = tag("div.caption", f"Graph {mismatch.graph} did not fit")
    return join(caption, _failure(mismatch.failure, traced, mismatch.remedy))


def _cause(message: str) -> Html:
    """A refusal: what happened, the indented lines that say where, and the remedy."""
    why, remedy = Reason.of(message)
    rows: dict[str, Content] = {"why": prose(why)}
    for indented in (text for text in message.splitlines() if text.startswith(" ")):
        name, _, text = indented.strip().partition(" ")
        place, gap, source = text.strip().partition("   ")
        rows[name] = _quoted(place, source) if gap or name == "at" else tag("code", place)
    rows["remedy"] = prose(remedy)
    return _labelled(rows)


def _causes(event: Event) -> Content:
    """The latest graph's objection, with those of the earlier ones folded."""
    earlier = event.mismatches[:-1]
    return [
        _cause(event.cause) if event.cause else None,
        map(_mismatch, event.mismatches[-1:]),
        fold(f"nor did {counted(len(earlier), 'earlier graph')}", map(_mismatch, earlier))
        if earlier
        else None,
    ]


def _event(event: Event) -> Html:
    if event.cause or event.mismatches:
        return section(event.title, "", _causes(event))
    return tag("div.section.plain", tag("b", event.title))


def explanation_view(headline: str, events: Sequence[Event]) -> str:
    return fragment(_header(tag("b", headline)), map(_event, events))


def jitted_view(summary: Summary, events: Sequence[Event], marks: Mapping[Line, Sequence[Mark]]) -> str:
    usages = summary.usages
    total = sum(usage.hits for usage in usages)
    apart = differences(usages)
    cards = [_card(usage, terms, total, usages) for usage, terms in zip(usages, apart, strict=True)]
    fallbacks = [event for event in events if event.cause and event.line not in marks]
    if summary.overflow:
        fallbacks = [event for event in fallbacks if "reached its limit" not in event.cause]
    counts = [counted(len(usages), "graph"), counted(total, "hit")]
    counts += [counted(summary.past_the_limit, "eager call")] if summary.past_the_limit else []
    return fragment(
        _header(tag("pre.signature", tag("span.muted", "jit "), tag("b", summary.name)), " · ".join(counts)),
        tag("div.notice", tag("b", summary.overflow), " ", prose(RAISE_THE_LIMIT))
        if summary.overflow
        else None,
        _source_section(summary, marks) if marks else None,
        map(_event, fallbacks),
        section("Graphs", "", tag("div.cards", cards), is_open=len(cards) <= _MAX_CARDS_OPEN)
        if cards
        else None,
        None
        if cards or fallbacks or marks
        else tag("div.section", note("Its first call will trace a graph.")),
    )


def _source_section(summary: Summary, marks: Mapping[Line, Sequence[Mark]]) -> Html:
    """A function in several parts reads as one, with its Python lines between them."""
    remarks = Remarks()

    def row(line: Line, code: Html) -> Html:
        own = marks.get(line, ())
        reasons = (mark.reason for mark in own if mark.reason.remedy)
        return tag("div.line", code, notes([*map(chip, own)]), remarks(reasons))

    nodes = {node.call: node for usage in summary.usages for node in walk(usage.program.nodes)}
    lines = dict.fromkeys([*marks, *(line for node in nodes.values() for line in node.callers())])
    return section("Source", file_text(summary.line.filename), source_view(lines, summary.line, row))


def _card(usage: Usage, terms: Sequence[Term], total: int, usages: Sequence[Usage]) -> Html:
    graphs = sum(other.part == usage.part for other in usages)
    rows = [
        tag("div.term", tag("code", clipped(term.name, 200)), tag("span.muted", ": "), tag("b", term.allowed))
        for term in terms[:MAX_DIFFERENCES]
    ]
    if len(terms) > MAX_DIFFERENCES:
        rows.append(note(f"And {len(terms) - MAX_DIFFERENCES:,} more."))
    nothing = "Nothing that the others lack." if graphs > 1 else "Any sizes and scalars."
    share = tag("div", style=f"width:{100 * usage.hits / max(total, 1):.1f}%")
    return tag(
        "div.card",
        tag(
            "div",
            tag("div.title", tag("b", f"Graph {usage.number}"), " ", tag("span", counted(usage.hits, "hit"))),
            tag("div.bar", share),
        ),
        tag("div", tag("div.caption", "Differs in" if graphs > 1 else "Holds for"), rows or note(nothing)),
        tag("div.origin", _causes(usage.origin) if usage.origin.mismatches else note(usage.origin.title)),
    )
