"""A jitted function's graphs: how often each has served, why it was traced, and what tells it apart."""

from collections.abc import Sequence
from dataclasses import dataclass

from symtrace.display.domain import Term, valid_inputs
from symtrace.display.events import Event
from symtrace.display.wording import clipped, counted
from symtrace.ir.checks import name_of
from symtrace.ir.program import Program
from symtrace.recorder import Line
from symtrace.symbolic.guards import Guard

MAX_DIFFERENCES = 8
RAISE_THE_LIMIT = "Free what the graphs differ in, or raise `max_graphs`."


@dataclass(frozen=True)
class Usage:
    number: int
    program: Program
    hits: int  # calls served, the one that traced it included
    origin: Event
    part: object = None  # the same for the graphs of one part of a function, or of the whole


@dataclass(frozen=True)
class Summary:
    name: str
    line: Line
    usages: Sequence[Usage]
    limit: int
    past_the_limit: int  # calls

    @property
    def overflow(self) -> str:
        eager = f"{counted(self.past_the_limit, 'call')} ran eagerly"
        return f"{eager}, past the limit of {counted(self.limit, 'graph')}." if self.past_the_limit else ""

    def __str__(self) -> str:
        headline = f"<jitted {self.name} with {counted(len(self.usages), 'graph')}>"
        notice = [f"  {self.overflow} {RAISE_THE_LIMIT.replace('`', '')}"] if self.overflow else []
        return "\n".join([headline, *notice, *_comparison_lines(self.usages)])


def differences(usages: Sequence[Usage]) -> list[list[Term]]:
    """What tells each graph from the others of the same part."""
    found: dict[int, list[Term]] = {}
    for part in dict.fromkeys(usage.part for usage in usages):
        places = [place for place, usage in enumerate(usages) if usage.part == part]
        found.update(zip(places, _differences([usages[place].program for place in places]), strict=True))
    return [found[place] for place in range(len(usages))]


def _differences(programs: Sequence[Program]) -> list[list[Term]]:
    """For each program, the terms that some other does not share. A lone one keeps its limits."""
    described = [_terms(program) for program in programs]
    if len(described) == 1:
        return [[term for term in valid_inputs(programs[0]) if term.guards]]
    keyed = [{_key(term) for term in terms} for terms in described]
    common = set.intersection(*keyed) if keyed else set()
    limited = {term.name for terms in described for term in terms if term.guards and _key(term) not in common}
    return [[t for t in terms if _key(t) not in common and t.name in limited] for terms in described]


def _key(term: Term) -> tuple[str, str]:
    return term.name, term.allowed


def _terms(program: Program) -> list[Term]:
    """Every guard has its say here, the routine ones too."""
    terms = [term for term in valid_inputs(program) if all(guard.kind != "data" for guard in term.guards)]
    covered = {guard for term in terms for guard in term.guards}
    others = [_guard_term(guard) for guard in program.guards if guard not in covered]
    return list({_key(term): term for term in (*others, *terms)}.values())


def _guard_term(guard: Guard) -> Term:
    check = guard.condition
    kind = "" if guard.expr is not None else check.kind
    if kind == "array_is":
        path, _, dtype, rank = check.operands
        return Term(path.label, f"{dtype}, {rank}-d", [guard])
    if kind == "type_is":
        return Term(check.operands[0].label, name_of(check.operands[1]), [guard])
    return Term(guard.kind, clipped(str(guard), 200), [guard])


def _comparison_lines(usages: Sequence[Usage]) -> list[str]:
    hits = [counted(usage.hits, "hit") for usage in usages]
    lines = []
    for usage, count, terms in zip(usages, hits, differences(usages), strict=True):
        shown = [f"{term.name}: {term.allowed}" for term in terms[:MAX_DIFFERENCES]]
        shown += [f"and {len(terms) - MAX_DIFFERENCES:,} more"] * (len(terms) > MAX_DIFFERENCES)
        for mismatch in usage.origin.mismatches[-1:]:
            shown.append(f"traced because graph {mismatch.graph} did not fit:")
            shown += [f"  {name:8}{text}" for name, text in mismatch.rows()]
        lead = f"  graph {usage.number:<{len(str(usages[-1].number))}}   {count:>{max(map(len, hits))}}   "
        for place, text in enumerate(shown or [""]):
            lines.append(((" " * len(lead) if place else lead) + text).rstrip())
    return lines
