"""A profile's view: the source, with each line's time and what ran it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from symtrace.backends.sites import Runner
from symtrace.display.inspector.markup import Html, tag
from symtrace.display.inspector.page import fragment
from symtrace.display.inspector.source import Remarks, chip, notes, runner_class, source_view
from symtrace.display.marks import Mark
from symtrace.display.wording import duration, percentage
from symtrace.recorder import Line

if TYPE_CHECKING:
    from symtrace.display.profile import Profile, Row

_MINOR = 0.01  # of the time


def profile_view(profile: Profile) -> str:
    shown, shares = profile._lines(), profile._shares()
    remarks = Remarks()

    def row(line: Line, code: Html) -> Html:
        rows, labels, reasons = shown.get(line, ([], [], []))
        chips = [chip(Mark(*label)) for label in labels]
        return tag("div.timed", _figures(rows), tag("div.line", code, notes(chips), remarks(reasons)))

    overhead = tag("div.line", tag("span.muted", str(Runner.OVERHEAD).capitalize()))
    return fragment(
        tag(
            "div.header",
            tag("pre.signature", tag("span.muted", "profile of "), tag("b", profile.name)),
            tag("b.total", duration(profile.seconds)),
        ),
        tag(
            "div.section.shares",
            tag("div.stack", [_piece(runner, share) for runner, share in shares.items()]),
            tag(
                "div.legend",
                [
                    [tag(f"span.key.{runner_class(runner)}", tag("b", percentage(share)), f" {runner}"), " "]
                    for runner, share in shares.items()
                ],
            ),
            [tag("div.muted", text) for text in profile._notes()],
        ),
        tag(
            "div.section.profile",
            source_view(shown, profile.line, row),
            tag("div.timed.overhead", _figures([profile._overhead]), overhead),
        ),
    )


def _piece(runner: Runner, share: float) -> Html:
    return tag(f"span.{runner_class(runner)}", style=f"width:{100 * share:.2f}%")


def _figures(rows: list[Row]) -> Html:
    if not rows:
        return tag("span.figures")
    seconds, share = sum(row.seconds for row in rows), sum(row.share for row in rows)
    return tag(
        "span.figures.minor" if share < _MINOR else "span.figures",
        tag("span.time", duration(seconds)),
        " ",
        tag("span.share", percentage(share)),
        tag("span.stack", [_piece(row.ran_by, row.share) for row in rows]),
    )
