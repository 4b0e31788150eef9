"""Writes a model so that a failure or a kill leaves the earlier one whole."""

import contextlib
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from onnx import numpy_helper

from symtrace.atomic import replacing
from symtrace.backends.onnx.builder import element_type

LARGEST_FILE = 2**31 - 2**24  # protobuf stops at 2 GiB; the rest is room for names and shapes
_SMALLEST_EXTERNAL = 1024  # bytes; shape inference reads the smaller ones
_ALIGNMENT = 4096  # lets a runtime map the data


def _add_external(model: Any, name: str, array: np.ndarray[Any, Any], file: IO[bytes], location: str) -> None:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=element_type(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": file.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)


def _own_data_files(path: Path) -> list[Path]:
    """Those that an earlier export wrote for the model now at `path`."""
    pattern = re.compile(rf"{re.escape(path.name)}\.[0-9a-f]{{16}}\.data")
    try:
        found = [other for other in path.parent.iterdir() if pattern.fullmatch(other.name)]
        contents = path.read_bytes() if found and path.is_file() else b""
    except OSError:
        return []
    return [other for other in found if os.fsencode(other.name) in contents]


def write(model: Any, arrays: Mapping[str, np.ndarray[Any, Any]], target: str | os.PathLike[str]) -> None:
    """External data gets a new name each time, so that replacing the model is the one step that counts."""
    path = Path(os.path.realpath(target))
    data, stale = path.with_name(f"{path.name}.{secrets.token_hex(8)}.data"), _own_data_files(path)
    is_large = model.ByteSize() + sum(array.nbytes for array in arrays.values()) > LARGEST_FILE
    try:
        with replacing(data) if is_large else contextlib.nullcontext() as file:
            for name, array in arrays.items():
                if file is not None and array.nbytes >= _SMALLEST_EXTERNAL:
                    _add_external(model, name, array, file, data.name)
                else:
                    model.graph.initializer.append(numpy_helper.from_array(array, name))
        with replacing(target) as file:
            file.write(model.SerializeToString())
    except BaseException:
        if data not in _own_data_files(path):  # an interrupt may come just after the model is in place
            data.unlink(missing_ok=True)
        raise
    for old in stale:
        old.unlink(missing_ok=True)
