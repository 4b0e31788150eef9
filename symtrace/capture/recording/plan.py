"""What the passes of one trace have found out about its loops and branches."""

import contextlib
import enum
import math
from collections.abc import Collection, Hashable, Iterable, Iterator
from types import CodeType
from typing import Any, NoReturn

from symtrace.capture.bytecode.flow import Cause, Loop
from symtrace.capture.recording.budget import Effort
from symtrace.recorder import Line, to_unwind_with
from symtrace.symbolic.guards import Guard

_QUICK_RESTARTS = 2
_MANY_SIDES = 48
_MAX_SIDES = 1000  # beyond that, unrolling is the quicker way
_MAX_ITERATIONS_OF_A_NEST = 256
SEVERAL = 2  # stands for the count of a short `while`, or of a loop over `itertools.count`
SHORT = "it has few iterations"


class Goal(enum.IntEnum):
    """What becomes of a branch on data. Each goal has what the one before it has."""

    GUARDS = 0  # a guard, which users can inspect
    MERGES = 1  # both sides are kept where they can be
    GOES_FORWARD = 2  # else it is refused, as is a guard after an effect, and a trace that would take long


class Restart(BaseException):
    """Ends a pass that has changed its mind about a region or an input."""


class ShortLoops:
    """Short loops unroll, which fuses better. This finds the ones that had better be regions all the same.

    Each method that notes something says whether the trace has to start again.
    """

    def __init__(self) -> None:
        self.kept: set[Loop] = set()
        self.begin_pass()

    def begin_pass(self) -> None:
        self._counts: dict[Loop, int] = {}
        self.first_guard = 0  # how many guards came before the first of them

    def note(self, loop: Loop, count: int, guards: int) -> bool:
        """A nest of short loops can be long."""
        self.first_guard = self.first_guard if self._counts else guards
        self._counts[loop] = count
        nest = [outer for outer in self._counts if loop.head in outer.blocks]
        return math.prod(map(self._counts.__getitem__, nest)) > _MAX_ITERATIONS_OF_A_NEST and self._keep(nest)

    def note_branch_on_data(self, lines: Collection[Line]) -> bool:
        """Unrolled, the loops around these lines would need a graph for each way through them."""
        repeated = (loop for loop, count in self._counts.items() if count > 1)
        return self._keep([loop for loop in repeated if any(block.line in lines for block in loop.blocks)])

    def _keep(self, loops: list[Loop]) -> bool:
        count = len(self.kept)
        self.kept.update(loops)
        return len(self.kept) > count


class Plan:
    """A pass that gives up on a region is thrown away, with all that the attempt left behind.

    The first few stop there. Later ones go on, to find all other such places at once.
    """

    def __init__(
        self, goal: Goal = Goal.GUARDS, returns_to_caller: bool = False, effort: Effort | None = None
    ) -> None:
        self.goal = goal
        self.returns_to_caller = returns_to_caller  # no compiled code is between it and the first function
        self.walked: dict[CodeType, bool] = {}  # the functions that lead to a branch on data, if they can be
        self.causes: dict[Any, Cause] = {}  # by site: a place in the code, and the calls that led there
        self.peeled: dict[Hashable, list[str]] = {}  # by site and types, the variables that make it so
        self.guards_told = 0  # how many of the first guards `on_guard` callbacks have been given
        self.pinned: set[str] = set()  # the paths of the NaNs and infinities whose identity counts
        self.lists: dict[Hashable, bool] = {}  # by site, whether a list is a run-time one
        self.keeps_all_options = False  # see `region_copies.py`
        self.short = ShortLoops()
        self.effort = effort or Effort()
        self.next_look = math.inf  # the count of nodes at which a loop that unrolls runs the example
        self.passes = -1
        self.begin_pass()

    def begin_pass(self) -> None:
        self.passes += 1
        self.is_spoiled = False
        self.has_found_lists = False  # that are to be run-time ones, which spoils the pass
        self.grown: set[Hashable] = set()  # the sites of those that a loop has changed
        self.short.begin_pass()
        self.made: dict[Hashable, list[Guard]] = {}  # the loops that became regions, with the guards inside
        self.unrolled: dict[Line, Cause] = {}  # by each line of the innermost loop that unrolls for a cause
        self.nesting = 0  # of the loops being traced
        self.expected: dict[Hashable, Any] = {}  # of the carries in the present nest, by site and types
        self.sides_left = 0  # how many more sides of branches the present loop may trace
        self.takes_choice: object = None  # the function whose result a statement ends with
        self.merges_result = False  # whether it may end with a tuple of Choices too
        self.walking: list[Hashable] = []  # the functions being walked
        self.running: list[CodeType] = []  # the functions that have been called and have not returned
        self.branch_depth = 0  # of the sides being traced
        self.has_merged = False  # whether the graph has what only a goal above GUARDS allows

    @contextlib.contextmanager
    def walk_of(self, function: Hashable) -> Iterator[None]:
        self.walking.append(function)
        try:
            yield
        finally:
            self.walking.pop()

    def begin_nest(self) -> None:
        self.sides_left, self.expected = _MAX_SIDES, {}

    def note_side(self, lines: Collection[Line], depth: int) -> bool:
        """Says whether there is room for one more. Many may come of a short loop, which is then kept."""
        self.sides_left -= 1
        are_many = self.sides_left < _MAX_SIDES - _MANY_SIDES or depth > _MANY_SIDES // 4
        if are_many and self.nesting and self.short.note_branch_on_data(lines):
            self.keep_short_loops()
        return self.sides_left >= 0

    def give_up(self, site: Hashable, cause: Cause) -> None:
        self.causes.setdefault(site, cause)
        self.is_spoiled = True

    def keep_short_loops(self) -> NoReturn:
        """Starts again, to make regions of those that `short` has found."""
        self.causes = {
            site: cause
            for site, cause in self.causes.items()
            if cause.problem != SHORT or site[0] not in self.short.kept
        }
        self.guards_told = min(self.guards_told, self.short.first_guard)
        self.restart()

    def pin(self, labels: Iterable[str], first_guard: int) -> NoReturn:
        """Starts again, with the numbers at these paths held as the real objects."""
        self.pinned.update(labels)
        self.guards_told = min(self.guards_told, first_guard)
        self.restart()

    def keep_all_options(self) -> NoReturn:
        """Starts again, since an object leaves the trace after a region's result that may be that object."""
        self.keeps_all_options = True
        self.restart()

    def walk_running_functions(self) -> None:
        """Starts again, unless it has been tried."""
        if new := [code for code in self.running if code not in self.walked]:
            self.walked.update(dict.fromkeys(new, True))
            self.restart()

    def restart(self) -> NoReturn:
        self.is_spoiled = True
        raise to_unwind_with(Restart())

    def restart_if_early(self) -> None:
        if self.is_spoiled and self.passes <= _QUICK_RESTARTS:
            self.restart()
