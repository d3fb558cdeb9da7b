"""Walking the row rules backwards: the rows that a device must compute and be given."""

from collections.abc import Mapping
from typing import NamedTuple

from splitplan.graph.network import Graph, Rows


class Regions(NamedTuple):
    computed: dict[int, Rows]
    """By node index, last node first."""
    required: dict[str, Rows]
    """Of the tensors that come from outside the run of nodes."""
    provided: Mapping[str, Rows]


def trace_back(graph: Graph, start: int, stop: int, provided: Mapping[str, Rows]) -> Regions:
    """What it takes for nodes `start` to `stop` to provide these rows. Forks take the hull."""
    required, computed = dict(provided), {}
    for index in range(stop - 1, start - 1, -1):
        node = graph.nodes[index]
        wanted = [required.pop(name) for name in node.outputs if name in required]
        if not wanted:
            continue
        rows = wanted[0] if node.rule else Rows(0, 1)
        if node.rule and len(wanted) > 1:
            rows = Rows(min(w.start for w in wanted), max(w.stop for w in wanted))
        computed[index] = rows
        if node.rule and node.rule.reach:
            rows = node.rule.reach.required(rows)
        for tensor, by_rows in node.reads:
            band = rows if by_rows else Rows(0, tensor.rows)
            if other := required.get(tensor.name):
                band = Rows(min(band.start, other.start), max(band.stop, other.stop))
            required[tensor.name] = band
    return Regions(computed, required, provided)
