import ctypes
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from symtrace.backends.native.llvm import pool
from symtrace.backends.native.llvm.builder import I64, PTR, VOID, Module
from symtrace.backends.native.llvm.engine import compile_module

ParallelFor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


@cache
def tasks():
    module = Module()

    b = module.function("count", VOID, [PTR, I64])
    b.atomic_update("add", b.arguments[0].offset(b.arguments[1], I64), b.constant(I64, 1))

    b = module.function("count_in_parallel", VOID, [PTR, I64])
    pool.parallel_for(b, b.symbol("count"), b.arguments[0], 10)

    b = module.function("count_nested", VOID, [PTR, I64])
    pool.parallel_for(b, b.symbol("count_in_parallel"), b.arguments[0], 7)

    # Waits for all tasks to arrive, so it ends only if each has a thread of its own.
    b = module.function("meet", VOID, [PTR, I64])
    b.atomic_update("sub", b.arguments[0], b.constant(I64, 1))
    b.while_loop(lambda: b.atomic_load(I64, b.arguments[0]) > 0, lambda: None)
    return compile_module(str(module))


@cache
def pool_of(threads):
    return ParallelFor(pool.create_pool(threads))


def runs_of_each_task(threads, task_count):
    runs = np.zeros(task_count + 1, np.int64)
    pool_of(threads)(tasks().address("count"), runs.ctypes.data, task_count)
    return runs.tolist()


def absentees(threads):
    missing = ctypes.c_int64(threads)
    pool_of(threads)(tasks().address("meet"), ctypes.addressof(missing), threads)
    return missing.value


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_task_runs_once(threads):
    for task_count in [0, 1, 2, 3, 4, 5, 6, 64, 1001] * 100:
        assert runs_of_each_task(threads, task_count) == [1] * task_count + [0]


def test_workers_wake_from_sleep():
    for _ in range(5):
        assert absentees(5) == 0
        time.sleep(0.005)


def test_python_threads_share_the_pool():
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: runs_of_each_task(2, 500), range(400)))
    assert results == [[1] * 500 + [0]] * 400


def test_a_task_may_call_the_pool():
    runs = np.zeros(10, np.int64)
    tasks().function("count_nested", None, ctypes.c_void_p, ctypes.c_int64)(runs.ctypes.data, 0)
    assert runs.tolist() == [7] * 10


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_workers_and_both_processes_exit():
    script = f"""
import os, runpy, signal, sys
absentees = runpy.run_path({__file__!r})["absentees"]
absentees(2)
child = os.fork()
signal.alarm(30)
print(absentees(2), flush=True)
sys.exit(child and os.waitpid(child, 0)[1] != 0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout.count("0")) == (0, 2), result.stderr


def test_the_environment_sets_the_thread_count(monkeypatch):
    monkeypatch.setenv("SYMTRACE_NUM_THREADS", "3")
    assert pool.thread_count.__wrapped__() == 3


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5"])
def test_a_bad_thread_count_is_explained(monkeypatch, setting):
    monkeypatch.setenv("SYMTRACE_NUM_THREADS", setting)
    with pytest.raises(ValueError, match=f"SYMTRACE_NUM_THREADS is '{setting}'"):
        pool.thread_count.__wrapped__()
