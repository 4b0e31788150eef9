"""Graphs in files: what they keep, what is refused, and that a save is all or nothing."""

import json
import logging
import os
import pathlib
import pickle
import stat
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

import symtrace as st
from symtrace.core import custom
from symtrace.formats.saving import limits, vocabulary
from symtrace.transforms.freezing.rewriting import Rewriter
from tests.formats import test_scenarios
from tests.formats.layers import layers, w
from tests.formats.pickled_programs import with_code
from tests.formats.saved_programs import FOLDER, Pair, Summary, outcome, programs, shapes, v
from tests.scenarios import assert_same

ROOT = pathlib.Path(__file__).parents[3]
FORMS = {
    "numpy": lambda graph, _: graph.compile("numpy"),
    "native": lambda graph, _: graph.compile("native"),
    "pickled": lambda graph, _: pickle.loads(pickle.dumps(graph)),
    "saved again": lambda graph, path: reloaded(graph, path),
    "inlined": lambda graph, _: st.jit(graph, backend="numpy", fallback=False),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.symtrace"


def reloaded(graph, path):
    graph.save(path)
    return st.load(path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", programs())
def test_a_version_1_file_gives_what_it_gave(name, form, path):
    graph = st.load(FOLDER / f"{name}.symtrace")
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    assert outcome(FORMS[form](graph, path), programs()[name][1]) == expected


@pytest.mark.parametrize("name", programs())
def test_a_version_1_pickle_gives_what_it_gave(name):
    graph = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    assert outcome(graph, programs()[name][1]) == json.loads((FOLDER / f"{name}.json").read_text())


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="these pickles hold Python 3.11's bytecode")
@pytest.mark.parametrize("form", ["plain", "compiled", "jitted"])
@pytest.mark.parametrize("name", with_code())
def test_a_version_1_pickle_with_code_runs_and_is_inlined(name, form):
    loaded, function = pickle.loads((FOLDER / f"{name}.{form}.pickle").read_bytes()), with_code()[name][0]
    for graph in loaded, st.jit(loaded, fallback=False):
        assert outcome(graph, with_code()[name][1]) == outcome(function, with_code()[name][1])


@pytest.mark.parametrize("name", programs())
def test_a_loaded_graph_has_the_guards_and_results_of_the_frozen_one(name, path):
    function, calls = programs()[name]
    frozen = st.trace(function, *calls[0]).freeze()
    loaded = reloaded(frozen, path)
    assert list(map(repr, loaded.guards)) == list(map(repr, frozen.guards))
    assert loaded.__name__ in loaded._repr_html_()
    assert outcome(loaded, programs()[name][1]) == outcome(function, calls)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", layers())
def test_a_layer_is_saved_with_its_weights(name, form, path):
    loaded, function = reloaded(st.trace(layers()[name], w(2, 3, 4)), path), layers()[name]
    assert not [guard for guard in loaded.guards if guard.reason == "no output rule"]
    graph = FORMS[form](loaded, path)
    for rows in 2, 5:
        assert_same(graph(w(rows, 3, 4)), function(w(rows, 3, 4)))


def test_a_flatten_keeps_every_shape_that_fits_the_weight(path):
    graph = st.trace(lambda x, weight: x.reshape(len(x), -1) @ weight, w(2, 3, 4), w(12, 3))
    loaded = reloaded(graph.freeze(weight=w(12, 3)), path)
    assert_same(loaded(w(5, 2, 6)), w(5, 2, 6).reshape(5, 12) @ w(12, 3))
    with pytest.raises(st.GuardError):
        loaded(w(5, 3, 5))


def test_a_constants_size_may_be_a_formula_that_the_guards_prove(path, monkeypatch):
    """As it is in the pickles of the first release."""
    monkeypatch.setattr(Rewriter, "constant", lambda self, value, _: self.value(value))
    dense = layers()["dense"]
    assert_same(reloaded(st.trace(dense, w(2, 3, 4)), path)(w(5, 2, 6)), dense(w(5, 2, 6)))


def test_each_scenario_survives_a_file_or_is_refused_by_name(path, monkeypatch):
    monkeypatch.setitem(test_scenarios.FORMS, "saved", lambda graph: reloaded(graph, path).compile("numpy"))
    compared, refusals = [], []
    for _, build in test_scenarios.builds():
        first = next(n for n, step in enumerate(build()[1]) if not callable(step))
        try:
            compared.append(test_scenarios.compare(build, "saved", first))
        except st.FormatError as error:
            refusals.append(str(error))
    assert all("random generator" in text or "Python callable" in text for text in refusals), refusals
    assert sum(map(bool, compared)) > 0.9 * (len(compared) + len(refusals))


def test_real_programs_run_in_a_process_that_lacks_their_source(tmp_path, monkeypatch):
    for folder in ("benchmarks", "examples"):
        monkeypatch.syspath_prepend(ROOT / folder)
    import cavity_flow
    import gpt2
    import loop_programs
    import workloads

    rng, cases = np.random.default_rng(0), {}

    def add(name, graph, function, *calls):
        graph.save(tmp_path / name)
        cases[name] = pickle.dumps(calls), [(function(*args), args) for args in calls]

    for name, (function, make) in workloads.WORKLOADS.items():
        add(name, st.trace(function, *make(rng, 0.004)), function, make(rng, 0.007))
    for name, (make, _, sizes) in loop_programs.PROGRAMS.items():
        function = (vars(loop_programs) | vars(cavity_flow))[name]
        add(name, st.trace(function, *make(rng, *sizes)), function, make(rng, *(n + 2 for n in sizes)))
    weights = gpt2.make_weights(lambda shape: rng.standard_normal(shape) / 4, 2, 8, 20, 16)
    model = st.trace(gpt2.next_token_logits, [1, 2, 3], weights, 2).freeze(weights=weights, heads=2)
    add("gpt2", model, lambda tokens: gpt2.next_token_logits(tokens, weights, 2), ([4],), ([5] * 9,))
    decoder = gpt2.Decoder(weights, 2, [1, 2, 3])

    def step():
        decoder.step()
        return decoder.tokens[-1]

    add("gpt2 with a cache", st.trace(step), step, *[()] * 6)
    (tmp_path / "calls").write_bytes(pickle.dumps({name: calls for name, (calls, _) in cases.items()}))
    script = (
        "import pickle, symtrace as st\n"
        "def run(graph, calls): return [(graph(*args), args) for args in pickle.loads(calls)]\n"
        "cases = pickle.load(open('calls', 'rb')).items()\n"
        "got = {name: run(st.load(name).compile('numpy'), calls) for name, calls in cases}\n"
        "with open('results', 'wb') as file: pickle.dump(got, file)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    got = pickle.loads((tmp_path / "results").read_bytes())
    for name, (_, expected) in cases.items():
        assert_same(got[name], expected, where=name)


def test_a_guard_quotes_its_line_from_the_file():
    with pytest.raises(st.GuardError, match=r"saved_programs.py:\d+ +return s\[-4:\]"):
        st.load(FOLDER / "shapes.symtrace")(v(2, 2), v(2, 2))


def test_log_records_go_to_the_logger_of_that_name(caplog):
    with caplog.at_level(logging.WARNING):
        outcome(st.load(FOLDER / "effects.symtrace"), programs()["effects"][1])
    assert [(r.name, r.getMessage()) for r in caplog.records] == [("fixture", f"{n} items") for n in (2, 3)]


def test_a_result_has_its_own_class_only_if_that_is_imported(monkeypatch):
    args = programs()["records"][1][0]
    assert list(map(type, st.load(FOLDER / "records.symtrace")(*args))) == [Pair, Summary]
    monkeypatch.delitem(sys.modules, Pair.__module__)
    pair, summary = pickle.loads(pickle.dumps(st.load(FOLDER / "records.symtrace")))(*args)
    assert (type(pair) is Pair, pair.low, pair[1], summary.total, summary.count) == (False, 2, 2, 4, 2)
    assert Pair.__module__ not in sys.modules


def test_a_missing_custom_op_is_named(monkeypatch):
    monkeypatch.delitem(custom._by_name, "fixture.doubled")
    with pytest.raises(st.FormatError, match=r"custom_op\('fixture.doubled'\)"):
        st.load(FOLDER / "custom.symtrace")


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "args", "named"),
    [
        (lambda x: x + GENERATOR.random(), (), "GENERATOR is a random generator"),
        (lambda x, act: act(x), (lambda x: x,), "act is a Python callable"),
        (lambda x: (x, shapes), (), "callable shapes"),
        (lambda x: np.lib.stride_tricks.as_strided(x, (2,), (8,)), (), r"as_strided.*\n  at test_saving.py"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_before_anything_is_written(function, args, named, path):
    with pytest.raises(st.FormatError, match=named):
        st.trace(function, v(3), *args).save(path)
    assert not list(path.parent.iterdir())


def test_save_refuses_what_load_would(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100)
    with pytest.raises(st.FormatError, match=r"cannot be saved.*the limit is 100"):
        st.trace(np.sin, v(2)).save(path)


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def fail(_):
        raise OSError("the disk is full")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        st.load(FOLDER / "shapes.symtrace").save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


@pytest.mark.skipif(os.name != "posix", reason="modes and links")
def test_saving_keeps_the_mode_and_writes_through_a_link(path):
    path.touch()
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    st.load(FOLDER / "shapes.symtrace").save(link)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o640)
    assert st.load(path).__name__ == "shapes"


def test_weights_are_raw_aligned_and_held_once(path):
    weights = np.random.default_rng(0).random(4 << 20)
    reloaded(st.trace(lambda x: x @ weights, weights), path)
    assert path.read_bytes().index(weights[:8].tobytes()) % 64 == 0
    with zipfile.ZipFile(path) as members:
        assert members.testzip() is None
    tracemalloc.start()
    graph = st.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * weights.nbytes
    assert graph.compile("numpy")(weights) == weights @ weights


def test_each_op_of_the_table_is_allowed_or_left_out_on_purpose():
    script = "import symtrace.graph, symtrace.core.table as t; print(*t.OPS, sep=',')"
    listed = subprocess.check_output([sys.executable, "-c", script], text=True).strip().split(",")
    others = {name for name in listed if not vocabulary.is_allowed(name)}
    assert others == {
        *("lib.stride_tricks.as_strided", "stays_inside", "set_shape", "set_writeable"),
        *(f"scipy.stats.multivariate_normal_frozen.{name}" for name in ("pdf", "logpdf")),
    }


@pytest.mark.parametrize("ending", ["", "/missing/"])
def test_a_folder_is_no_place_for_a_file(tmp_path, ending):
    with pytest.raises(IsADirectoryError):
        st.load(FOLDER / "shapes.symtrace").save(f"{tmp_path}{ending}")
    assert not list(tmp_path.iterdir())
