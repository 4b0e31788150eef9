"""Turns loops and branches into regions: those of unchanged Python, and `st.cond` and its relatives.

Instrumented code offers each loop to the trace. The trace may then run the loop itself, statement by
statement (`walker.py`), which lets it trace an iteration or both sides of a branch into a region. What
cannot be a region is noted in the plan, and the function is traced again with that loop unrolled.
"""
