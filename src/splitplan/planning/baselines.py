"""Published ways to split a network, as layouts for the same simulator, and a lower bound."""

import itertools

import numpy as np

from splitplan.graph.counting import CONVOLUTIONS
from splitplan.graph.network import Graph
from splitplan.hardware.latency import TERMS
from splitplan.planning.layout import Layout, alone, fitted, natural_cuts, shared_alike
from splitplan.planning.lowering import LEADER
from splitplan.planning.shares import by_speed, quantised, useful_order
from splitplan.planning.simulator import Simulator
from splitplan.planning.sweep import propose

LABELS = {
    "single": "Best single device",
    "modnn": "Layer by layer through the leader (MoDNN)",
    "edgedi": "Two-conv blocks through the leader (EdgeDI)",
    "edgedi_tuned": "Tuned blocks through the leader (EdgeDI)",
    "deepthings": "One fused stage (DeepThings, in rows)",
}
_FUSED_ENDS = 5
_LEADER_WINDOW = 32


def _single_devices(simulator: Simulator) -> list[Layout]:
    graph, count = simulator.graph, len(simulator.cluster.devices)
    cuts = sorted({graph.last_start, len(graph.nodes)} - {0})
    return [
        Layout(
            tuple(
                fitted(
                    graph, start, stop, alone(device if stop <= graph.last_start else LEADER, count)
                )
                for start, stop in itertools.pairwise([0, *(cuts if device else cuts[-1:])])
            ),
            tuple(range(count)),
        )
        for device in range(count)
    ]


def _two_convolution_cuts(graph: Graph, cuts: list[int]) -> list[int]:
    kept, convolutions = [0], 0
    for start, stop in itertools.pairwise([0, *cuts]):
        here = sum(node.op in CONVOLUTIONS for node in graph.nodes[start:stop])
        unshareable = kept[-1] < graph.split_from[stop]
        if start > kept[-1] and (convolutions + here > 2 or unshareable):
            kept.append(start)
            convolutions = 0
        convolutions += here
    return [*kept[1:], cuts[-1]]


def _fused_prefixes(
    graph: Graph, cuts: list[int], shares: tuple[int, ...], order: tuple[int, ...]
) -> list[Layout]:
    """One shared stage from the input to a change of resolution, then the leader alone."""
    shareable = [cut for cut in cuts if not graph.split_from[cut]]
    ends = {graph.nodes[cut - 1].rows: cut for cut in shareable}
    total, layouts = len(graph.nodes), []
    for end in sorted(ends.values())[-_FUSED_ENDS:]:
        rest = [fitted(graph, end, total, alone(0, len(order)))] if end < total else []
        layouts.append(Layout((fitted(graph, 0, end, shares), *rest), order))
    return layouts


def baseline_layouts(simulator: Simulator) -> dict[str, Layout]:
    graph, order = simulator.graph, useful_order(simulator)
    cuts, shares, count = natural_cuts(graph), by_speed(simulator, order), len(order)
    singles = _single_devices(simulator)
    blocks = Layout(shared_alike(graph, _two_convolution_cuts(graph, cuts), shares), order, True)
    subsets = [
        (*shares[:size], *[0] * (count - size))
        for size in sorted({2, count // 2, count} - {0})
        if size <= count
    ]
    options = [alone(0, count), *subsets, *((2 * s[0], *s[1:]) for s in subsets)]
    tuned = propose(
        simulator,
        order,
        cuts,
        [quantised(s) for s in options if any(s)],
        _LEADER_WINDOW,
        via_leader=True,
    )
    candidates = {
        "single": singles,
        "modnn": [Layout(shared_alike(graph, cuts, shares), order, True)],
        "edgedi": [blocks],
        "edgedi_tuned": [tuned, blocks],
        "deepthings": _fused_prefixes(graph, cuts, shares, order) or singles[:1],
    }
    return {
        name: min(layouts, key=lambda layout: simulator.run(layout).latency_s)
        if layouts[1:]
        else layouts[0]
        for name, layouts in candidates.items()
    }


def _rows_that_matter(graph: Graph) -> list[int]:
    """For each node, how many of its rows some output depends on. Strides and crops skip rows."""
    needed = {name: np.ones(graph.tensors[name].rows, bool) for name in graph.outputs}
    counts = []
    for node in reversed(graph.nodes):
        masks = [needed.pop(name) for name in node.outputs]
        mask = np.any(masks, axis=0) if node.rule else np.ones(1, bool)
        counts.append(int(mask.sum()))
        if node.rule and (reach := node.rule.reach):
            size = graph.tensors[node.inputs[0]].rows + 1
            opened, closed = (
                np.bincount(np.array(side)[mask], minlength=size)
                for side in (reach.first, reach.stop)
            )
            mask = (opened - closed).cumsum()[:-1] > 0
        for tensor, by_rows in node.reads:
            needed[tensor.name] = needed.get(tensor.name, False) | (
                mask if by_rows else np.ones(tensor.rows, bool)
            )
    return counts[::-1]


def lower_bound_s(simulator: Simulator) -> float:
    """No layout is faster than this under the simulator.

    Weigh each device's busy time by its speed. Every row that matters is computed somewhere, so the
    weighted sum is at least `work`, with each node on its cheapest device. Within a latency T, the
    leader is busy for at most T, and any other device for T less a call and two link latencies.
    """
    speeds = 1 / simulator.whole_s
    calls_s = simulator.prices[TERMS.index("calls")]
    rows = np.array(_rows_that_matter(simulator.graph))
    work = (simulator.fixed_s * speeds).min(1).sum() + rows @ (simulator.per_row_s * speeds).min(1)
    # A negative intercept gives time back with every call, and a device makes at most one a node.
    lost_s = np.where(calls_s < 0, calls_s * len(rows), calls_s)
    lost_s = lost_s + 2 * simulator.cluster.link_latency_s * (np.arange(len(speeds)) != LEADER)
    soonest = np.argsort(lost_s)
    bounds = (work + (speeds * lost_s)[soonest].cumsum()) / speeds[soonest].cumsum()
    return max(0.0, float(bounds.min()) * (1 - 1e-12))
