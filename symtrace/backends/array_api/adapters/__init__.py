"""What the array API standard leaves open, for each library: moving data, updating, and reading values."""

from symtrace.backends.array_api.adapters.standard import Adapter
from symtrace.libraries import Place
from symtrace.threads.uninterruptible import imported


def adapter_for(place: Place) -> Adapter:
    if place.library not in ("torch", "jax", "dask"):
        return Adapter(place)
    adapter: Adapter = imported(f"{__name__}.{place.library}").LibraryAdapter(place)
    return adapter
