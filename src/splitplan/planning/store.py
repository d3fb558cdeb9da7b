"""The rows that one device holds. `verify` and `run` both keep their tensors here."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.errors import SplitplanError
from splitplan.planning.steps import Band, TensorInfo
from splitplan.units import format_shape

_COMBINES = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class MissingRows(Exception):
    """A step reads rows that the device neither computed nor was sent."""

    cause = "a device reads rows that it neither holds nor was sent"

    def __init__(self, band: Band) -> None:
        super().__init__(f"rows {band.start} to {band.stop - 1} of {band.tensor} are missing")
        self.band = band


class WrongBand(SplitplanError):
    """The engine gave another shape or type than was planned, which must never become an output."""

    def __init__(self, band: Band, values: NDArray[Any], info: TensorInfo) -> None:
        self.band = band
        self.cause = (
            f"it is {format_shape(values.shape)} {values.dtype} where "
            f"{format_shape(info.band_shape(band))} {info.dtype} was planned"
        )
        super().__init__(
            f"A band of {band.tensor} is wrong: {self.cause}. This is a fault in splitplan, or the "
            "model's shapes change from frame to frame."
        )


def check_band(band: Band, values: NDArray[Any], info: TensorInfo) -> None:
    planned = info.band_shape(band), np.dtype(info.dtype)
    if info.shape is not None and (values.shape, values.dtype) != planned:
        raise WrongBand(band, values, info)


def combined(how: str, parts: list[NDArray[Any]]) -> NDArray[Any]:
    return np.asarray(reduce(_COMBINES[how], parts))


class Store:
    def __init__(self, tensors: dict[str, TensorInfo]) -> None:
        self._tensors = tensors
        self._pieces: dict[str, dict[tuple[int, int], NDArray[Any]]] = {}

    def whole(self, name: str) -> Band:
        return Band(name, 0, self._tensors[name].rows)

    def put(self, band: Band, values: NDArray[Any]) -> None:
        check_band(band, values, self._tensors[band.tensor])
        self._pieces.setdefault(band.tensor, {})[band.start, band.stop] = values

    def drop(self, name: str) -> None:
        self._pieces.pop(name, None)

    def take(self, band: Band) -> NDArray[Any]:
        """The band as one contiguous array."""
        pieces, info = self._pieces.get(band.tensor, {}), self._tensors[band.tensor]
        if (exact := pieces.get((band.start, band.stop))) is not None:
            return exact
        parts, row, gap_stop = [], band.start, band.stop
        for start, stop in sorted(pieces):
            if start > row:
                gap_stop = min(start, band.stop)
                break
            if row < min(stop, band.stop):
                rows = slice(row - start, min(stop, band.stop) - start)
                values = pieces[start, stop]
                parts.append(
                    values if info.axis is None else values[(*[slice(None)] * info.axis, rows)]
                )
                row = min(stop, band.stop)
        if row < band.stop:
            raise MissingRows(Band(band.tensor, row, gap_stop))
        if info.combine:
            return combined(info.combine, parts)
        return np.concatenate(parts, info.axis)
