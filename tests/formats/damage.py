"""Damages saved files. `python -m tests.formats.damage SEED COUNT` runs the fuzzer for longer."""

import collections
import contextlib
import copy
import faulthandler
import io
import json
import logging
import pathlib
import random
import sys
import tempfile
import warnings
import zipfile

import symtrace as st
from symtrace.formats.saving import archive, op_names
from tests.formats.saved_programs import programs

ODD = [None, True, 0, 1, -1, 2, 7, 2**31, 2**62, 10**30, "", "__class__", "x\n)", "O", [], {}, ["tuple"]]
ODD += [["name", name] for name in ("sys", "type", "numpy.memmap", "object", "numpy.array")]
ODD += [["dtype", name] for name in ("<f4", "|b1", ">f8", "<c16", "O")] + [["range", 0, 10**12, 1]]
OPS = sorted(op_names.OP_NAMES)


def sealed(data):
    file = io.BytesIO(data)
    return data[:-64] + archive._digest(file, len(data) - 64)


def document_in(data):
    with zipfile.ZipFile(io.BytesIO(data)) as members:
        return json.loads(members.read("graph.json"))


def with_text(data, text, compression=zipfile.ZIP_STORED):
    """The file with another graph.json, and with every checksum right."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        new.comment = old.comment
        new.writestr("format", old.read("format"))
        new.writestr("graph.json", text, compression)
        new.writestr("arrays.bin", old.read("arrays.bin"))
    return sealed(file.getvalue())


def slots(tree):
    for key in list(tree) if type(tree) is dict else range(len(tree)):
        yield tree, key
        if type(tree[key]) in (list, dict):
            yield from slots(tree[key])


def with_damaged_structure(data, rng):
    document = document_in(data)
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        found = list(slots(document))
        (holder, key), (other, place) = rng.choice(found), rng.choice(found)
        old, way = holder[key], rng.random()
        if way < 0.6 and type(old) in (int, bool):
            holder[key] = not old if type(old) is bool else old + rng.choice((-2, -1, 1, 2))
        elif way < 0.6 and type(old) is str and type(holder) is list and holder[0] == "op":
            holder[key] = rng.choice(OPS)
        elif way < 0.6 and type(old) is list and old:
            alike = [h[k] for h, k in found if type(h[k]) is list and h[k][:1] == old[:1]]
            holder[key] = copy.deepcopy(rng.choice(alike))
        elif way < 0.7:
            holder[key] = copy.deepcopy(other[place])
        elif way < 0.85:
            holder[key] = copy.deepcopy(rng.choice(ODD))
        else:
            del holder[key]
    return with_text(data, json.dumps(document))


def with_damaged_bytes(data, rng):
    at, noise = rng.randrange(len(data)), rng.randbytes(rng.choice((1, 1, 4)))
    changed = rng.choice(
        [data[:at] + noise + data[at + skip :] for skip in (0, len(noise), 50)] + [data[:at]]
    )
    return sealed(changed) if len(changed) > 64 and rng.random() < 0.7 else changed


def fuzz(folder, seed, count, native_share=0.1):
    """Counts how each file fared. Any error but FormatError in loading, or any in compiling, is raised."""
    rng, path, files, tally = random.Random(seed), folder / "damaged", {}, collections.Counter()
    for name, (function, calls) in programs().items():
        st.trace(function, *calls[0]).save(path)
        files[name] = path.read_bytes()
    for _ in range(count):
        name = rng.choice(list(files))
        damage = with_damaged_structure if rng.random() < 0.85 else with_damaged_bytes
        path.write_bytes(damage(files[name], rng))
        try:
            graph = st.load(path)
        except st.FormatError:
            tally["refused"] += 1
            continue
        listing, replay = str(graph), graph.compile("native" if rng.random() < native_share else "numpy")
        if "while_loop" in listing and _loops(path.read_bytes()) != _loops(files[name]):
            tally["compiled"] += 1  # a valid graph may loop for ever, as a Python function may
            continue
        tally["replayed"] += 1
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            for args in programs()[name][1]:
                with contextlib.suppress(Exception):  # it is another program now, with its own errors
                    replay(*args)
    return tally


def _loops(data):
    document, _ = json.JSONDecoder().raw_decode(data[data.index(b"graph.json") + 10 :].decode("latin-1"))
    return [document[table] for table in ("nodes", "expressions", "ops", "symbols")]


if __name__ == "__main__":
    faulthandler.enable()
    logging.disable()
    print("the file at fault, if any, stays in", scratch := tempfile.mkdtemp(), flush=True)
    print(fuzz(pathlib.Path(scratch), int(sys.argv[1]), int(sys.argv[2]), native_share=0.3))
