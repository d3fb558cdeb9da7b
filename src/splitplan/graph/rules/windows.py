"""Operators that slide a window down their input: convolutions, poolings and padding."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from splitplan.graph.network import Node, Rows, Rule
from splitplan.graph.rules.common import Barrier, Site, reach
from splitplan.graph.rules.reductions import partial_pool

if TYPE_CHECKING:
    from splitplan.graph.shard import ShardBuilder


@dataclass(frozen=True)
class Window:
    """One spatial axis. `size` includes the dilation."""

    size: int
    stride: int
    pad_before: int
    pad_after: int

    def first(self, output_row: Any) -> Any:
        """The first input row under an output row; a negative one is padding."""
        return output_row * self.stride - self.pad_before

    def stop(self, output_row: Any) -> Any:
        return self.first(output_row) + self.size


def windows_of(
    node: Node, kernel: list[int], sides: tuple[int, ...], *, transposed_to: tuple[int, ...] = ()
) -> list[Window]:
    """`sides` are those that the window slides over: a transposed convolution's output."""
    rank, get = len(sides), node.attributes.get
    pads, mode = get("pads", [0] * 2 * rank), get("auto_pad", "NOTSET")
    windows = []
    for axis, side in enumerate(sides):
        size = (kernel[axis] - 1) * get("dilations", [1] * rank)[axis] + 1
        stride = get("strides", [1] * rank)[axis]
        before, after = (0, 0) if mode == "VALID" else pads[axis::rank]
        if mode.startswith("SAME") or "output_shape" in node.attributes:
            steps = transposed_to[axis] if transposed_to else math.ceil(side / stride)
            total = (steps - 1) * stride + size - side + get("output_padding", [0] * rank)[axis]
            before = int(total / 2) if mode == "SAME_UPPER" else int((total + 1) / 2)
            after = total - before
        windows.append(Window(size, stride, before, after))
    return windows


def _spatial_axis(site: Site) -> int:
    if site.axis < 2:
        raise Barrier("the rows lie along its channels or its batch")
    return site.axis - 2


def sliding(site: Site) -> Rule:
    node, place = site.node, _spatial_axis(site)
    sides, output_sides = site.source.dims[2:], site.result.dims[2:]
    weights = site.operands.get(3 if node.op == "QLinearConv" else 1, site.source)
    kernel = site.get("kernel_shape") or list(weights.dims[2:])
    windows = windows_of(node, kernel, sides)
    window, height = windows[place], sides[place]
    if list(node.proto.output[:1]) != node.outputs:
        raise Barrier("the indices of its maxima are used")
    if max(window.pad_before, window.pad_after) >= window.size:
        raise Barrier("some of its windows hold only padding")
    dilated_same = max(site.get("dilations", [1])) > 1 and "SAME" in site.get("auto_pad", "")
    if dilated_same or min(w.pad_before for w in windows) < 0:
        raise Barrier("engines disagree on its automatic padding")
    if (
        node.op in ("AveragePool", "MaxPool")
        and tuple(kernel) == sides
        and not any(w.pad_before or w.pad_after for w in windows)
    ):
        return _whole_map_pool(site, kernel)

    def emit(shard: "ShardBuilder", inputs: list[str], rows: Rows) -> Rows:
        spans = [rows if axis == place else Rows(0, side) for axis, side in enumerate(output_sides)]
        befores, afters, overhangs = [], [], False
        for w, span, side in zip(windows, spans, sides, strict=True):
            beyond = w.stop(span.stop - 1) - side
            befores.append(max(0, -w.first(span.start)))
            afters.append(max(0, min(beyond, w.pad_after)))
            overhangs |= beyond > afters[-1]
        ceil_mode = 1 if overhangs and site.get("ceil_mode") else None
        shard.copy(node, inputs, pads=befores + afters, auto_pad=None, ceil_mode=ceil_mode)
        return rows

    rows = np.arange(output_sides[place])
    return Rule(
        site.axis, {0: site.axis}, reach(window.first(rows), window.stop(rows), height), emit
    )


def _whole_map_pool(site: Site, kernel: list[int]) -> Rule:
    def changes(rows: Rows) -> dict[str, Any]:
        sizes = [rows.height if axis == site.axis else k for axis, k in enumerate(kernel, 2)]
        return {"kernel_shape": sizes, "auto_pad": None}

    return partial_pool(site, changes)


def transposed(site: Site) -> Rule:
    place, sides, output_sides = _spatial_axis(site), site.source.dims[2:], site.result.dims[2:]
    windows = windows_of(
        site.node, list(site.operands[1].dims[2:]), output_sides, transposed_to=sides
    )
    window = windows[place]
    if window.size < window.stride or min(min(w.pad_before, w.pad_after) for w in windows) < 0:
        raise Barrier("some of its output rows have no input")
    shifted = np.arange(output_sides[place]) + window.pad_before
    table = reach(
        (shifted - window.size) // window.stride + 1, shifted // window.stride + 1, sides[place]
    )

    def emit(shard: "ShardBuilder", inputs: list[str], rows: Rows) -> Rows:
        befores, afters = [], []
        for axis, w in enumerate(windows):
            wanted = rows if axis == place else Rows(0, output_sides[axis])
            given = table.required(rows) if axis == place else Rows(0, sides[axis])
            befores.append(wanted.start - w.first(given.start))
            afters.append(w.stop(given.stop - 1) - wanted.stop)
        shard.copy(
            site.node,
            inputs,
            pads=befores + [max(0, after) for after in afters],
            output_padding=[max(0, -after) for after in afters],
            auto_pad=None,
            output_shape=None,
        )
        return rows

    return Rule(site.axis, {0: site.axis}, table, emit)


def pad(site: Site) -> Rule:
    axis, rank, height = site.axis, len(site.source.dims), site.source.rows
    axes = site.axes(3) or list(range(rank))
    pads = site.setting("pads", 1) or []
    if axis not in axes:
        return Rule(axis, {0: axis})
    place = axes.index(axis)
    before, after = pads[place :: len(axes)]
    mode = site.get("mode", "constant")
    if mode != "constant" and (mode == "wrap" or min(before, after) < 0):
        raise Barrier("it pads with rows from elsewhere in the map")
    first = np.arange(height + before + after) - before
    stop = first + 1
    if mode == "reflect":  # a band at a border needs the rows that are mirrored there
        first, stop = np.minimum(first, height - 1 - after), np.maximum(stop, before + 1)
    table = reach(first, stop, height)

    def emit(shard: "ShardBuilder", inputs: list[str], rows: Rows) -> Rows:
        given, own = table.required(rows), list(pads)
        own[place] = top = max(0, before) * (rows.start < before)
        own[place + len(axes)] = bottom = max(0, after) * (rows.stop > before + height)
        if "pads" in site.node.attributes:
            shard.copy(site.node, inputs, pads=own)
        else:
            shard.copy(site.node, [inputs[0], shard.constant(own), *inputs[2:]])
        return Rows(given.start + before - top, given.stop + before + bottom)

    return Rule(axis, {0: axis}, table, emit)
