"""NumPy's functions by family: each one's shape rule, and its decomposition beside it.

Importing this package fills the table of ops.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
