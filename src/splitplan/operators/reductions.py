"""Reductions: along other axes row for row, and along a reduced axis by partial results."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from splitplan.hardware.convolution import CHANNEL_BLOCK, WIDE_BLOCK
from splitplan.operators.entry import Barrier, Habit, Operator, Piece, Read, Site, Split, Work
from splitplan.operators.regions import Axis

_VECTORISED = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
MEAN = "mean"
"""Combines as a sum, once each part is weighted by its share."""


def partial_result(
    site: Site, axis: Axis, combine: str | None, changes: Callable[[Piece], dict[str, Any]] | None
) -> Split:
    """Each device reduces its own rows. `changes` gives attributes that depend on the band."""
    if combine is None or site.result.dtype.kind != "f":
        raise Barrier("it reduces the rows in a way that has no partial results")

    def write(piece: Piece) -> list[str]:
        (result,) = piece.copy(**changes(piece)) if changes else piece.copy()
        if combine != MEAN:
            return [result]
        share = piece.constant(piece.rows.height / axis.length(site.source.dims), site.result.dtype)
        return [piece.add("Mul", [result, share])]

    return Split({0: Read(axis)}, write, combine="sum" if combine == MEAN else combine)


def pooling(site: Site, work: Work) -> Work:
    """A pool has a blocked kernel only where its channels fill the blocks."""
    channels = site.source.dims[1] if len(site.source.dims) > 1 else 1
    if channels % WIDE_BLOCK == 0:
        return replace(work, habit=Habit.BLOCKED)
    work = work.plus(plain_pool_reads=work.arithmetic.get("pool_reads", 0))
    if channels % CHANNEL_BLOCK == 0:
        return replace(work, habit=Habit.BLOCKED, other_habit=Habit.PLAIN)
    return work


def _reduced_dims(site: Site) -> list[int]:
    rank = len(site.source.dims)
    if "Global" in site.node.op:
        return list(range(1, rank - 1) if site.get("channels_last") else range(2, rank))
    if site.node.op.startswith("Arg"):
        return [site.get("axis", 0) % rank]
    return site.axes(1) or ([] if site.get("noop_with_empty_axes") else list(range(rank)))


def _split(site: Site, axis: Axis) -> Split:
    if site.get("keepdims", 1):
        return Split({0: Read(axis)})
    reduced = _reduced_dims(site)
    kept = [dim for dim in range(len(site.source.dims)) if dim not in reduced]
    return Split({0: Read(axis.moved_to(kept[axis.dim]))})


def _partial(combine: str | None, site: Site, axis: Axis) -> Split:
    if axis.dim not in _reduced_dims(site):
        raise Barrier("it does not reduce the rows")
    return partial_result(site, axis, combine, None)


def _reduces_runs(site: Site) -> bool:
    """Whether it reduces the last axis, along which the values lie side by side."""
    try:
        return len(site.source.dims) - 1 in _reduced_dims(site)
    except Barrier:
        return False


def _reduce_work(site: Site) -> Work:
    size = site.source.size
    work = Work(size, 0, {"other_flops": size, "reduce_reads": site.elements_read})
    if site.node.op not in _VECTORISED:
        return work.plus(slow_reduce_reads=size)
    return work if _reduces_runs(site) else work.plus(strided_reduce_reads=size)


def _pool_work(site: Site) -> Work:
    size = site.source.size
    return pooling(site, Work(size, 0, {"other_flops": size, "global_pool_reads": size}))


def _reduction(combine: str | None) -> Operator:
    return Operator(_split, _reduce_work, partial(_partial, combine))


def _global_pool(combine: str | None, twin: str | None = None) -> Operator:
    return Operator(_split, _pool_work, partial(_partial, combine), twin=twin)


_WITHOUT_PARTS = "ArgMax ArgMin ReduceL2 ReduceLogSum ReduceLogSumExp ReduceProd"

OPERATORS = {
    **dict.fromkeys(_WITHOUT_PARTS.split(), _reduction(None)),
    **dict.fromkeys(("ReduceSum", "ReduceSumSquare", "ReduceL1"), _reduction("sum")),
    "ReduceMean": _reduction(MEAN),
    "ReduceMax": _reduction("max"),
    "ReduceMin": _reduction("min"),
    "GlobalAveragePool": _global_pool(MEAN),
    "GlobalMaxPool": _global_pool("max"),
    "GlobalLpPool": _global_pool(None),
    "com.microsoft.QLinearGlobalAveragePool": _global_pool(None, "GlobalAveragePool"),
}
