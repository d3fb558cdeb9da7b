"""Operators whose output row needs only the same row of their inputs."""

from splitplan.graph.network import Rule
from splitplan.graph.rules.common import Barrier, Site


def _first_input(site: Site, worked_axes: list[int] | range, reason: str) -> Rule:
    rank = len(site.source.dims)
    if site.axis in [axis % rank for axis in worked_axes]:
        raise Barrier(reason)
    return Rule(site.axis, {0: site.axis})


def elementwise(site: Site) -> Rule:
    """Operands line up at their last axes, as in broadcasting."""
    rank = len(site.result.dims)
    axis = max(
        (
            (t.size, t.axis + rank - len(t.dims))
            for t in site.operands.values()
            if t.axis is not None
        ),
        key=lambda candidate: candidate[0],
    )[1]
    own_axes = {i: axis - rank + len(t.dims) for i, t in site.operands.items()}
    return Rule(
        axis, {i: a for i, a in own_axes.items() if a >= 0 and site.operands[i].dims[a] > 1}
    )


def per_channel(site: Site) -> Rule:
    if site.get("training_mode") or len(site.node.proto.output) > 1 or not site.get("spatial", 1):
        raise Barrier("it is not in inference mode")
    return _first_input(site, [1], "the rows lie along its channels")


def dropout(site: Site) -> Rule:
    return Rule(site.axis, {0: site.axis})


def quantisation(site: Site) -> Rule:
    if site.get("block_size"):
        raise Barrier("it quantises in blocks")
    return _first_input(
        site, [site.get("axis", 1)] * (site.operands[1].size > 1), "it has a scale for each row"
    )


def layer_norm(site: Site) -> Rule:
    rank = len(site.source.dims)
    _first_input(site, range(site.get("axis", -1) % rank, rank), "it normalises over the rows")
    return elementwise(site)


def softmax(site: Site) -> Rule:
    """Before opset 13 it works on every axis from `axis` on."""
    rank = len(site.source.dims)
    axes = [site.get("axis", -1)] if site.opset >= 13 else range(site.get("axis", 1) % rank, rank)
    return _first_input(site, axes, "it normalises over the rows")


def lp_norm(site: Site) -> Rule:
    return _first_input(site, [site.get("axis", -1)], "it normalises over the rows")


def split(site: Site) -> Rule:
    return _first_input(site, [site.get("axis", 0)], "it splits along the rows")


def concat(site: Site) -> Rule:
    axis = next(t.axis for t in site.operands.values() if t.axis is not None)
    if axis == site.get("axis") % len(site.result.dims):
        raise Barrier("it joins along the rows")
    return Rule(
        axis, {i: axis for i, t in site.operands.items() if len(t.dims) > axis and t.dims[axis] > 1}
    )


def gather(site: Site) -> Rule:
    axis = site.get("axis", 0) % len(site.source.dims)
    _first_input(site, [axis], "it picks rows")
    grown = len(site.result.dims) - len(site.source.dims)
    return Rule(site.axis + grown * (axis < site.axis), {0: site.axis})


def transpose(site: Site) -> Rule:
    order = site.get("perm") or list(reversed(range(len(site.source.dims))))
    return Rule(order.index(site.axis), {0: site.axis})


def matmul(site: Site) -> Rule:
    """The rows may be those of the left matrix, the columns of the right, or a batch axis."""
    rank = len(site.result.dims)
    left, right = site.operands[0], site.operands[1]
    side = 0 if left.axis is not None else 1
    from_end = (site.operands[side].axis or 0) - len(site.operands[side].dims)
    if min(len(left.dims), len(right.dims)) < 2 or from_end == (-1, -2)[side]:
        raise Barrier("it sums over the rows")
    if from_end < -2:
        rule = elementwise(site)
        if (rule.axis or 0) >= rank - 2:
            raise Barrier("its operands' rows lie along unlike axes")
        return rule
    return Rule(rank + from_end, {side: len(site.operands[side].dims) + from_end})


def gemm(site: Site) -> Rule:
    bias = site.operands.get(2)
    if site.axis or site.get("transA") or (bias and len(bias.dims) == 2 and bias.dims[0] > 1):
        raise Barrier("it sums over the rows")
    return Rule(0, {0: 0})
