"""The notebooks run in a real kernel, and are committed with their outputs."""

import json
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"
pytestmark = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.name)


def outputs_of(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", ())]


def views_in(notebook):
    return sum("text/html" in output.get("data", ()) for output in outputs_of(notebook))


def test_a_notebook_has_outputs_that_name_no_folder(path):
    notebook = json.loads(path.read_text("utf-8"))
    assert views_in(notebook)
    assert all(cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code")
    shown = [
        o.get("text") or [o["data"].get(f"text/{k}") for k in ("plain", "html")] for o in outputs_of(notebook)
    ]
    assert re.findall(r"/(?:tmp|home|Users|root)/|site-packages", str(shown)) == []


def test_a_notebook_runs(path):
    nbclient, nbformat, *_ = map(pytest.importorskip, ("nbclient", "nbformat", "ipykernel", "matplotlib"))
    notebook = nbformat.read(path, as_version=4)
    committed = views_in(notebook)
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": FOLDER}}).execute()
    # A view that raises does not fail its cell.
    assert [output for output in outputs_of(notebook) if output["output_type"] == "error"] == []
    assert views_in(notebook) == committed
