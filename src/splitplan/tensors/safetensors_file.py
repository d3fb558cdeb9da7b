"""The tensors in a .safetensors file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from splitplan.errors import InputError
from splitplan.files import PathLike, reading
from splitplan.formats import Format, identify_path, mismatch
from splitplan.tensors.encoding import numpy_dtype
from splitplan.tensors.storage import Storage, from_array

SUFFIX = ".safetensors"


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    """Anew for each tensor, since the pages of an open file stay in memory."""
    import safetensors

    with reading(path):
        if (found := identify_path(path)) and found != Format.SAFETENSORS:
            raise InputError(mismatch(path, found, Format.SAFETENSORS))
        try:
            with safetensors.safe_open(path, "np") as file:  # type: ignore[no-untyped-call, unused-ignore]
                yield file
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is not a whole safetensors file: {error}") from None


def tensor_names(path: PathLike) -> list[str]:
    with _opened(path) as file:
        return list(file.keys())


def open_tensor(path: PathLike, name: str, _: ExitStack) -> Storage:
    numpy_dtype("bfloat16")  # which teaches NumPy that type's name
    with _opened(path) as file:
        if (kind := file.get_slice(name).get_dtype()).startswith(("F4", "F6", "F8")):
            raise InputError(f"{path}:{name} holds {kind} values. Save them as a wider type.")
        return from_array(file.get_tensor(name), f"{path}:{name}")
