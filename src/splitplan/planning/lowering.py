"""From a layout to each device's steps. Nothing else decides which rows travel."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from splitplan.graph.network import Graph, Rows
from splitplan.graph.regions import Regions
from splitplan.planning.layout import Layout, Stage, band_regions
from splitplan.planning.steps import Band, Compute, Receive, Schedule, Send, Step

LEADER = 0
REMEMBERED_SHARDS = 2**14


@dataclass(frozen=True, eq=False)
class Shard:
    regions: Regions
    inputs: tuple[Band, ...]
    outputs: tuple[Band, ...]


Shards = dict[tuple[int, int], Shard]
"""By stage and device."""


class _Exchange:
    """Who holds which rows, while the steps are written.

    A device's steps are kept in groups, so that a send found to be needed later can still join
    the group that made its rows, and leave as early as it can.
    """

    def __init__(self, count: int) -> None:
        self.groups: list[list[list[Step]]] = [[] for _ in range(count)]
        self._owners: dict[str, list[tuple[int, int, int, list[Step]]]] = {}
        self._received: dict[tuple[str, int], list[tuple[int, int]]] = {}
        self._messages = itertools.count()

    def provide(self, device: int, group: list[Step], bands: tuple[Band, ...]) -> None:
        self.groups[device].append(group)
        for band in bands:
            self._owners.setdefault(band.tensor, []).append((band.start, band.stop, device, group))

    def fetch(self, device: int, band: Band) -> list[Step]:
        """Have the rows that `device` lacks sent to it, and return its receives."""
        receives: list[Step] = []
        name, first, last = band.tensor, band.start, band.stop
        for start, stop, owner, group in self._owners[name]:
            if start >= last or stop <= first or owner == device:
                continue
            held = self._received.setdefault((name, device), [])
            gaps = [(max(start, first), min(stop, last))]
            for have in held:
                halves = (
                    half for a, b in gaps for half in ((a, min(b, have[0])), (max(a, have[1]), b))
                )
                gaps = [(a, b) for a, b in halves if a < b]
            held += gaps
            for gap in gaps:
                piece, message = Band(name, *gap), next(self._messages)
                group.append(Send(piece, device, message))
                receives.append(Receive(piece, owner, message))
        return receives

    def gather(self, bands: list[Band]) -> None:
        """Make the leader the only owner of these whole tensors."""
        receives = [step for band in bands for step in self.fetch(LEADER, band)]
        for band in bands:
            del self._owners[band.tensor]
        self.provide(LEADER, receives, tuple(bands))


class Lowering:
    """Remembers shards, since a search lowers many layouts that share most of them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.shard = lru_cache(REMEMBERED_SHARDS)(self._shard)
        self._shards_of = lru_cache(REMEMBERED_SHARDS)(lambda stage: list(self._each_shard(stage)))

    def _shard(self, start: int, stop: int, band: Rows, height: int) -> Shard:
        regions = band_regions(self.graph, start, stop, band, height)
        inputs, outputs = (
            tuple(Band(name, *rows) for name, rows in side.items())
            for side in (regions.required, regions.provided)
        )
        return Shard(regions, inputs, outputs)

    def _each_shard(self, stage: Stage) -> Iterator[tuple[int, Shard]]:
        bounds = list(itertools.accumulate(stage.rows, initial=0))
        for place, band in enumerate(itertools.starmap(Rows, itertools.pairwise(bounds))):
            if band.height:
                yield place, self.shard(stage.start, stage.stop, band, bounds[-1])

    def _whole(self, names: list[str]) -> list[Band]:
        return [Band(name, 0, self.graph.tensors[name].rows) for name in names]

    def lower(self, layout: Layout) -> tuple[Schedule, Shards]:
        exchange, shards = _Exchange(len(layout.order)), {}
        exchange.provide(LEADER, [], tuple(self._whole(self.graph.inputs)))
        for index, stage in enumerate(layout.stages):
            for place, shard in self._shards_of(stage):
                device = layout.order[place]
                shards[index, device] = shard
                group: list[Step] = []
                for band in shard.inputs:
                    group += exchange.fetch(device, band)
                group.append(Compute(index, shard.inputs, shard.outputs))
                exchange.provide(device, group, shard.outputs)
            if layout.via_leader:
                outputs = self.graph.live_outputs(stage.start, stage.stop)
                exchange.gather(self._whole([tensor.name for tensor in outputs]))
        exchange.gather(self._whole(self.graph.outputs))
        return [list(itertools.chain.from_iterable(groups)) for groups in exchange.groups], shards
