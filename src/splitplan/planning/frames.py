"""A network's inputs: from arrays, from a file, or seeded."""

import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from splitplan.compare.api import load_stored
from splitplan.compare.archive import is_collection, members, open_single
from splitplan.compare.encoding import Encoding
from splitplan.compare.storage import Storage
from splitplan.errors import InputError
from splitplan.files import PathLike
from splitplan.graph.network import Graph, Tensor
from splitplan.units import format_shape

Frame = dict[str, NDArray[Any]]
FrameLike = PathLike | ArrayLike | Mapping[str, ArrayLike] | None


def _seeded(tensor: Tensor, rng: np.random.Generator) -> NDArray[Any]:
    if tensor.dtype.kind == "f":
        return np.asarray(rng.standard_normal(tensor.dims, np.float32), tensor.dtype)
    return np.asarray(
        rng.integers(0, 128 if tensor.dtype.itemsize == 1 else 2, tensor.dims), tensor.dtype
    )


def _read(storage: Storage, tensor: Tensor) -> NDArray[Any]:
    if storage.dtype is not None:
        return load_stored(storage, Encoding(), None)
    return load_stored(storage, Encoding(tensor.dtype.name), tensor.dims)


def _from_file(path: PathLike, inputs: dict[str, Tensor]) -> Frame:
    with ExitStack() as stack:
        if len(inputs) == 1 or not is_collection(path):
            first = next(iter(inputs.values()))
            return {first.name: _read(open_single(path, stack), first)}
        files = {name.removesuffix(".npy"): opener for name, opener in members(path, stack).items()}
        return {name: _read(files[name](stack), inputs[name]) for name in inputs if name in files}


def _conformed(values: NDArray[Any], tensor: Tensor, origin: str) -> NDArray[Any]:
    if values.shape not in (tensor.dims, tensor.dims[1:]) or values.size != math.prod(tensor.dims):
        raise InputError(
            f"{origin} is {format_shape(values.shape)}, but input {tensor.name} is "
            f"{format_shape(tensor.dims)}."
        )
    # Integers for a float input are most likely pixels that nobody normalised.
    if values.dtype != tensor.dtype and not values.dtype.kind == tensor.dtype.kind == "f":
        raise InputError(
            f"{origin} holds {values.dtype}, but input {tensor.name} takes {tensor.dtype}."
        )
    return np.array(values, tensor.dtype, order="C", copy=None).reshape(tensor.dims)


def make_frame(graph: Graph, given: FrameLike) -> Frame:
    inputs = {name: graph.tensors[name] for name in graph.inputs}
    if given is None:
        rng = np.random.default_rng(0)
        return {name: _seeded(tensor, rng) for name, tensor in inputs.items()}
    origin = "The frame"
    if isinstance(given, str | os.PathLike):
        origin, arrays = str(given), _from_file(given, inputs)
    elif isinstance(given, Mapping):
        arrays = {name: np.asarray(values) for name, values in given.items()}
    else:
        arrays = {graph.inputs[0]: np.asarray(given)}
    if missing := [name for name in inputs if name not in arrays]:
        raise InputError(
            f"{origin} lacks input {missing[0]}. Give a .npz with {', '.join(inputs)}."
        )
    return {name: _conformed(arrays[name], tensor, origin) for name, tensor in inputs.items()}
