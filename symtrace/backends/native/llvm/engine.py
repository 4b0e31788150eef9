"""Turns IR text into machine code in this process.

Every call of LLVM runs in the shelter. Cut off halfway, llvmlite keeps its lock or frees an object twice.
"""

from __future__ import annotations

import ctypes
import re
import struct
import sys
import weakref
from collections.abc import Callable
from functools import cache as memoized
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from symtrace import limits
from symtrace.backends import cache
from symtrace.backends.native.llvm.host import Host, host
from symtrace.threads.uninterruptible import sheltered

# Level 0 compiles a third faster, but its code takes nearly twice as long. Higher levels gain nothing.
_CODEGEN_LEVEL = 1

# LLVM calls these by itself, for `frem` and for intrinsics that the CPU has no instruction for.
_IMPLICIT_CALLS = frozenset(
    name + suffix for name in ("fmod", "fma", "floor", "ceil", "trunc", "rint") for suffix in ("", "f")
)

_EXTERNAL_NAME = re.compile(r"^(?:declare [^@\n]*@(?!llvm\.)([\w.]+)|@([\w.]+) = external )", re.MULTILINE)

_METH_FASTCALL = 0x80
_METHOD_DEF = struct.Struct("PPiP")  # PyMethodDef: name, function, flags, docstring

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)

_providers: dict[str, Callable[[], int]] = {}
_resolved: set[str] = set()

# An engine outlives its module until the next one is loaded, since a module may die on any thread.
_engines: dict[weakref.ref[CompiledModule], Any] = {}
_dropped: list[weakref.ref[CompiledModule]] = []


class CompiledModule:
    """Loaded machine code. It is unmapped after this object dies, so keep it as long as any address."""

    def __init__(self, code: bytes) -> None:
        self._engine = sheltered(self._load, code)

    def _load(self, code: bytes) -> Any:
        while _dropped:
            _engines.pop(_dropped.pop()).close()
        # llvmlite's engine needs a module to start from. Taking it out again saves compiling it.
        with llvm.parse_assembly("") as placeholder:
            placeholder.triple = host().triple
            # llvmlite's own memory manager keeps all sections together, as the small code model needs.
            engine = llvm.create_mcjit_compiler(placeholder, _target_machine(host()), use_lmm=True)
            engine.remove_module(placeholder)
        _engines[weakref.ref(self, _dropped.append)] = engine
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine

    def address(self, name: str) -> int:
        """Where a function (not an internal one) or variable of this module is."""
        address: int = sheltered(self._engine.get_global_value_address, name)
        if not address:
            raise KeyError(f"the compiled module does not define {name}")
        return address

    def function(self, name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
        """A ctypes function of these ctypes types. It releases the GIL, and keeps the code alive."""
        function: Any = ctypes.CFUNCTYPE(result, *parameters)(self.address(name))
        function.compiled_module = self
        return function  # type: ignore[no-any-return]

    def keep_forever(self) -> None:
        """Never unmap this code, even while the interpreter shuts down."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


def compile_module(text: str, *, target: Host | None = None) -> CompiledModule:
    """Compile and load `text`, or load it from the disk cache. Any thread may call this.

    The module may call CPython's C API, libm and whatever `provide` has named. Invalid IR raises
    `RuntimeError`, and a symbol that this process lacks `LookupError`. `target` is for testing code
    for an older CPU than the host's.
    """
    # LLVM aborts the process when an allocation fails.
    limits.require_memory((16 << 20) + 100 * len(text), "compile a kernel")
    target = target or host()
    if not target.has_half_conversions and re.search(r"\bhalf\b", text):
        raise LookupError("generated code uses half floats, which this CPU cannot convert")
    declared = {function or variable for function, variable in _EXTERNAL_NAME.findall(text)}
    if unknown := (declared | _IMPLICIT_CALLS) - _resolved:
        sheltered(_resolve, unknown)
    text = _with_calls_through_got(text)
    settings = llvmlite.__version__, llvm.llvm_version_info, target, _CODEGEN_LEVEL, *_addressing(target)
    key = cache.key_of(repr(settings), text)
    code = cache.load(key)
    if code is None:
        code = sheltered(_generate, text, target)
        cache.store(key, code)
    return CompiledModule(code)


def make_builtin(module: CompiledModule, name: str, self: object = None) -> Callable[..., Any]:
    """Wrap `ptr name(ptr self, ptr arguments, i64 count)`. The builtin keeps `module` and `self` alive.

    Calling it costs a tenth of a ctypes call. The function runs with the GIL held and borrows its arguments.
    It returns a new reference, or null with an exception set.
    """
    encoded_name = name.encode()
    name_address = ctypes.cast(ctypes.c_char_p(encoded_name), ctypes.c_void_p).value
    definition = _METHOD_DEF.pack(name_address, module.address(name), _METH_FASTCALL, 0)
    # The builtin's `__module__` slot owns what it points into. That must be a tuple, which the cycle
    # collector never empties: the builtin still reads its definition as it is being destroyed.
    builtin: Callable[..., Any] = _new_builtin(definition, self, (definition, encoded_name, module))
    return builtin


def provide(name: str, address: Callable[[], int]) -> None:
    """Let modules use the symbol `name`. `address` is called when the first of them is compiled."""
    _providers[name] = address


def _generate(text: str, target: Host) -> Any:
    # A context never frees its constants and types, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _shared_target_machine(target)
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        return machine.emit_object(module)


def _with_calls_through_got(text: str) -> str:
    """Avoid the PLT, for declared functions and for those that LLVM itself calls, such as `fmod`.

    The loader reserves no room for the table entries that x86 PLT stubs need, and aborts without it.
    """
    declared = re.sub(r"^declare .*", r"\g<0> nonlazybind", text, flags=re.MULTILINE)
    return declared + '\n!llvm.module.flags = !{!0}\n!0 = !{i32 7, !"RtLibUseGOT", i32 1}\n'


def _resolve(names: set[str]) -> None:
    """Tell the loader where these are, since a missing symbol would crash the process.

    Its own search is not trusted: on Windows it finds msvcrt.dll's libm, and Python uses ucrtbase.dll's.
    """
    _initialize()
    for name in sorted(names - _resolved):  # another thread may have come first
        llvm.add_symbol(name, _providers[name]() if name in _providers else _address_in_process(name))
        _resolved.add(name)


def _address_in_process(name: str) -> int:
    for library in _libraries():
        if hasattr(library, name):
            return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    raise LookupError(f"generated code uses {name}, which is not in CPython, libm or symtrace")


@memoized
def _libraries() -> list[ctypes.CDLL]:
    return [ctypes.pythonapi, ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)]


@memoized
def _initialize() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


def _addressing(target: Host) -> tuple[str, str]:
    """The relocation model and the code model.

    Small, position-independent code reaches its constants without spending a register on their address.
    But only for ELF does LLVM send all its calls through the GOT, and a direct call cannot reach libm.
    """
    return ("pic", "small") if target.is_elf else ("default", "jitdefault")


def _target_machine(target: Host) -> Any:
    _initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, _CODEGEN_LEVEL, *_addressing(target), jit=True
    )


# An engine takes ownership of its target machine, so only code generation can share one.
_shared_target_machine = memoized(_target_machine)
