"""A device's peak memory under a schedule, beyond that of the idle runtime."""

from functools import lru_cache
from typing import NamedTuple

from splitplan.graph.network import Graph
from splitplan.planning.lowering import Lowered, Shard
from splitplan.planning.placement import Region
from splitplan.planning.workload import REMEMBERED
from splitplan.schedule.steps import LEADER, Compute, Receive, last_reads

# Both were fitted to ranks on ONNX Runtime and glibc, over ten networks.
ACTIVATION_FACTOR = 2.3
"""Bands are copied to join their halos and to change layout, and a heap has gaps."""
SHARD_BYTES = 2**18
"""An engine session's own tables, which count among the buffers."""


class Peak(NamedTuple):
    weights: int
    activations: int
    buffers: int

    @property
    def total(self) -> int:
        return self.weights + self.activations + self.buffers


class _Footprint(NamedTuple):
    """`working` is the most activations that live inside a shard at once."""

    weights: int
    working: int
    outputs: dict[str, int]


def frame_bytes(graph: Graph) -> int:
    """The leader's inputs and outputs, each once as an array and once as a message."""
    return 2 * graph.frame_bytes


class MemoryModel:
    """Every shard stays loaded, and every receive has a buffer of its own, posted in advance."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._footprint = lru_cache(REMEMBERED)(self._measure)

    def _bytes(self, name: str, region: Region) -> int:
        tensor = self._graph.tensors[name]
        return region.elements(tensor) * tensor.dtype.itemsize

    def _measure(self, shard: Shard) -> _Footprint:
        regions = shard.regions
        sizes = {name: self._bytes(name, region) for name, region in regions.required.items()}
        weights = 0.0
        for recipe, rows in regions.computed:
            whole_bytes, row_bytes = recipe.weight_bytes
            weights += whole_bytes + row_bytes * rows.height
            sizes |= {n: self._bytes(n, Region(recipe.cut, rows)) for n in recipe.node.outputs}
        live, most = {name: sizes[name] for name in regions.provided}, 0
        for recipe, _ in regions.computed:
            live |= {name: sizes.get(name, 0) for name in recipe.ports.reads}
            most = max(most, sum(live.values()))
            for name in recipe.ports.writes:
                live.pop(name, None)
        outputs = {name: self._bytes(name, region) for name, region in regions.provided.items()}
        return _Footprint(round(weights), most, outputs)

    def peak(self, device: int, lowered: Lowered, in_flight: int = 1) -> Peak:
        steps, shards = lowered.schedule[device], iter(lowered.shards[device])
        buffers = in_flight * frame_bytes(self._graph) if device == LEADER else 0
        last, held = last_reads(steps), list[tuple[int, int]]()
        weights = activations = 0
        for index, step in enumerate(steps):
            if isinstance(step, Receive):
                buffers += in_flight * lowered.message_bytes[step.message]
            elif isinstance(step, Compute):
                own = self._footprint(next(shards))
                held = [(until, size) for until, size in held if until >= index]
                weights += own.weights
                buffers += SHARD_BYTES
                activations = max(activations, own.working + sum(size for _, size in held))
                held += [(last.get(name, len(steps)), size) for name, size in own.outputs.items()]
        return Peak(weights, round(ACTIVATION_FACTOR * activations), buffers)
