"""The package's public face. `.ci/package` checks it as installed."""

import ast
import collections
import graphlib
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


def sources():
    for path in (ROOT / "symtrace").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        yield name, ast.parse(path.read_text("utf-8"))


def run_time_imports(node):
    if isinstance(node, ast.ImportFrom):
        yield from ((node.module, alias.name) for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from run_time_imports(child)


def test_no_files_import_each_other():
    trees = dict(sources())
    imports = {
        name: {
            f"{module}.{item}" if f"{module}.{item}" in trees else module
            for module, item in run_time_imports(tree)
        }
        for name, tree in trees.items()
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) >= len(trees)


def test_no_layer_reaches_into_the_private_members_of_another():
    """An array's proxy has underscores on its fields only so that they cannot clash with an ndarray's."""
    owners, used = collections.defaultdict(set), set()
    for name, tree in sources():
        layer = [*name.split("."), ""][1]
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                owners[node.name].add(layer)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                owners[node.id].add(layer)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                owners[node.attr].add(layer)
            elif isinstance(node, ast.Attribute):
                used.add((layer, node.attr))
            elif isinstance(node, ast.ImportFrom):
                used.update((layer, alias.name) for alias in node.names)
    private = [(layer, name) for layer, name in used if re.match("_[a-zA-Z]", name) and name in owners]
    reaching = {(layer, name) for layer, name in private if layer not in owners[name]}
    of_proxies, of_named_tuples = ("_value", "_shape", "_recorder"), ("_replace", "_asdict", "_fields")
    assert {pair for pair in reaching if pair[1] not in of_proxies + of_named_tuples} == set()


def test_one_file_knows_the_version_of_python():
    compared = [
        name
        for name, tree in sources()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare | ast.Subscript) and "sys.version_info" in ast.unparse(node)
        if not isinstance(getattr(node, "ops", [None])[0], ast.Is)
    ]
    assert compared == ["symtrace.cpython"]
