"""Writes a file so that a failure or a kill leaves the earlier one whole."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import IO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is whole and on the disk."""
    target = os.path.realpath(os.fsdecode(path))  # a link stays a link
    folder, before = os.path.dirname(target), os.stat(target) if os.path.exists(target) else None
    if os.path.isdir(target) or not os.path.basename(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if before is not None and not stat.S_ISREG(before.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    temporary = os.path.join(folder, f".symtrace-{os.urandom(8).hex()}.tmp")
    try:
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        try:
            descriptor = os.open(temporary, flags, 0o666 if before is None else 0o600)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        with open(descriptor, "w+b") as file:
            yield file
            file.flush()
            if before is not None:
                with contextlib.suppress(PermissionError, AttributeError):
                    os.chown(temporary, before.st_uid, before.st_gid)
                os.chmod(temporary, stat.S_IMODE(before.st_mode))
            os.fsync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    with contextlib.suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
