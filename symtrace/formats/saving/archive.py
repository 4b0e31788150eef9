"""The file: an uncompressed zip of a version, the structure and the arrays, which ends in its own SHA-256."""

import hashlib
import math
import os
import re
import stat
import struct
import zipfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from symtrace.atomic import replacing
from symtrace.errors import FormatError
from symtrace.formats.saving import limits
from symtrace.formats.saving.limits import at_most, expect
from symtrace.transforms.freezing.layouts import Array

VERSION = 1
MEMBERS = ("format", "graph.json", "arrays.bin")
_ALIGNMENT, _CHUNK = 64, 1 << 22
_HEADER, _ZIP64_FIELD = 30, 20  # bytes in front of a member, apart from its name
_START = re.compile(rb"PK\x03\x04.{26}formatsymtrace graph (\d{1,9})\n", re.DOTALL)
_SEAL, _DIGITS = b"sha256:", 64
_DTYPE = re.compile(r"[<>|][biufc]\d{1,2}|[qQO]")


def dtype_text(dtype: np.dtype[Any]) -> str:
    """`q` and `Q` keep `np.longlong` apart from the other integer of its size."""
    is_apart = dtype.kind == "O" or (dtype.isnative and dtype.type not in (np.int64, np.uint64))
    return dtype.char if dtype.char in "qQO" and is_apart else dtype.str


def dtype_named(text: str) -> np.dtype[Any]:
    expect(_DTYPE.fullmatch(text), f"{text[:40]!r} is not a dtype of numbers")
    return np.dtype(text)


def block_entry(block: Array) -> list[Any]:
    return [dtype_text(block.dtype), list(block.shape), "F" if block.flags.fnc else "C"]


def write(path: str | os.PathLike[str], text: bytes, blocks: Sequence[Array]) -> None:
    at_most(sum(block.nbytes for block in blocks), limits.MAX_ARRAY_BYTES, "bytes of arrays")
    with replacing(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _SEAL + bytes(_DIGITS)
            archive.writestr(_member(MEMBERS[0]), f"symtrace graph {VERSION}\n")
            headers = 2 * _HEADER + len(MEMBERS[1]) + len(MEMBERS[2]) + _ZIP64_FIELD
            padding = -(file.tell() + headers + len(text)) % _ALIGNMENT
            archive.writestr(_member(MEMBERS[1]), text + b" " * padding)
            with archive.open(_member(MEMBERS[2]), "w", force_zip64=True) as member:
                for block in blocks:
                    member.write(_bytes_of(block))
                    member.write(bytes(-block.nbytes % _ALIGNMENT))
        file.write(_digest(file, file.seek(0, os.SEEK_END) - _DIGITS))


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # with no date, so that one graph always gives the same bytes
    member.external_attr = 0o644 << 16
    return member


def _bytes_of(block: Array) -> Any:
    return block.ravel("F" if block.flags.fnc else "C").view(np.uint8).data


def _digest(file: IO[bytes], length: int) -> bytes:
    """Of the first `length` bytes. Leaves the file just after them."""
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, length, _CHUNK):
        digest.update(file.read(min(_CHUNK, length - start)))
    file.seek(length)
    return digest.hexdigest().encode()


def read(path: str | os.PathLike[str]) -> tuple[Any, list[Array]]:
    """The document and the blocks. Each block is read straight into its own memory."""
    mode = os.stat(path).st_mode
    expect(stat.S_ISREG(mode) or stat.S_ISDIR(mode), "it is not a regular file")
    with open(path, "rb") as file:
        size = _check_whole(file)
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
        expect(tuple(member.filename for member in members) == MEMBERS, f"its members are not {MEMBERS}")
        length = _go_to(file, members[1], size)
        at_most(length, limits.MAX_TEXT_BYTES, "bytes of structure")
        document = limits.parsed(file.read(length))
        return document, _read_blocks(file, document["blocks"], _go_to(file, members[2], size))


def _check_whole(file: IO[bytes]) -> int:
    """Returns the file's size."""
    head, size = file.read(64), file.seek(0, os.SEEK_END)
    if (start := _START.match(head)) is None:
        expect(size, "the file is empty")
        expect(size >= 64 or not head.startswith(b"PK\x03\x04"[:size]), "the file is cut off")
        raise FormatError("it is not a file that graph.save wrote, or it has been altered or packed again.")
    expect(
        int(start[1]) == VERSION,
        f"it is in format version {int(start[1])}, and this symtrace reads version {VERSION}. "
        "Upgrade symtrace to load a newer file",
    )
    at_most(size, limits.MAX_ARRAY_BYTES + 2 * limits.MAX_TEXT_BYTES, "bytes")
    file.seek(max(size - _DIGITS - len(_SEAL), 0))
    end = file.read()
    expect(end.startswith(_SEAL), "the file is cut off, or its end has been altered. Copy or save it again")
    expect(
        _digest(file, size - _DIGITS) == end[-_DIGITS:],
        "its checksum does not match, so it has been altered or damaged. Copy or save it again",
    )
    return size


def _go_to(file: IO[bytes], member: zipfile.ZipInfo, size: int) -> int:
    """Seeks to a member's data, and returns its length."""
    expect(member.compress_type == zipfile.ZIP_STORED, f"{member.filename} is compressed")
    expect(0 <= member.header_offset <= size - _HEADER, f"{member.filename} lies outside the file")
    file.seek(member.header_offset + _HEADER - 4)
    start = file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
    expect(start + member.file_size <= size, f"{member.filename} is longer than the file")
    return member.file_size


def _read_blocks(file: Any, entries: list[Any], length: int) -> list[Array]:
    at_most(len(entries), limits.MAX_ENTRIES, "blocks")
    total = 0
    for dtype, shape, order in entries:
        is_shape = len(shape) <= 64 and all(type(size) is int and size >= 0 for size in shape)
        expect(is_shape and order in ("C", "F") and dtype != "O", "a block is not an array of numbers")
        count = math.prod(shape) * dtype_named(dtype).itemsize
        total += count + -count % _ALIGNMENT
    expect(total == length, f"its arrays would take {total:,} bytes, and it holds {length:,}")
    blocks = [np.empty(shape, dtype_named(dtype), order) for dtype, shape, order in entries]
    for block in blocks:
        expect(file.readinto(_bytes_of(block)) == block.nbytes, "the file is cut off")
        file.seek(-block.nbytes % _ALIGNMENT, os.SEEK_CUR)
    return blocks
