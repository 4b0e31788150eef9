"""The inputs that a graph takes, in plain terms: `q.shape[0]: 0 to 128`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from symtrace.capture.state.outside import CAPTURED_NUMBER
from symtrace.display.remedies import remedy
from symtrace.display.wording import LIST_POSITION, clipped, is_routine
from symtrace.ir.checks import name_of
from symtrace.ir.program import Program
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import Expr, is_constant, is_expr, symbols_of, type_of, value_of
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.intervals import Interval
from symtrace.symbolic.printing import python_text
from symtrace.symbolic.prover import proves
from symtrace.symbolic.simplifier import simplify

_WORDS = {"<": "below", "<=": "at most", ">": "above", ">=": "at least", "!=": "not", "==": "equal to"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "!=": "!=", "==": "=="}
_FLOAT_SIGNS = {cls: sign for sign, cls in op.FLOAT_COMPARISONS.items()}
_AS_GIVEN = ("static", "static, or a default", "Spec", CAPTURED_NUMBER)
_BEYOND_MEMORY = 2**48  # such a bound on a size only echoes that sizes fit in 64 bits
_MAX_CLAUSES = 4
_MAX_NAME_REPEATED = 16
_MAX_PROOFS = 32  # for one symbol


@dataclass(frozen=True)
class Term:
    """What one size, scalar or other input may be, and the guards that say so."""

    name: str
    allowed: str
    guards: Sequence[Guard] = ()
    pin: Guard | None = None  # the one that holds it to a single value
    remedy: str = ""

    @property
    def is_surprise(self) -> bool:
        """Pinned by what the code did with it, rather than by how it was given."""
        return self.pin is not None and self.pin.reason not in _AS_GIVEN

    @property
    def urgency(self) -> int:
        """Surprises lead, then limits, then what is free, and last what only has to agree."""
        if self.pin:
            return 0 if self.is_surprise else 4 if self.pin.reason == "Spec" else 2
        is_given = bool(self.guards) and all(map(is_routine, self.guards))
        if is_given or self.allowed.startswith(("same as", "equal to")):
            return 5
        return 1 if self.guards else 3


def valid_inputs(program: Program) -> list[Term]:
    """In the order of the parameters, and then of captured state."""
    on_entry = program.entry_guards()
    about: defaultdict[Expr, list[Guard]] = defaultdict(list)
    for guard in on_entry:
        if guard.expr is not None:
            defined = _defined_by(guard.expr, program.facts)
            for symbol in symbols_of(guard.expr) if defined is None else [defined]:
                about[symbol].append(guard)
    facts = program.facts.copy()
    rooted = [
        (path.root, _term(symbol, about[symbol], facts))
        for symbol, path in program.symbols.items()
        if [guard.reason for guard in about[symbol]] != ["same name"]  # the signature shows it by that name
        or symbol not in facts.replacements
    ]
    rooted += [
        (guard.condition.paths()[0].root, term)
        for guard in on_entry
        if guard.expr is None and (term := _constant_term(guard))
    ]
    order = {path: place for place, path in enumerate(program.parameters)}
    rooted.sort(key=lambda pair: order.get(pair[0], len(order)))
    return [*(term for _, term in rooted), *_other_terms(program, on_entry)]


def foremost(terms: Sequence[Term], count: int) -> tuple[list[Term], list[Term]]:
    """The terms to show at once, and the rest."""
    if len(terms) <= count + 2:
        return list(terms), []
    seen: Counter[tuple[str, str]] = Counter()
    ranks = []
    for term in terms:
        alike = LIST_POSITION.sub("", term.name), LIST_POSITION.sub("", term.allowed)
        ranks.append((seen[alike] > 0, term.urgency, term.name.count("[")))  # each layer repeats the first
        seen[alike] += 1
    ranked = [terms[place] for place in sorted(range(len(terms)), key=ranks.__getitem__)]
    return ranked[:count], ranked[count:]


def _comparison(condition: Expr) -> tuple[Expr, str, Expr] | None:
    if condition.is_Relational:
        return condition.lhs, condition.rel_op, condition.rhs
    sign = "==" if isinstance(condition, op.SameBits) else _FLOAT_SIGNS.get(type(condition))
    return (condition.args[0], sign, condition.args[1]) if sign else None


def _defined_by(condition: Expr, facts: Facts) -> Expr | None:
    """In `a == b`, the symbol that now goes by the other side's name. The guard leaves that side free."""
    if condition.is_Relational and condition.rel_op == "==":
        for side, other in (condition.args, condition.args[::-1]):
            if side.is_Symbol and facts.replacements.get(side) == other:
                return side
    return None


def _fixes_a_value(guard: Guard) -> bool:
    parts = _comparison(guard.condition)
    return parts is not None and parts[1] == "==" and (is_constant(parts[0]) or is_constant(parts[2]))


def _term(symbol: Expr, guards: Sequence[Guard], facts: Facts) -> Term:
    name, value = symbol.name, facts.replacements.get(symbol)
    bounds = facts.interval(symbol) if type_of(symbol) is int else Interval()
    if symbol.is_nonnegative and not bounds.at_most(_BEYOND_MEMORY):
        bounds = Interval(bounds.low, None)
    if value is not None and is_constant(value):
        only = value_of(value)
    else:
        only = bounds.low if value is None and bounds.low == bounds.high else None
    fixing = [guard for guard in guards if _fixes_a_value(guard)]
    if only is not None:
        pin = next(reversed(fixing or guards), None)
        advice = remedy(pin.reason, only if symbol.is_nonnegative else None) if pin else ""
        return Term(name, f"exactly {name_of(only)}", guards, pin, advice)

    if value is not None:
        clauses = [f"{'same as' if value.is_Symbol else 'equal to'} {python_text(value)}"]
    else:
        clauses = _range_clauses(bounds, is_size=bool(symbol.is_nonnegative))
    divisor, covered = _divisor_of(symbol, guards)
    clauses += [f"a multiple of {divisor}"] if covered else []
    for place, guard in enumerate(guards):
        condition = guard.condition
        if guard in covered or _defined_by(condition, facts) == symbol:
            continue
        if place < len(guards) - _MAX_PROOFS or not _follows(condition, symbol, bounds, facts):
            clauses.append(_clause(symbol, condition))
    clauses = list(dict.fromkeys(clauses))
    if len(clauses) > _MAX_CLAUSES:
        clauses[_MAX_CLAUSES - 1 :] = [f"and {len(clauses) - _MAX_CLAUSES + 1:,} more conditions"]
    # A loop over `range(a - b)` pins a formula, and leaves each of its symbols some room.
    pin = next((guard for guard in fixing if guard.reason.startswith("loop count")), None)
    return Term(name, ", ".join(clauses) or "any", guards, pin, remedy(pin.reason) if pin else "")


def _divisor_of(symbol: Expr, guards: Sequence[Guard]) -> tuple[int, list[Guard]]:
    """With the guards that say no more than that. `n % 3 == 0` and `n // 3 % 4 == 0` make it 12."""
    divisor, covered = 1, []
    for guard in guards:
        left, sign, right = _comparison(guard.condition) or (None, "", None)
        if sign == "==" and right == 0 and isinstance(left, op.Mod) and left.args[1].is_Integer:
            dividend, scale = left.args[0], 1
            while isinstance(dividend, op.FloorDiv) and dividend.args[1].is_Integer:
                dividend, scale = dividend.args[0], scale * dividend.args[1].p
            if dividend == symbol and divisor % scale == 0:
                divisor = math.lcm(divisor, scale * left.args[1].p)
                covered.append(guard)
    return divisor, covered


def _follows(condition: Expr, symbol: Expr, bounds: Interval, facts: Facts) -> bool:
    """Whether the symbol's range and the pinned values, which are shown anyway, imply `condition`."""
    pinned = {other: facts.replacements.get(other) for other in symbols_of(condition) - {symbol}}
    if symbol in facts.replacements or not all(is_expr(v) and is_constant(v) for v in pinned.values()):
        return False
    shown = Facts(replacements=pinned, ranges={symbol: bounds})
    return proves(simplify(condition, shown), shown)


def _range_clauses(bounds: Interval, is_size: bool) -> list[str]:
    low, high = bounds
    if is_size and not low and high is None:
        return []
    if low is not None:
        return [f"{low} or more" if high is None else f"{low} to {high}"]
    return [] if high is None else [f"at most {high}"]


def _clause(symbol: Expr, condition: Expr) -> str:
    if isinstance(condition, op.FitsInt64) and condition.args[0] == symbol:
        return "within int64"
    if isinstance(condition, op.Not) and (parts := _comparison(condition.args[0])):
        clause = _clause(symbol, condition.args[0])
        if not clause.startswith("with ") and parts[1] != "!=":
            return f"not {clause}"
    if parts := _comparison(condition):
        for left, sign, right in (parts, (parts[2], _MIRRORED[parts[1]], parts[0])):
            if symbol in symbols_of(right):
                continue
            if left == symbol:
                return f"{_WORDS[sign]} {clipped(python_text(right), 200)}"
            if isinstance(left, op.Mod) and left.args[0] == symbol and right == 0 and sign in ("==", "!="):
                return f"{'not ' * (sign == '!=')}a multiple of {python_text(left.args[1])}"
    text = python_text(condition)
    if len(symbol.name) > _MAX_NAME_REPEATED and len(symbols_of(condition)) == 1:
        text = text.replace(symbol.name, "it")
    return f"with {clipped(text, 200)}"


def _constant_term(guard: Guard) -> Term | None:
    """For an input that has no symbol, because it was pinned from the start or is no number."""
    check = guard.condition
    if check.kind == "shape_is":
        return Term(f"{check.operands[0]}.shape", f"exactly {check.operands[1]}", [guard])
    if check.kind not in ("equals", "is_object") or guard.kind == "alias":
        return None
    path, value = check.operands[:2]
    if not is_routine(guard):
        reason = "static, or a default" if "defaults__[" in path.label else guard.reason
        return Term(path.label, f"exactly {name_of(value)}", [guard], guard, remedy(reason))
    is_setting = guard.kind == "input" or (type(value) in (bool, str) and "__" not in path.label)
    return Term(path.label, f"exactly {name_of(value)}", [guard]) if is_setting else None


def _other_terms(program: Program, on_entry: Sequence[Guard]) -> Iterator[Term]:
    if written := [guard for guard in on_entry if guard.reason == "written"]:
        overlap = any(guard.kind == "alias" for guard in written)
        yield Term("written arrays", "writable" + ", and overlap no more than they did" * overlap, written)
    first = set(on_entry)
    inside = [guard for guard in program.guards if guard not in first and not is_routine(guard)]
    if on_data := [guard for guard in inside if guard.kind == "data"]:
        branches = all(guard.reason == "branch" for guard in on_data)
        allowed = "take the branches that the trace took" if branches else "pass the guards on data"
        yield Term("array contents", allowed, on_data)
    for guard in inside:
        if guard.kind != "data":
            yield Term("where a body runs", str(guard), [guard])
