"""A thread pool that generated code calls without going through Python.

`parallel_for` emits a call to `symtrace_parallel_for(ptr task_fn, ptr params, i64 task_count)`, which
runs `void task_fn(ptr params, i64 task)` once for each task, in any order, and returns when all are
done. The caller should have released the GIL. Tasks must not call CPython.

Each thread, the caller included, gets a share of consecutive tasks, so that it meets the same data in
its cache from one call to the next. Having run its own, it claims what is left of the others'. The
caller waits only for tasks that were claimed, so a late or missing worker only costs time. While one
call has the pool, others (from another thread, or nested in a task) run their tasks serially.

Workers start when first needed. They are plain OS threads that never enter Python, so they cannot
hold up or disturb the interpreter's exit.
"""

import ctypes
import os
from functools import cache

from symtrace.backends.native.llvm.builder import I1, I32, I64, PTR, VOID, Builder, Module, Operand, Value
from symtrace.backends.native.llvm.engine import compile_module, provide

PARALLEL_FOR = "symtrace_parallel_for"

# Some tens of microseconds, about what waking a sleeper takes. Spinning for longer would take the
# cores from BLAS, which often runs between two kernels.
_SPINS = 2048

# The state is an array of records, each on cache lines of its own. These are byte offsets.
_RECORD_BYTES = 128

# Record 0, the job. `_EPOCH` counts jobs; `_STARTED` counts threads that have a lock, the caller too.
_BUSY, _EPOCH, _TASK_FN, _PARAMS, _SHARE_COUNT, _STARTED = range(0, 48, 8)

# Record 1, which every thread writes.
_UNFINISHED = _RECORD_BYTES

# One more record a thread; thread 0 is the caller. Its share is the `_UNCLAIMED` tasks before `_END`.
# `_LOCK` stays held, and whoever clears `_ASLEEP` for another thread releases it once.
_UNCLAIMED, _END, _ASLEEP, _LOCK = range(0, 32, 8)


def parallel_for(builder: Builder, task_fn: Value, params: Value, task_count: Operand) -> None:
    """Emit a call to the pool. `task_fn` is `builder.symbol(name)`."""
    builder.call(PARALLEL_FOR, VOID, [task_fn, params, builder.coerce(task_count, I64)])


@cache
def thread_count() -> int:
    """How many threads run tasks, the caller included. The environment is read once."""
    setting = os.environ.get("SYMTRACE_NUM_THREADS", "").strip()
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(
            f"SYMTRACE_NUM_THREADS is {setting!r}, but must be a whole number of at least 1. "
            "Unset it to use every CPU that this process may use."
        )
    return int(setting)


def create_pool(threads: int) -> int:
    """The address of a new pool's `symtrace_parallel_for`. It lasts as long as the process."""
    module = Module()
    state_bytes = (2 + threads) * _RECORD_BYTES
    module.variable("state", state_bytes, _RECORD_BYTES)
    _define_wake(module)
    _define_wait(module)
    _define_run_tasks(module)
    _define_worker(module)
    _define_start_threads(module)
    _define_parallel_for(module, threads)
    compiled = compile_module(str(module))
    compiled.keep_forever()
    state = compiled.address("state")
    if hasattr(os, "register_at_fork"):
        # A child has none of the workers. All zeros is the state before any has started.
        os.register_at_fork(after_in_child=lambda: ctypes.memset(state, 0, state_bytes))
    return compiled.address(PARALLEL_FOR)


def _job(b: Builder, field: int) -> Value:
    return b.symbol("state").offset(field)


def _thread(b: Builder, index: Operand) -> Value:
    return b.symbol("state").offset((b.coerce(index, I64) + 2) * _RECORD_BYTES)


def _clear_asleep(b: Builder, thread: Value) -> Value:
    """Whether it was this call that cleared the flag."""
    return b.atomic_update("xchg", thread.offset(_ASLEEP), b.constant(I64, 0)).ne(0)


def _take_lock(b: Builder, lock: Value) -> None:
    b.call("PyThread_acquire_lock", I32, [lock, b.constant(I32, 1)])


def _pause(b: Builder) -> None:
    if b.module.target.is_x86:
        b.call("llvm.x86.sse2.pause", VOID)
    elif b.module.target.is_arm:
        b.call("llvm.aarch64.isb", VOID, [b.constant(I32, 15)])


def _define_wake(module: Module) -> None:
    b = module.function("wake", VOID, [PTR], internal=True)
    (thread,) = b.arguments
    with b.when(b.atomic_load(I64, thread.offset(_ASLEEP)).ne(0)), b.when(_clear_asleep(b, thread)):
        b.call("PyThread_release_lock", VOID, [b.load(PTR, thread.offset(_LOCK))])


def _define_wait(module: Module) -> None:
    """`wait(thread, counter, value)` returns when the counter has left `value`, or on a stray wake."""
    b = module.function("wait", VOID, [PTR, PTR, I64], internal=True)
    thread, counter, value = b.arguments
    with b.loop(0, _SPINS):
        with b.when(b.atomic_load(I64, counter).ne(value)):
            b.ret()
        _pause(b)
    # Raising the flag before the last look means that a change is either seen here or wakes us.
    b.atomic_store(b.constant(I64, 1), thread.offset(_ASLEEP))
    with b.when(b.atomic_load(I64, counter).ne(value)), b.when(_clear_asleep(b, thread)):
        b.ret()
    _take_lock(b, b.load(PTR, thread.offset(_LOCK)))


def _define_run_tasks(module: Module) -> None:
    """`run_tasks(index)` runs every task it can claim, starting with the share of that thread."""
    b = module.function("run_tasks", VOID, [I64], internal=True)
    one = b.constant(I64, 1)
    share_count = b.atomic_load(I64, _job(b, _SHARE_COUNT))
    with b.loop(0, share_count) as step:
        share = _thread(b, (b.arguments[0] + step) % share_count)

        def try_one_task() -> None:
            unclaimed = b.atomic_update("sub", share.offset(_UNCLAIMED), one)
            # The job may be read only after a claim, which keeps it from ending and being replaced.
            with b.when(unclaimed > 0):
                task = b.load(I64, share.offset(_END)) - unclaimed
                b.call(b.load(PTR, _job(b, _TASK_FN)), VOID, [b.load(PTR, _job(b, _PARAMS)), task])
                with b.when(b.atomic_update("sub", _job(b, _UNFINISHED), one).eq(1)):
                    b.call("wake", VOID, [_thread(b, 0)])

        b.while_loop(lambda: b.atomic_load(I64, share.offset(_UNCLAIMED)) > 0, try_one_task)


def _define_worker(module: Module) -> None:
    b = module.function("worker", VOID, [PTR], internal=True)
    index = b.arguments[0].cast("ptrtoint", I64)

    def serve() -> None:
        epoch = b.atomic_load(I64, _job(b, _EPOCH))
        b.call("run_tasks", VOID, [index])
        b.call("wait", VOID, [_thread(b, index), _job(b, _EPOCH), epoch])

    b.while_loop(lambda: b.constant(I1, True), serve)


def _define_start_threads(module: Module) -> None:
    """`start_threads(count)` readies that many threads, and returns how many it could."""
    b = module.function("start_threads", I64, [I64], internal=True)
    (count,) = b.arguments
    with b.loop(b.load(I64, _job(b, _STARTED)), count) as index:
        lock = b.call("PyThread_allocate_lock", PTR)
        with b.when(lock.eq(0)):
            b.ret(index)
        _take_lock(b, lock)
        b.store(lock, _thread(b, index).offset(_LOCK))
        with b.when(index > 0):
            # Starting a thread reads the interpreter's stack size. If it fails, others do its share.
            gil = b.call("PyGILState_Ensure", I32)
            b.call("PyThread_start_new_thread", I64, [b.symbol("worker"), index.cast("inttoptr", PTR)])
            b.call("PyGILState_Release", VOID, [gil])
        b.store(index + 1, _job(b, _STARTED))
    b.ret(count)


def _define_parallel_for(module: Module, threads: int) -> None:
    b = module.function(PARALLEL_FOR, VOID, [PTR, PTR, I64])
    task_fn, params, task_count = b.arguments
    zero, one = b.constant(I64, 0), b.constant(I64, 1)
    wanted = task_count.intrinsic("smin", threads)
    with b.when(wanted > 1), b.when(b.compare_exchange(_job(b, _BUSY), zero, 1)):
        share_count = b.call("start_threads", I64, [wanted])
        with b.when(share_count > 0):
            _publish_job(b, share_count)
            b.atomic_update("add", _job(b, _EPOCH), one)
            with b.loop(1, share_count) as index:
                b.call("wake", VOID, [_thread(b, index)])
            b.call("run_tasks", VOID, [zero])
            _wait_until_finished(b)
        b.atomic_store(zero, _job(b, _BUSY), "release")
        with b.when(share_count > 0):
            b.ret()
    with b.loop(0, task_count) as task:
        b.call(task_fn, VOID, [params, task])


def _publish_job(b: Builder, share_count: Value) -> None:
    task_fn, params, task_count = b.arguments
    b.store(task_fn, _job(b, _TASK_FN))
    b.store(params, _job(b, _PARAMS))
    b.atomic_store(task_count, _job(b, _UNFINISHED), "release")
    b.atomic_store(share_count, _job(b, _SHARE_COUNT), "release")
    with b.loop(0, share_count) as index:
        start, end = task_count * index // share_count, task_count * (index + 1) // share_count
        share = _thread(b, index)
        b.store(end, share.offset(_END))
        b.atomic_store(end - start, share.offset(_UNCLAIMED), "release")


def _wait_until_finished(b: Builder) -> None:
    counter = _job(b, _UNFINISHED)

    def wait(unfinished: Value) -> list[Value]:
        b.call("wait", VOID, [_thread(b, 0), counter, unfinished])
        return [b.atomic_load(I64, counter)]

    b.while_loop(lambda unfinished: unfinished > 0, wait, [b.atomic_load(I64, counter)])


provide(PARALLEL_FOR, lambda: create_pool(thread_count()))
