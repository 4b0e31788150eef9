"""The notebooks run in a real kernel, and what their text claims holds of their outputs, old and new."""

import json
import re
from pathlib import Path

import pytest

from tests.display.test_inspector import Page

FOLDER = Path(__file__).parents[2] / "notebooks"
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.name)

# A phrase of the text, which output bears it out (the one before, or a later one), and how. `!` denies.
CLAIMS = {
    "tour": [
        ("for which inputs it holds", 1, ["q.shape[0]: 0 to 128", "branch line 8", "Dataflow"]),
        ("serves any input that passes", 1, ["(100, 1)"]),
        ("says why an input does not fit", 1, ["2 guards fail", "q.shape[0] = 200"]),
        ("side by side", 1, ["3 graphs", "q.shape[0]: 129 or more", "temperature: int"]),
        ("doubles the width", 1, ["float32 widens to float64 in divide", "→ float64[n, d]"]),
        ("gives formulas in the sizes", 1, ["4 d m n"]),
    ],
    "needless_guard": [
        ("Eight calls took three graphs", -1, ["3 graphs · 8 hits"]),
        (
            "what pinned the length, and how to free it",
            1,
            ["exactly 2 pinned", "units[age] =", "of the dict"],
        ),
        ("The pin is gone, but the `if`", -1, ["1 guard fails", "if len(signal) > window"]),
        ("One graph now serves every call", -1, ["1 graph · 8 hits"]),
        ("sees each guard", 1, ["!branch", "!loop count"]),
    ],
    "transformer_cost": [
        ("A name in a `Spec`", 1, ["Spec(('n', 'd'), 'float32')"]),
        ("the wrong way round", 1, ["needs f == d", "is given (n, f) and (d, f)", "called from"]),
        ("in total and by line", 1, ["peak bytes", "By line"]),
        ("only the length is left", 1, ["n**2", "!d", "!h", "!e", "!f"]),
    ],
    "slow_to_fast": [
        ("two lines stay in Python", -1, ["mass keeps changing", "log is a", "kernel", "!compiled loop"]),
        ("Each line says what to do", -1, ["a list that only grows", "Use it outside"]),
        ("one compiled loop, but it works on doubles", -1, ["compiled loop", "widens", "!keeps changing"]),
        ("takes the array's precision", 1, ["compiled loop", "!widens"]),
        ("recovers 0.2 and 0.5", 1, ["rate 0.200, growth 0.500"]),
    ],
}


def outputs_of(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", ())]


def text_of(cell):
    shown = ({"text/plain": output.get("text", ""), **output.get("data", {})} for output in cell["outputs"])
    return " ".join(
        Page("".join(data["text/html"])).text if "text/html" in data else "".join(data["text/plain"])
        for data in shown
    )


def check_claims(name, notebook):
    cells = notebook["cells"]
    for phrase, offset, evidence in CLAIMS[name]:
        (place,) = (n for n, cell in enumerate(cells) if phrase in " ".join("".join(cell["source"]).split()))
        text = text_of(cells[place + offset])
        wrong = [item for item in evidence if (item.removeprefix("!") in text) == item.startswith("!")]
        assert not wrong, f"{phrase!r} is not borne out by {text}"


def executed(notebook):
    nbclient, *_ = map(pytest.importorskip, ("nbclient", "ipykernel", "matplotlib", "pygraphviz"))
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": FOLDER}}).execute()
    # A view that raises does not fail its cell.
    assert [output for output in outputs_of(notebook) if output["output_type"] == "error"] == []
    return notebook


@each_notebook
def test_a_notebook_has_outputs_that_bear_it_out_and_name_no_folder(path):
    notebook = json.loads(path.read_text("utf-8"))
    assert all(cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code")
    shown = [
        o.get("text") or [o["data"].get(f"text/{k}") for k in ("plain", "html")] for o in outputs_of(notebook)
    ]
    assert re.findall(r"/(?:tmp|home|Users|root)/|site-packages", str(shown)) == []
    check_claims(path.stem, notebook)


@each_notebook
def test_a_notebook_runs(path):
    notebook = pytest.importorskip("nbformat").read(path, as_version=4)
    check_claims(path.stem, executed(notebook))


def test_the_closing_check_of_needless_guard_rejects_what_the_notebook_mended():
    cells = json.loads((FOLDER / "needless_guard.ipynb").read_text("utf-8"))["cells"]
    first, *_, last = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    without_branch = first.replace("len(signal) > window", "True")
    for source, reason in ((first, "branch"), (without_branch, "loop count, unrolled")):
        with pytest.raises(AssertionError, match=reason):
            exec(f"{source}\n{last}", {})


def test_lines_have_the_numbers_and_text_that_their_cells_show():
    nbformat = pytest.importorskip("nbformat")
    sources = [
        "\n\nimport numpy as np, symtrace as st\ndef first(x):\n    return x if len(x) > 5 else -x",
        "%%time\n\ndef second(x):\n    return first(x) if len(x) > 4 else -x",
        "\n%%time\ndef third(x, log):\n    x = second(x) if len(x) > 3 else -x\n    return x * 2 + 1",
        "graph = st.trace(third, np.ones(9), None)\ngraph",
        "print(graph.guards, st.jit(third).profile(np.ones(9), None))",
    ]
    notebook = executed(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))))
    view, printed = map(text_of, notebook["cells"][3:])
    assert re.findall(r"> (\d) +\((In\S+),", printed) == [
        ("3", "In[3]:4"),
        ("4", "In[2]:4"),
        ("5", "In[1]:5"),
    ]
    for line in ("4 x = second(x) if", "4 return first(x) if", "5 return x if"):
        assert line in view
    assert re.search(r"% +5 +return x \* 2 \+ 1 +kernel", printed)
