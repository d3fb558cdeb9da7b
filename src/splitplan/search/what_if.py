"""Latency against the number of devices and against bandwidth."""

import math
from dataclasses import dataclass, replace

from splitplan.hardware.cluster import MAX_DEVICES, Cluster
from splitplan.planning.goal import Goal
from splitplan.planning.layout import Layout, widened
from splitplan.planning.simulator import Simulator
from splitplan.progress import Progress
from splitplan.schedule.summary import WORTHWHILE_SPEEDUP
from splitplan.search.baselines import baseline_layouts
from splitplan.search.search import search
from splitplan.search.streams import StreamSearch

_BANDWIDTHS_BPS = (1e6, 1e7, 3e7, 1e8, 3e8, 1e9, 1e10)
_BISECTIONS = 4
_EVERY_COUNT_UP_TO = 8


@dataclass(frozen=True)
class Point:
    """`latency_s` and `speedup` are None where nothing fits in memory."""

    devices: int
    bandwidth_bps: float | None
    latency_s: float | None
    speedup: float | None


@dataclass(frozen=True)
class Tradeoff:
    """A plan on this cluster that no other beats on both. The latency is that at its full rate."""

    latency_s: float
    fps: float


@dataclass(frozen=True)
class WhatIf:
    by_devices: list[Point]
    by_bandwidth: list[Point]
    break_even_bandwidth_bps: float | None
    enough_devices: int | None
    frontier: list[Tradeoff]


def frontier(simulator: Simulator, effort: float, progress: Progress | None) -> list[Tradeoff]:
    flows = StreamSearch(simulator, Goal(), effort, progress).frontier()
    return [Tradeoff(each.loaded_latency_s, each.fps) for each in flows]


def what_if(
    simulator: Simulator, layout: Layout, effort: float, progress: Progress | None
) -> WhatIf:
    """Each search starts from the plan before it, so more never comes out as worse."""
    cluster, have = simulator.cluster, len(simulator.cluster.devices)
    counts = sorted(
        n
        for n in range(1, min(have + 1, MAX_DEVICES) + 1)
        if n <= _EVERY_COUNT_UP_TO or n >= have or n % 8 == 0
    )
    total, done = len(counts) + len(_BANDWIDTHS_BPS) + _BISECTIONS, 0

    def point(
        other: Cluster, seeds: list[Layout], bandwidth: float | None = None
    ) -> tuple[Point, Layout]:
        nonlocal done
        if progress:
            progress(done := done + 1, total)
        model, count = simulator.on(other), len(other.devices)
        baselines = baseline_layouts(model)
        seeds = [widened(seed, count) for seed in seeds if len(seed.order) <= count]
        best = search(model, [*baselines.values(), *seeds], effort=effort * (other != cluster))
        outcome = model.run(best)
        if model.overload(outcome):
            return Point(count, bandwidth, None, None), best
        single_s = model.run(baselines["single"]).latency_s
        return Point(
            count, bandwidth, outcome.latency_s, single_s / (outcome.latency_s or math.inf)
        ), best

    def at_bandwidth(bps: float, seeds: list[Layout]) -> tuple[Point, Layout]:
        return point(cluster.at_bandwidth(bps), seeds, bps)

    def pays(result: Point) -> bool:
        return (result.speedup or 0) >= WORTHWHILE_SPEEDUP

    by_devices, by_bandwidth, previous = [], [], layout
    for count in counts:
        devices = (*cluster.devices, cluster.devices[-1])[:count]
        result, previous = point(replace(cluster, devices=devices), [previous, layout])
        by_devices.append(result)
    previous = layout
    for bps in _BANDWIDTHS_BPS:
        result, previous = at_bandwidth(bps, [previous, layout])
        by_bandwidth.append(result)

    high = next((b for b, p in zip(_BANDWIDTHS_BPS, by_bandwidth, strict=True) if pays(p)), None)
    if high and (low := max((b for b in _BANDWIDTHS_BPS if b < high), default=0)):
        for _ in range(_BISECTIONS):
            middle = math.sqrt(low * high)
            low, high = (low, middle) if pays(at_bandwidth(middle, [layout])[0]) else (middle, high)
    latencies = {p.devices: p.latency_s for p in by_devices if p.latency_s is not None}
    enough = (n for n, s in latencies.items() if s <= WORTHWHILE_SPEEDUP * min(latencies.values()))
    tradeoffs = frontier(simulator, effort, progress)
    return WhatIf(by_devices, by_bandwidth, high, next(enough, None), tradeoffs)
