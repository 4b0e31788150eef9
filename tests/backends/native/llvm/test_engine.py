import ctypes
import gc
import math
import re
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from symtrace.backends.native.llvm import engine
from symtrace.backends.native.llvm.builder import F64, I64, PTR, VOID, Module
from symtrace.backends.native.llvm.engine import compile_module, make_builtin
from symtrace.backends.native.llvm.host import Host, host


def returning(number):
    module = Module()
    module.function("main", I64, []).ret(number)
    return str(module)


def result_of(text):
    return compile_module(text).function("main", ctypes.c_int64)()


def test_threads_compile_at_once():
    numbers = [*range(10)] * 3
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(result_of, map(returning, numbers))) == numbers


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory map")
def test_dropped_code_is_unmapped_by_the_next_load():
    def is_executable(address):
        rows = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
        spans = (span.split("-") for span, permissions, *_ in rows if "x" in permissions)
        return any(int(start, 16) <= address < int(end, 16) for start, end in spans)

    compiled = [compile_module(returning(1)) for _ in range(3)]
    addresses = [module.address("main") for module in compiled]
    assert all(map(is_executable, addresses))
    del compiled
    following = compile_module(returning(1)).address("main")
    assert set(filter(is_executable, addresses)) <= {following}


def calling_fmod(by_name):
    module = Module()
    b = module.function("main", F64, [F64, F64])
    x, y = b.arguments
    b.ret(b.call("fmod", F64, [x, y]) if by_name else x.binary("frem", y))
    return str(module)


@pytest.mark.parametrize("by_name", [True, False])
def test_a_module_without_data_reaches_libm(by_name):
    assert compile_module(calling_fmod(by_name)).function("main", *[ctypes.c_double] * 3)(7.5, 2) == 1.5


@pytest.mark.parametrize("by_name", [True, False])
def test_libm_is_pythons_even_if_the_loader_finds_another(by_name, monkeypatch):
    monkeypatch.setattr(engine, "_resolved", set())
    llvm.add_symbol("fmod", engine._address_in_process("hypot"))
    fmod = compile_module(calling_fmod(by_name)).function("main", *[ctypes.c_double] * 3)
    assert fmod(7.5, 2) == math.fmod(7.5, 2)


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(
    "triple",
    [
        "arm64-apple-darwin23.6.0",
        "x86_64-apple-darwin23.6.0",
        "x86_64-pc-windows-msvc",
        "x86_64-unknown-linux-gnu",
    ],
)
def test_no_call_of_libm_is_direct(triple, by_name):
    """libm may lie further away than a direct call reaches."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with llvm.parse_assembly(engine._with_calls_through_got(calling_fmod(by_name))) as module:
        module.triple = triple
        assembly = engine._target_machine(Host(triple, "", "")).emit_assembly(module)
    assert "fmod" in assembly
    assert not re.search(r"^\s*(bl?|callq?|jmpq?)\s+_?fmod", assembly, re.MULTILINE), assembly


def test_bad_modules_raise():
    with pytest.raises(RuntimeError):
        compile_module("define nonsense")
    with pytest.raises(KeyError, match="other"):
        compile_module(returning(1)).address("other")
    module = Module()
    module.function("main", VOID, []).call("no_such_function", VOID)
    with pytest.raises(LookupError, match="no_such_function"):
        compile_module(str(module))


def test_cached_code_is_not_generated_again(monkeypatch):
    compile_module(returning(5))
    monkeypatch.delattr(engine, "_generate")
    assert result_of(returning(5)) == 5


def test_each_cpu_has_its_own_cache_entry(cache_dir):
    compile_module(returning(5))
    compile_module(returning(5), target=Host(host().triple, "", ""))
    assert len(list(cache_dir.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda own, other: b"", lambda own, other: own[:-9], lambda own, other: other],
    ids=["emptied", "truncated", "swapped"],
)
def test_a_damaged_entry_is_replaced(cache_dir, damage):
    compile_module(returning(5))
    (entry,) = cache_dir.iterdir()
    compile_module(returning(6))
    (other,) = set(cache_dir.iterdir()) - {entry}
    sound = entry.read_bytes()
    entry.write_bytes(damage(sound, other.read_bytes()))
    assert result_of(returning(5)) == 5
    assert entry.read_bytes() == sound


def test_an_unwritable_cache_is_ignored(cache_dir):
    cache_dir.write_text("a file where the folder should be")
    assert result_of(returning(5)) == 5


def lookup_module():
    """`lookup(key)` is `self[key]`."""
    module = Module()
    b = module.function("lookup", PTR, [PTR, PTR, I64])
    self, arguments, _ = b.arguments
    b.ret(b.call("PyObject_GetItem", PTR, [self, b.load(PTR, arguments)]))
    return compile_module(str(module))


def test_a_builtin_gets_its_self_and_arguments_and_may_raise():
    lookup = make_builtin(lookup_module(), "lookup", {"a": 1})
    assert (type(lookup), lookup.__name__, lookup("a")) == (type(len), "lookup", 1)
    with pytest.raises(KeyError):
        lookup("b")


def test_code_lives_as_long_as_its_builtin_even_in_a_cycle():
    compiled, table = lookup_module(), {}
    lookup = table["self"] = make_builtin(compiled, "lookup", table)
    alive = weakref.ref(compiled)
    del compiled, table
    gc.collect()
    assert lookup("self") is lookup
    del lookup
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "triple, features, vector_bytes, has_fma",
    [
        ("x86_64-linux", "+sse2,-avx2,-fma,+fma4", 16, False),
        ("x86_64-linux", "+avx2,-avx512f,+fma", 32, True),
        ("x86_64-linux", "+avx2,+avx512f,+fma", 64, True),
        ("arm64-apple-darwin", "", 16, True),
    ],
)
def test_host_facts_follow_the_features(triple, features, vector_bytes, has_fma):
    cpu = Host(triple, "", features)
    assert (cpu.vector_bytes, cpu.has_fma) == (vector_bytes, has_fma)
