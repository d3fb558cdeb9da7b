"""A device's peak memory under a schedule, beyond that of the idle runtime."""

from functools import lru_cache
from typing import NamedTuple

from splitplan.graph.network import Graph, Rows
from splitplan.planning.lowering import LEADER, REMEMBERED_SHARDS, Shard, Shards
from splitplan.planning.steps import Band, Compute, Receive, Schedule, last_reads

# Both were fitted to ranks on ONNX Runtime and glibc, over ten networks.
ACTIVATION_FACTOR = 2.3
"""Bands are copied to join their halos and to change layout, and a heap has gaps."""
SHARD_BYTES = 2**18
"""An engine session's own tables."""


class Peak(NamedTuple):
    weights: int
    activations: int
    buffers: int

    @property
    def total(self) -> int:
        return self.weights + self.activations + self.buffers


class MemoryModel:
    """Every shard stays loaded, and every receive has a buffer of its own, posted in advance."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.weight_bytes = [
            sum(graph.tensors[name].bytes(1) for name in node.inputs if name in graph.constants)
            for node in graph.nodes
        ]
        self.frame_bytes = 2 * graph.frame_bytes
        """The leader's inputs and outputs, each once as an array and once as a message."""
        self._footprint = lru_cache(REMEMBERED_SHARDS)(self._measure)

    def _bytes(self, band: Band) -> int:
        return int(self._graph.tensors[band.tensor].bytes(band.stop - band.start))

    def _measure(self, shard: Shard) -> tuple[int, int]:
        """Its weights, and the most activations that live inside it at once."""
        graph, regions = self._graph, shard.regions
        made: dict[str, Rows] = {
            name: rows if graph.nodes[index].rule else Rows(0, graph.tensors[name].rows)
            for index, rows in regions.computed.items()
            for name in graph.nodes[index].outputs
        }
        sizes = {
            n: graph.tensors[n].bytes(rows.height) for n, rows in (made | regions.required).items()
        }
        live, most = {name: sizes[name] for name in regions.provided}, 0
        for index in regions.computed:
            node = graph.nodes[index]
            live |= {tensor.name: sizes[tensor.name] for tensor, _ in node.reads}
            most = max(most, sum(live.values()))
            for name in node.outputs:
                live.pop(name, None)
        return SHARD_BYTES + sum(self.weight_bytes[index] for index in regions.computed), most

    def peak(self, device: int, schedule: Schedule, shards: Shards) -> Peak:
        steps, buffers = schedule[device], self.frame_bytes * (device == LEADER)
        buffers += sum(self._bytes(step.band) for step in steps if isinstance(step, Receive))
        last, held = last_reads(steps), list[tuple[int, int]]()
        weights = activations = 0
        for index, step in enumerate(steps):
            if isinstance(step, Compute):
                own, working = self._footprint(shards[step.stage, device])
                held = [(until, size) for until, size in held if until >= index]
                weights += own
                activations = max(activations, working + sum(size for _, size in held))
                held += [
                    (last.get(band.tensor, len(steps)), self._bytes(band)) for band in step.outputs
                ]
        return Peak(weights, round(ACTIVATION_FACTOR * activations), buffers)
