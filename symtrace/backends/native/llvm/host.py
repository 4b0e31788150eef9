"""What this machine's CPU can do."""

from dataclasses import dataclass
from functools import cache

from symtrace.threads.uninterruptible import sheltered


@dataclass(frozen=True)
class Host:
    """A CPU, as LLVM names it. `features` reads like `+avx2,-avx512f`."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_elf(self) -> bool:
        """Whether its object files are ELF, and not Apple's Mach-O or Windows' COFF."""
        return not any(system in self.triple for system in ("-apple-", "-windows"))

    @property
    def vector_bytes(self) -> int:
        """The width of the widest vector register that holds both integers and floats."""
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def has_fma(self) -> bool:
        """Whether `llvm.fma` is one instruction. Otherwise it is a slow call to libm."""
        return self.is_arm or self.has("fma")

    @property
    def has_half_conversions(self) -> bool:
        """Whether `half` may be used at all. Otherwise it needs helpers that the process may lack."""
        return self.is_arm or self.has("f16c")


@cache
def host() -> Host:
    return sheltered(_ask_llvm)


def _ask_llvm() -> Host:
    import llvmlite.binding as llvm  # Asking what fuses must not load LLVM.

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # Some platforms cannot list them; the CPU's name then implies a safe set.
        features = ""
    return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
