"""Writes each node as the Python statement that it means."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, final

import numpy as np

from symtrace.backends.array_boundary import Border
from symtrace.backends.python.source import Source
from symtrace.backends.python.source_map import SourceMap, at_its_line, is_ours, note_caught
from symtrace.backends.python.target import Target
from symtrace.backends.sites import OVERHEAD, Site
from symtrace.core import effects
from symtrace.core.custom import check_outline
from symtrace.ir.op import Aliasing, Op
from symtrace.ir.paths import Path, is_plain_name
from symtrace.ir.program import OBJECT, Buffer, Node, Region, Value, walk
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.conversions import CONSTRUCT
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.numpy_ops.headers import SETTERS
from symtrace.numpy_ops.indexing import GETITEM, SETITEM
from symtrace.recorder import Line
from symtrace.runtime import outcomes
from symtrace.runtime.forks import stop_if_abandoned
from symtrace.runtime.journal import BAD_INDEX
from symtrace.symbolic.expressions import Expr, is_expr, symbols_of, type_of
from symtrace.symbolic.guards import Guard
from symtrace.transforms.undo_log import SAVE

T = TypeVar("T")
_MAKE_OBJECTS = (effects.MAKE_OBJECT, effects.SELECT_OBJECT, effects.RAISE, CONSTRUCT)
SEE_THE_CALLERS_ARRAYS = (*effects.STORES, *_MAKE_OBJECTS, effects.IS)


def _worth_freeing(variables: Iterable[Any]) -> list[str]:
    """The names of the arrays, and of the objects, which may hold arrays."""
    return [v.name for v in variables if type(v) is Value and (not v.scalar or v.dtype == OBJECT)]


def locals_of(node: Node) -> tuple[list[str], list[str]]:
    """The arrays and objects that it makes, and those that it uses."""
    return _worth_freeing(node.defines()), [value.name for value in node.reads()]


def dead_after(
    steps: Sequence[T], locals_in: Callable[[T], tuple[list[str], list[str]]], needed_later: Collection[Any]
) -> list[list[str]]:
    """For each step, the arrays that it is the last to use, of those that the steps make."""
    kept = {value.name for value in needed_later if type(value) is Value}
    made: set[str] = set()
    last_use: dict[str, int] = {}
    for position, step in enumerate(steps):
        new, used = locals_in(step)
        made.update(new)
        last_use.update(dict.fromkeys([*new, *used], position))
        if isinstance(step, Node) and step.op is effects.FORK:
            kept.update(used)  # Another thread may be using them.
    dead: list[list[str]] = [[] for _ in steps]
    for name, position in last_use.items():
        if name in made and name not in kept:
            dead[position].append(name)
    return dead


class Outside:
    """How generated code reaches what it does not compute. By default it has all that as parameters."""

    # None where the caller's arrays are NumPy's, and are computed on as they are.
    border: Border | None = None

    def load(self, w: "Writer", path: Path) -> str:
        return w.read(path)

    def load_symbol(self, w: "Writer", symbol: Expr) -> str:
        raise KeyError(symbol)

    def released(self, w: "Writer", value: Value) -> str:
        """Code for an array as the caller is to get it, across the border."""
        return value.name

    def after_release(self, w: "Writer", node: Node) -> None:
        """The node has been given such arrays."""


@final
class Writer(Source):
    """A Value lives in the local variable of its own name. `home` is the line that the code passes for."""

    def __init__(
        self, target: Target | None = None, outside: Outside | None = None, home: Line | None = None
    ) -> None:
        super().__init__()
        self.target, self.outside, self.home = target or Target(), outside or Outside(), home
        self.user_lines: dict[int, Node | None] = {}  # by the number of the generated line
        self.sites: dict[Site, None] = {}  # in order, with those inside machine code
        self.before_timing: list[Callable[[], None]] = []  # what a profiler is to call ahead of the code
        self._site = self._latest_site = OVERHEAD
        self._sites_of_lines: list[Site] = []
        self.journal: str | None = None  # the Journal's name, while effects may have to be taken back
        self.forks = "forks"
        self.private: Collection[Buffer] = ()  # constants' buffers that nothing writes or keeps
        self.before_effects: Collection[Node] = ()  # those at which giving up leaves nothing to take back
        self.is_releasing = False
        self._temporaries: Collection[Value] = ()  # of the node that is being written
        self._moved: dict[tuple[Op, Line], Callable[..., Any]] = {}
        self.thread_depth = 0  # above 0, the code may run on a thread that Ctrl-C does not reach

    def line(self, text: str) -> None:
        super().line(text)
        self._sites_of_lines.append(self._site)

    @contextlib.contextmanager
    def at(self, site: Site) -> Iterator[None]:
        """The lines of this block are the site's."""
        outer, self._site = self._site, site
        if site is not OVERHEAD:
            self.sites[site] = None
        yield
        self._site, self._latest_site = outer, self._latest_site if site is OVERHEAD else site

    @contextlib.contextmanager
    def seldom(self) -> Iterator[None]:
        """For a block that stands by in case another cannot run. Views leave its sites out."""
        usual, self.sites = self.sites, {}
        yield
        self.sites = usual

    def delete(self, names: Sequence[str]) -> None:
        """Freeing arrays takes time, which goes to the site that used them last."""
        if names:
            self.line(f"del {', '.join(names)}")
            self._sites_of_lines[-1] = self._latest_site

    def load(self, path: Path) -> str:
        return self.outside.load(self, path)

    def load_symbol(self, symbol: Expr) -> str:
        return self.outside.load_symbol(self, symbol)

    def value(self, value: Value) -> str:
        if value.dtype == OBJECT:
            return value.name
        return self.target.value(
            self, value, self.outside.released(self, value) if self.is_releasing else value.name
        )

    @contextlib.contextmanager
    def releasing(self) -> Iterator[None]:
        """In this block, `operand` writes arrays as the caller is to get them."""
        self.is_releasing = self.outside.border is not None
        yield
        self.is_releasing = False

    def _at_its_line(self, node: Node) -> Callable[..., Any] | None:
        """For an op whose warnings would come from a file that is not its line's."""
        op = node.op
        if (
            self.home is None
            or node.aliasing is Aliasing.VIEW
            or op is GETITEM
            or (op.effect and op not in SETTERS)
        ):
            return None
        if node.line.filename == self.home.filename and (op.template or not is_ours(op.reference)):
            return None
        if (op, node.line) not in self._moved:
            self._moved[op, node.line] = at_its_line(node)
        return self._moved[op, node.line]

    def function(self, name: str, title: str, block: Sequence[Node] = ()) -> Callable[..., Any]:
        """The function that the lines define as `name`. Profilers and debuggers show it as `title`."""
        code = compile(self.text(), title, "exec")
        nodes = {number: node for number, node in self.user_lines.items() if node is not None}
        source_map = SourceMap(nodes, self._sites_of_lines, self.home or Line(title, 1), title)
        source_map.block, source_map.before_timing = block, self.before_timing
        source_map.synchronize = self.target.synchronize
        source_map.run(code, self.namespace)
        function: Callable[..., Any] = self.namespace.pop(name)
        return function

    def at_border(self, method: str) -> str:
        return f"{self.refer(self.outside.border, 'border')}.{method}"

    def write_block(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        """What the nodes define may be dropped unless it is `needed_later`."""
        self.target.write_block(self, nodes, needed_later)

    def write_in_order(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        fresh = {made for node in nodes if node.aliasing is Aliasing.FRESH for made in node.defines()}
        for node, dead in zip(nodes, dead_after(nodes, locals_of, needed_later), strict=True):
            reads = node.reads() if node.op.ufunc and self.outside.border is None else []
            spent = (v for v in reads if v.is_temporary and v.name in dead and reads.count(v) == 1)
            # The result would keep a swapped operand's byte order, which later nodes do not expect.
            self._temporaries = fresh.intersection(v for v in spent if v.dtype.isnative)
            self.write_node(node)
            self.delete(dead)
        self._temporaries = ()

    def write_node(self, node: Node) -> None:
        """The Values that it reads must be in their locals."""
        first, releases = len(self.lines), node.op in SEE_THE_CALLERS_ARRAYS
        with (
            self.at(self.target.site_of(node)),
            self.under_errstate(node.errstate),
            self.releasing() if releases else _NOTHING,
        ):
            self.target.write_node(self, node)
        for number in range(first, len(self.lines)):
            self.user_lines.setdefault(number + 1, node)
        if releases:
            self.outside.after_release(self, node)

    def write_statement(self, node: Node) -> None:
        """The node in the usual way, for a target that has no other."""
        _OWN_FORMS.get(node.op, Writer._write_call)(self, node)

    @contextlib.contextmanager
    def under_errstate(self, modes: Mapping[str, str] | None) -> Iterator[None]:
        with self.block(f"with {self.refer(np.errstate)}({self._keywords(modes)}):") if modes else _NOTHING:
            yield

    def _keywords(self, keywords: Mapping[str, Any]) -> str:
        if all(map(is_plain_name, keywords)):
            return ", ".join(f"{name}={self.operand(value)}" for name, value in keywords.items())
        return f"**{self.operand(dict(keywords))}"

    def arguments(self, node: Node) -> str:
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

    def _handed_over(self, operand: Any) -> str:
        """NumPy reuses the memory of a large operand that no name holds."""
        code = self.operand(operand)
        return f"({code}, {code} := None)[0]" if any(v is operand for v in self._temporaries) else code

    def _write_call(self, node: Node) -> None:
        op = node.op
        if self.journal and op.defer is not None:
            return self.line(
                f"{self.journal}.deferred.append({self.refer(op.defer)}({self.arguments(node)}))"
            )
        is_draw = op.undo is effects.save_generator
        if self.journal and op.undo is not None and not is_draw and node not in self.before_effects:
            self.line(f"{self.journal}.undos.append({self.refer(op.undo)}({self.arguments(node)}))")
        replacement = self.target.function_for(node) or self._at_its_line(node)
        if self.journal and is_draw:
            draw = self.refer(replacement or op.reference, op.name.rpartition(".")[2])
            call = f"{self.journal}.draw({draw}, {self.arguments(node)})"
        elif replacement is not None:
            call = f"{self.refer(replacement, op.name.rpartition('.')[2])}({self.arguments(node)})"
        elif op is SETITEM:
            return self.line(f"{self._subscript(*node.args[:2])} = {self.operand(node.args[2])}")
        elif op is GETITEM:
            call = self._subscript(*node.args)
        elif op.template is not None and not node.kwargs and op.template.count("{}") == len(node.args):
            call = op.template.format(*map(self._handed_over, node.args))
        else:
            call = f"{self.refer(op.reference, op.name.rpartition('.')[2])}({self.arguments(node)})"
        if node.guard is not None:
            call = self.assign("result", call)
            expected = self.refer(node.details.form, "form")
            if self.outside.border is None:
                form = f"{self.refer(outcomes.form_of)}({call})"
            else:
                form = f"{self.at_border('form_of')}({call}, {expected})"
            with self.block(f"if {form} != {expected}:"):
                self._reject(node.guard, f"{{'result': {form}}}")
        if outline := node.details.outline:
            call = self.assign("result", call)
            named = ", ".join(map(self.refer, (op.name, node.line)))
            self.line(f"{self.refer(check_outline)}({named}, {call}, {self.refer(outline)})")
        self.unpack(node, call)
        if node.guard is not None or outline:
            self.line(f"del {call}")
        if self.target.verifies(node):
            self._verify_results(node)

    def unpack(self, node: Node, code: str) -> None:
        def target(tree: Any) -> str:
            return (
                self.local(tree)
                if is_expr(tree) or (type(tree) is Value and tree not in node.writes)
                else "_"
            )

        nested = isinstance(node.results, (tuple, list, dict))
        code = f"{self.refer(leaves)}({code})" if nested else code
        names = f"[{', '.join(map(target, leaves(node.results)))}]" if nested else target(node.results)
        self.line(code if names == "_" else f"{names} = {code}")
        self.bind_sizes(node)

    def local(self, variable: Any) -> str:
        """The local for a Value, or for a symbol that is bound here."""
        if type(variable) is Value:
            return str(variable.name)
        if variable not in self.scalars:
            self.bind(variable, self.fresh(variable.name))
        return self.scalars[variable][0]

    def bind_sizes(self, owner: Node | Region) -> None:
        if owner.sizes:
            self.target.before_sizes(
                self, owner.sizes, owner.defines() if isinstance(owner, Node) else owner.parameters
            )
        for symbol, (value, axis) in owner.sizes.items():
            self.line(f"{self.local(symbol)} = {value.name}.shape[{axis}]")

    def _verify_results(self, node: Node) -> None:
        """Kernels trust shapes and dtypes, so a rule outside the core is held to its word."""
        can_give_up = self.journal is not None or node in self.before_effects  # with nothing having happened
        gives_up = node.details.verify and not node.op.custom and can_give_up
        failure = outcomes.broken_rule if gives_up else outcomes.wrong_result
        for made in node.defines():
            if type(made) is Value and made.dtype != OBJECT:
                name, shape, dtype = made.name, self.operand(made.shape), self.refer(made.dtype)
                kind = self.refer(np.generic if made.scalar else np.ndarray)
                fits = f"isinstance({name}, {kind}) and {name}.shape == {shape} and {name}.dtype == {dtype}"
                if self.outside.border is not None:
                    fits = f"{self.at_border('fits')}({name}, {shape}, {dtype}, {made.scalar})"
            elif (
                is_expr(made)
                and made not in node.sizes
                and self.outside.border is None
                and not node.op.custom
            ):
                name, shape, dtype = self.local(made), "()", "None"
                kind = self.refer(bool if made.is_nonnegative else type_of(made))
                fits = f"{self.refer(type)}({name}) is {kind}"
            else:
                continue
            with self.block(f"if not ({fits}):"):
                where = f"{self.refer(node.op.name)}, {self.refer(node.line)}"
                self.line(f"raise {self.refer(failure)}({where}, {name}, {kind}, {shape}, {dtype})")

    def _reject(self, guard: Guard, values: str) -> None:
        self.line(f"raise {self.refer(outcomes.Rejected)}({self.refer(guard)}, {values})")

    def _write_scalar(self, node: Node) -> None:
        self.scalar(node.args[0])

    def _write_guard(self, node: Node) -> None:
        assert node.guard is not None
        with self.block(f"if not {self.scalar(node.args[0])}:", scoped=True):
            symbols = sorted(symbols_of(node.args[0]), key=str)
            self._reject(node.guard, self.operand({symbol.name: symbol for symbol in symbols}))

    def _write_save(self, node: Node) -> None:
        with self.block("try:", scoped=True):
            self.line(f"{self.journal}.save({self.arguments(node)})")
        self.line(f"except {self.refer(BAD_INDEX, 'bad_index')}: pass")

    def _write_constant(self, node: Node) -> None:
        self.line(f"{node.results.name} = {self.target.constant(self, node)}")

    # Control flow. Results and carries are flat lists.

    def assign_all(self, variables: Sequence[Any], values: Sequence[Any]) -> None:
        if variables:
            sources = ", ".join(map(self.operand, values))
            self.line(f"{', '.join(map(self.local, variables))} = {sources}")

    def _write_region(self, region: Region) -> None:
        self.bind_sizes(region)
        self.write_block(region.nodes, {value for value in region.results if type(value) is Value})

    def _write_branch(self, node: Node) -> None:
        for result in node.results:
            self.local(result)
        operand = self.operand(node.args[0])
        headers = (
            ("try:", f"except {operand} as caught:")
            if node.op is effects.TRY
            else (f"if {operand}:", "else:")
        )
        for header, region in zip(headers, node.regions, strict=True):
            with self.block(header, scoped=True):
                if node.details.handler and region is node.regions[1]:
                    where = ", ".join(map(self.refer, (node.details.handler, node.line)))
                    self.line(f"{self.refer(note_caught)}(caught, {where})")
                self._write_region(region)
                self.assign_all(node.results, region.results)
        self._leave_regions(node)

    def _leave_regions(self, node: Node) -> None:
        """Clears the arrays' names from inside the regions, which would keep them until the replay ends."""
        self.bind_sizes(node)
        inner: list[Any] = []
        for region in node.regions:
            if not any(inside.op is effects.FORK for inside in walk(region.nodes)):
                made = {value for inside in region.nodes for value in inside.defines()}
                inner += [*region.parameters, *(v for v in region.results if type(v) is Value and v in made)]
        if names := _worth_freeing(dict.fromkeys(inner)):
            self.line(f"{' = '.join(names)} = None")  # Not `del`, since a region may not have run.

    def _write_while_loop(self, node: Node) -> None:
        test, body = node.regions
        self.assign_all(node.results, node.args)
        with self.block("while True:", scoped=True):
            self.assign_all(test.parameters, node.results)
            self._write_region(test)
            with self.block(f"if not {self.operand(test.results[0])}:"):
                self.line("break")
            self.write_iteration(body, body.parameters, node.results)
        self._leave_regions(node)

    def _write_fori_loop(self, node: Node) -> None:
        (body,), (start, stop, step, *carried) = node.regions, node.args
        self.assign_all(node.results, carried)
        iterations = f"range{self.operand((start, stop, step))}"
        with self.block(f"for {self.local(body.parameters[0])} in {iterations}:", scoped=True):
            self.write_iteration(body, body.parameters[1:], node.results)
        self._leave_regions(node)

    def write_iteration(self, body: Region, parameters: Sequence[Any], carried: Sequence[Any]) -> None:
        if self.thread_depth:
            self.line(f"{self.refer(stop_if_abandoned)}()")
        self.assign_all(parameters, carried)
        self._write_region(body)
        self.assign_all(carried, body.results)

    def _write_fork(self, node: Node) -> None:
        (body,), name = node.regions, self.fresh("forked")
        with self.block(f"def {name}():", scoped=True):
            self.thread_depth += 1
            self._write_region(body)
            self.thread_depth -= 1
            self.line(f"return {self.operand(body.results)}")
        self.line(f"{node.results.name} = {self.forks}.start({name})")

    def _write_wait(self, node: Node) -> None:
        self.unpack(node, f"{node.args[0].name}.result()")


_OWN_FORMS: dict[Op, Callable[[Writer, Node], None]] = {
    effects.SCALAR: Writer._write_scalar,
    effects.GUARD: Writer._write_guard,
    effects.NO_ERROR: lambda w, node: None,  # It only marks how far an error must be caught.
    **dict.fromkeys(effects.BRANCHES, Writer._write_branch),
    effects.WHILE_LOOP: Writer._write_while_loop,
    effects.FORI_LOOP: Writer._write_fori_loop,
    effects.FORK: Writer._write_fork,
    effects.WAIT: Writer._write_wait,
    CONSTANT: Writer._write_constant,
    SAVE: Writer._write_save,
}
STRUCTURAL = _OWN_FORMS.keys()
_NOTHING = contextlib.nullcontext()
