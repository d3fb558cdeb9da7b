"""Pools with a sliding window."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from splitplan.operators.entry import (
    Barrier,
    Habit,
    Operator,
    Piece,
    Read,
    Site,
    Split,
    Work,
    plain,
)
from splitplan.operators.reductions import MEAN, partial_result, pooling
from splitplan.operators.regions import Axis
from splitplan.operators.windows import map_axes, sliding, windows_of


def _check_usable(site: Site) -> None:
    if list(site.node.proto.output[:1]) != site.node.outputs:
        raise Barrier("the indices of its maxima are used")
    if site.get("channels_last"):
        raise Barrier("it keeps its channels last")


def _split(site: Site, axis: Axis) -> Split:
    _check_usable(site)
    if axis.dim < 2:
        return Split({0: Read(axis)})
    return sliding(site, axis, site.get("kernel_shape"))


def _quantised_split(site: Site, axis: Axis) -> Split:
    if site.get("ceil_mode"):
        raise Barrier("it averages an overhanging window in a way of its own")
    return _split(site, axis)


def _partial(combine: str | None, site: Site, axis: Axis) -> Split:
    """A window over the whole map is a global pool."""
    _check_usable(site)
    kernel, sides = site.get("kernel_shape"), site.source.dims[2:]
    padded = any(w.pad_before or w.pad_after for w in windows_of(site, kernel, sides))
    if (
        plain(axis).dim < 2
        or tuple(kernel) != sides
        or padded
        or max(site.get("dilations", [1])) > 1
    ):
        raise Barrier("one window covers all its rows")

    def changes(piece: Piece) -> dict[str, Any]:
        return {"kernel_shape": piece.shapes[0][2:], "auto_pad": None}

    return partial_result(site, axis, combine, changes)


def _work(site: Site) -> Work:
    window = math.prod(site.get("kernel_shape"))
    flops = site.result.size * window
    amounts = {"other_flops": flops, "pool_reads": site.elements_written * window}
    return pooling(site, Work(flops, 0, dict(amounts)))


def _unblocked_work(site: Site) -> Work:
    return replace(_work(site), habit=Habit.PLAIN, other_habit=None)


OPERATORS = {
    "MaxPool": Operator(_split, _work, partial(_partial, "max"), map_axes),
    "AveragePool": Operator(_split, _work, partial(_partial, MEAN), map_axes),
    "LpPool": Operator(_split, _unblocked_work, partial(_partial, None), map_axes),
    "com.microsoft.QLinearAveragePool": Operator(_quantised_split, _unblocked_work, axes=map_axes),
}
