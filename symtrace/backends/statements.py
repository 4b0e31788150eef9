"""Writes each node as the Python statement that it means."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends import runtime
from symtrace.backends.borders import Border
from symtrace.backends.forks import stop_if_abandoned
from symtrace.backends.journal import BAD_INDEX
from symtrace.backends.source import Source
from symtrace.backends.source_map import SourceMap, at_its_line, is_ours
from symtrace.backends.stray_writes import may_write_by_accident, watched
from symtrace.ir.op import Aliasing, Op
from symtrace.ir.paths import is_plain_name
from symtrace.ir.program import OBJECT, Buffer, Node, Region, Value
from symtrace.ir.trees import leaves
from symtrace.passes.undo_log import SAVE
from symtrace.primitives import effects
from symtrace.primitives.custom import check_outline
from symtrace.primitives.indexing import GETITEM, SETITEM
from symtrace.recorder import Line
from symtrace.symbolic.expressions import Expr, is_expr, symbols_of, type_of
from symtrace.symbolic.guards import Guard


class StatementWriter(Source):
    """A Value lives in the local variable of its own name. Backends override `write_nodes`."""

    def __init__(self, border: Border | None = None) -> None:
        super().__init__()
        self.border = border  # None where the caller's arrays are NumPy's, and are computed on as they are
        self.user_lines: dict[int, Node] = {}  # by the number of the generated line
        self.home: Line | None = None  # the line that the generated function passes for
        self._moved: dict[tuple[Op, Line], Callable[..., Any]] = {}
        self.journal: str | None = None  # the Journal's name, while effects may have to be taken back
        self.forks = "forks"
        self._fork_depth = 0
        self.private: Collection[Buffer] = ()  # constants' buffers that nothing writes or keeps
        self.before_effects: Collection[Node] = ()  # those at which giving up leaves nothing to take back

    def reference(self, node: Node) -> Callable[..., Any] | None:
        """What to call in place of the op's reference, if anything."""
        if node.guard is not None and may_write_by_accident(node):
            return watched(
                node.op, partial(runtime.Rejected, node.guard, {"result": "a write to an argument"})
            )
        return None

    def _at_its_line(self, node: Node) -> Callable[..., Any] | None:
        """For an op whose warnings would come from a file that is not its line's."""
        op = node.op
        if self.home is None or op.effect or node.aliasing is Aliasing.VIEW or op is GETITEM:
            return None
        if node.line.filename == self.home.filename and (op.template or not is_ours(op.reference)):
            return None
        if (op, node.line) not in self._moved:
            self._moved[op, node.line] = at_its_line(node)
        return self._moved[op, node.line]

    def function(self, name: str, title: str) -> Callable[..., Any]:
        """The function that the lines define as `name`. Profilers and debuggers show it as `title`."""
        code = compile(self.text(), title, "exec")
        SourceMap(self.user_lines, self.home or Line(title, 1), title).run(code, self.namespace)
        function: Callable[..., Any] = self.namespace.pop(name)
        return function

    def constant(self, node: Node) -> str:
        """Code for a constant node's array."""
        copy = "" if node.results.scalar or node.results.buffers[0] in self.private else ".copy('K')"
        return f"{self.refer(node.args[0], 'constant')}{copy}"

    def at_border(self, method: str) -> str:
        return f"{self.refer(self.border, 'border')}.{method}"

    def write_nodes(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        """Write `nodes` in order. What they define may be dropped unless it is `needed_later`."""
        last_use = {value: node for node in nodes for value in (*node.reads(), *node.defines())}
        alive: set[Value] = set()
        for node in nodes:
            self.write_node(node)
            alive.update(made for made in node.defines() if type(made) is Value)
            if node.op is effects.FORK:
                alive.difference_update(node.reads())  # another thread may be using them
            used = dict.fromkeys(value for value in (*node.reads(), *node.defines()) if value in alive)
            dead = [v.name for v in used if last_use[v] is node and v not in needed_later and not v.scalar]
            if dead:
                self.line(f"del {', '.join(dead)}")

    def write_node(self, node: Node) -> None:
        """Write one node by its reference. The Values it reads must be in their locals."""
        first = len(self.lines)
        with self.under_errstate(node.errstate):
            has_own_form = node.op.name in _OWN_FORMS or node.op is SAVE
            getattr(self, f"_write_{node.op.name}" if has_own_form else "_write_call")(node)
        for number in range(first, len(self.lines)):
            self.user_lines.setdefault(number + 1, node)

    @contextlib.contextmanager
    def under_errstate(self, modes: Mapping[str, str] | None) -> Iterator[None]:
        with self.block(f"with {self.refer(np.errstate)}({self._keywords(modes)}):") if modes else _NOTHING:
            yield

    def _keywords(self, keywords: Mapping[str, Any]) -> str:
        if all(map(is_plain_name, keywords)):
            return ", ".join(f"{name}={self.operand(value)}" for name, value in keywords.items())
        return f"**{self.operand(dict(keywords))}"

    def _arguments(self, node: Node) -> str:
        return ", ".join(filter(None, [*map(self.operand, node.args), self._keywords(node.kwargs)]))

    def _subscript(self, array: Any, key: Any) -> str:
        def part(item: Any) -> str:
            if type(item) is not slice:
                return self.operand(item)
            bounds = (
                "" if bound is None else self.operand(bound) for bound in (item.start, item.stop, item.step)
            )
            return ":".join(bounds).removesuffix(":")

        parts = ", ".join(map(part, key)) + "," * (len(key) == 1) if type(key) is tuple and key else part(key)
        return f"{self.operand(array)}[{parts}]"

    def _write_call(self, node: Node) -> None:
        op = node.op
        if self.journal and op.defer is not None:
            return self.line(
                f"{self.journal}.deferred.append({self.refer(op.defer)}({self._arguments(node)}))"
            )
        is_draw = op.undo is effects.save_generator
        if self.journal and op.undo is not None and not is_draw:
            self.line(f"{self.journal}.undos.append({self.refer(op.undo)}({self._arguments(node)}))")
        replacement = self.reference(node) or self._at_its_line(node)
        if self.journal and is_draw:
            draw = self.refer(replacement or op.reference, op.name.rpartition(".")[2])
            call = f"{self.journal}.draw({draw}, {self._arguments(node)})"
        elif replacement is not None:
            call = f"{self.refer(replacement, op.name.rpartition('.')[2])}({self._arguments(node)})"
        elif op is SETITEM:
            return self.line(f"{self._subscript(*node.args[:2])} = {self.operand(node.args[2])}")
        elif op is GETITEM:
            call = self._subscript(*node.args)
        elif op.template is not None and not node.kwargs and op.template.count("{}") == len(node.args):
            call = op.template.format(*map(self.operand, node.args))
        else:
            call = f"{self.refer(op.reference, op.name.rpartition('.')[2])}({self._arguments(node)})"
        if node.guard is not None:
            call = self.assign("result", call)
            expected = self.refer(node.details.form, "form")
            if self.border is None:
                form = f"{self.refer(runtime.form_of)}({call})"
            else:
                form = f"{self.at_border('form_of')}({call}, {expected})"
            with self.block(f"if {form} != {expected}:"):
                self._reject(node.guard, f"{{'result': {form}}}")
        if outline := node.details.outline:
            call = self.assign("result", call)
            named = ", ".join(map(self.refer, (op.name, node.line)))
            self.line(f"{self.refer(check_outline)}({named}, {call}, {self.refer(outline)})")
        self._unpack(node, call)
        if node.guard is not None or outline:
            self.line(f"del {call}")
        if node.details.verify:
            self._verify_results(node)

    def _unpack(self, node: Node, code: str) -> None:
        def target(tree: Any) -> str:
            return (
                self._local(tree)
                if is_expr(tree) or (type(tree) is Value and tree not in node.writes)
                else "_"
            )

        nested = isinstance(node.results, (tuple, list, dict))
        code = f"{self.refer(leaves)}({code})" if nested else code
        names = f"[{', '.join(map(target, leaves(node.results)))}]" if nested else target(node.results)
        self.line(code if names == "_" else f"{names} = {code}")
        self._bind_sizes(node.sizes)

    def _local(self, variable: Any) -> str:
        """The local for a Value, or for a symbol that is bound here."""
        if type(variable) is Value:
            return str(variable.name)
        if variable not in self.scalars:
            self.bind(variable, self.fresh(variable.name))
        return self.scalars[variable][0]

    def _bind_sizes(self, sizes: Mapping[Expr, tuple[Value, int]]) -> None:
        for symbol, (value, axis) in sizes.items():
            self.line(f"{self._local(symbol)} = {value.name}.shape[{axis}]")

    def _verify_results(self, node: Node) -> None:
        """Kernels trust shapes and dtypes, so a rule outside the core is held to its word."""
        gives_up = node.details.verify and not node.op.custom and self.can_give_up(node)
        failure = runtime.broken_rule if gives_up else runtime.wrong_result
        for made in node.defines():
            if type(made) is Value and made.dtype != OBJECT:
                name, shape, dtype = made.name, self.operand(made.shape), self.refer(made.dtype)
                kind = self.refer(np.generic if made.scalar else np.ndarray)
                fits = f"isinstance({name}, {kind}) and {name}.shape == {shape} and {name}.dtype == {dtype}"
                if self.border is not None:
                    fits = f"{self.at_border('fits')}({name}, {shape}, {dtype}, {made.scalar})"
            elif is_expr(made) and made not in node.sizes and self.border is None and not node.op.custom:
                name, shape, dtype = self._local(made), "()", "None"
                kind = self.refer(bool if made.is_nonnegative else type_of(made))
                fits = f"{self.refer(type)}({name}) is {kind}"
            else:
                continue
            with self.block(f"if not ({fits}):"):
                where = f"{self.refer(node.op.name)}, {self.refer(node.line)}"
                self.line(f"raise {self.refer(failure)}({where}, {name}, {kind}, {shape}, {dtype})")

    def can_give_up(self, node: Node) -> bool:
        """Whether the replay can still end in a Miss at this node, with nothing having happened."""
        return self.journal is not None or node in self.before_effects

    def _reject(self, guard: Guard, values: str) -> None:
        self.line(f"raise {self.refer(runtime.Rejected)}({self.refer(guard)}, {values})")

    def _write_scalar(self, node: Node) -> None:
        self.scalar(node.args[0])

    def _write_guard(self, node: Node) -> None:
        assert node.guard is not None
        with self.block(f"if not {self.scalar(node.args[0])}:", scoped=True):
            symbols = sorted(symbols_of(node.args[0]), key=str)
            self._reject(node.guard, self.operand({symbol.name: symbol for symbol in symbols}))

    def _write_save(self, node: Node) -> None:
        with self.block("try:", scoped=True):
            self.line(f"{self.journal}.save({self._arguments(node)})")
        self.line(f"except {self.refer(BAD_INDEX, 'bad_index')}: pass")

    def _write_no_error(self, node: Node) -> None:
        """Only marks how far an error must be caught; `ReplayWriter` writes the `try`."""

    def _write_constant(self, node: Node) -> None:
        self.line(f"{node.results.name} = {self.constant(node)}")

    # Control flow. Results and carries are flat lists.

    def _assign_all(self, variables: Sequence[Any], values: Sequence[Any]) -> None:
        if variables:
            sources = ", ".join(map(self.operand, values))
            self.line(f"{', '.join(map(self._local, variables))} = {sources}")

    def _write_region(self, region: Region) -> None:
        self._bind_sizes(region.sizes)
        self.write_nodes(region.nodes, {value for value in region.results if type(value) is Value})

    def _write_cond(self, node: Node) -> None:
        for result in node.results:
            self._local(result)
        for header, region in zip((f"if {self.operand(node.args[0])}:", "else:"), node.regions, strict=True):
            with self.block(header, scoped=True):
                self._write_region(region)
                self._assign_all(node.results, region.results)
        self._bind_sizes(node.sizes)

    def _write_while_loop(self, node: Node) -> None:
        test, body = node.regions
        self._assign_all(node.results, node.args)
        with self.block("while True:", scoped=True):
            self._assign_all(test.parameters, node.results)
            self._write_region(test)
            with self.block(f"if not {self.operand(test.results[0])}:"):
                self.line("break")
            self._write_turn(body, body.parameters, node.results)
        self._bind_sizes(node.sizes)

    def _write_fori_loop(self, node: Node) -> None:
        (body,), (start, stop, step, *carried) = node.regions, node.args
        self._assign_all(node.results, carried)
        turns = f"range{self.operand((start, stop, step))}"
        with self.block(f"for {self._local(body.parameters[0])} in {turns}:", scoped=True):
            self._write_turn(body, body.parameters[1:], node.results)
        self._bind_sizes(node.sizes)

    def _write_turn(self, body: Region, parameters: Sequence[Any], carried: Sequence[Any]) -> None:
        if self._fork_depth:
            self.line(f"{self.refer(stop_if_abandoned)}()")
        self._assign_all(parameters, carried)
        self._write_region(body)
        self._assign_all(carried, body.results)

    def _write_fork(self, node: Node) -> None:
        (body,), name = node.regions, self.fresh("forked")
        with self.block(f"def {name}():", scoped=True):
            self._fork_depth += 1
            self._write_region(body)
            self._fork_depth -= 1
            self.line(f"return {self.operand(body.results)}")
        self.line(f"{node.results.name} = {self.forks}.start({name})")

    def _write_wait(self, node: Node) -> None:
        self._unpack(node, f"{node.args[0].name}.result()")


_OWN_FORMS = {"scalar", "guard", "no_error", "constant", "cond", "while_loop", "fori_loop", "fork", "wait"}
_NOTHING = contextlib.nullcontext()
