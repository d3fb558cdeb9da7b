"""The words for a part of a tensor: an axis, a range along it, and what a range requires."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Axis(NamedTuple):
    """A dimension, seen as `groups` equal runs. A band takes the same rows of each run.

    The heads in a fused projection of queries, keys and values are such an axis, with three groups.
    Positions along any axis are called rows.
    """

    dim: int
    groups: int = 1

    def length(self, dims: Sequence[int]) -> int:
        return dims[self.dim] // self.groups

    def outer(self, dims: Sequence[int]) -> int:
        """How often the axis repeats in memory."""
        return math.prod(dims[: self.dim]) * self.groups

    def moved_to(self, dim: int) -> "Axis":
        return Axis(dim, self.groups)

    def band_shape(self, dims: Sequence[int], height: int) -> tuple[int, ...]:
        return (*dims[: self.dim], height * self.groups, *dims[self.dim + 1 :])


def axis_repeating(outer: int, dims: Sequence[int]) -> Axis | None:
    """The axis of this shape that repeats so often in memory, if there is one."""
    before = 1
    for dim, size in enumerate(dims):
        if outer < before * size:
            groups, left = divmod(outer, before)
            return None if left or size % groups else Axis(dim, groups)
        before *= size
    return None


class Terms(NamedTuple):
    """An axis of a node's first operand that the node reduces. A band gives a partial result."""

    axis: Axis


Cut = Axis | Terms


class Rows(NamedTuple):
    """A half-open range along an axis. It is never empty."""

    start: int
    stop: int

    @property
    def height(self) -> int:
        return self.stop - self.start

    def hull(self, other: Self) -> "Rows":
        return Rows(min(self.start, other.start), max(self.stop, other.stop))

    def through(self, reach: "Reach") -> "Rows | None":
        rows = reach.required(self)
        return rows if rows.start < rows.stop else None

    def stretched(self, length: int) -> "Rows":
        return Rows(0, length)

    def wherever(self, other: Self) -> Self:
        return self

    def unless(self, other: Self) -> None:
        return None


WHOLE = Rows(0, 1)
"""Without an axis, a tensor has one row."""


@dataclass(frozen=True, eq=False)
class Reach:
    """For each output row, the first input row that it requires and the one after the last.

    A `part` is one of several operands laid end to end, of which some rows require nothing.
    `offset` is set where the output is a plain run of the input's rows, starting there.
    """

    first: NDArray[Any]
    stop: NDArray[Any]
    part: bool = False
    offset: int | None = None

    @cached_property
    def _lists(self) -> tuple[list[int], list[int]]:
        return self.first.tolist(), self.stop.tolist()

    def required(self, output: Rows) -> Rows:
        first, stop = self._lists
        return Rows(first[output.start], stop[output.stop - 1])


def clipped(first: NDArray[Any], stop: NDArray[Any], height: int) -> Reach:
    """Within an input of `height` rows, and never empty."""
    first = np.minimum(np.maximum(first, 0), height - 1)
    return Reach(first, np.minimum(np.maximum(stop, first + 1), height))


@lru_cache(256)
def in_units(units: int, before: int, after: int) -> Reach | None:
    """Both axes consist of so many `units`, and a row requires all of its unit."""
    if before == after == units:
        return None
    unit = np.arange(after) // (after // units)
    return Reach(unit * (before // units), (unit + 1) * (before // units))
