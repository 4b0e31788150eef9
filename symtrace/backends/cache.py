"""Object code on disk, up to a size. A damaged or unwritable cache only costs time.

Entries are executed, so one is used only if no other user can write to it or to its folder.
"""

import functools
import hashlib
import logging
import os
import re
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

_logger = logging.getLogger("symtrace")
_CHECKSUM_BYTES = hashlib.sha256().digest_size

MAX_BYTES = 128 << 20
_BLOCK_BYTES = 4096  # what the smallest file takes on most disks
_TRIMMING_PREFIX = "00"  # of one key in 256, so that processes need not count their entries together
_DAY = 24 * 60 * 60
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.(kernel|[0-9a-f]{16}\.partial)")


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
        path = _private(directory()) / f"{key}.kernel"
        with open(path, "rb", opener=_open_entry) as file:
            if not _is_private(os.fstat(file.fileno())):
                _logger.debug("ignoring the cache entry %s, which another user could have written", key)
                return None
            entry = file.read()
    except (OSError, RuntimeError):  # RuntimeError: the user has no home folder.
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, code):
        _logger.debug("ignoring the damaged cache entry %s", key)
        return None
    with suppress(OSError):
        if time.time() - path.stat().st_mtime > _DAY:
            os.utime(path)  # It is in use, so trimming should spare it.
    return code


def store(key: str, code: bytes) -> None:
    try:
        folder = directory()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_atomically(_private(folder) / f"{key}.kernel", _checksum(key, code) + code)
        if key.startswith(_TRIMMING_PREFIX):
            _trim(folder)
    except (OSError, RuntimeError) as error:
        _logger.debug("cannot write to the kernel cache: %s", error)


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user and root can write to it. Windows tells neither from a file's status."""
    if sys.platform == "win32":
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _private(folder: Path) -> Path:
    """The folder. Raises PermissionError if another user can write to it."""
    if not _is_private(folder.stat()):
        _warn_once(folder)
        raise PermissionError(f"another user can write to {folder}")
    return folder


@functools.cache
def _warn_once(folder: Path) -> None:
    _logger.warning(
        "symtrace does not cache kernels in %s, because another user can write to it. "
        "Set SYMTRACE_CACHE_DIR to a folder of your own, with mode 700.",
        folder,
    )


def _open_entry(path: str, flags: int) -> int:
    """Open or create a file for this user alone. A link could lead out of the folder, and a pipe block."""
    if sys.platform != "win32":
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK
    return os.open(path, flags, 0o600)


def _trim(folder: Path) -> None:
    """Removes the entries that have been unused for longest, and what killed processes left half written."""
    files = []
    for name in filter(_OWN_NAME.fullmatch, os.listdir(folder)):
        with suppress(OSError):  # Another process is trimming too.
            status = (folder / name).stat()
            files.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), name))
    room = MAX_BYTES
    for used, size, name in sorted(files, reverse=True):
        room -= size
        if room < 0 or (name.endswith(".partial") and time.time() - used > _DAY):
            with suppress(OSError):
                (folder / name).unlink()


def _checksum(key: str, code: bytes) -> bytes:
    """Covers the key too, so that a sound entry under the wrong name is rejected."""
    return hashlib.sha256(key.encode() + code).digest()


def _write_atomically(path: Path, contents: bytes) -> None:
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=_open_entry) as file:
            file.write(contents)
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
