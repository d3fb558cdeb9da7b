"""The decisions in a plan: where stages end, and who provides which rows."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from splitplan.graph.network import Graph, Rows
from splitplan.graph.regions import Regions, trace_back


class Stage(NamedTuple):
    """Nodes `start` up to `stop`, and the rows of each band of its tallest output, top first."""

    start: int
    stop: int
    rows: tuple[int, ...]


class Layout(NamedTuple):
    """`order` lists devices from the top band down. `via_leader` is how the baselines talk."""

    stages: tuple[Stage, ...]
    order: tuple[int, ...]
    via_leader: bool = False


def rescaled(boundary: Any, before: Any, after: Any) -> Any:
    """The row of `after` nearest to a boundary among `before` rows. Arrays work too."""
    return (2 * boundary * after + before) // (2 * before)


def stage_height(graph: Graph, start: int, stop: int) -> int:
    return max(tensor.rows for tensor in graph.live_outputs(start, stop))


def fitted(graph: Graph, start: int, stop: int, shares: Sequence[int]) -> Stage:
    """A stage whose rows are in proportion to `shares`."""
    total, height = sum(shares), stage_height(graph, start, stop)
    bounds = [rescaled(bound, total, height) for bound in accumulate(shares, initial=0)]
    return Stage(start, stop, tuple(b - a for a, b in pairwise(bounds)))


def alone(place: int, count: int) -> tuple[int, ...]:
    return tuple(int(other == place) for other in range(count))


def fault(graph: Graph, stage: Stage, leader_place: int) -> str | None:
    """Why the stage cannot run, if it cannot."""
    height = sum(stage.rows)
    if max(stage.rows) < height and stage.start < graph.split_from[stage.stop]:
        return f"node {graph.nodes[graph.split_from[stage.stop] - 1].name} rules out sharing it"
    if stage.stop > graph.last_start and (
        stage.stop < len(graph.nodes) or stage.rows[leader_place] < height
    ):
        return "what cannot be sent must stay in the last stage, on the first device"
    return None


def band_regions(graph: Graph, start: int, stop: int, band: Rows, height: int) -> Regions:
    """The regions of a device that provides `band` of `height` rows, and as much of each output."""
    provided = {}
    for tensor in graph.live_outputs(start, stop):
        rows = Rows(
            rescaled(band.start, height, tensor.rows), rescaled(band.stop, height, tensor.rows)
        )
        if rows.height:
            provided[tensor.name] = rows
    return trace_back(graph, start, stop, provided)


def widened(layout: Layout, count: int) -> Layout:
    """The same layout, with the devices that are new left idle."""
    spare = range(len(layout.order), count)
    stages = tuple(stage._replace(rows=stage.rows + (0,) * len(spare)) for stage in layout.stages)
    return Layout(stages, (*layout.order, *spare), layout.via_leader)


def natural_cuts(graph: Graph) -> list[int]:
    """Where a stage may sensibly end. Cheap row-for-row nodes stay with what feeds them."""
    cuts = []
    for index, (before, node) in enumerate(pairwise(graph.nodes[: graph.last_start + 1]), 1):
        weighted = node.op in ("Gemm", "MatMul") or "Conv" in node.op
        windowed = node.rule and node.rule.reach and node.op not in ("Reshape", "Slice")
        edge = bool(before.barrier) != bool(node.barrier) or index == graph.last_start
        if edge or windowed or weighted or any(tensor.combine for tensor, _ in node.reads):
            cuts.append(index)
    return [*cuts, len(graph.nodes)]


def joined(graph: Graph, stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Neighbouring stages that one and the same device runs alone become one."""
    runs: list[Stage] = []
    for stage in stages:
        last = runs[-1] if runs else None
        if last and sum(map(bool, map(max, last.rows, stage.rows))) == 1:
            stage = fitted(graph, runs.pop().start, stage.stop, stage.rows)
        runs.append(stage)
    return tuple(runs)


def shared_alike(
    graph: Graph, cuts: Sequence[int], shares: Sequence[int], leader_place: int = 0
) -> tuple[Stage, ...]:
    """The same shares in every stage that can be shared, and the rest on the leader."""
    stages = []
    for start, stop in pairwise([0, *cuts]):
        shareable = start >= graph.split_from[stop] and stage_height(graph, start, stop) > 1
        stages.append(
            fitted(graph, start, stop, shares if shareable else alone(leader_place, len(shares)))
        )
    return joined(graph, stages)


def even_layout(graph: Graph, count: int) -> Layout:
    """Every node that can be cut, cut evenly."""
    uncut = [node.rows == 1 for node in graph.nodes[: graph.last_start + 1]]
    edges = [index for index, (a, b) in enumerate(pairwise(uncut), 1) if a != b]
    cuts = sorted({*natural_cuts(graph), *edges})
    return Layout(shared_alike(graph, cuts, [1] * count), tuple(range(count)))
