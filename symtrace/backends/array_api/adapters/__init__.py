"""What the array API standard leaves open, for each library: moving data, updating, and reading values."""

import importlib

from symtrace.backends.array_api.adapters.standard import Adapter
from symtrace.libraries import Place


def adapter_for(place: Place) -> Adapter:
    if place.library not in ("torch", "jax", "dask"):
        return Adapter(place)
    adapter: Adapter = importlib.import_module(f"{__name__}.{place.library}").LibraryAdapter(place)
    return adapter
