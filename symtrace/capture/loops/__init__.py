"""Turns the loops of unchanged Python into regions.

Instrumented code offers each loop to the trace (`handover.py`). The trace may then run the loop itself,
statement by statement (`walker.py`), which lets it trace a turn or both sides of a branch into a region.
What cannot be a region is noted (`plan.py`), and the function is traced again with that loop unrolled.
"""
