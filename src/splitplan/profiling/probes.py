"""Shards to time, each with the work that the planner would count for it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from splitplan.files import write_file
from splitplan.graph.builtin import VERSION, NetworkBuilder, seeded_weight
from splitplan.graph.load import graph_of
from splitplan.graph.network import Graph, Rows
from splitplan.graph.regions import Regions
from splitplan.graph.shard import cut_shard
from splitplan.graph.source import Source
from splitplan.graph.work import GraphWork
from splitplan.hardware.latency import TERMS, Work
from splitplan.planning.layout import band_regions, even_layout, stage_height
from splitplan.planning.steps import shard_name
from splitplan.profiling.motifs import MOTIFS, input_size

_BATCH_BYTES = 2**26
"""Shards that are loaded together. They must outgrow the caches, and fit a small board."""
_MAX_OWN_PIECES = 24
_OWN_WEIGHT = 4.0


@dataclass(frozen=True)
class Probe:
    shard: str
    size_bytes: int
    work: Work
    weight: float


def _probe(work: GraphWork, regions: Regions, folder: Path, weight: float = 1.0) -> Probe:
    content = cut_shard(work.graph, regions).SerializeToString(deterministic=True)
    write_file(folder / shard_name(content), content)
    amounts = dict(zip(TERMS, work.of_shard(regions).tolist(), strict=True))
    return Probe(
        shard_name(content), len(content) + 8 * int(amounts["edge_elements"]), amounts, weight
    )


def _band(graph: Graph, start: int, stop: int, parts: int) -> Regions:
    """The first of so many bands, or an inner one if there is one."""
    height = stage_height(graph, start, stop)
    rows = height if start < graph.split_from[stop] else max(1, height // parts)
    first = rows if parts > 2 and 2 * rows < height else 0
    return band_regions(graph, start, stop, Rows(first, first + rows), height)


def designed_probes(folder: Path) -> Iterator[Probe]:
    rng = random.Random(0)
    for motif, count in MOTIFS.items():
        for _ in range(count):
            channels, side = input_size(motif, rng)
            net = NetworkBuilder(channels, side, norm=False)
            motif(net, rng, channels, side)
            graph = graph_of(Source(net.model(motif.__name__), str(VERSION), seeded_weight), {})
            yield _probe(
                GraphWork(graph),
                _band(graph, 0, len(graph.nodes), rng.choice([1, 1, 2, 4])),
                folder,
            )


def own_probes(graph: Graph, folder: Path) -> Iterator[Probe]:
    """The user's network in pieces, each whole and halved."""
    ends = [stage.stop for stage in even_layout(graph, 2).stages if stage.stop <= graph.last_start]
    step = max(3, -(-len(ends) // _MAX_OWN_PIECES))
    work, start = GraphWork(graph), 0
    for stop in dict.fromkeys([*ends[step - 1 :: step], *ends[-1:]]):
        for parts in (1, 2)[: 1 + (start >= graph.split_from[stop])]:
            yield _probe(work, _band(graph, start, stop, parts), folder, _OWN_WEIGHT)
        start = stop


def batches(probes: list[Probe]) -> list[list[Probe]]:
    """Every batch holds some of each kind, so that a slow spell does not fall on one kind."""
    count = min(len(probes), sum(probe.size_bytes for probe in probes) // _BATCH_BYTES + 1)
    return [probes[index::count] for index in range(count)]
