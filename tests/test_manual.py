"""The README and every page under docs/: their code runs as shown, and what they point to exists."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symtrace as st
from tests import manual

ROOT = Path(__file__).parent.parent
README, REFERENCE = ROOT / "README.md", ROOT / "docs" / "reference.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text("utf-8")


def prose_of(page):
    return manual.FENCED.sub("", text_of(page))


def links_in(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    targets = re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose)
    return [target for target in targets if "://" not in target]


def anchors_in(page):
    """As GitHub derives them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def with_its_marks(page):
    marks = [pytest.mark.gpu, pytest.mark.real_gpu] if "cupy" in manual.modules_imported_by(page) else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [with_its_marks(page) for page in PAGES if manual.blocks_in(page)])
def test_a_pages_code_runs_and_prints_what_is_shown(page):
    modules = manual.modules_imported_by(page)
    for module in sorted(modules & {"torch", "jax", "dask", "dask.array", "distributed", "onnxruntime"}):
        pytest.importorskip(module)
    if any(module.startswith("symtrace.") for module in modules):  # it may change the package's tables
        subprocess.run([sys.executable, "-P", manual.__file__, page], check=True)
    else:
        assert manual.run(page)


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(1)\n```\n\n```text\n2\n```\n",
        "```pycon\n>>> 1\n2\n```\n",
        "```py\nassert 1 == 2\n```\n",
    ],
)
def test_a_page_that_is_wrong_fails(text, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        manual.run(page)


@each_page
def test_links_and_anchors_resolve(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors_in(target))

    assert [link for link in links_in(page) if not resolves(link)] == []


@each_page
def test_the_files_that_a_page_names_exist(page):
    folders = [ROOT, *(path.parent for path in Path(st.__file__).parent.rglob("__init__.py"))]
    named = re.findall(r"`(?:symtrace/)?((?:[\w.]+/)+(?:\w+\.py)?)`", prose_of(page))
    to_be_written = {"backends/find_nan/__init__.py"}
    missing = {name for name in named if not any((folder / name).exists() for folder in folders)}
    assert missing - to_be_written == set()


def test_the_architecture_names_every_layer():
    layers = {path.stem for path in Path(st.__file__).parent.glob("[!_]*") if path.suffix in ("", ".py")}
    assert layers - set(re.findall(r"`(\w+)/?`", prose_of(ROOT / "docs" / "architecture.md"))) == set()


def test_the_readme_lists_every_page_example_and_notebook():
    files = {*PAGES[1:], *ROOT.glob("examples/*.py"), *ROOT.glob("notebooks/*.ipynb")}
    assert files - {ROOT / link for link in links_in(README)} == set()


MEANS = r"## {}\s[\s\S]*?\| geometric mean"
OVER_NUMPY, OVER_PEERS = r"[ |]+\*\*([\d.]+)x", r".*\*\*([\d.]+)x\*\* \| +\|"


@pytest.mark.parametrize(
    ("headline", "measured"),
    [
        (r"NPBench, unchanged \| ([\d.]+)x", MEANS.format("NPBench") + OVER_NUMPY),
        (r"small products \| ([\d.]+)x", MEANS.format("Everyday programs") + OVER_NUMPY),
        (r"small products \| \S+ \| ([\d.]+)x", MEANS.format("Everyday programs") + OVER_PEERS),
        (r"best case \| ([\d.]+)x", MEANS.format("Steady state") + OVER_NUMPY),
        (r"best case \| \S+ \| ([\d.]+)x", MEANS.format("Steady state") + OVER_PEERS),
        (r"([\d.]+)x Numba's time", r"symtrace takes ([\d.]+)x Numba's time"),
        (r"a gradient costs ([\d.]+)x", r"(?s)## Gradients.*?mean \| \| \*\*([\d.]+)x"),
        (r"([\d.]+)x as fast as JAX's", r"(?s)## Gradients.*?mean \| \| \S+ \| \*\*([\d.]+)x"),
        (r"in a process takes ([\d.]+) s", r"\| symtrace \S+ \| \d+ \| ([\d.]+) s"),
        (r"first\scall takes ([\d.]+) ms", r"\| symtrace \S+ \| \d+ \| \S+ s \| ([\d.]+) ms"),
    ],
)
def test_a_headline_figure_is_the_measured_one_rounded(headline, measured):
    (claimed,) = re.findall(headline, text_of(README))
    (figure,) = re.findall(measured, text_of(ROOT / "docs" / "performance.md"))
    assert float(claimed) == round(float(figure), len(claimed.partition(".")[2]))


def words_in_the_references_code():
    return set(re.findall(r"[\w.]+", " ".join(re.findall(r"`([^`]+)`", prose_of(REFERENCE)))))


def test_the_reference_has_every_public_name():
    words = words_in_the_references_code()
    assert {f"st.{name}" for name in st.__all__} - words == set()
    assert {name for name in st.ops.__all__ if not {name, name.removesuffix("_")} & words} == set()


# Members that other layers of the package use, and that are no part of the interface.
INTERNAL = {
    "culprit",
    "spellings",
    "inlined",
    "condition",
    "line",
    "describe_values",
    "of",
    "scalar",
    "boxed",
    "env",
    "pin",
    "python_type",
}


def test_the_reference_has_every_public_member():
    fast = st.jit(lambda x: x + 1)
    fast(np.ones(2))
    (graph,) = fast.graphs
    (failure,) = graph.failures(np.ones((2, 2)))
    scalars = [st.SymInt(1), st.SymFloat(1.0), st.SymBool(True), st.SymComplex(1j)]
    things = [
        fast,
        graph,
        graph.compile("numpy"),
        graph.cost(),
        graph.outputs,
        failure,
        failure.guard,
        *scalars,
    ]
    members = {name for thing in [*things, st.GuardError("")] for name in dir(thing) if name[0] != "_"}
    members |= {name for name in dir(st.ShapeEnv) if name.startswith("sym")} | {"guards", "proves"}
    pythons_own = {name for kind in (int, float, Exception) for name in dir(kind)}
    words = words_in_the_references_code()
    assert {name for name in members - INTERNAL - pythons_own if f".{name}" not in words} == set()


@pytest.mark.parametrize("name", [n for n in st.__all__ if inspect.isfunction(getattr(st, n))] + ["Spec"])
def test_the_reference_gives_a_functions_parameters(name):
    shown = re.search(rf"\bst\.{name}\((.*?)\)`", prose_of(REFERENCE))[1]
    parameters = [re.sub(r"=.*|[*/]", "", part) for part in shown.split(", ")]
    assert [part for part in parameters if part] == list(inspect.signature(getattr(st, name)).parameters)
