"""How large a trace may be. docs/limits.md states these figures; `formats/saving/` has those of a file."""

import mmap
from typing import NoReturn

from symtrace.errors import LimitError
from symtrace.recorder import refuse

# What one pass over the function may spend. Each ends a runaway loop of its kind within seconds.
MAX_NODES = 250_000
MAX_STEPS = 5_000_000  # of Python: loads, stores, operators, calls and iterations
MAX_SCALAR_OPERATIONS = 300_000  # on symbolic numbers, apart from those of output rules
MAX_GUARDS = 30_000  # that branches and conversions ask for
MAX_INPUTS = 100_000  # values read from outside, and the sizes of the arrays among them
# Each node allows this many more, so that code of any style can reach MAX_NODES.
STEPS_PER_NODE, SCALAR_OPERATIONS_PER_NODE = 100, 4

MAX_NESTING = 100  # of containers; Python parses at most 200 nested brackets
MAX_PARTS = 1_000_000  # of one result or stored value
MAX_PATH = 500  # attributes and items that lead to a value
MAX_CALL_DEPTH = 1000
MAX_REGION_DEPTH = 50  # Python compiles at most 100 levels of indentation
MAX_LOOP_DEPTH = 15  # and at most 20 nested blocks
MAX_INTEGER_BITS = 1 << 20  # of a hint that a product, power, shift or factorial gives

# What `jit` spends on one trace, unless it may not fall back. Python runs what would take more.
BUDGET = {"nodes": 5000, "guards": 500, "scalar_operations": 5000, "steps": 100_000, "inputs": 10_000}
MAX_UNROLLED_ITERATIONS = 64  # of one loop whose iterations each add to the graph
MAX_LONG_ITERATIONS = 16  # the same if they are long, since one iteration then pays alone
LONG_ITERATION = 50  # nodes, on average

MAX_OPERATIONS_RUN = 100_000  # in the graph's loops, for a value that the trace needs

# Effort counts all the work of tracing in nodes. One call of a jitted function shares this much among its
# traces. After that, only a part that is reached again and again is traced, with the least allowance.
MAX_EFFORT, LEAST_ALLOWANCE, VISITS_TO_WAIT = 8000, 2500, 128
# Over all calls and closures. After that, a trace waits for the calls that would repay it.
MAX_EFFORT_OF_A_DEFINITION = 2 * MAX_EFFORT
# After so many passes, a trace learns of no more lists, and ends once the call has spent this much.
MANY_PASSES, MAX_EFFORT_OF_PASSES = 8, 4 * MAX_EFFORT
_LONGEST_WAIT = 1024


def exceeded(problem: str, remedy: str) -> NoReturn:
    refuse(problem, remedy, LimitError)


def require_memory(size: int, purpose: str) -> None:
    """For work that would crash, or fail obscurely, if the process could not map `size` more bytes."""
    try:
        mmap.mmap(-1, size).close()
    except OSError:
        raise MemoryError(f"there is too little memory to {purpose}: it takes {size >> 20} MB") from None


def longer_wait(waited: int, enough: float = _LONGEST_WAIT) -> int:
    """How many more calls Python runs before the next look at whether a graph is due."""
    return int(min(2 * waited + 1, _LONGEST_WAIT, enough))
