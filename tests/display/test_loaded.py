"""A loaded graph shows the source that it was saved with, and reads no file here."""

import linecache
import runpy

import numpy as np

import symtrace as st


def test_a_loaded_graph_shows_its_own_lines_and_not_the_local_files(tmp_path):
    script = tmp_path / "model.py"
    script.write_text("def f(original):\n    return original[1:] if len(original) > 2 else -original\n")
    st.trace(runpy.run_path(str(script))["f"], np.ones(2)).save(tmp_path / "f.graph")
    script.write_text("def f(private):\n    return private\n")
    linecache.clearcache()
    graph = st.load(tmp_path / "f.graph")
    for shown in graph._repr_html_(), str(graph.cost()), graph.cost()._repr_html_():
        assert "private" not in shown and "original" in shown
    assert "private" not in str(graph) + graph.failures(np.ones(5))._repr_html_()
