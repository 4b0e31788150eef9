"""Runs the nodes recorded so far on the example inputs, when the trace needs a real value.

It works on copies of whatever gets written, drawn from or appended to, and skips prints and other stores.
Another library's array counts as having no data until a value that is asked for depends on it.
"""

import copy
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from symtrace import libraries
from symtrace.backends.python.target import Target
from symtrace.backends.python.writer import Outside, Writer
from symtrace.capture.recording.budget import Budget, Overrun
from symtrace.capture.recording.examples import copy_lists, copy_together, fetch_together, overlapping_groups
from symtrace.core import effects
from symtrace.core.operands import ArrayProxy, untraced
from symtrace.errors import GuardError, TraceError
from symtrace.ir.op import Aliasing
from symtrace.ir.paths import Path
from symtrace.ir.program import (
    OBJECT,
    Buffer,
    Node,
    Value,
    buffers_of,
    buffers_written,
    is_object,
    symbols_in,
    walk,
)
from symtrace.ir.slicing import backward_slice
from symtrace.recorder import refuse
from symtrace.runtime.forks import ForksInTurn
from symtrace.runtime.outcomes import Rejected, broken_op
from symtrace.runtime.stray_writes import watched
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import Expr, is_expr, type_of

_SKIPPED = (effects.PRINT, *effects.STORES)


class ProgramFailed(BaseException):
    """A node raised on the example inputs. The user's code is past that point, so it may not catch this."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class NoData(Exception):
    """The value depends on an input that was given as a Spec, or whose library cannot give its data."""


def _stray_write(node: Node) -> TraceError:
    what, remedy = "a 0-d array that it takes for a number", "Pass a number, as `.item()` gives."
    if node.op.custom:
        what, remedy = "an argument that it does not declare", "List that parameter in its mutates=."
    return TraceError(f"{node.op.name} writes to {what}.\n  at {node.line.quoted()}\n{remedy}")


class _Examples(Outside):
    def __init__(self, env: ShapeEnv, examples: Mapping[Any, Any]) -> None:
        self._env, self._examples = env, examples
        self._copies: dict[int, Any] = {}  # one memo, so that generators which share a state still do

    def load_symbol(self, w: Writer, symbol: Expr) -> str:
        return w.refer(self._env.hint(symbol))

    def load(self, w: Writer, path: Path) -> str:
        value = self._examples[path]
        duplicate = copy.deepcopy if isinstance(value, effects.GENERATORS) else copy_lists
        return w.refer(duplicate(value, self._copies))


class _WithoutEffects(Target):
    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self._budget, self._is_metered = budget, False

    def function_for(self, node: Node) -> Callable[..., Any] | None:
        return watched(node.op, partial(_stray_write, node)) if node.aliasing is Aliasing.UNKNOWN else None

    def write_node(self, w: Writer, node: Node) -> None:
        if node.op in (effects.APPEND, effects.SET_ITEM):  # A later node may read the list.
            with w.block(f"if {w.refer(type)}({w.operand(node.args[0])}) is {w.refer(list)}:", scoped=True):
                return w.write_statement(node)
        if node.op in _SKIPPED:
            return
        if outer := self._is_metered:
            reads_all = node.aliasing is Aliasing.FRESH and node.op.name != "getitem" and not node.regions
            arrays = tuple(v for v in node.operands() if type(v) is Value) if reads_all else ()
            w.line(f"{w.refer(self._budget.spend_run)}(*{w.operand(arrays)})")
        self._is_metered = outer or (self._budget.is_tight and node.op.name.endswith("_loop"))
        w.write_statement(node)
        self._is_metered = outer


def _flush(w: Writer, budget: Budget) -> None:
    """The statements run at module level, so that their variables last from one batch to the next."""
    try:
        if w.lines:
            with untraced():
                w.run("<trace>")
    except Overrun:
        budget.overrun()
    except Rejected as rejected:
        failure = rejected.miss.failure
        what = "an output rule" if broken_op(failure) else "a branch or loop body"
        problem = f"{what} does not fit the arguments it is traced on.\n{failure}"
        raise ProgramFailed(GuardError(problem, [failure])) from None
    except Exception as error:
        raise ProgramFailed(error) from None
    finally:
        w.lines.clear()
        w.user_lines.clear()


class Evaluator:
    def __init__(
        self,
        env: ShapeEnv,
        nodes: list[Node],
        inputs: Mapping[Value, Path],
        may_repeat_ops: bool,
        budget: Budget,
        before_writes: Callable[[Collection[Buffer]], None],
    ) -> None:
        self._before_writes = before_writes  # stops the trace if one is the caller's, and is no input's
        self._may_repeat_ops = may_repeat_ops  # whether the user's own may run here as well as in the replay
        self.examples: dict[Any, Any] = {}  # the real input for a Value, and the real object for a Path
        self.on_host: dict[Value, Any] = {}  # the inputs whose data is at hand, as NumPy has it
        self.unfetched: dict[Value, Any] = {}  # other libraries' arrays that nothing has needed yet
        self._env, self._nodes, self._inputs, self._budget = env, nodes, inputs, budget
        self._holders: dict[Value, Callable[[], ArrayProxy | None]] = {}
        self._written: set[Buffer] = set()
        self._scanned = 0
        self._copy_all = False
        self._restart()

    def _restart(self) -> None:
        self._writer = Writer(_WithoutEffects(self._budget), _Examples(self._env, self.examples))
        self._writer.namespace[self._writer.forks] = ForksInTurn()
        self._done = 0
        self._copied: dict[Value, bool] = {}  # the inputs bound so far
        self._missing: set[Any] = set()
        self._alive: list[Value] = []

    def forget_from(self, place: int) -> None:
        """The nodes from there on have changed."""
        self._scanned = min(self._scanned, place)
        if self._done > place:
            self._restart()

    def add_input(self, value: Value, example: Any) -> None:
        self.examples[value] = example
        (self.unfetched if libraries.is_foreign(example) else self.on_host)[value] = example

    def fetch_for(self, wanted: Collection[Any]) -> None:
        """Get the data that these Values and expressions depend on."""
        if not self.unfetched:
            return
        arrays = {key: array for key, array in self.examples.items() if type(key) is Value and not key.scalar}
        groups = overlapping_groups(arrays)
        _, needed = backward_slice(self._nodes, wanted, groups)
        due = [group for group in groups if any(v in needed and v in self.unfetched for v in group)]
        if sum(map(self._fetch, due)):
            self._restart()

    def _fetch(self, group: list[Value]) -> bool:
        """False for arrays that have no data to give."""
        for value in group:
            self.unfetched.pop(value, None)
        try:
            with untraced():
                self.on_host.update(
                    zip(group, fetch_together([self.examples[v] for v in group]), strict=True)
                )
        except Exception as error:
            if not any(libraries.is_abstract(self.examples[value]) for value in group):
                raise ProgramFailed(error) from None
            return False
        return True

    def watch(self, proxy: ArrayProxy) -> None:
        """Its value is kept for as long as the user's code holds it."""
        self._holders[proxy._value] = weakref.ref(proxy)

    def let_go(self, values: Iterable[Value]) -> None:
        """The user's code never held these."""
        self._holders.update(dict.fromkeys(values, lambda: None))

    def proxies(self) -> list[ArrayProxy]:
        """Those that are still held."""
        return [held for holder in self._holders.values() if (held := holder()) is not None]

    def advance(self, pending: Node | None = None) -> None:
        """Run every node that has data. `pending` is about to be recorded, and its operands are kept."""
        for node in () if self._may_repeat_ops else walk(self._nodes[self._done :]):
            if node.op.custom and node.op.infer:
                problem = f"a value is needed here, for which the custom op {node.op.name} would run twice"
                refuse(problem, "Call the op after this line, or outside the function.")
        self._bind_inputs([pending] if pending else [])
        batch = [node for node in self._nodes[self._done :] if self._has_data(node)]
        self._done = len(self._nodes)
        self._budget.extra += len(batch)
        made = [item for node in batch for item in node.defines()]
        self._alive += [item for item in made if type(item) is Value]
        keep = {v for v in self._alive if self._env.region_depth or self._is_held(v)}
        self._writer.before_effects = set(walk(batch))
        self._writer.write_block(batch, keep)
        _flush(self._writer, self._budget)
        for value in self._alive:
            if value not in keep:
                self._writer.namespace.pop(value.name, None)
        self._alive = [value for value in self._alive if value in keep]
        for symbol in filter(is_expr, made):
            self._env.set_hint(symbol, type_of(symbol)(self._writer.namespace[self._writer.scalar(symbol)]))

    def _is_held(self, value: Value) -> bool:
        # Objects are named by their Values long after their proxies are gone.
        return value.dtype == OBJECT or value not in self._holders or self._holders[value]() is not None

    def value_of(self, value: Value) -> Any:
        self.fetch_for([value])
        self.advance()
        if value.name not in self._writer.namespace or not self._missing.isdisjoint(value.buffers):
            raise NoData
        return self._writer.namespace[value.name]

    def call(self, node: Node) -> tuple[Any, Any]:
        """The result of a node that is not recorded yet, and its real `out=`."""
        if not self._env.region_depth:
            self.fetch_for(node.operands())
        self.advance(node)
        if self._env.region_depth or not self._has_data(node):
            raise NoData
        w = self._writer
        w.line(f"arguments = {w.operand((node.args, node.kwargs))}")
        with w.under_errstate(node.errstate):
            function = w.target.function_for(node) or node.op.reference
            w.line(f"outcome = {w.refer(function)}(*arguments[0], **arguments[1])")
        _flush(w, self._budget)
        return w.namespace.pop("outcome"), w.namespace.pop("arguments")[1].get("out")

    def adopt(self, real: Mapping[Any, Any]) -> None:
        """Take the values that `call` gave for the node just recorded, instead of running it again."""
        self._done = len(self._nodes)
        for variable, value in real.items():
            if type(variable) is Value:
                self._writer.namespace[variable.name] = value
                self._alive.append(variable)
            else:
                self._env.set_hint(variable, type_of(variable)(value))

    def _has_data(self, node: Node) -> bool:
        operands = node.operands()
        needed = [
            *(operand for operand in operands if type(operand) in (Value, Path)),
            *buffers_of(*operands),
        ]
        symbols = symbols_in(
            operands + [size for made in node.defines() for size in getattr(made, "shape", ())]
        )
        unknown = [s for s in symbols if not self._env.is_run_time(s) and self._env.hint(s) is None]
        if self._missing.isdisjoint(needed) and self._missing.isdisjoint(symbols) and not unknown:
            return True
        self._missing.update(node.defines(), buffers_of(*node.writes))
        if any(inner.op.undo is not None and inner.op not in _SKIPPED for inner in walk([node])):
            self._missing.update(filter(is_object, operands))
        return False

    def _bind_inputs(self, extra: list[Node]) -> None:
        before = len(self._written)
        buffers = buffers_written(self._nodes[self._scanned :] + extra)
        self._written.update(buffer for buffer in buffers if buffer.outside)
        self._scanned = len(self._nodes)
        if len(self._written) > before:
            self._before_writes(self._written)
        if len(self._written) == before and len(self._copied) == len(self._inputs):
            return
        groups = overlapping_groups({v: array for v, array in self.on_host.items() if not v.scalar})
        written = [group for group in groups if any(v.buffers[0] in self._written for v in group)]
        bound = [[self._copied.get(value) for value in group] for group in written]
        if any(False in states or (True in states and None in states) for states in bound):
            # Views of the caller's own memory are already in use. Copying all now avoids another restart.
            self._copy_all = True
            self._restart()
        for group in groups if self._copy_all else written:
            if not any(value in self._copied for value in group):
                for value, array in zip(group, copy_together([self.on_host[v] for v in group]), strict=True):
                    self._writer.namespace[value.name], self._copied[value] = array, True
        for value in self._inputs.keys() - self._copied.keys():
            self._copied[value] = False
            if value in self.on_host:
                self._writer.namespace[value.name] = self.on_host[value]
            else:
                self._missing.add(value)
