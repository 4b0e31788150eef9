"""Views of what did not fit: failed guards, retraces, and the graphs of a jitted function."""

from collections.abc import Sequence

from symtrace.display.comparison import MAX_DIFFERENCES, Usage, differences
from symtrace.display.domain import Term
from symtrace.display.events import Event, Mismatch
from symtrace.display.inspector.guards import condition
from symtrace.display.inspector.highlighting import highlighted
from symtrace.display.inspector.markup import Content, Html, cell, fold, join, note, section, table, tag
from symtrace.display.inspector.page import fragment
from symtrace.display.wording import clipped, counted, place_text, source_text
from symtrace.symbolic.guards import GuardFailure

_MAX_FAILURES = 50


def _header(title: Content, aside: str = "") -> Html:
    return tag("div.header", tag("div", title), tag("div.muted", aside) if aside else None)


def _failure(failure: GuardFailure, traced: str = "") -> Html:
    guard, got, source = failure.guard, failure.describe_values(), source_text(failure.guard.line)
    because = [
        tag("span.place", f"{place_text(guard.line)}, {clipped(guard.reason, 200)}"),
        tag("div.quote", tag("code", highlighted(source))) if source else None,
    ]
    rows: dict[str, Content] = {
        "needs": condition(guard),
        "traced": traced and tag("code", clipped(traced, 400)),
        "got": got and tag("code.got", clipped(got, 400)),
        "because": because,
    }
    cells = [tag("tr", cell("td.label", name), cell("td", value)) for name, value in rows.items() if value]
    return table("table.failure", (), cells)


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
    return join(tag("div.caption", f"Graph {mismatch.graph} did not fit"), _failure(mismatch.failure, traced))


def _causes(event: Event) -> Content:
    """The latest graph's objection, with those of the earlier ones folded."""
    earlier = event.mismatches[:-1]
    return [
        tag("pre.cause", event.cause) if event.cause else None,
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


def jitted_view(name: str, usages: Sequence[Usage], events: Sequence[Event]) -> str:
    total = sum(usage.hits for usage in usages)
    apart = differences([usage.program for usage in usages])
    cards = [_card(usage, terms, total, len(usages)) for usage, terms in zip(usages, apart, strict=True)]
    fallbacks = [event for event in events if event.cause]
    return fragment(
        _header(
            tag("pre.signature", tag("span.muted", "jit "), tag("b", name)),
            f"{counted(len(usages), 'graph')} · {counted(total, 'hit')}",
        ),
        tag("div.cards", cards) if cards else None,
        None if cards or fallbacks else tag("div.section", note("Its first call will trace a graph.")),
        map(_event, fallbacks),
    )


def _card(usage: Usage, terms: Sequence[Term], total: int, graphs: int) -> Html:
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
