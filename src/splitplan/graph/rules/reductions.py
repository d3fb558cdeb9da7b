"""Reductions: along other axes row for row, and along the rows by partial results."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from splitplan.graph.network import Rows, Rule
from splitplan.graph.rules.common import Barrier, Site

if TYPE_CHECKING:
    from splitplan.graph.shard import ShardBuilder

_MEANS = ("GlobalAveragePool", "AveragePool", "ReduceMean")
_COMBINES = dict.fromkeys((*_MEANS, "ReduceSum", "ReduceSumSquare", "ReduceL1"), "sum")
_COMBINES |= dict.fromkeys(("GlobalMaxPool", "MaxPool", "ReduceMax"), "max") | {"ReduceMin": "min"}


def partial_pool(site: Site, changes: Callable[[Rows], dict[str, Any]] = lambda _: {}) -> Rule:
    """Each device pools its own rows. A mean is weighted by its share, so that the parts add up."""
    node, height = site.node, site.source.rows
    if node.op not in _COMBINES or site.result.dtype.kind != "f":
        raise Barrier("it reduces the rows in a way that has no partial results")

    def emit(shard: "ShardBuilder", inputs: list[str], rows: Rows) -> Rows:
        shard.copy(node, inputs, **changes(rows))
        if node.op in _MEANS and rows.height < height:
            share = shard.constant(rows.height / height, site.result.dtype)
            shard.names[node.outputs[0]] = shard.add("Mul", [shard.names[node.outputs[0]], share])
        return rows

    return Rule(None, {0: site.axis}, emit=emit, combine=_COMBINES[node.op])


def global_pool(site: Site) -> Rule:
    return partial_pool(site) if site.axis >= 2 else Rule(site.axis, {0: site.axis})


def reduction(site: Site) -> Rule:
    rank = len(site.source.dims)
    axes = [site.get("axis", 0) % rank] if site.node.op.startswith("Arg") else site.axes(1)
    axes = axes or ([] if site.get("noop_with_empty_axes") else list(range(rank)))
    if site.axis in axes:
        return partial_pool(site)
    dropped = 0 if site.get("keepdims", 1) else sum(axis < site.axis for axis in axes)
    return Rule(site.axis - dropped, {0: site.axis})
