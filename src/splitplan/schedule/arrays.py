"""Taking and joining rows along an axis that may consist of several equal runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _in_runs(values: NDArray[Any], axis: int, groups: int) -> NDArray[Any]:
    return values.reshape(*values.shape[:axis], groups, -1, *values.shape[axis + 1 :])


def _merged(runs: NDArray[Any], axis: int) -> NDArray[Any]:
    return runs.reshape(*runs.shape[:axis], -1, *runs.shape[axis + 2 :])


def rows_of(values: NDArray[Any], axis: int, groups: int, start: int, stop: int) -> NDArray[Any]:
    """A view, where there is one run."""
    before = (slice(None),) * axis
    if groups == 1:
        return values[(*before, slice(start, stop))]
    return _merged(_in_runs(values, axis, groups)[(*before, slice(None), slice(start, stop))], axis)


def joined(parts: Sequence[NDArray[Any]], axis: int, groups: int) -> NDArray[Any]:
    if groups == 1:
        return np.concatenate(parts, axis)
    return _merged(np.concatenate([_in_runs(part, axis, groups) for part in parts], axis + 1), axis)
