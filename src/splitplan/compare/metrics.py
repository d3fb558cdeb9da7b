"""Distances between two tensors, accumulated box by box in float64 or wider."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.progress import Progress
from splitplan.tensors.encoding import Shape
from splitplan.tensors.tensor import Box, Tensor, Tiling

CHUNK_CELLS = 2**17
MAX_TRACKED = 2**18
"""Channels or rows beyond which their separate sums are not kept."""
DECADES = range(-9, 4)
_HISTOGRAM_SAMPLE = 2**16
_MAGNITUDE_SAMPLE = 2**13
_DOT_LENGTH = 4096  # short enough that BLAS starts no threads of its own

Array = NDArray[Any]


def _dot(first: Array, second: Array) -> Any:
    whole = len(first) - len(first) % _DOT_LENGTH
    blocks = np.vecdot(
        first[:whole].reshape(-1, _DOT_LENGTH), second[:whole].reshape(-1, _DOT_LENGTH)
    )
    return blocks.sum() + first[whole:] @ second[whole:]


def _flat_indices(positions: Any, box: Box, shape: Shape) -> Any:
    local = np.unravel_index(positions, [len(span) for span in box])
    return np.ravel_multi_index(
        [at + span.start for at, span in zip(local, box, strict=True)], shape
    )


class TopK:
    """The largest values, the earlier index first among equals. NaN is never ranked."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.values: Array = np.empty(0)
        self.indices: Array = np.empty(0, np.int64)

    def offer(self, values: Array, box: Box, shape: Shape) -> None:
        full = len(self.values) == self._count
        floor = self.values[-1] if full else -np.inf
        peak = values.max()
        if peak < floor or (
            full and peak == floor and _flat_indices(0, box, shape) > self.indices[-1]
        ):
            return
        places = np.flatnonzero(values >= floor)
        if len(places) > self._count:
            found = values[places]
            least = np.partition(found, -self._count)[-self._count]
            places = np.concatenate([places[found > least], places[found == least][: self._count]])
        self.merge(values[places], _flat_indices(places, box, shape))

    def merge(self, values: Array, indices: Array) -> None:
        values, indices = np.append(self.values, values), np.append(self.indices, indices)
        order = np.lexsort((indices, -values))[: self._count]
        self.values, self.indices = values[order], indices[order]


class Totals:
    """Sums over the pairs in which both values are finite, and counts of the others.

    With a `ceiling`, pairs whose reference is finite and beyond it are left out too.
    """

    def __init__(self, shape: Shape, top: int, rtol: float | None, ceiling: float | None) -> None:
        self.shape, self._rtol, self._ceiling = shape, rtol, ceiling
        self.beyond_ceiling = 0
        self.magnitudes: list[Array] = []  # of an even sample of the reference
        # actual², reference², actual·reference, error², |error|
        self.sums = np.zeros(5, np.longdouble)
        # NaN and infinity in actual, the same in reference, pairs left out, pairs unmatched
        self.special = np.zeros(6, np.int64)
        self.first_unmatched = math.inf
        self.largest = (0.0, 0)  # the error, and its negated index so that max() takes the first
        self.needed_atol = 0.0
        self.tops = TopK(top), TopK(top)
        self.histogram = np.zeros(len(DECADES) + 1, np.int64)
        tracked = shape[1] * shape[2] > 1 and max(shape[1:3]) <= MAX_TRACKED
        # error², reference², actual², and how many reference values are not zero
        self.channels = np.zeros((4, shape[1] * tracked))
        self.rows = np.zeros(shape[2] * tracked)
        self._scratch: Array = np.empty((3, 0))

    def add(self, stored_actual: Array, stored_reference: Array, box: Box) -> None:
        size = stored_actual.size
        if self._scratch.shape[1] < size:
            self._scratch = np.empty((3, size))
        actual, reference, error = self._scratch[:, :size]
        for top, wide, stored in zip(
            self.tops, (actual, reference), (stored_actual, stored_reference), strict=True
        ):
            wide.reshape(stored.shape)[...] = stored
            top.offer(stored.reshape(-1) if stored.dtype == np.float32 else wide, box, self.shape)
        if self._ceiling is not None:
            beyond = np.isfinite(reference) & (np.abs(reference) > self._ceiling)
            self.beyond_ceiling += int(np.count_nonzero(beyond))
            actual[beyond] = reference[beyond] = 0
        energies = _dot(actual, actual), _dot(reference, reference)
        if not all(1e-200 < energy < 1e200 for energy in energies):
            self._set_aside_special(actual, reference, box)
            if any(
                0 < peak < 1e-100 or peak > 1e100 for peak in np.abs([actual, reference]).max(1)
            ):
                actual, reference, error = self._scratch[:, :size].astype(np.longdouble)
            energies = _dot(actual, actual), _dot(reference, reference)
        np.abs(np.subtract(actual, reference, out=error), out=error)
        self.sums += (*energies, _dot(actual, reference), _dot(error, error), error.sum())
        worst = error.argmax()
        if error[worst] and error[worst] >= self.largest[0]:
            where = int(_flat_indices(worst, box, self.shape))
            self.largest = max(self.largest, (float(error[worst]), -where))
        if self._rtol is not None:
            excess = (error - self._rtol * np.abs(reference)).max()
            self.needed_atol = max(self.needed_atol, float(excess))
        step = math.prod(self.shape) // _HISTOGRAM_SAMPLE | 1
        bins = np.searchsorted(10.0 ** np.array(DECADES), error[::step], side="right")
        self.histogram += np.bincount(bins, minlength=len(self.histogram))
        self.magnitudes.append(np.abs(reference[:: math.prod(self.shape) // _MAGNITUDE_SAMPLE | 1]))
        if self.rows.size:
            self._add_regions(
                *(x.reshape(stored_actual.shape) for x in (actual, reference, error)), box=box
            )

    def _add_regions(self, actual: Array, reference: Array, error: Array, *, box: Box) -> None:
        channels = self.channels[:, box[1].start : box[1].stop]
        by_row = np.vecdot(error, error)
        self.rows[box[2].start : box[2].stop] += by_row.sum((0, 1))
        channels[0] += by_row.sum((0, 2))
        for sums, values in zip(channels[1:], (reference, actual), strict=False):
            planes = values.reshape(*values.shape[:2], -1)
            sums += np.vecdot(planes, planes).sum(0)
        silent = channels[2] == 0
        if silent.any():
            channels[3, silent] += np.count_nonzero(reference[:, silent], axis=(0, 2, 3))

    def _set_aside_special(self, actual: Array, reference: Array, box: Box) -> None:
        special = ~(np.isfinite(actual) & np.isfinite(reference))
        unmatched = special & (actual != reference) & ~(np.isnan(actual) & np.isnan(reference))
        masks = [test(side) for side in (actual, reference) for test in (np.isnan, np.isinf)]
        self.special += [np.count_nonzero(mask) for mask in (*masks, special, unmatched)]
        if unmatched.any():
            first = int(_flat_indices(unmatched.argmax(), box, self.shape))
            self.first_unmatched = min(self.first_unmatched, first)
        actual[special] = reference[special] = 0

    def merge(self, other: "Totals") -> None:
        for name in ("sums", "special", "histogram", "channels", "rows"):
            getattr(self, name)[...] += getattr(other, name)
        self.beyond_ceiling += other.beyond_ceiling
        self.magnitudes += other.magnitudes
        self.first_unmatched = min(self.first_unmatched, other.first_unmatched)
        self.largest = max(self.largest, other.largest)
        self.needed_atol = max(self.needed_atol, other.needed_atol)
        for mine, theirs in zip(self.tops, other.tops, strict=True):
            mine.merge(theirs.values, theirs.indices)


def measure(
    actual: Tensor,
    reference: Tensor,
    top: int,
    rtol: float | None,
    progress: Progress | None,
    ceiling: float | None = None,
) -> Totals:
    """Two threads take alternate boxes, so the result does not depend on their timing."""
    boxes = Tiling([actual, reference], CHUNK_CELLS)
    stopped = threading.Event()

    def lane(first: int) -> Totals:
        totals = Totals(actual.shape, top, rtol, ceiling)
        with np.errstate(all="ignore"):
            for index in range(first, len(boxes), 2):
                if stopped.is_set():
                    break
                box = boxes[index]
                totals.add(actual.read(box), reference.read(box), box)
                if progress and not first:
                    progress(index, len(boxes))
        return totals

    with ThreadPoolExecutor(1) as pool:
        try:
            odd = pool.submit(lane, 1)
            totals = lane(0)
            totals.merge(odd.result())
        finally:
            stopped.set()
    return totals
