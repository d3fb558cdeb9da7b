"""Keeping a few huge values from carrying a pass.

Cosine and relative L2 are ruled by the largest values. Where a handful hold most of the reference's
energy, the others could be anything, so those are judged again without them.
"""

import math

import numpy as np

from splitplan.compare.metrics import Array, Totals, measure
from splitplan.compare.verdict import FP16_MAX, FP16_SMALLEST_NORMAL, Comparison, Gates, judge
from splitplan.progress import Progress
from splitplan.tensors.tensor import Tensor

_HANDFUL, _HANDFUL_SHARE = 16, 0.01
_HUGE_FACTOR = 20
_LARGEST_PROBABILITY = 1.0


def _handful(count: int) -> int:
    return max(0, min(max(_HANDFUL, int(count * _HANDFUL_SHARE)), count // 2, count - 2))


def _far_above_the_bulk(magnitudes: Array) -> float:
    if not magnitudes.size:
        return math.inf
    place = magnitudes.size - 1 - _handful(magnitudes.size)
    return _HUGE_FACTOR * float(np.partition(magnitudes, place)[place])


def _ceiling(magnitudes: Array) -> float:
    """Above this a value is huge. A softmax's peak is not, nor is a modest value among zeros."""
    among_nonzero = max(_far_above_the_bulk(magnitudes[magnitudes > 0]), _LARGEST_PROBABILITY)
    among_all = max(_far_above_the_bulk(magnitudes), FP16_MAX)
    return min(among_nonzero, among_all)


def _ruled_by_outliers(totals: Totals, sample: Array, ceiling: float) -> bool:
    """An estimate from the sample, which spares ordinary tensors a second reading."""
    rest = sample[sample <= ceiling].astype(np.longdouble)
    rest_energy = np.square(rest).sum() * math.prod(totals.shape) / sample.size
    _, energy, *_ = totals.sums
    return bool(rest_energy < energy / 2)


def _is_fp16_flush(rest: Totals, whole: Totals) -> bool:
    """Whether FP16 could hold the huge values, and the others differ by less than it resolves."""
    _, energy, *_ = whole.sums
    *_, squared_error, _ = rest.sums
    fits = energy <= rest.beyond_ceiling * FP16_MAX**2
    return bool(fits and squared_error <= math.prod(rest.shape) * FP16_SMALLEST_NORMAL**2)


def outlier_failure(
    actual: Tensor,
    reference: Tensor,
    totals: Totals,
    whole: Comparison,
    gates: Gates,
    progress: Progress | None,
) -> str | None:
    """Why the comparison fails without its huge values, if it has some and it does."""
    if gates.allow_outliers or not whole.max_abs_error:
        return None
    if whole.lost_channels and gates.allow_lost_channels:
        return None
    sample = np.concatenate(totals.magnitudes)
    ceiling = _ceiling(sample)
    if not _ruled_by_outliers(totals, sample, ceiling):
        return None
    rest = measure(actual, reference, 1, None, progress, ceiling)
    # The ceiling came from a sample, so its handful is given some slack.
    if not 0 < rest.beyond_ceiling <= 2 * _handful(math.prod(totals.shape)):
        return None
    figures = judge(rest, whole.shape, gates)
    holds = figures.cosine >= gates.min_cosine and figures.relative_l2 <= gates.max_error
    if holds or _is_fp16_flush(rest, totals):
        return None
    return (
        f"Without the reference's huge values ({rest.beyond_ceiling:,} beyond ±{ceiling:.3g}), "
        f"cosine is {figures.cosine:.6f} and relative L2 is {figures.relative_l2:.3g}; "
        "--allow-outliers would skip this check."
    )
