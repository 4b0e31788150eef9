"""Forks, shared kernel caches and the interpreter's exit."""

import os
import shutil
import time

import pytest

import symtrace as st
from symtrace.backends import cache
from tests.scenarios import r
from tests.threads.programs import check_call, fresh, output_of, start_script

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

FORKING = """
    import multiprocessing, os, signal, sys, threading, time, traceback
    import numpy as np, symtrace as st

    def in_a_child(work):
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                work()
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    def plain(x):
        return np.sqrt(x * x + 1).sum()

    # While another thread makes the very first call.
    first = threading.Thread(target=lambda: st.jit(plain)(np.ones(3)))
    first.start()
    time.sleep(0.1)
    in_a_child(lambda: np.testing.assert_allclose(st.jit(plain, fallback=False)(np.zeros(3)), 3))
    first.join()

    from symtrace.threads import locks
    from tests.scenarios import r
    from tests.threads.programs import SOURCES, check_call, fresh

    large, fast = r(600, 600), st.jit(plain, fallback=False)
    fast(large)

    def everything_works():
        check_call(fast, plain, large)
        check_call(fast, plain, r(4, dtype="i8"))
        check_call(st.jit(f := fresh("loop"), fallback=False), f, r(12, 3))

    # While another thread is in a trace, and holds every lock.
    is_paused, may_go_on = threading.Event(), threading.Event()

    def pause(_):
        held = [lock for reference in list(locks._locks) if (lock := reference())]
        held += locks._locks_of_cached_properties() if sys.version_info < (3, 12) else []
        for lock in held:
            lock.acquire()
        is_paused.set()
        may_go_on.wait()
        for lock in held:
            lock.release()

    def paused_trace():
        with st.on_guard(pause):
            fast(r(2, 2, 2))

    tracing = threading.Thread(target=paused_trace)
    tracing.start()
    is_paused.wait()
    in_a_child(everything_works)
    may_go_on.set()
    tracing.join()

    # While others trace, compile and run kernels.
    is_over = threading.Event()

    def compile_much():
        while not is_over.is_set():
            for name in SOURCES:
                is_over.is_set() or st.jit(fresh(name))(r(12, 3))

    def replay_much():
        while not is_over.wait(0.001):
            fast(large)

    busy = [threading.Thread(target=work) for work in (compile_much, replay_much)]
    for thread in busy:
        thread.start()
    for _ in range(int(os.environ["FORKS"])):
        in_a_child(everything_works)
    is_over.set()
    for thread in busy:
        thread.join()

    def total(scale):
        return fast(large * scale)

    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_allclose(pool.map(total, range(4)), [plain(large * scale) for scale in range(4)])
    everything_works()
    print("done")
"""


@needs_fork
@pytest.mark.parametrize("forks", [1, pytest.param(40, marks=pytest.mark.slow)])
def test_a_child_works_whatever_other_threads_were_doing(forks):
    assert output_of(start_script(FORKING, FORKS=str(forks))) == "done\n"


EXITING = """
    import atexit, threading, numpy as np

    @atexit.register
    def last_words():
        check_call(st.jit(f := fresh("fork"), fallback=False), f, r(4, 3))
        print("done")

    import symtrace as st
    from tests.scenarios import module, r
    from tests.threads.programs import check_call, fresh

    def endless(x):
        return st.while_loop(lambda n: n > 0, lambda n: n + x[0], 1.0)

    def compile_much():
        long = "x" + "".join(f" + np.tanh(x * {k})" for k in range(12))
        for k in range(10**6):
            st.jit(module(f"def f(x): return {long} + {k}")["f"])(np.ones(3))

    fast, large = st.jit(lambda x: np.tanh(x).sum()), r(600, 600)
    fast(large)

    def replay_much():
        while True:
            fast(large)

    replay = st.trace(endless, np.ones(1))
    for work in (compile_much, replay_much, lambda: replay(np.ones(1))):
        threading.Thread(target=work, daemon=True).start()
"""


@pytest.mark.parametrize("runs", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_the_exit_is_clean_with_daemons_in_kernels_and_in_llvm(runs, tmp_path):
    for run in range(runs):
        assert output_of(start_script(EXITING, SYMTRACE_CACHE_DIR=str(tmp_path / str(run)))) == "done\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMTRACE_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@needs_fork
def test_processes_fill_one_cache_together_and_a_later_one_compiles_nothing(folder, monkeypatch):
    script = """
        import multiprocessing, symtrace as st
        from tests.scenarios import r
        from tests.threads.programs import check_call, fresh
        import symtrace.graph, symtrace.backends.native.target
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(2)
        def work(_):
            barrier.wait()
            check_call(st.jit(f := fresh("loop", 0.3125)), f, r(12, 3))
        with context.Pool(2) as pool:
            pool.map(work, range(2))
    """
    output_of(start_script(script, SYMTRACE_NUM_THREADS=os.environ.get("SYMTRACE_NUM_THREADS", "")))
    assert {path.suffix for path in folder.iterdir()} == {".kernel"}
    monkeypatch.delattr("symtrace.backends.native.llvm.engine._generate")
    check_call(st.jit(f := fresh("loop", 0.3125)), f, r(12, 3))


def entries_become_folders(folder):
    for path in list(folder.iterdir()):
        path.unlink()
        path.mkdir()


@pytest.mark.parametrize(
    "damage",
    [
        shutil.rmtree,
        entries_become_folders,
        lambda folder: [path.write_bytes(path.read_bytes()[:99]) for path in folder.iterdir()],
        lambda folder: [path.write_bytes(path.read_bytes()[:-1] + b"?") for path in folder.iterdir()],
        lambda folder: [path.unlink() for path in folder.iterdir()] and folder.chmod(0o500),
    ],
    ids=["vanished", "folders", "truncated", "corrupt", "read-only"],
)
def test_a_damaged_cache_only_costs_time(folder, damage):
    f = fresh("loop", 1.5)
    st.jit(f)(r(12, 3))
    damage(folder)
    check_call(st.jit(f, fallback=False), f, r(12, 3))
    assert not list(folder.glob("*.partial"))


def test_the_cache_drops_what_has_been_unused_for_longest(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * 4096)
    keys = [f"{number:064x}"[::-1] for number in range(1, 6)]
    for key in keys:
        cache.store(key, b"code")
    strays = [folder / "notes.txt", folder / f"{keys[0]}.{'0' * 16}.partial"]
    for age, path in enumerate([*(folder / f"{key}.kernel" for key in keys), *strays], 2):
        path.touch()
        os.utime(path, (time.time() - age * 86400,) * 2)
    assert cache.load(keys[4]) == b"code"
    cache.store("0" * 64, b"code")
    kept = {path.name.removesuffix(".kernel") for path in folder.iterdir()}
    assert kept == {"0" * 64, keys[4], keys[0], "notes.txt"}
