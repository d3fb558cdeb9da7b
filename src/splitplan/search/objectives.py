"""What a search is after. An objective ranks metrics, the least first."""

from collections.abc import Callable
from typing import NamedTuple

from splitplan.planning.simulator import Metrics


class Rank(NamedTuple):
    """Meeting the constraints comes before the value."""

    violation: float
    value: float


Objective = Callable[[Metrics], Rank]


def latency(metrics: Metrics) -> Rank:
    return Rank(metrics.overload, metrics.latency_s)


def period(metrics: Metrics) -> Rank:
    """The time between frames, with enough of them in flight."""
    return Rank(metrics.overload, metrics.period_s())
