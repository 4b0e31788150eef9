"""Writes one variant of a kernel as CUDA C: a function for each phase, and the struct that they all take.

Few results of many terms are reduced in chunks by one launch and joined by a second. There are no atomics,
so results repeat.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from symtrace.backends.cuda.kernels.operators import memory_type
from symtrace.backends.cuda.kernels.schedule import MAX_TEAM, Schedule, Variant, batch
from symtrace.backends.cuda.kernels.scope import Function, Scope
from symtrace.loops.ir.chunks import most_iterations
from symtrace.loops.ir.expressions import Array, Const, Expr, Reduce, Var, affine, find, product, walk
from symtrace.loops.ir.kernel import Kernel, Stage


@dataclass(frozen=True)
class Phase:
    """What the choice of a grid depends on. Without `shared_loops`, threads do not work in teams."""

    name: str
    iterations: Expr
    batch: int
    shared_loops: tuple[Expr, ...] = ()
    runs_across: bool = False


class Rendering:
    """The struct has 8 bytes a field. In order: an address for each array, followed at rank 0 by two fields
    for its value if that is null; the kernel's arguments; an address for each of `partials`; that of the
    locals, if shared memory cannot hold them; and the `sizes`, which the host computes once for all threads.
    """

    def __init__(self, kernel: Kernel, variant: Variant) -> None:
        self._schedule = schedule = Schedule(kernel, variant)
        self._wide = variant.wide
        self.partials = schedule.partials
        # The widest come first, so each is aligned.
        self._locals = sorted(schedule.locals, key=lambda local: -local.dtype.itemsize)
        self.local_bytes = _bytes_in(self._locals)
        self._fields: list[str] = []
        self._values: dict[Expr, str] = {}
        self.sizes = self._declare_fields()
        self._functions: list[Function] = []
        self.phases = [self._write_phase(phase) for phase in schedule.phases]

    @property
    def body(self) -> str:
        struct = ["struct Parameters {", *(f"    {field};" for field in self._fields), "};"]
        return "\n\n".join("\n".join(lines) for lines in [struct, *(f.lines for f in self._functions)]) + "\n"

    @property
    def source(self) -> str:
        bits = 64 if self._wide else 32
        indices = f"typedef uint{bits} Index;\ntypedef int{bits} Offset;\n"
        return "\n".join([_header("operators.cuh"), indices, _header("loops.cuh"), self.body])

    def _declare_fields(self) -> list[Expr]:
        schedule = self._schedule

        def declare(expr: Expr, kind: str, name: str) -> None:
            self._fields.append(f"{kind} {name}")
            self._values[expr] = f"p.{name}"

        for array in schedule.arrays:
            element = memory_type(array.dtype)
            kind = f"Scalar<{element}>" if array in schedule.scalars else f"{element}*"
            declare(array, kind, f"a{array.label}")
        for argument in schedule.arguments:
            declare(argument, "float64" if argument.dtype.kind == "f" else "int64", f"s{argument.label}")
            self._values[argument] = f"{argument.dtype.name}({self._values[argument]})"
        for partial in self.partials:
            declare(partial, f"{memory_type(partial.dtype)}*", partial.label)
        self._fields.append("char* locals")
        arrays = [*schedule.arrays, *self.partials, *schedule.locals]
        roots = [var.extent for phase in schedule.phases for var in find(Var, phase.roots)]
        roots += [size for array in arrays for size in array.shape]
        roots += [schedule.stride(array, axis) for array in arrays for axis in range(len(array.shape))]
        sizes = [e for e in walk(roots) if not (e.free or isinstance(e, Const) or e in self._values)]
        for number, size in enumerate(sizes):
            declare(size, "int64", f"n{number}")
        return sizes

    def _write_phase(self, kernel: Kernel) -> Phase:
        function, name = Function(), f"phase{len(self._functions)}"
        self._functions.append(function)
        scope = Scope(function, self._schedule, self._values.copy(), in_step=False)
        iterations = most_iterations(kernel.outer)
        with function.block(
            f'extern "C" __global__ void __launch_bounds__({MAX_TEAM}) {name}(const Parameters p)'
        ):
            function.line("const Team team = {};")
            if _is_elementwise(kernel):
                stage = Stage(kernel.outer, kernel.stages[0].stores)
                self._write_shared(scope, stage, "team.number()", "team.count()")
                return Phase(name, iterations, batch(stage.vars, stage.roots))
            self._place_locals(scope)
            with function.block(
                f"for (Index row = team.number(); row < {scope.count(kernel.outer)}; row += team.count())"
            ):
                for stage in kernel.stages:
                    # A scope for each stage, since memory has changed.
                    with function.block(""):
                        self._write_stage(scope.inside(kernel.outer, "row", in_step=True), stage)
                    if len(kernel.stages) > 1:
                        function.line("team.wait();")
        lengths = tuple(map(most_iterations, function.shared_loops))
        return Phase(name, iterations, 1, lengths, self._schedule.runs_across(kernel))

    def _place_locals(self, scope: Scope) -> None:
        if not self._locals:
            return
        function = scope.function
        function.line("extern __shared__ uint64 shared[];")
        room = function.define("uint64", f"({scope.get(self.local_bytes)} + 7) / 8 * 8", "room")
        spilled, near = f"p.locals + team.number() * {room}", f"(char*)shared + threadIdx.y * {room}"
        function.line(f"char* locals = p.locals ? {spilled} : {near};")
        for place, local in enumerate(self._locals):
            kind, start = f"{memory_type(local.dtype)}*", scope.get(_bytes_in(self._locals[:place]))
            function.line(f"{kind} {local.label} = ({kind})(locals + {start});")
            scope.values[local] = local.label

    def _write_stage(self, scope: Scope, stage: Stage) -> None:
        function, vars = scope.function, self._schedule.ordered(stage.vars, stage.roots)
        if not vars:
            return self._write_in_step(scope, stage)
        if self._schedule.shares(vars, stage.roots):
            function.shared_loops.append(vars)
            return self._write_shared(scope, Stage(vars, stage.stores), "team.lane()", "team.size()")
        scope.evaluate([store.value for store in stage.stores])
        iteration = function.fresh("iteration")
        with function.block(f"for (Index {iteration} = 0; {iteration} < {scope.count(vars)}; ++{iteration})"):
            self._write_in_step(scope.inside(vars, iteration, in_step=True), stage)

    def _write_shared(self, scope: Scope, stage: Stage, first: str, stride: str) -> None:
        function, iteration = scope.function, scope.function.fresh("iteration")
        if stage.vars:
            scope.evaluate([store.value for store in stage.stores])
        call = f"for_each<{batch(stage.vars, stage.roots)}>({first}, {scope.count(stage.vars)}, {stride}"
        with function.block(f"{call}, [&](Index {iteration})", "});"):
            function.line(
                f"return {scope.inside(stage.vars, iteration, in_step=False).stores(stage.stores)};"
            )

    def _write_in_step(self, scope: Scope, stage: Stage) -> None:
        stores = scope.function.define("auto", scope.stores(stage.stores), "stores")
        scope.function.line("team.wait();")  # Other lanes may still be reading what this one overwrites.
        scope.function.line(f"if (team.lane() == 0) {stores}.commit();")


def _is_elementwise(kernel: Kernel) -> bool:
    stage, *later = kernel.stages
    return not (later or stage.vars or kernel.locals or find(Reduce, stage.roots))


def _bytes_in(arrays: Sequence[Array]) -> Expr:
    return affine((product(array.shape), array.dtype.itemsize) for array in arrays)


@cache
def _header(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
