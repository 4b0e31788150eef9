"""Ops are called as if from the user's line, by code that has a line table of its own."""

import numpy as np

import symtrace as st
from symtrace.backends.python.source_map import at_its_line


def test_the_line_table_ends_where_the_code_does():
    """Under a profiler or a tracer, Python 3.11 writes past its buffer for a longer one."""
    (node,) = st.trace(np.log, np.ones(2))._program.nodes
    code = at_its_line(node).__code__
    assert max(end for _, end, _ in code.co_lines()) == len(code.co_code)
