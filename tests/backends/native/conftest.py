import weakref

import pytest

from symtrace.backends.native import dispatch, target
from symtrace.backends.native.codegen import entry


@pytest.fixture
def small_is_large(monkeypatch):
    """Lets problems of a test's size reach the threads and the unrolled variants."""
    monkeypatch.setattr(dispatch, "_compiled", weakref.WeakValueDictionary())
    monkeypatch.setattr(dispatch, "LARGE", 100)
    monkeypatch.setattr(entry, "LARGE", 100)
    monkeypatch.setattr(entry, "_THREADED_WORK", 1000)
    monkeypatch.setattr(target, "_LEAST_WORK", 1)
