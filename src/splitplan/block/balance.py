"""Ways to share rows among devices. Each returns the number of rows for each device."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

Cost = Callable[[int, int], float]
"""Seconds for a device, by its index, to deliver so many rows. It never falls as rows rise."""


def even(rows: int, devices: int) -> list[int]:
    share, spare = divmod(rows, devices)
    return [share + (device < spare) for device in range(devices)]


def proportional(rows: int, weights: Sequence[float]) -> list[int]:
    """Each boundary falls on the row nearest its exact place, so no share is a row out."""
    sums = list(accumulate(weights, initial=0.0))
    bounds = [round(rows * (part / sums[-1])) for part in sums]
    return [stop - start for start, stop in pairwise(bounds)]


def greedy(rows: int, devices: int, cost: Cost) -> list[int]:
    """The exact optimum.

    At the end no other device can take a row and finish before the slowest does now. Any faster
    split would need the slowest to shed a row and nobody to gain one, so there is none.
    """
    shares = proportional(rows, [1 / cost(device, rows) for device in range(devices)])
    now = [cost(device, share) for device, share in enumerate(shares)]
    with_one_more = [cost(device, share + 1) for device, share in enumerate(shares)]
    while (soonest_s := min(with_one_more)) < (slowest_s := max(now)):
        giver, taker = now.index(slowest_s), with_one_more.index(soonest_s)
        shares[giver] -= 1
        shares[taker] += 1
        now[giver], with_one_more[giver] = cost(giver, shares[giver]), slowest_s
        now[taker], with_one_more[taker] = soonest_s, cost(taker, shares[taker] + 1)
    return shares


def original(rows: int, capacities: Sequence[float], cost: Cost) -> list[int]:
    """The search of EdgeDI (Fang et al., ACM TOIT 2023), which stops one move early."""
    unit = math.floor(rows / sum(capacities))
    shares = [math.floor(capacity * unit) for capacity in capacities[:-1]]
    shares.append(rows - sum(shares))
    times = [cost(device, share) for device, share in enumerate(shares)]
    previous, previous_gap = list(shares), math.inf
    while True:
        slowest, fastest = times.index(max(times)), times.index(min(times))
        gap = times[slowest] - times[fastest]
        if gap >= previous_gap or gap == 0 or shares[slowest] == 1:
            return previous
        previous, previous_gap = list(shares), gap
        for device, change in ((slowest, -1), (fastest, 1)):
            shares[device] += change
            times[device] = cost(device, shares[device])
