"""Runs a function that no one graph can hold: as Python, with graphs for the parts that pay.

CPython runs a *host*: a copy of the function's bytecode with a *gate* ahead of each statement, large
expression and call (`gates.py`). An open gate runs a *part* from there (`part.py`) and jumps over its code.
What a part's trace refuses is marked as Python, and the gates around it open instead (`hosts.py`). Nothing is
ever undone, since a part either runs to its end or has not begun.
"""
