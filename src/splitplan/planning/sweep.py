"""A dynamic programme over cuts, which proposes a layout for the simulator to judge.

One backward pass carries, as arrays over (end of stage, shares, device), the rows that each tensor
must have. It reads the same rules and prices as the simulator, but supposes that all devices start
a stage together and that every live tensor lies as the stage before shared it. No figure that a
user sees comes from here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.graph.network import Tensor
from splitplan.hardware.latency import TERMS
from splitplan.planning.layout import Layout, fitted, joined, rescaled
from splitplan.planning.lowering import LEADER
from splitplan.planning.memory import ACTIVATION_FACTOR
from splitplan.planning.shares import RESOLUTION, Shares
from splitplan.planning.simulator import Simulator, overload

Array = NDArray[Any]
Bands = tuple[Array, Array]
"""Starts and stops. An empty band starts at the tensor's last row + 1 and stops at 0."""

_EXCESS_PENALTY = 1e3


class _Exchanges:
    """Estimates of how long each device waits for its rows."""

    def __init__(
        self, simulator: Simulator, order: Sequence[int], options: Array, exposed: float
    ) -> None:
        cluster, self._exposed = simulator.cluster, exposed
        self._byte_s = np.array([8 / cluster.devices[device].bandwidth_bps for device in order])
        self._latency_s, self._shared = cluster.link_latency_s, cluster.medium == "shared"
        self._bounds = np.pad(options.cumsum(1), [(0, 0), (1, 0)])
        self._uplink_s = (options / RESOLUTION * self._byte_s).max(1, keepdims=True)
        self.lone = options.max(1) == RESOLUTION
        self.home = int(options[:, order.index(LEADER)].argmax())
        self._held: dict[int, Bands] = {}

    def held(self, tensor: Tensor) -> Bands:
        if tensor.rows not in self._held:
            bounds = rescaled(self._bounds, RESOLUTION, tensor.rows)
            some = bounds[:, 1:] > bounds[:, :-1]
            self._held[tensor.rows] = (
                np.where(some, bounds[:, :-1], tensor.rows),
                bounds[:, 1:] * some,
            )
        return self._held[tensor.rows]

    def lacking_bytes(self, tensor: Tensor, needed: Bands, holders: Any) -> Any:
        starts, stops = (side[holders] for side in self.held(tensor))
        if tensor.combine:
            return (
                tensor.bytes(1)
                * (needed[1] > 0)
                * ((stops > 0).sum(-1, keepdims=True) - (stops > 0))
            )
        own = np.maximum(np.minimum(needed[1], stops) - np.maximum(needed[0], starts), 0)
        return tensor.bytes(1) * (np.maximum(needed[1] - needed[0], 0) - own)

    def wait_s(self, lacking: Array, holders: Any) -> Any:
        uplink_s = self._uplink_s[holders]
        each = lacking * np.maximum(self._byte_s, uplink_s)
        in_turn = each.cumsum(-1)
        if not self._shared:
            together = np.maximum(each, lacking.sum(-1, keepdims=True) * uplink_s)
            in_turn = np.where(self.lone[holders, None], in_turn, together)
        felt = np.where(self.lone[holders, None], 1, self._exposed)
        return (in_turn + self._latency_s) * (lacking > 0) * felt


class _Sweep:
    def __init__(
        self,
        simulator: Simulator,
        order: Sequence[int],
        options: Array,
        window: int,
        exposed: float,
    ) -> None:
        self.graph, self.exchanges = simulator.graph, _Exchanges(simulator, order, options, exposed)
        places = list(order)
        self._fixed_s, self._per_row_s = (
            simulator.fixed_s[:, places],
            simulator.per_row_s[:, places],
        )
        self._call_s = np.maximum(simulator.prices[TERMS.index("calls"), places], 0)
        self._edge_s = simulator.prices[TERMS.index("edge_elements"), places]
        self._limits = np.array(
            [simulator.cluster.devices[d].memory_bytes or np.inf for d in order]
        )
        self.limited = bool(np.isfinite(self._limits).any())
        self._penalty_s = _EXCESS_PENALTY * simulator.whole_s.max()
        self._weight_bytes = simulator.workload.memory.weight_bytes
        self._leader = np.array(order) == LEADER
        self._buffers = self._leader * simulator.workload.memory.frame_bytes
        shape = (window, *options.shape)
        # Each slot follows one end of stage; the oldest slot is reused for the newest end.
        self.ends, self.rest_s = np.zeros(window, int), np.full(shape[:2], np.inf)
        self._compute_s, self._weights, self._peak, self._kept, self._later_peak = np.zeros(
            (5, *shape)
        )
        self._required: dict[str, Bands] = {}
        self._opened = 0

    def open_stage(self, end: int, rest_s: Array, memory: Array) -> None:
        slot, self._opened = self._opened % len(self.ends), self._opened + 1
        self.ends[slot], self.rest_s[slot] = end, rest_s
        self._weights[slot], self._later_peak[slot] = memory
        self._compute_s[slot] = self._peak[slot] = self._kept[slot] = 0
        for name, (starts, stops) in self._required.items():
            starts[slot], stops[slot] = self.graph.tensors[name].rows, 0

    def _require(self, name: str, starts: Array, stops: Array) -> None:
        other = self._required.get(name, (starts, stops))
        self._required[name] = np.minimum(starts, other[0]), np.maximum(stops, other[1])

    def _heights(self) -> list[tuple[Tensor, Array]]:
        return [
            (self.graph.tensors[n], np.maximum(b - a, 0)) for n, (a, b) in self._required.items()
        ]

    def absorb(self, index: int) -> None:
        """Extend every open stage backwards over one node."""
        graph, node = self.graph, self.graph.nodes[index]
        for name in node.outputs:
            tensor, live = graph.tensors[name], (self.ends <= graph.last_use[name])[:, None, None]
            starts, stops = self.exchanges.held(tensor)
            self._require(name, np.where(live, starts, tensor.rows), stops * live)
            provided = tensor.elements(np.maximum(stops - starts, 0)) * live
            self._compute_s += provided * self._edge_s
            self._kept += provided * tensor.dtype.itemsize
        wanted = [self._required.pop(name) for name in node.outputs]
        starts, stops = wanted[0]
        for other in wanted[1:]:
            starts, stops = np.minimum(starts, other[0]), np.maximum(stops, other[1])
        active = stops > 0
        rows = (stops - starts) * active if node.rule else active
        self._compute_s += active * self._fixed_s[index] + rows * self._per_row_s[index]
        if node.rule and (reach := node.rule.reach):
            height = graph.tensors[node.inputs[0]].rows
            starts, stops = (
                np.array([*reach.first, height])[starts],
                np.array([0, *reach.stop])[stops],
            )
        for tensor, by_rows in node.reads:
            whole = () if by_rows else (~active * tensor.rows, active * tensor.rows)
            self._require(tensor.name, *(whole or (starts, stops)))
        if self.limited:
            made = sum(
                t.bytes(rows if node.rule else rows * t.rows)
                for t in map(graph.tensors.__getitem__, node.outputs)
            )
            live_bytes = sum(tensor.bytes(height) for tensor, height in self._heights())
            self._peak = np.maximum(self._peak, live_bytes + np.maximum(made, self._kept))
            self._weights += active * self._weight_bytes[index]

    def _lacking(self, pick: Any, holders: Any) -> Array:
        total: Any = np.zeros(1)
        for name, (starts, stops) in self._required.items():
            holder = self.exchanges.home if name in self.graph.inputs else holders
            total = total + self.exchanges.lacking_bytes(
                self.graph.tensors[name], (starts[pick], stops[pick]), holder
            )
        return np.broadcast_to(
            total, np.broadcast_shapes(self._compute_s[pick].shape, (*np.shape(holders), 1))
        )

    def gather_s(self, names: Sequence[str]) -> Any:
        """For each way that these tensors may lie, the time to bring them to the leader."""
        holders = np.arange(self.rest_s.shape[1])
        lacking = np.zeros(self._compute_s.shape[1:])
        for tensor in map(self.graph.tensors.__getitem__, names):
            lacking += self.exchanges.lacking_bytes(
                tensor, (~self._leader * tensor.rows, self._leader * tensor.rows), holders
            )
        return self.exchanges.wait_s(lacking, holders).max(-1)

    def best_from(self, start: int) -> tuple[Array, Array, Array, Array]:
        """For each way that the tensors may lie: the time left, the next end, shares and memory."""
        graph, exchanges, every = self.graph, self.exchanges, np.arange(self.rest_s.shape[1])
        heights = self._heights()
        busy_s = self._compute_s + (self._compute_s > 0) * self._call_s
        busy_s += sum(tensor.elements(height) for tensor, height in heights) * self._edge_s
        unshared = start < np.array([graph.split_from[end] for end in self.ends])[:, None]
        barred = (unshared & ~exchanges.lone) | (
            (self.ends[:, None] > graph.last_start) & (every != exchanges.home)
        )
        rest_s, peak = np.where(barred, np.inf, self.rest_s), self._later_peak
        if self.limited:
            peak = np.maximum(peak, ACTIVATION_FACTOR * self._peak)
            rest_s = rest_s + self._excess_s(self._weights + peak)

        def total_s(pick: Any, holders: Any) -> Any:
            waits = exchanges.wait_s(self._lacking(pick, holders), holders)
            return (waits + busy_s[pick]).max(-1) + rest_s[pick]

        # Each choice of shares keeps two ends: the best if nothing moves, and from the leader.
        slots = np.concatenate(
            [total_s(..., holders).argmin(0) for holders in (every, exchanges.home)]
        )
        options = np.tile(every, 2)
        totals = total_s((slots[:, None], options[:, None]), every)
        best = totals.argmin(0)
        pick, left_s = (slots[best], options[best]), totals[best, every]
        if self.limited:  # the penalty is charged afresh, for the whole path, at every cut
            left_s = left_s - self._excess_s(self._weights[pick] + peak[pick])
        return left_s, self.ends[pick[0]], pick[1], np.array([self._weights[pick], peak[pick]])

    def _excess_s(self, used: Array) -> Any:
        return self._penalty_s * overload(used + self._buffers, self._limits).sum(-1)


def propose(
    simulator: Simulator,
    order: tuple[int, ...],
    cuts: Sequence[int],
    options: Sequence[Shares],
    window: int,
    *,
    exposed: float = 1.0,
    via_leader: bool = False,
) -> Layout:
    """`options` must include the leader alone. A stage spans at most `window` cuts.

    `exposed` is the part of an exchange that is not hidden behind a slower neighbour's compute.
    """
    graph = simulator.graph
    sweep = _Sweep(simulator, order, np.array(options), min(window, len(cuts)), exposed)
    home = sweep.exchanges.home
    rest_s, memory = sweep.gather_s(graph.outputs), np.zeros((2, len(options), len(order)))
    choices = {}
    for start, end in zip([0, *cuts][-2::-1], cuts[::-1], strict=True):
        sweep.open_stage(end, rest_s, memory)
        for index in range(end - 1, start - 1, -1):
            sweep.absorb(index)
        rest_s, ends, shares, memory = sweep.best_from(start)
        choices[start] = ends, shares
        if via_leader:
            rest_s = rest_s[home] + sweep.gather_s([t.name for t in graph.live_outputs(0, start)])
    stages, start, option = [], 0, home
    while start < len(graph.nodes):
        end, option = (int(side[home if via_leader else option]) for side in choices[start])
        stages.append(fitted(graph, start, end, options[option]))
        start = end
    return Layout(joined(graph, stages), order, via_leader)
