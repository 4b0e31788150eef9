"""The package's public face."""

import subprocess
import sys

import symtrace as st


def test_every_public_name_exists_and_is_documented():
    assert [name for name in st.__all__ if not getattr(st, name).__doc__] == []
    assert [name for name in st.ops.__all__ if not getattr(st.ops, name).__doc__] == []


def test_importing_it_loads_nothing_heavy():
    program = (
        "import sys, symtrace; print(*sorted({'sympy', 'networkx', 'llvmlite', 'scipy'} & set(sys.modules)))"
    )
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
        == "\n"
    )
