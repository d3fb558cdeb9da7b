"""Fitting a latency model to timed work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.errors import InputError
from splitplan.hardware.latency import FLOP_TERMS, SLOPE_UNIT_S, LatencyModel, Work

_FOLDS = 5
_REWEIGHTINGS = 4
_OUTLIER = 0.15
_NOISY_SPREAD = 0.2
_THROTTLED_DRIFT = 0.1

Groups = Sequence[Sequence[str]]
"""Terms that share one price."""
FLOPS_ONLY: Groups = (FLOP_TERMS, ("calls",))


@dataclass(frozen=True)
class Sample:
    work: Work
    seconds: float
    weight: float = 1.0


@dataclass(frozen=True)
class Fit:
    """The errors are median relative ones, each sample judged by a fit that left it out."""

    model: LatencyModel
    error: float | None
    flops_only_error: float | None


def _solve(relative: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """Non-negative least squares on the relative error, with Huber's weights against outliers."""
    from scipy.optimize import nnls

    scale, trust = np.linalg.norm(relative, axis=0) + 1e-300, weights
    for _ in range(_REWEIGHTINGS):
        prices: NDArray[Any] = (
            nnls(relative / scale * trust[:, None], trust, maxiter=1000)[0] / scale
        )
        trust = weights * np.sqrt(_OUTLIER / np.maximum(np.abs(relative @ prices - 1), _OUTLIER))
    return prices


def _fit_groups(samples: Sequence[Sample], groups: Groups) -> tuple[list[float], float | None]:
    seconds = np.array([sample.seconds for sample in samples])
    amounts = np.array(
        [[sum(s.work.get(term, 0) for term in group) for group in groups] for s in samples], float
    )
    relative = amounts / seconds[:, None]
    # A network's time is mostly that of its long operators, so they count for somewhat more.
    weights = (
        np.array([sample.weight for sample in samples]) ** 0.5 * (seconds / seconds.mean()) ** 0.25
    )
    folds, errors = np.arange(len(samples)) % _FOLDS, list[float]()
    for fold in set(folds.tolist()) if len(samples) > len(groups) else ():
        prices = _solve(relative[folds != fold], weights[folds != fold])
        errors += np.abs(relative[folds == fold] @ prices - 1).tolist()
    return _solve(relative, weights).tolist(), float(np.median(errors)) if errors else None


def fit(name: str, samples: Sequence[Sample], groups: Groups, facts: dict[str, str]) -> Fit:
    """The first line is a fit of its own, on FLOPs alone, so that it stays usable by itself."""
    (flop_s, call_s), plain_error = _fit_groups(samples, FLOPS_ONLY)
    if not 1e-9 <= flop_s / SLOPE_UNIT_S <= 1e9:
        raise InputError("The times do not rise with the FLOPs, so no latency model fits them.")
    prices, error = _fit_groups(samples, groups)
    if not any(
        price for group, price in zip(groups, prices, strict=True) if group[0] in FLOP_TERMS
    ):
        raise InputError("These timings cannot show the cost of a FLOP. Time larger operators.")
    prices_s = {term: price for group, price in zip(groups, prices, strict=True) for term in group}
    said = "unknown" if error is None else f"{error:.0%} median"
    facts = facts | {"error": f"{said}, on {len(samples)} samples held out in turn"}
    model = LatencyModel(
        name, flop_s / SLOPE_UNIT_S, call_s, {} if groups is FLOPS_ONLY else prices_s, facts
    )
    return Fit(model, error, plain_error)


def disturbances(batches: Sequence[Sequence[Sequence[float]]]) -> list[str]:
    """Warnings, from each batch's seconds by round and by shard."""
    paces = [(totals := np.sum(rounds, axis=1)) / np.median(totals) for rounds in batches]
    low, high = np.percentile(np.concatenate(paces), [10, 90])
    drift = np.median(
        [np.median(p[-(len(p) // 3) :]) / np.median(p[: len(p) // 3]) - 1 for p in paces]
    )
    warnings = []
    if high - low > _NOISY_SPREAD:
        warnings.append(
            f"The machine was noisy: repeats differ by {high - low:.0%}. Stop other work and "
            f"calibrate again."
        )
    if drift > _THROTTLED_DRIFT:
        warnings.append(
            f"The machine slowed by {drift:.0%} as it worked, so it may be throttling. Check "
            f"its cooling and power."
        )
    return warnings
