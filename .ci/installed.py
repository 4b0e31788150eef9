"""Checks an installed symtrace against the folder that it was built from: installed.py FOLDER."""

import importlib.metadata
import shutil
import sys
from pathlib import Path

import numpy as np

import symtrace as st


def files_in(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in found if "__pycache__" not in path.parts}


def advice_from(action):
    try:
        return str(action())
    except st.SymtraceError as error:
        return str(error)


installed, source = Path(st.__file__).parent, Path(sys.argv[1])
assert installed.is_relative_to(sys.prefix), f"{installed} is not the installed package"
assert not any(map(shutil.which, ("cc", "c++", "gcc", "clang", "ld"))), "a compiler is on PATH"
assert not (differing := files_in(installed) ^ files_in(source)), f"not in both: {differing}"
assert importlib.metadata.version("symtrace") == st.__version__

# These use the required dependencies that the README's example does not.
graph = st.trace(lambda x: st.ops.erf(x) + 1, x := np.linspace(0, 1, 50))
np.testing.assert_allclose(graph(x), st.ops.erf(x) + 1)
assert "kernel_0" in graph.compile("native").source and graph.dataflow.number_of_nodes()

for extra, action in {
    "array-api": lambda: graph.compile("array_api"),
    "cuda": lambda: graph.compile("cuda")(x),
    "notebook": graph._repr_html_,
    "onnx": lambda: graph.to_onnx("model.onnx"),
}.items():
    assert f".[{extra}]" in (advice := advice_from(action)), f"the {extra} extra is not named in: {advice}"

print(f"symtrace {st.__version__} is whole, and runs on NumPy {np.__version__} with no compiler")
