"""Notebook cells, as their users see them. IPython drops a cell's first blank lines, and its `%%time`."""

import ast
import linecache
import sys
from types import CodeType
from typing import Any, NamedTuple

_TIMED = "<timed exec>"  # the one file name that all timed cells have, with no source


class Cell(NamedTuple):
    name: str  # as its prompt shows it
    dropped: int  # lines, ahead of the one that Python counts as the first


_timed: dict[str, Cell] = {}


def _shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def _inputs() -> list[str]:
    return getattr(getattr(_shell(), "history_manager", None), "input_hist_raw", [])


def _blank_lines(text: str) -> int:
    return text[: len(text) - len(text.lstrip())].count("\n")


def cell_of(filename: str) -> Cell | None:
    named = getattr(getattr(_shell(), "compile", None), "format_code_name", lambda _: None)(filename)
    if not named:
        return _timed.get(filename)
    number, inputs = named[1].strip("In[]"), _inputs()
    is_kept = number.isdigit() and int(number) < len(inputs)
    return Cell(named[1], _blank_lines(inputs[int(number)]) if is_kept else 0)


def filename_of(code: CodeType) -> str:
    """A function from a timed cell gets a name for that cell, under which its source can be read."""
    if code.co_filename != _TIMED:
        return code.co_filename
    for number, text in reversed(list(enumerate(_inputs()))):
        magic, _, body = text.lstrip().partition("\n")
        source = _shell().transform_cell(body) if magic.split()[:1] == ["%%time"] else ""
        if _defines(source, code):
            filename = f"<timed cell {number}>"
            linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
            _timed[filename] = Cell(f"In[{number}]", _blank_lines(text) + 1 + _blank_lines(body))
            return filename
    return _TIMED


def _defines(source: str, code: CodeType) -> bool:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return False
    return any(
        getattr(node, "name", code.co_name) == code.co_name
        and min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        for node in nodes
        if isinstance(node, ast.expr if code.co_name.startswith("<") else ast.FunctionDef)
    )
