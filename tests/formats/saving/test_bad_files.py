"""A file is untrusted, even with the right checksum."""

import json
import sys
import zipfile

import numpy as np
import pytest

import symtrace as st
from symtrace.formats.saving import limits
from tests.formats.damage import document_in, fuzz, with_text
from tests.formats.saved_programs import FOLDER, programs, v


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "graph").write_bytes(data)
        return st.load(tmp_path / "graph")

    return load


def fixture(name):
    return (FOLDER / f"{name}.symtrace").read_bytes()


def rewritten(name, old, new):
    text = json.dumps(document_in(fixture(name)))
    assert old in text
    return with_text(fixture(name), text.replace(old, new))


def test_a_cut_or_a_changed_byte_is_noticed_anywhere(load):
    data = fixture("custom")
    for place in range(1, len(data), 5):
        with pytest.raises(st.FormatError, match="cut off"):
            load(data[:place])
        with pytest.raises(st.FormatError, match=r"altered|version"):
            load(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda _: b"", "empty"),
        (lambda _: b"\x93NUMPY" * 50, "not a file that graph.save wrote"),
        (lambda data: data.replace(b"symtrace graph 1", b"symtrace graph 2"), "version 2.*Upgrade"),
        (lambda data: with_text(data, " " * 10**6, zipfile.ZIP_DEFLATED), "compressed"),
        (lambda data: with_text(data, "[" * 10**6), "levels of nesting"),
    ],
)
def test_the_cause_is_named(load, make, cause):
    with pytest.raises(st.FormatError, match=cause):
        load(make(fixture("shapes")))


def test_too_many_nodes_are_refused_before_any_is_read(load):
    document = document_in(fixture("shapes")) | {"nodes": [{}] * (limits.MAX_NODES + 1)}
    with pytest.raises(st.FormatError, match="nodes or more, and the limit is 250,000"):
        load(with_text(fixture("shapes"), json.dumps(document)))


@pytest.mark.parametrize(
    "op",
    [
        "load",
        "save",
        "ndarray.tofile",
        "apply_along_axis",
        "lib.stride_tricks.as_strided",
        "scipy.io.loadmat",
    ],
)
def test_ops_outside_the_list_are_refused(load, op):
    with pytest.raises(st.FormatError, match="does not allow"):
        load(rewritten("shapes", '"reshape"', json.dumps(op)))


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("shapes", '"attribute", "shape"', '"attribute", "ctypes"', "in a way that a file cannot hold"),
        ("state", '"attribute", "position"', '"attribute", "__class__"', "in a way that a file cannot hold"),
        ("effects", '"{}!"', '"{0.__class__}"', "text.str_format"),
        ("effects", '["name", "UserWarning"]', '["name", "numpy.memmap"]', "uses print in a way"),
        ("state", '"position": 0', '"position": ["name", "sys"]', "sys is out of place"),
        ("effects", '{"divide": "ignore"}', '{"divide": "call"}', "errstate"),
        ("shapes", '["dtype", "<f8"], 2]', '["dtype", "|i1"], 2]', "no guard gives q"),
        ("constants", '["<f4", [3, 4], "F"]', '["<f4", [3, 4000000000], "F"]', "its arrays would take"),
        ("constants", "[[3, 4], ", "[[3, 400], ", "not like its constant"),
        ("scalars", '["constant", 1000]', '["constant", ["int", "0x' + "f" * 20000 + '"]]', "bits"),
    ],
    ids=range(10),
)
def test_a_file_that_oversteps_is_refused(load, name, old, new, cause):
    with pytest.raises(st.FormatError, match=cause):
        load(rewritten(name, old, new))


def test_a_false_shape_never_reaches_a_kernel(load, tmp_path):
    st.trace(lambda x: (x + 1) * 2, v(3)).save(tmp_path / "true")
    document = document_in(data := (tmp_path / "true").read_bytes())
    for value in document["values"][1:]:
        value[0] = [10**6]
    with pytest.raises(st.GuardError, match=r"result = 'float64 of shape \(3,\)'"):
        load(with_text(data, json.dumps(document))).compile("native")(v(3))


def test_a_first_operand_by_keyword_is_still_known_to_be_viewed(load, tmp_path):
    def flip_and_write(x):
        flipped = np.flip(x, axis=0)
        before = flipped + 1
        x += 1
        return before * flipped

    st.trace(flip_and_write, v(3)).save(tmp_path / "true")
    document = document_in(data := (tmp_path / "true").read_bytes())
    flip = document["nodes"][0]
    flip["kwargs"]["m"] = flip["args"].pop()
    assert load(with_text(data, json.dumps(document))).compile("native")(v(3)).tolist() == (
        flip_and_write(v(3)).tolist()
    )


def test_overlap_is_allowed_for_when_its_guard_is_missing(load, tmp_path):
    def shift(a, b):
        a[:] = b + 1

    st.trace(shift, v(999), v(999)).save(tmp_path / "true")
    document = document_in(data := (tmp_path / "true").read_bytes())
    document["guards"] = [guard for guard in document["guards"] if guard[0] != "alias"]
    x = np.zeros(1000)
    load(with_text(data, json.dumps(document))).compile("native")(x[1:], x[:-1])
    assert x.max() == 1


def test_a_module_that_a_file_names_is_not_imported(load):
    graph = load(rewritten("records", "tests.formats.saved_programs", "colorsys.missing"))
    modules = set(sys.modules)
    assert graph.compile("numpy")(*programs()["records"][1][0])[0].high == 2
    assert "colorsys.missing" not in modules


def test_text_stays_text(load):
    graph = load(rewritten("shapes", "q.shape[0]", "q); raise SystemExit #\\n"))
    assert "raise SystemExit" not in graph.compile("native").source
    assert graph(v(6, 2), v(3, 2)).shape == (12,)


def test_damaged_files_are_refused_or_valid(tmp_path):
    tally = fuzz(tmp_path, seed=0, count=500, native_share=0.05)
    assert tally["refused"] > 250
    assert tally["replayed"] > 25


def test_loading_does_not_try_an_op_with_a_huge_count(load, tmp_path):
    st.trace(lambda x: np.histogram(x, 77)[0], v(3)).save(tmp_path / "true")
    text = json.dumps(document_in(data := (tmp_path / "true").read_bytes()))
    graph = load(with_text(data, text.replace(", 77]", ", 100000000000]")))
    assert graph.guards[-1].reason == "no output rule"


def test_loading_does_not_try_a_filter_with_a_huge_width(load, tmp_path):
    ndimage = pytest.importorskip("scipy.ndimage")
    st.trace(lambda x: ndimage.gaussian_filter(x, 77), v(3)).save(tmp_path / "true")
    text = json.dumps(document_in(data := (tmp_path / "true").read_bytes()))
    assert load(with_text(data, text.replace(", 77]", ", 4000000]"))).guards[-1].reason == "no output rule"
