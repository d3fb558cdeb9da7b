"""From sums to figures, and from figures to a pass or a failure."""

import decimal
import math
from dataclasses import dataclass, replace

import numpy as np

from splitplan.compare.metrics import DECADES, Totals
from splitplan.errors import InputError
from splitplan.tensors.encoding import Shape

MIN_COSINE = 0.99
MAX_RELATIVE_L2 = 0.05
FP16_SMALLEST_NORMAL, FP16_MAX = 2.0**-14, 65504.0
_SPARSE_CHANNEL_NORM = 0.05
_WORST_ROWS = 3


@dataclass(frozen=True)
class Gates:
    min_cosine: float = MIN_COSINE
    max_error: float = MAX_RELATIVE_L2
    atol: float | None = None
    rtol: float | None = None
    allow_nonfinite: bool = False
    allow_lost_channels: bool = False
    allow_outliers: bool = False

    def __post_init__(self) -> None:
        if not -1 <= self.min_cosine <= 1:
            raise InputError(f"--min-cosine: {self.min_cosine} is not between -1 and 1.")
        for name in ("max_error", "atol", "rtol"):
            if not (value := getattr(self, name) or 0) >= 0:
                raise InputError(f"--{name.replace('_', '-')}: {value} is not zero or more.")

    @property
    def elementwise_rtol(self) -> float | None:
        return None if self.atol is None and self.rtol is None else self.rtol or 0.0


@dataclass(frozen=True)
class Ranking:
    actual: list[int]
    reference: list[int]
    actual_values: list[float]
    reference_values: list[float]
    agreement: int


@dataclass(frozen=True)
class NonFinite:
    actual_nan: int
    actual_inf: int
    reference_nan: int
    reference_inf: int
    unmatched: int
    first_unmatched_index: int | None


@dataclass(frozen=True)
class Region:
    """A channel or a row, and the root mean square of its errors."""

    index: int
    rms_error: float


@dataclass(frozen=True)
class Bin:
    below: float
    fraction: float


@dataclass(frozen=True)
class Comparison:
    passed: bool
    shape: Shape
    cosine: float
    relative_l2: float
    snr_db: float
    max_abs_error: float
    max_error_index: int
    mean_abs_error: float
    nonfinite: NonFinite
    top_k: Ranking
    worst_channel: Region | None
    worst_rows: list[Region]
    lost_channels: list[int]
    histogram: list[Bin]
    failures: list[str]
    hints: list[str]
    notes: list[str]


def _rounded(value: float, digits: int, rounding: str) -> str:
    """Rounded away from the gate, so that the printed flag does pass."""
    return f"{float(decimal.Context(digits, rounding).create_decimal(value)):.{digits}g}"


def _worst(squares: np.ndarray, cells: int, count: int) -> list[Region]:
    order = np.argsort(-squares, kind="stable")[: count * (len(squares) > 1)]
    return [
        Region(int(i), math.sqrt(squares[i] * len(squares) / cells)) for i in order if squares[i]
    ]


def _lost_channels(totals: Totals) -> list[int]:
    """Channels that are all zero in ACTUAL where the reference carries a signal.

    Values that FP16 flushes are no signal. Nor are a few small ones among zeros: that is a nearly
    dead ReLU channel, which rounding may well silence.
    """
    _, reference, actual, nonzero = totals.channels
    cells = math.prod(totals.shape) // totals.shape[1]
    if cells < 2 or totals.shape[1] < 2:
        return []
    dense = (nonzero >= cells / 2) & (reference > cells * FP16_SMALLEST_NORMAL**2)
    lost = (actual == 0) & (dense | (reference > _SPARSE_CHANNEL_NORM**2))
    return [int(channel) for channel in np.flatnonzero(lost)]


def _failures(result: Comparison, totals: Totals, gates: Gates) -> list[str]:
    failures = []
    if result.cosine < gates.min_cosine:
        least = _rounded(result.cosine, 6, decimal.ROUND_FLOOR)
        failures.append(f"Cosine is below {gates.min_cosine}; --min-cosine {least} would pass.")
    if result.relative_l2 > gates.max_error:
        most = _rounded(result.relative_l2, 3, decimal.ROUND_CEILING)
        failures.append(f"Relative L2 is above {gates.max_error}; --max-error {most} would pass.")
    if gates.elementwise_rtol is not None and totals.needed_atol > (gates.atol or 0):
        most = _rounded(totals.needed_atol, 3, decimal.ROUND_CEILING)
        failures.append(f"An element is outside --atol and --rtol; --atol {most} would pass.")
    if result.nonfinite.unmatched and not gates.allow_nonfinite:
        failures.append(
            f"{result.nonfinite.unmatched:,} NaN or infinite values are unmatched, the first at "
            f"index {result.nonfinite.first_unmatched_index}; --allow-nonfinite would skip them."
        )
    if totals.special[4] == math.prod(totals.shape):
        failures.append("No pair of finite values is left to compare.")
    if result.lost_channels and not gates.allow_lost_channels:
        listed = ", ".join(f"channel {channel}" for channel in result.lost_channels[:8])
        failures.append(
            f"{len(result.lost_channels)} lost, all zeros in ACTUAL alone: {listed}; "
            "--allow-lost-channels would pass."
        )
    return failures


def judge(totals: Totals, shape: Shape, gates: Gates) -> Comparison:
    actual, reference, product, squared_error, absolute_error = totals.sums
    cells = math.prod(shape)
    nan, inf, reference_nan, reference_inf, left_out, unmatched = map(int, totals.special)
    with np.errstate(all="ignore"):
        relative_l2 = float(np.sqrt(squared_error / reference)) if squared_error else 0.0
        snr_db = float(-20 * np.log10(relative_l2))
    cosine = float(not squared_error)
    if actual and reference and squared_error:
        cosine = float(np.clip(product / np.sqrt(actual) / np.sqrt(reference), -1, 1))
    first = int(totals.first_unmatched) if unmatched else None
    indices = [top.indices.tolist() for top in totals.tops]
    values = [top.values.tolist() for top in totals.tops]
    edges = [*(10.0**decade for decade in DECADES), math.inf]
    fractions = (totals.histogram / totals.histogram.sum()).tolist()
    figures = Comparison(
        passed=False,
        shape=shape,
        cosine=cosine,
        relative_l2=relative_l2,
        snr_db=snr_db,
        max_abs_error=totals.largest[0],
        max_error_index=-totals.largest[1],
        mean_abs_error=float(absolute_error / max(1, cells - left_out)),
        nonfinite=NonFinite(nan, inf, reference_nan, reference_inf, unmatched, first),
        top_k=Ranking(
            indices[0], indices[1], values[0], values[1], len({*indices[0]} & {*indices[1]})
        ),
        worst_channel=next(iter(_worst(totals.channels[0], cells, 1)), None),
        worst_rows=_worst(totals.rows, cells, _WORST_ROWS),
        lost_channels=_lost_channels(totals),
        histogram=list(map(Bin, edges, fractions)),
        failures=[],
        hints=[],
        notes=[],
    )
    failures = _failures(figures, totals, gates)
    return replace(figures, passed=not failures, failures=failures)
