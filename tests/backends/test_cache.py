"""Machine code that another user could have written is never loaded."""

import logging
import os
import sys

import pytest

from symtrace.backends import cache

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX owners and modes")
KEY = cache.key_of("a kernel")


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMTRACE_CACHE_DIR", str(tmp_path / "cache"))
    cache.store(KEY, b"code")
    assert cache.load(KEY) == b"code"
    (path,) = cache.directory().iterdir()
    return path


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o770, 0o702], ids=oct)
def test_a_folder_that_others_can_write_is_not_used(entry, mode, caplog):
    entry.parent.chmod(mode)
    with caplog.at_level(logging.WARNING, "symtrace"):
        assert cache.load(KEY) is None
        cache.store(cache.key_of("another"), b"code")
    assert list(entry.parent.iterdir()) == [entry]
    (message,) = caplog.messages
    assert str(entry.parent) in message and "SYMTRACE_CACHE_DIR" in message


def test_others_may_read(entry):
    entry.parent.chmod(0o755)
    entry.chmod(0o644)
    assert cache.load(KEY) == b"code"


@pytest.mark.parametrize("mode", [0o666, 0o620], ids=oct)
def test_an_entry_that_others_can_write_is_replaced(entry, mode):
    entry.chmod(mode)
    assert cache.load(KEY) is None
    cache.store(KEY, b"new")
    assert cache.load(KEY) == b"new"


@pytest.mark.parametrize("is_folder", [True, False])
def test_what_another_user_owns_is_not_used(entry, is_folder):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(entry.parent if is_folder else entry, 54321, -1)
    assert cache.load(KEY) is None


def test_a_link_out_of_the_folder_is_not_followed(entry, tmp_path):
    entry.symlink_to(entry.rename(tmp_path / "elsewhere"))
    assert cache.load(KEY) is None


def test_entries_are_private_under_any_umask(entry):
    earlier = os.umask(0)
    try:
        cache.store(KEY, b"new")
    finally:
        os.umask(earlier)
    assert cache.load(KEY) == b"new"
