"""Runs the code on a page of the manual: `python tests/manual.py PAGE`. Needs only the standard library.

A page's `python` blocks run in order and share their names. Each is saved as `example.py`, so that guards
can quote it. A `text` block directly after one is what it prints, with `...` for anything. A `pycon` block
is a doctest.
"""

import ast
import contextlib
import doctest
import io
import re
import sys
import tempfile
from pathlib import Path

FENCED = re.compile(
    r"^```(?P<language>\w*)\n(?P<code>.*?)^```$(?:\n\n```text\n(?P<output>.*?)^```$)?", re.M | re.S
)


def blocks_in(page):
    return [block for block in FENCED.finditer(page.read_text("utf-8")) if block["language"].startswith("py")]


def modules_imported_by(page):
    scripts = (block["code"] for block in blocks_in(page) if block["language"] != "pycon")
    nodes = [node for script in scripts for node in ast.walk(ast.parse(script))]
    whole = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return whole | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def run(page):
    """Raises if a block does, or if it prints something other than what the page shows."""
    blocks, names = blocks_in(page), {"__name__": "example"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block in blocks:
            line = block.string.count("\n", 0, block.start()) + 1
            if block["language"] == "pycon":
                session = doctest.DocTestParser().get_doctest(
                    block["code"], names, page.name, str(page), line
                )
                failed, tried = doctest.DocTestRunner(verbose=False).run(session, clear_globs=False)
                assert tried and not failed, f"the session at {page.name}:{line} goes differently"
                names = session.globs
                continue
            printed = _run_script(block["code"], Path(folder, f"{page.name}-{line}", "example.py"), names)
            if block["output"] is not None:
                agrees = doctest.OutputChecker().check_output(block["output"], printed, doctest.ELLIPSIS)
                assert agrees, f"the block at {page.name}:{line} prints this instead:\n{printed}"
    return len(blocks)


def _run_script(code, path, names):
    path.parent.mkdir()
    path.write_text(code, "utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, path, "exec"), names)
    return printed.getvalue()


if __name__ == "__main__":
    page = Path(sys.argv[1])
    count = run(page)
    print(f"{page.name}: {count} of {count} blocks ran as shown")
    sys.exit(count == 0)
