"""Object code on disk. A damaged or unwritable cache only costs time."""

from __future__ import annotations

import hashlib
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

_logger = logging.getLogger("symtrace")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """`SYMTRACE_CACHE_DIR`, or a folder in the user's cache."""
    if chosen := os.environ.get("SYMTRACE_CACHE_DIR"):
        return Path(chosen).expanduser()
    variable, default = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.environ.get(variable) or default).expanduser() / "symtrace"


def key_of(*parts: str) -> str:
    """The name of the entry that depends on exactly these texts."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def load(key: str) -> bytes | None:
    try:
        entry = (directory() / f"{key}.kernel").read_bytes()
    except (OSError, RuntimeError):  # RuntimeError: the user has no home folder.
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, code):
        _logger.debug("ignoring the damaged cache entry %s", key)
        return None
    return code


def store(key: str, code: bytes) -> None:
    try:
        folder = directory()
        # Entries are executed, so other users must not be able to write them.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_atomically(folder / f"{key}.kernel", _checksum(key, code) + code)
    except (OSError, RuntimeError) as error:
        _logger.debug("cannot write to the kernel cache: %s", error)


def _checksum(key: str, code: bytes) -> bytes:
    """Covers the key too, so that a sound entry under the wrong name is rejected."""
    return hashlib.sha256(key.encode() + code).digest()


def _write_atomically(path: Path, contents: bytes) -> None:
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
