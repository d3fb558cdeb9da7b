"""Random access to a tensor's bytes, whether in a file, an archive or an array."""

import math
import os
import shutil
import tempfile
import threading
import tokenize
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from splitplan.compare.encoding import DTYPES, Shape
from splitplan.errors import InputError
from splitplan.files import PathLike, reading

Bytes = NDArray[np.uint8]
_NPY_MAGIC = b"\x93NUMPY"


@dataclass(frozen=True)
class Storage:
    """`dtype` and `shape` are what the container itself declares; a raw file declares neither."""

    name: str
    size_bytes: int
    read_into: Callable[[Bytes, int], None]
    dtype: np.dtype[Any] | None = None
    shape: Shape | None = None


def _check_declared(name: str, dtype: np.dtype[Any], shape: Shape) -> None:
    if dtype.name not in DTYPES:
        raise InputError(f"{name} holds {dtype} values, not real numbers.")
    if math.prod(shape) < 1:
        raise InputError(f"{name} is empty: it has 0 values.")


def from_array(values: ArrayLike, name: str) -> Storage:
    array = np.asarray(values)
    _check_declared(name, array.dtype, array.shape)
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)

    def read_into(buffer: Bytes, offset: int) -> None:
        buffer[:] = content[offset : offset + len(buffer)]

    return Storage(name, array.nbytes, read_into, array.dtype, array.shape)


def from_path(path: PathLike, stack: ExitStack) -> Storage:
    with reading(path):
        file = stack.enter_context(Path(path).open("rb", buffering=0))  # noqa: SIM115
        if not file.seekable():
            return from_stream(file, str(path), stack)
        return _from_file(file, str(path), stack)


def from_stream(stream: IO[bytes], name: str, stack: ExitStack) -> Storage:
    """Spool a pipe or an archive's member to disk, so that memory stays flat."""
    spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, spool)
    return _from_file(spool, name, stack)


def _from_file(file: Any, name: str, stack: ExitStack) -> Storage:
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise InputError(f"{name} is empty: it has 0 bytes.")
    file.seek(0)
    if file.read(len(_NPY_MAGIC)) != _NPY_MAGIC and not name.lower().endswith(".npy"):
        return Storage(name, size, _reader(file, name, 0))
    file.seek(0)
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, column_major, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, column_major, dtype = np.lib.format.read_array_header_2_0(file)
    except (ValueError, tokenize.TokenError):
        raise InputError(f"{name} ({size:,} bytes) has no valid .npy header.") from None
    _check_declared(name, dtype, shape)
    start, expected = file.tell(), math.prod(shape) * dtype.itemsize
    if size - start != expected:
        raise InputError(
            f"{name} is truncated or damaged: its header promises {expected:,} bytes of data, "
            f"and it has {size - start:,}."
        )
    if column_major:
        mapped = np.memmap(file, dtype, "r", start, shape, "F")
        file, start = stack.enter_context(tempfile.TemporaryFile()), 0  # noqa: SIM115
        mapped.tofile(file)
    return Storage(name, expected, _reader(file, name, start), dtype, shape)


def _reader(file: Any, name: str, start: int) -> Callable[[Bytes, int], None]:
    lock = threading.Lock()

    def read_into(buffer: Bytes, offset: int) -> None:
        with lock:
            file.seek(start + offset)
            if file.readinto(buffer) != len(buffer):
                raise InputError(f"{name} shrank while it was being read.")

    return read_into
