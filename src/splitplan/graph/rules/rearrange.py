"""Operators that move values without arithmetic: reshapes, pixel shuffles and slices."""

import math
from typing import TYPE_CHECKING

import numpy as np

from splitplan.graph.network import Reach, Rows, Rule
from splitplan.graph.rules.common import Barrier, Site, reach
from splitplan.graph.source import MAX_SIDE

if TYPE_CHECKING:
    from splitplan.graph.shard import ShardBuilder


def _regrouped(before: int, after: int) -> Reach:
    """Rows that are each divided into several, or merged in groups."""
    rows = np.arange(after)
    return reach(rows * before // after, -(-(rows + 1) * before // after), before)


def _produced(table: Reach, rows: Rows, before: int, after: int) -> Rows:
    return Rows(*(row * after // before for row in table.required(rows)))


def reshape(site: Site) -> Rule:
    """The rows survive on the axis that has as many elements before it as theirs had."""
    before, dims = site.source.rows, site.result.dims
    outer = math.prod(site.source.dims[: site.axis])
    found = [i for i, dim in enumerate(dims) if dim > 1 and math.prod(dims[:i]) == outer]
    if not found or len(dims) < 3 or max(before, dims[found[0]]) % min(before, dims[found[0]]):
        raise Barrier("it mixes the rows with another axis")
    axis, after = found[0], dims[found[0]]
    if after > MAX_SIDE:
        raise Barrier("it makes more rows than can be planned")
    table = _regrouped(before, after)

    def emit(shard: "ShardBuilder", inputs: list[str], rows: Rows) -> Rows:
        produced = _produced(table, rows, before, after)
        shape = shard.constant([*dims[:axis], produced.height, *dims[axis + 1 :]])
        shard.names[site.result.name] = shard.add("Reshape", [inputs[0], shape])
        return produced

    return Rule(axis, {0: site.axis}, table, emit)


def pixel_shuffle(site: Site) -> Rule:
    if site.axis < 2:
        raise Barrier("the rows lie along its channels or its batch")
    before, after = site.source.rows, site.result.dims[site.axis]
    table = _regrouped(before, after)

    def emit(shard: "ShardBuilder", inputs: list[str], rows: Rows) -> Rows:
        shard.copy(site.node, inputs)
        return _produced(table, rows, before, after)

    return Rule(site.axis, {0: site.axis}, table, emit)


def slice_(site: Site) -> Rule:
    axis, height = site.axis, site.source.rows
    starts, ends = site.setting("starts", 1) or [], site.setting("ends", 2) or []
    axes = site.axes(3) or list(range(len(starts)))
    if axis not in axes:
        return Rule(axis, {0: axis})
    place = axes.index(axis)
    step = (site.setting("steps", 4) or [1] * len(axes))[place]
    if step < 0:
        raise Barrier("it reverses the rows")
    picked = np.arange(height)[starts[place] : ends[place] : step]

    def emit(shard: "ShardBuilder", inputs: list[str], rows: Rows) -> Rows:
        own_starts = [*starts[:place], 0, *starts[place + 1 :]]
        own_ends = [*ends[:place], height, *ends[place + 1 :]]
        if "starts" in site.node.attributes:
            shard.copy(site.node, inputs, starts=own_starts, ends=own_ends)
        else:
            bounds = [shard.constant(v, site.operands[1].dtype) for v in (own_starts, own_ends)]
            shard.copy(site.node, [inputs[0], *bounds, *inputs[3:]])
        return rows

    return Rule(axis, {0: axis}, reach(picked, picked + 1, height), emit)
