"""Operators that keep every value and change the shape: reshapes, transposes and repeats."""

import math

from splitplan.graph.source import MAX_SIDE
from splitplan.operators.entry import (
    Barrier,
    Operator,
    Piece,
    Read,
    Site,
    Split,
    Work,
    broadcast_reads,
    moving,
    plain,
    view,
)
from splitplan.operators.regions import Axis, axis_repeating, in_units
from splitplan.operators.strides import merged_order, moves_one_axis


def _reshape(site: Site, axis: Axis) -> Split:
    """The rows come from the axis that repeats as often in memory."""
    dims = site.result.dims
    source = axis_repeating(axis.outer(dims), site.source.dims)
    before, after = source.length(site.source.dims) if source else 0, axis.length(dims)
    if source is None or max(before, after) % min(before, after):
        raise Barrier("it mixes the rows with another axis")
    if after > MAX_SIDE:
        raise Barrier("it makes more rows than can be planned")
    units = min(before, after)

    def write(piece: Piece) -> list[str]:
        height = source.length(piece.shapes[0]) * after // before
        return [
            piece.add("Reshape", [piece.inputs[0], piece.constant(axis.band_shape(dims, height))])
        ]

    whole_units = in_units(units, after, after)
    read = Read(source, in_units(units, before, after))
    return Split({0: read}, write, whole_units.required if whole_units else None)


def _pixel_shuffle(site: Site, axis: Axis) -> Split:
    if axis.dim == 0:
        return Split({0: Read(axis)})
    if axis.dim == 1:
        raise Barrier("the rows lie along its channels")
    before, after = site.source.dims[plain(axis).dim], site.result.dims[axis.dim]
    whole_units = in_units(min(before, after), after, after)
    read = Read(axis, in_units(min(before, after), before, after))
    return Split({0: read}, produced=whole_units.required if whole_units else None)


def _order(site: Site) -> list[int]:
    return list(site.get("perm") or reversed(range(len(site.source.dims))))


def _transpose(site: Site, axis: Axis) -> Split:
    return Split({0: Read(axis.moved_to(_order(site)[axis.dim]))})


def _transpose_work(site: Site) -> Work:
    dims, order, size = site.source.dims, _order(site), site.result.size
    if order[-1:] == [len(dims) - 1]:
        run = math.prod(dims[dim] for group in merged_order(dims, order)[-1:] for dim in group)
        return moving()(site).plus(copy_runs=size / run)
    work = moving("transpose_elements")(site)
    return work if moves_one_axis(order) else work.plus(shuffled_elements=size)


def _expand(site: Site, axis: Axis) -> Split:
    def write(piece: Piece) -> list[str]:
        shape = piece.constant(axis.band_shape(site.result.dims, piece.rows.height))
        return piece.copy([piece.inputs[0], shape])

    return Split(broadcast_reads(site, axis, [0]), write)


def _tile(site: Site, axis: Axis) -> Split:
    if site.source.dims[axis.dim] != site.result.dims[axis.dim]:
        raise Barrier("it repeats the rows")
    return Split({0: Read(axis)})


OPERATORS = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), Operator(_reshape, view)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), Operator(_pixel_shuffle)),
    "Transpose": Operator(_transpose, _transpose_work),
    "Expand": Operator(_expand),
    "Tile": Operator(_tile),
}
