"""The package's public face. `.ci/package` checks it as installed."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import symtrace as st

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = [re.match(r"\w+", requirement)[0] for requirement in PROJECT["dependencies"]]


def texts(*patterns):
    return {path: path.read_text("utf-8") for pattern in patterns for path in ROOT.glob(pattern)}


def modules_loaded_by(code):
    program = f"import sys, numpy; before = set(sys.modules); {code}; print(*set(sys.modules) - before)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_every_public_name_exists_and_is_documented():
    assert [name for name in st.__all__ if not getattr(st, name).__doc__] == []
    assert [name for name in st.ops.__all__ if not getattr(st.ops, name).__doc__] == []


def test_importing_it_loads_nothing_heavy():
    loaded = [name.split(".") for name in modules_loaded_by("import symtrace")]
    assert {parts[0] for parts in loaded} - sys.stdlib_module_names == {"symtrace"}
    assert {parts[1] for parts in loaded if parts[0] == "symtrace" and parts[1:]} <= {"errors", "threads"}


def test_a_first_call_loads_no_library_that_it_does_not_use():
    loaded = modules_loaded_by("import symtrace; symtrace.jit(lambda x: numpy.exp(x) + 1)(numpy.ones(9))")
    assert "llvmlite" in loaded
    assert not loaded & {"scipy", "networkx", "torch", "jax", "dask", "cupy", "onnx", "pygraphviz"}


@pytest.mark.parametrize("name", REQUIRED)
def test_each_required_dependency_is_used(name):
    sources = texts("symtrace/**/*.py").values()
    assert any(re.search(rf"^\s*(import|from) {name}\b", text, re.MULTILINE) for text in sources)


def test_advice_on_installing_names_the_clone_and_extras_that_exist():
    """On PyPI, the name `symtrace` is not this project's."""
    found = texts("symtrace/**/*.py", "README.md", "docs/*.md", "examples/*.py", "notebooks/*.ipynb")
    assert [path for path, text in found.items() if re.search(r"pip install \W*symtrace", text)] == []
    named = {extra for text in found.values() for extra in re.findall(r'"\.\[([\w-]+)\]', text)}
    assert named == set(PROJECT["optional-dependencies"])
