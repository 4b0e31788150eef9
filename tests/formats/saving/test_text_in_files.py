"""Whatever text a file holds stays text, and no file that it names is opened."""

import contextlib
import io
import json
import linecache
import tokenize
import warnings

import pytest

import symtrace as st
from tests.formats.damage import document_in, slots, with_text
from tests.formats.saved_programs import FOLDER, programs

ENDINGS = ["'\"){0.x}<script> injected #", "\ninjected\rinjected \\"]


def with_ending(data, word, ending):
    document = document_in(data)
    for holder, key in list(slots(document)):
        if holder[key] == word:
            holder[key] += ending
    return with_text(data, json.dumps(document))


def use(graph, name):
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda *given: print(warnings.formatwarning(*given[:4]))
        for args in programs()[name][1]:
            with contextlib.suppress(Exception):  # it may be another program now
                graph.compile("numpy")(*args)


@pytest.mark.parametrize("name", ["effects", "records", "state"])
def test_no_string_becomes_code(name, tmp_path):
    data, loaded = (FOLDER / f"{name}.symtrace").read_bytes(), 0
    words = {holder[key] for holder, key in slots(document_in(data)) if type(holder[key]) is str}
    for word, ending in ((word, ending) for word in sorted(words) for ending in ENDINGS):
        (tmp_path / "graph").write_bytes(with_ending(data, word, ending))
        try:
            graph = st.load(tmp_path / "graph")
        except st.FormatError:
            continue
        loaded += 1
        tokens = tokenize.generate_tokens(io.StringIO(graph.compile("numpy").source, newline=None).readline)
        assert "injected" not in [token.string for token in tokens], word
    assert loaded > 20


@pytest.mark.parametrize("name", ["effects", "regions", "data_sizes"])
def test_a_source_file_that_it_names_is_not_read(name, tmp_path):
    (other := tmp_path / "other.py").write_text("private = 1\n" * 500)
    document = document_in(data := (FOLDER / f"{name}.symtrace").read_bytes())
    for holder, key in list(slots(document)):
        if type(holder[key]) is str and holder[key].endswith(".py"):
            holder[key] = str(other)
    (tmp_path / "graph").write_bytes(with_text(data, json.dumps(document)))
    graph = st.load(tmp_path / "graph")
    use(graph, name)
    shown = [str(graph), repr(graph.guards), graph._repr_html_(), str(graph.cost())]
    assert "private" not in "".join(shown)
    assert str(other) not in linecache.cache
