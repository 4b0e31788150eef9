"""Records nodes: the half of a trace that knows arrays and nothing of the user's Python."""

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, NoReturn

import numpy as np

from symtrace import limits
from symtrace.capture.bytecode.interrupts import refuse_handler
from symtrace.capture.bytecode.protection import classes_caught, enclosing_try
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.recording.budget import Budget, Iteration
from symtrace.capture.recording.counts import earlier_count
from symtrace.capture.recording.evaluator import Evaluator, NoData
from symtrace.capture.recording.folding import Constants, NotConstant, is_small
from symtrace.capture.recording.plan import Goal, Plan
from symtrace.capture.recording.rule_cache import Precedent, as_precedent, question
from symtrace.capture.recording.stack import Stack
from symtrace.capture.recording.trace_env import TraceEnv
from symtrace.capture.recording.unruled import run_on_miniatures, spec_for, without_rule
from symtrace.capture.recording.unsupported import refuse_subclass
from symtrace.capture.recording.variables import Proxies
from symtrace.core import effects
from symtrace.core.operands import ArrayProxy, is_array
from symtrace.core.table import predict
from symtrace.errors import TraceError, UndecidableError
from symtrace.ir.checks import Check
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing, Op, Prediction, Raises
from symtrace.ir.paths import Path
from symtrace.ir.program import Buffer, Node, UserCall, Value
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.numpy_ops.indexing import GETITEM
from symtrace.recorder import Line, Spot, refuse, to_unwind_with, user_line
from symtrace.runtime.outcomes import form_of
from symtrace.symbolic.expressions import Expr, is_expr
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.scalars import Sym, wrap

_PLAIN_LEAVES = frozenset((int, float, bool, str, type(None), type(Ellipsis)))
_FRESH, _VIEW = Aliasing.FRESH, Aliasing.VIEW  # An enum's members are slow to look up.
_MAX_CALLS_SHOWN = 100  # a node in a deeper call is listed under the one at this depth
_STEPS_OF_A_CALL = 20  # about what it costs
_FLATTEN = "Merge nested loops into one, or choose among many cases with np.select."


class Tracer(Proxies):
    """`Capture` completes it with the methods that know the user's objects."""

    broken_rules: Collection[str] = ()  # the names of ops that are to be traced as if they had no rule
    hooks: ModuleType  # what instrumented code calls
    has_local_arguments = False  # they are a function's variables, which it may hardly look into
    refused_libraries: Collection[str] = ()  # those whose Python is not worth following again

    def __init__(self, definition: Line, plan: Plan) -> None:
        self.definition, self.plan = definition, plan
        self.budget = Budget(plan.effort.allowance if plan.goal is Goal.GOES_FORWARD else None)
        self.stack = Stack()
        self.env = TraceEnv(plan, self.callers, self.budget)
        self.env.recorder = self
        self.refusal: TraceError | None = None
        self.escaped: Exception | None = None  # the last error to leave a region, whose nodes are then lost
        self.nodes: list[Node] = []
        self.inputs: dict[Value, Path] = {}
        self.symbols: dict[Expr, Path] = {}
        self.values: list[Value] = []
        self.placed_guards: set[Guard] = set()  # those that belong on a node
        self.errstate: dict[str, str] = {}
        self.read_only_inputs: set[Buffer] = set()
        self.failed_writes: list[Node] = []  # had their targets been read-only, the error might be another
        self.constants = Constants()
        self.items_read: dict[Buffer, Hashable] = {}  # the arrays taken from run-time lists, with their sites
        may_repeat_ops = plan.goal is not Goal.GOES_FORWARD
        self.evaluator = Evaluator(
            self.env, self.nodes, self.inputs, may_repeat_ops, self.budget, self.restart_if_items_are_written
        )
        self.outermost_frame: FrameType | None = None
        self.lines: dict[tuple[int, int], tuple[Line, CodeType]] = {}
        self.is_transformed = False  # whether it holds a derivative or a batch
        self.has_try = False  # whether any code that has run holds a `try`
        self.with_blocks: list[Line] = []
        self.last_protected: tuple[int, Line] | None = None  # the last node that a handler covers
        self.user_call: UserCall | None = None  # the innermost that is running
        self.open_nodes = self.nodes  # where nodes go now: the top level or a region
        self.plain_steps: list[tuple[Node, Precedent]] = []  # nodes that make one array, by a precedent
        self._awaits_region: Line | None = None  # that of `last_protected`, until its region has a node
        self._call_depth = 0
        self._loop_depths: dict[Node, int] = {}  # of the nodes that have regions
        self._contents_read = 0  # how often the contents of a proxy have been asked for
        self._precedents: dict[Any, Precedent | None] = {}
        self.checked_scalars: set[Expr] = set()  # those that a replay has worked out, if it gets here

    def operand(self, leaf: Any, op: Op) -> Any:
        """A leaf of an op's arguments, other than a proxy array or number, as the IR holds it."""
        raise NotImplementedError

    def export(self, value: Any, keep: bool = False) -> Any:
        raise NotImplementedError

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def compare_items(self, a: Any, b: Any) -> None:
        raise NotImplementedError

    def for_each(self, items: Any, take: Callable[[Any], Any]) -> None:
        raise NotImplementedError

    @property
    def may_change_objects(self) -> bool:
        """Whether a region may do so here. Other libraries' arrays and `st.trace` take no such graph."""
        return self.plan.goal is not Goal.GUARDS and not self.env.is_in_a_function_body

    # Constants.

    def adopt(self, result: Any) -> Any:
        """Real arrays in `result` become constants. Traced code never holds a real one."""

        def adopted(leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray):
                return leaf
            if type(leaf) is not np.ndarray:
                refuse_subclass(type(leaf), "a result")
            return self.new_constant(leaf)

        return map_leaves(adopted, result)

    def new_constant(self, real: Any) -> SymArray:
        array = self.new_array(Spec.of(real.shape, real.dtype, isinstance(real, np.generic)), (Buffer(),))
        self.append(Node(CONSTANT, (real,), {}, array._value, user_line()))
        self.constants.add(array._value, real)
        return array

    # Nodes.

    def append(self, node: Node) -> None:
        self.budget.spend_node()
        if node.regions:
            self._check_loop_depth(node)
        if (self.has_try or self.with_blocks) and (line := self.handler()) is not None:
            self.protect(line)
            self._check_interrupt_handlers(node)
        elif self._awaits_region and self.open_nodes is self.nodes:
            self.last_protected = len(self.nodes), self._awaits_region
            self._awaits_region = None if node.regions else self._awaits_region
        for value in node.reads() if node.op.custom else node.writes:  # a user's code may write to any
            self.constants.written.update(value.buffers)
        node.call = self.user_call
        self.open_nodes.append(node)

    def protect(self, line: Line) -> None:
        """A handler at `line` covers the next node. Others may yet come ahead of the region that holds it."""
        self.last_protected = len(self.nodes), line
        self._awaits_region = None if self.open_nodes is self.nodes else line

    def replace_nodes(self, start: int, nodes: list[Node]) -> None:
        """For the last of the open nodes."""
        self.open_nodes[start:] = nodes
        if self.open_nodes is self.nodes:
            self.evaluator.forget_from(start)
            if self.last_protected is not None and self.last_protected[0] >= start:
                self.protect_to_the_end()

    def protect_to_the_end(self) -> None:
        """The last node that a handler covers has become several."""
        if self.last_protected is not None:
            self.last_protected = len(self.nodes) - (self.open_nodes is self.nodes), self.last_protected[1]

    def _check_interrupt_handlers(self, node: Node) -> None:
        """A handler for everything counts only around what may take long, or raise an interrupt itself."""
        is_open_ended = bool(node.op.custom) or node.op.repeats
        for cls in classes_caught(self.outermost_frame) if self.has_try else ():
            if cls is KeyboardInterrupt or (cls is BaseException and is_open_ended):
                refuse_handler()

    def _check_loop_depth(self, node: Node) -> None:
        inner = (self._loop_depths.get(inside, 0) for region in node.regions for inside in region.nodes)
        depth = self._loop_depths[node] = max(inner, default=0) + (node.op.repeats)
        if depth > limits.MAX_LOOP_DEPTH:
            limits.exceeded(f"loops are nested more than {limits.MAX_LOOP_DEPTH} deep", _FLATTEN)

    def irregularities(self) -> tuple[int, ...]:
        """Counts that stay as they are for as long as nothing happens but plain steps."""
        others = self.budget.nodes + len(self.plain_steps), len(self.values) - len(self.plain_steps)
        return *others, self._contents_read, len(self.constants), len(self.env.roles)

    def enter_call(self, name: str | None, parameters: dict[Value, str]) -> UserCall | None:
        """Marks the nodes that follow as made in a new call, if it has a name. Returns the enclosing one."""
        self.spend_steps(_STEPS_OF_A_CALL)
        if self._call_depth >= limits.MAX_CALL_DEPTH:
            limits.exceeded(
                f"calls are nested more than {limits.MAX_CALL_DEPTH:,} deep", "Write the recursion as a loop."
            )
        self.stack.make_room(self._call_depth + self.env.region_depth)
        enclosing = self.user_call
        if name is not None and self._call_depth < _MAX_CALLS_SHOWN:
            self.user_call = UserCall(name, user_line(), enclosing, parameters)
        self._call_depth += 1
        return enclosing

    def leave_call(self, enclosing: UserCall | None) -> None:
        self.user_call = enclosing
        self._call_depth -= 1

    def spend_steps(self, count: int) -> None:
        """At each iteration and call. Code that catches a refusal and tries again gets it again here."""
        if (standing := self.env.veto or self.budget.error or self.refusal) is not None:
            raise to_unwind_with(standing)
        self.budget.steps -= count
        if self.budget.steps < 0:
            self.budget.overspent()

    def spend_iteration(self, code: object, place: int, spot: Callable[[], Spot]) -> None:
        self.budget.spend_iteration(
            Iteration(self._call_depth, self.user_call, code, place), spot, self.plan.unrolled
        )
        if len(self.nodes) >= self.plan.next_look and not self.env.region_depth:
            # The example may have failed a guard inside an earlier loop, and never come this way at all.
            self.plan.next_look *= 2
            if any(self.plan.made.values()):
                self.plan.restart() if self.plan.is_spoiled else self.evaluator.advance()

    @property
    def is_in_root(self) -> bool:
        """Whether the traced function is the only one that is running."""
        return self._call_depth == 1 and not self.env.region_depth

    def callers(self) -> list[Line]:
        """The lines of the user's calls that are under way."""
        return [call.line for call in self.user_call.lineage()[1:]] if self.user_call else []

    def handler(self) -> Line | None:
        """A line inside a `try` or `with` that would see an error raised now."""
        if self.with_blocks:
            return self.with_blocks[-1]
        return enclosing_try(self.outermost_frame) if self.has_try else None

    @contextlib.contextmanager
    def region(self, entered: Expr | None = None) -> Iterator[list[Node]]:
        if self.env.region_depth >= limits.MAX_REGION_DEPTH:
            limits.exceeded(
                f"branches and loops are nested more than {limits.MAX_REGION_DEPTH} deep", _FLATTEN
            )
        self.stack.make_room(self._call_depth + self.env.region_depth)
        outer = self.open_nodes, self.checked_scalars, self._precedents
        self.open_nodes, self.checked_scalars, self._precedents = [], set(self.checked_scalars), {}
        try:
            with self.env.region(entered):
                yield self.open_nodes
        except Exception as error:
            self.escaped = error
            raise
        finally:
            self.open_nodes, self.checked_scalars, self._precedents = outer

    def record_scalar(self, expr: Expr) -> None:
        if expr not in self.checked_scalars:
            self.checked_scalars.add(expr)
            self.append(Node(effects.SCALAR, (expr,), {}, None, user_line(), raises=Raises.BY_SCALARS))

    def record_guard(self, guard: Guard) -> None:
        self.placed_guards.add(guard)
        self.append(Node(effects.GUARD, (guard.condition,), {}, None, guard.line, guard=guard))

    def record(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.env.region_depth and op in effects.STORES:
            if not self.may_change_objects:
                refuse_change()
            self.plan.has_merged = True

        def convert(leaf: Any) -> Any:
            if isinstance(leaf, ArrayProxy):
                return leaf._value if leaf._recorder is self else self.array_operand(leaf)
            if type(leaf) in _PLAIN_LEAVES:
                return leaf
            return self.scalar_operand(leaf) if isinstance(leaf, Sym) else self.operand(leaf, op)

        # What no graph can hold is refused before a rule sees it.
        operands = map_leaves(convert, args), map_leaves(convert, kwargs) if kwargs else {}
        node = Node(op, *operands, None, user_line(), errstate=self.errstate or None)
        if op.writes or "out" in kwargs:
            node.writes = written_by(op, args, kwargs)
        key: Any = op, question(node.args), question(node.kwargs) if kwargs else None
        try:
            precedent = self._precedents.get(key)
        except TypeError:
            precedent = key = None
        if precedent is not None and not self.constants.can_run(node):
            result = None if precedent.node.results is None else kwargs.get("out")
            node.results = None if result is None else result._value
            self.record_like(precedent, node)
            if precedent.shape is not None:
                result = self.new_proxy(node.results, precedent.shape)
        else:
            before = self.budget.nodes, self._contents_read
            self.budget.extra += 1
            outer = self.env.reason, self.env.node
            self.env.reason, self.env.node = op.name, node
            try:
                prediction = None if op.name in self.broken_rules else predict(op, args, kwargs)
            except Exception as error:
                if node.writes and not isinstance(error, TraceError):
                    self._note_failed_write(node)
                raise
            finally:
                self.env.reason, self.env.node = outer
            saw_only_types = before == (self.budget.nodes, self._contents_read)
            node.replace_operands(*map_leaves(convert, (args, kwargs)))  # the rule may have pinned numbers
            if prediction is None:
                result = self._record_by_running(node, args, kwargs)
            else:
                result = self._record_predicted(node, prediction)
                saw_only_types &= before[1] == self._contents_read
                if saw_only_types and key is not None and self.open_nodes[-1:] == [node]:
                    self._precedents[key] = precedent = as_precedent(node, result)
                    if precedent is not None and precedent.shape is not None:
                        self.plain_steps.append((node, precedent))
        if node.writes and any(not self.read_only_inputs.isdisjoint(v.buffers) for v in node.writes):
            if op.name.endswith(".at"):  # NumPy lets it, but would not let a failed guard undo it
                refuse(f"{op.name} writes to a read-only array", "Pass a writable array, or write to a copy.")
            self.evaluator.advance()  # NumPy knows whether it is that input or a copy that gets written
        return result

    def _note_failed_write(self, node: Node) -> None:
        self.failed_writes.append(node)
        is_read_only = any(
            v.read_only or not self.read_only_inputs.isdisjoint(v.buffers) for v in node.writes
        )
        if is_read_only and self.handler() is not None:
            refuse(f"{node.op.name} fails on a read-only array, inside a try", "Pass a writable array.")

    def record_like(self, precedent: Precedent, node: Node) -> None:
        earlier = precedent.node
        node.aliasing, node.raises, node.details = earlier.aliasing, earlier.raises, earlier.details
        if precedent.shape is not None:
            like, aliasing = earlier.results, earlier.aliasing
            buffers = () if like.scalar or aliasing is _FRESH else node.args[0].buffers
            if not buffers or aliasing is not _VIEW:
                buffers += (Buffer(),)
            node.results = self._new_value(like, like.shape, buffers, like.read_only)
            self.plain_steps.append((node, precedent))
        self.append(node)

    def _record_predicted(self, node: Node, prediction: Prediction) -> Any:
        node.aliasing = prediction.aliasing or node.op.aliasing
        node.raises = prediction.raises or node.op.raises
        node.details = prediction.details.with_sizes(self.scalar_operand)
        constant = not self.env.region_depth and self.constants.can_run(node)
        if constant and not self.constants.stays_a_node(node) and not prediction.read_only:
            specs = [spec for spec in leaves(prediction.results) if isinstance(spec, Spec)]
            if all(is_small([self.scalar_operand(n) for n in spec.shape]) for spec in specs):  # type: ignore[arg-type]
                with contextlib.suppress(NotConstant):
                    return self._folded(node)
        results = prediction.results
        if node.op is GETITEM and is_expr(count := earlier_count(node, self.open_nodes)):
            results = Spec.of((wrap(count, self.env), *results.shape[1:]), results.dtype)
            self._contents_read += 1  # This answer is for this mask alone.
        result = self._bind_results(node, results, prediction.read_only)
        self.append(node)
        if constant and self.constants.stays_a_node(node):
            self.constants.remember(node)
        return result

    def _folded(self, node: Node) -> Any:
        result = self.constants.run(node)
        if any(isinstance(leaf, str) for leaf in leaves(result)) and node.op in effects.TEXT.values():
            raise NotConstant  # text follows NumPy's print options
        arrays = [leaf for leaf in leaves(result) if isinstance(leaf, np.ndarray)]
        operands = [self.constants.get(value) for value in node.reads()]
        shares = any(
            np.may_share_memory(a, b) for n, a in enumerate(arrays) for b in (*operands, *arrays[:n])
        )
        if shares or not all(array.flags.writeable for array in arrays) or node.op.name == "tolist":
            raise NotConstant
        return self.adopt(result)

    def _record_by_running(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """With no rule to go by, the form of one real result is assumed, and guarded at each replay."""
        node.op, node.aliasing, node.raises = without_rule(node), Aliasing.UNKNOWN, Raises.BY_DATA
        if not self.env.region_depth and self.constants.can_run(node):
            with contextlib.suppress(NotConstant):
                return self._folded(node)
        if (line := self.handler()) is not None:
            self.protect(line)
        try:
            real, real_out = self.evaluator.call(node)
            has_data = True
        except NoData:
            real, real_out = run_on_miniatures(node.op, args, kwargs)
            has_data = False
        outs = dict(zip(map(id, leaves(real_out)), leaves(kwargs.get("out")), strict=True))
        result = self._bind_results(
            node, map_leaves(lambda leaf: outs.get(id(leaf), spec_for(leaf, node)), real)
        )
        node.details = Details(form=form_of(real))
        text = f"{node.op.name}(...) returns {str(node.details.form).replace(chr(39), '')}"
        node.guard = Guard("data", Check(text), node.line, "no output rule")
        self.placed_guards.add(node.guard)
        self.env.add_guard(node.guard)
        self.append(node)
        if has_data:
            made = node.defines()
            bound = {
                v: r
                for v, r in zip(leaves(node.results), leaves(real), strict=True)
                if any(v is m for m in made)
            }
            self.evaluator.adopt(
                bound | {symbol: bound[v].shape[axis] for symbol, (v, axis) in node.sizes.items()}
            )
        return result

    # Real values.

    def restart_if_items_are_written(self, written: Collection[Buffer]) -> None:
        """An array that is read from a run-time list may be any that went in, so the list cannot be one."""
        if wrong := {site: False for buffer, site in self.items_read.items() if buffer in written}:
            self.plan.lists |= wrong
            self.plan.restart()

    def compute_hints(self, expr: Expr) -> None:
        self.evaluator.fetch_for([expr])
        self.evaluator.advance()

    def constant_value(self, array: ArrayProxy) -> Any:
        self._contents_read += 1
        with contextlib.suppress(NotConstant):
            return None if self.env.region_depth else self.constants.get(array._value)
        return None

    def example_of(self, made: ArrayProxy, what: str) -> Any:
        self._contents_read += 1
        try:
            return self.evaluator.value_of(made._value)
        except NoData:
            refuse(f"{what} needs the contents of an array", "Trace with real arrays.", UndecidableError)


def refuse_change() -> NoReturn:
    refuse("a branch or loop body changes a Python object", "Return the new value from the body instead.")


def written_by(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Value, ...]:
    targets = [None if op.custom else kwargs.get("out"), op.writes and op.writes(*args, **kwargs)]
    values = tuple(dict.fromkeys(array._value for array in leaves(targets) if is_array(array)))
    if any(value.read_only for value in values):
        raise ValueError("assignment destination is read-only")
    return values
