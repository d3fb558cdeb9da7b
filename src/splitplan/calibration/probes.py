"""Shards to time, each with the work that the planner would count for it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto

from splitplan.calibration.motifs import EIGHT_BIT_MOTIFS, MOTIFS, Motif, input_size
from splitplan.calibration.quantised import quantised
from splitplan.cutting.shard import cut_shard
from splitplan.files import write_file
from splitplan.graph.builtin import VERSION, NetworkBuilder, seeded_weight
from splitplan.graph.network import Graph
from splitplan.graph.resolve import resolve
from splitplan.graph.source import Source
from splitplan.hardware.latency import TERMS, Work
from splitplan.operators.regions import Rows
from splitplan.operators.registry import timed_as
from splitplan.planning.walk import Regions
from splitplan.planning.ways import Way
from splitplan.planning.work import shard_work
from splitplan.planning.workload import Workload
from splitplan.schedule.steps import shard_name
from splitplan.search.cuts import even_layout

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
    operators: frozenset[str]


def _probe(workload: Workload, regions: Regions, folder: Path, weight: float = 1.0) -> Probe:
    content = cut_shard(workload.graph, regions).SerializeToString(deterministic=True)
    write_file(folder / shard_name(content), content)
    amounts = dict(zip(TERMS, shard_work(workload.recipes, regions).tolist(), strict=True))
    size_bytes = len(content) + int(
        8 * amounts["edge_elements"] + 2 * amounts["int8_edge_elements"]
    )
    operators = frozenset(timed_as(recipe.node) for recipe, _ in regions.computed)
    return Probe(shard_name(content), size_bytes, amounts, weight, operators)


def _band(workload: Workload, start: int, stop: int, parts: int) -> Regions:
    """The first of so many bands, or an inner one if there is one."""
    height = workload.provision(start, stop, Way.ROWS).height
    rows = height if start < workload.rows_from[stop] else max(1, height // parts)
    first = rows if parts > 2 and 2 * rows < height else 0
    return workload.regions(start, stop, Way.ROWS, Rows(first, first + rows), height)


def _sizes(motifs: dict[Motif, int], rng: random.Random) -> Iterator[ModelProto]:
    for motif, count in motifs.items():
        for _ in range(count):
            channels, side = input_size(motif, rng)
            net = NetworkBuilder(channels, side, norm=False)
            motif(net, rng, channels, side)
            yield net.model(motif.__name__)


def _workload(model: ModelProto) -> Workload:
    return Workload(resolve(Source(model, str(VERSION), seeded_weight), {}))


def designed_probes(folder: Path) -> Iterator[Probe]:
    rng = random.Random(0)
    for model in _sizes(MOTIFS, rng):
        workload = _workload(model)
        band = _band(workload, 0, len(workload.graph.nodes), rng.choice([1, 1, 2, 4]))
        yield _probe(workload, band, folder)
    for model in _sizes(EIGHT_BIT_MOTIFS, rng):
        workload = _workload(quantised(model, rng.choice([np.int8, np.uint8])))
        # Without the first and the last node, it is 8-bit at its edges as a shard is.
        band = _band(workload, 1, len(workload.graph.nodes) - 1, rng.choice([1, 1, 2, 4]))
        yield _probe(workload, band, folder)


def own_probes(graph: Graph, folder: Path) -> Iterator[Probe]:
    """The user's network in pieces, each whole and halved."""
    workload, start = Workload(graph), 0
    stops = [stage.stop for stage in even_layout(workload, 2).stages]
    ends = [stop for stop in stops if not workload.away_from[stop]]
    step = max(3, -(-len(ends) // _MAX_OWN_PIECES))
    for stop in dict.fromkeys([*ends[step - 1 :: step], *ends[-1:]]):
        for parts in (1, 2) if start >= workload.rows_from[stop] else (1,):
            yield _probe(workload, _band(workload, start, stop, parts), folder, _OWN_WEIGHT)
        start = stop


def batches(probes: list[Probe]) -> list[list[Probe]]:
    """Every batch holds some of each kind, so that a slow spell does not fall on one kind."""
    count = min(len(probes), sum(probe.size_bytes for probe in probes) // _BATCH_BYTES + 1)
    return [probes[index::count] for index in range(count)]
