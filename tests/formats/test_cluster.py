"""Graphs and jitted functions on two worker processes of this machine."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import symtrace as st

distributed = pytest.importorskip("distributed")


def test_each_worker_compiles_once(monkeypatch):
    def count_compilations():
        import symtrace
        from symtrace.backends import executable

        compile_program, symtrace.compiled = executable.compile_program, []

        def counting(program, *options):
            symtrace.compiled.append(program.name)
            return compile_program(program, *options)

        executable.compile_program = counting

    def compilations():
        return importlib.import_module("symtrace").compiled

    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    example = importlib.import_module("cluster")
    offset = np.array(0.5)
    shifted = st.jit(lambda x: np.tanh(x) + offset, fallback=False)
    with example.local_cluster() as cluster, distributed.Client(cluster) as client:
        client.run(count_compilations)
        for _ in range(2):
            np.testing.assert_allclose(*example.run(client), rtol=1e-10)
        workers = list(client.nthreads())
        for size, worker in enumerate(workers * 3):
            offset += 1
            got = client.submit(shifted, np.ones(size), workers=[worker], pure=False).result()
            np.testing.assert_allclose(got, np.tanh(np.ones(size)) + offset)
        seen = list(client.run(compilations).values())
    assert [names.count("<lambda>") for names in seen] == [1, 1]
    assert max(names.count("probabilities") for names in seen) == 1
