"""How one dump among many is stored, as far as the flags, the file and the model tell."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splitplan.compare.metrics import Array
from splitplan.compare.pairing import Pair, pair
from splitplan.compare.samples import sample, sample_boxes
from splitplan.tensors.encoding import Encoding
from splitplan.tensors.storage import Storage, from_array

_EIGHT_BITS = ("int8", "uint8")
_RAW_FOR_FLOATS = {1: "int8", 2: "float16", 4: "float32"}
_RAW_INTEGERS = {1: "uint8", 4: "int32", 8: "int64"}


class _Fit(NamedTuple):
    residual: float
    scale: float
    zero_point: float
    dtype: str


def _fitted(sides: Pair, dtype: str) -> _Fit:
    boxes = sample_boxes(sides.reference)
    stored = sample(sides.actual.recoded(dtype=dtype), boxes)
    expected = np.nan_to_num(sample(sides.reference, boxes), posinf=0, neginf=0)
    # The ratio of the spreads, unlike a regression's slope, does not shrink where a layer is wrong.
    scale = float(expected.std() / stored.std()) if stored.std() and expected.std() else 1.0
    zero_point = float(stored.mean() - expected.mean() / scale)
    residual = float(np.linalg.norm((stored - zero_point) * scale - expected))
    return _Fit(residual, scale, zero_point, dtype)


def _with_fitted_scale(sides: Pair, dtypes: tuple[str, ...]) -> Pair:
    _, scale, zero_point, dtype = min(_fitted(sides, each) for each in dtypes)
    note = (
        f"{sides.actual.storage.name} was read as {dtype} with a fitted scale of {scale:.4g} and a "
        f"zero point of {zero_point:.1f}, which would hide a wrong gain. Give --scale to judge it."
    )
    actual = sides.actual.recoded(dtype=dtype, scale=scale, zero_point=zero_point)
    return sides._replace(actual=actual, notes=[note])


def _raw_dtype(storage: Storage, expected: Array) -> str | None:
    """Where only the size can tell."""
    item_bytes = storage.size_bytes // expected.size
    if expected.dtype.kind == "f":
        return _RAW_FOR_FLOATS.get(item_bytes)
    return expected.dtype.name if item_bytes == expected.itemsize else _RAW_INTEGERS.get(item_bytes)


def paired(storage: Storage, encoding: Encoding, name: str, expected: Array) -> Pair:
    """The flags describe a whole folder, so a layout binds only the tensors that can have one."""
    if expected.ndim != 4:
        encoding = replace(encoding, layout="NCHW", row_stride=None)
    if expected.shape[1:2] != (3,) or expected.ndim != 4:
        encoding = replace(encoding, swap_rgb=False)
    if expected.dtype.kind != "f":  # the model's own whole numbers
        encoding = replace(encoding, scale=1.0, zero_point=0.0)
    untyped = storage.dtype is None and encoding.dtype is None
    if untyped:
        encoding = replace(encoding, dtype=_raw_dtype(storage, expected))
    reference = from_array(expected, f"the model's {name}")
    sides = pair((storage, encoding), (reference, Encoding()), None)
    stored = sides.actual.dtype
    if stored in _EIGHT_BITS and expected.dtype.kind == "f" and not encoding.is_scaled:
        return _with_fitted_scale(sides, _EIGHT_BITS if untyped else (stored,))
    if untyped and stored != expected.dtype.name:
        return sides._replace(notes=[f"{storage.name} was read as {stored}, going by its size."])
    return sides
