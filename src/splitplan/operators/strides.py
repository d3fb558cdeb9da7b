"""How a kernel walks through memory. Many short runs cost more than a few long ones."""

import math
from collections.abc import Sequence

from splitplan.operators.entry import Site


def broadcast_runs(site: Site) -> int:
    """Along a run, each operand either advances with the result or stands still."""
    dims = site.result.dims
    shapes = [(1,) * (len(dims) - len(t.dims)) + t.dims for t in site.operands.values()]
    long_axes = [dim for dim, side in enumerate(dims) if side > 1]
    manners = [[shape[dim - len(dims)] > 1 for shape in shapes] for dim in long_axes]
    while len(manners) > 1 and manners[-1] == manners[-2]:
        manners.pop()
    return math.prod(dims[dim] for dim in long_axes[: max(0, len(manners) - 1)])


def cut_runs(whole: Sequence[int], part: Sequence[int]) -> int:
    """In how many runs a part lies in its whole."""
    differing = [dim for dim, (a, b) in enumerate(zip(whole, part, strict=False)) if a != b]
    return math.prod(part[: max(differing, default=0)])


def merged_order(dims: Sequence[int], order: Sequence[int]) -> list[list[int]]:
    """A transposition's axes in their new order. Those that stay side by side count as one."""
    long_axes = [dim for dim in range(len(dims)) if dims[dim] > 1]
    groups: list[list[int]] = []
    for dim in filter(long_axes.__contains__, order):
        if groups and long_axes.index(dim) == long_axes.index(groups[-1][-1]) + 1:
            groups[-1].append(dim)
        else:
            groups.append([dim])
    return groups


def moves_one_axis(order: Sequence[int]) -> bool:
    """Engines have a fast path for that."""
    for moved in order:
        others = [dim for dim in order if dim != moved]
        if others == sorted(others):
            return True
    return False
