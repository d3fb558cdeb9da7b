"""Agreeing on one logical shape for two stored tensors. Nothing is broadcast or truncated."""

import math
from typing import NamedTuple

from splitplan.compare.diagnose import size_hints
from splitplan.errors import InputError
from splitplan.tensors.encoding import Encoding, Shape, as_nchw, item_bytes
from splitplan.tensors.storage import Storage
from splitplan.tensors.tensor import Tensor, declared_encoding
from splitplan.units import format_shape

Side = tuple[Storage, Encoding]


class Pair(NamedTuple):
    """`shape` is the logical one, and `notes` say what was assumed."""

    actual: Tensor
    reference: Tensor
    shape: Shape
    notes: list[str]


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _declared_shape(storage: Storage, encoding: Encoding) -> Shape | None:
    shape = storage.shape
    if shape is None or encoding.row_stride or encoding.layout == "NC1HWC0":
        return None
    if encoding.layout == "NHWC":
        return (shape[0], shape[3], shape[1], shape[2]) if len(shape) == 4 else None
    return shape or (1,)


def logical_shape(sides: list[Side], shape: Shape | None) -> Shape:
    """`shape` if given, else what a container declares, else the last side's number of values."""
    declared = [(side[0].name, found) for side in sides if (found := _declared_shape(*side))]
    # A flat array says nothing about shape, so only its length has to agree.
    shaped = [(name, found) for name, found in declared if len(_squeezed(found)) > 1]
    if shape is None and len({_squeezed(found) for _, found in shaped}) > 1:
        (first, one), (second, other) = shaped
        permuted = " If one is channels-last, add --layout NHWC or --ref-layout NHWC."
        raise InputError(
            f"{first} is {format_shape(one)} ({math.prod(one):,} values) but {second} is "
            f"{format_shape(other)} "
            f"({math.prod(other):,}).{permuted * (sorted(one) == sorted(other))}"
        )
    if shape is None and (shaped or declared):
        shape = (shaped or declared)[-1][1]
    if shape and len(shape) == 2 and any(encoding.row_stride for _, encoding in sides):
        shape = (1, 1, *shape)  # a matrix's rows run along its last axis
    for _, encoding in sides:
        rows_only = encoding.layout == "NCHW" and not encoding.swap_rgb
        if encoding.needs_shape and (shape is None or (len(shape) != 4 and not rows_only)):
            raise InputError("A layout, a row stride or --swap-rgb needs --shape NxCxHxW.")
        if shape and encoding.swap_rgb and shape[1] != 3:
            raise InputError(f"--swap-rgb needs 3 channels, not {shape[1]}.")
    storage, encoding = sides[-1]
    return shape or (max(1, storage.size_bytes // item_bytes(encoding.dtype or "float32")),)


def view(side: Side, shape: Shape) -> Tensor:
    storage, encoding = side
    if storage.holds_strings:
        raise InputError(f"{storage.name} holds {storage.dtype} values, not real numbers.")
    if storage.looks_like_text and encoding.dtype is None:
        raise InputError(f"{storage.name} looks like text. Save it as .npy, or give its dtype.")
    return Tensor(storage, declared_encoding(storage, encoding), as_nchw(shape))


def describe(tensor: Tensor) -> str:
    size = tensor.storage.size_bytes
    values, spare = divmod(size, item_bytes(tensor.dtype))
    rest = f" and {spare} bytes over" if spare else ""
    return f"{tensor.storage.name} has {size:,} bytes ({values:,} {tensor.dtype} values{rest})"


def pair(first: Side, second: Side, shape: Shape | None) -> Pair:
    shape = logical_shape([first, second], shape)
    actual, reference = view(first, shape), view(second, shape)
    notes = []
    halved = actual.recoded(dtype="float16")
    if actual.encoding.dtype is None and reference.dtype == "float32" and halved.fits:
        actual = halved
        notes.append(
            f"{actual.storage.name} is half the size of float32, so it was read as float16."
        )
    elif actual.encoding.dtype is None and reference.encoding.dtype is None:
        notes.append(
            "Both files were read as float32; for other types give --dtype and --ref-dtype."
        )
    if not (actual.fits and reference.fits):
        wrong = reference if actual.fits else actual
        raise InputError(
            f"{describe(actual)} and {describe(reference)}, but shape {format_shape(shape)} needs "
            f"{wrong.needed_bytes:,} bytes in {wrong.storage.name}. {size_hints(actual, reference)}"
        )
    return Pair(actual, reference, shape, notes)
