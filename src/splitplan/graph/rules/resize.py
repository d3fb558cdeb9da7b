"""Nearest and linear resizing.

Which input rows an output row blends is asked of ONNX Runtime itself, by resizing a ramp, so every
coordinate mode and rounding rule comes out as the engine has it.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto, helper, numpy_helper

from splitplan.graph.network import Rows, Rule
from splitplan.graph.rules.common import Barrier, Site, reach

if TYPE_CHECKING:
    from splitplan.graph.shard import ShardBuilder

_SHIFTABLE_MODES = ("half_pixel", "pytorch_half_pixel", "asymmetric")


class _Resize:
    def __init__(self, site: Site) -> None:
        self.site, self.axis = site, site.axis
        self.scales = site.setting("scales", 1 if site.opset < 11 else 2)
        self.target = self.scales or list(site.result.dims)
        if self.scales and (axes := site.get("axes")):
            self.target = [1.0] * len(site.source.dims)
            for axis, scale in zip(axes, self.scales, strict=True):
                self.target[axis] = scale
        self.dtype = np.float32 if self.scales else np.int64

    def inputs(self, source: str, target: str, empty: str) -> list[str]:
        if self.site.opset < 11:
            return [source] if "scales" in self.site.node.attributes else [source, target]
        unused = empty if self.site.opset < 13 else ""
        return [source, unused, target] if self.scales else [source, unused, unused, target]

    def blend(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each output row, its upper input row and the weight of the one below that."""
        from splitplan.engine import Session

        site, rows = self.site, np.arange(self.site.source.rows, dtype=np.float32)
        # The ramp gives the row; its parity gives the weight without the ramp's rounding.
        probe = np.stack([rows, rows % 2])[:, None, :, None]
        target = np.array([1 if self.scales else 2, 1, self.target[self.axis], 1], self.dtype)
        given = {":x": probe, ":target": target, ":empty": np.empty(0, np.float32)}
        settings = {key: value for key, value in site.node.attributes.items() if key != "axes"}
        node = helper.make_node(site.node.op, self.inputs(*given), [":y"], **settings)
        stored = [numpy_helper.from_array(value, name) for name, value in given.items()]
        model = site.graph.constants.model([node], [], [ValueInfoProto(name=":y")], stored)
        (resized,) = Session(model.SerializeToString(), threads=1, optimise=False).run({})
        ramp, parity = resized.reshape(2, -1)
        upper = np.floor(ramp).astype(np.int64)
        return upper, np.abs(parity - upper % 2)

    def write(self, shard: "ShardBuilder", source: str, height: int, factor: int) -> None:
        target = list(self.target)
        target[self.axis] = factor if self.scales else height * factor
        names = shard.constant(target, self.dtype), shard.constant([], np.float32)
        shard.copy(self.site.node, self.inputs(source, *names), axes=None)


def resize(site: Site) -> Rule:
    mode = site.get("coordinate_transformation_mode", "half_pixel")
    if site.get("mode") == "cubic" or site.get("antialias") or mode == "tf_crop_and_resize":
        raise Barrier("only plain nearest and linear resizing can be cut")
    linear = site.get("mode", "nearest") != "nearest"
    if (
        (linear and site.result.dtype.kind != "f")
        or site.opset < 9
        or site.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise Barrier("its rounding cannot be reproduced on a band")
    operator, axis, name = _Resize(site), site.axis, site.result.name
    before, after = site.source.rows, site.result.dims[axis]
    sides = zip(operator.target, site.source.dims, site.result.dims, strict=True)
    if operator.scales and any(scale != 1 and old == new for scale, old, new in sides):
        # The engine copies when no side changes, so a band would be resampled unlike the whole.
        raise Barrier("it resamples a side without changing its length")
    upper, weight = operator.blend()
    lower = np.minimum(upper + (weight > 0), before - 1)
    factor = after // before
    # A whole factor looks the same from every row, so the operator itself can run on a band.
    native = mode in _SHIFTABLE_MODES and operator.target[axis] == (
        factor if operator.scales else factor * before
    )
    own = np.arange(after) // factor if native else upper
    stop = np.maximum.accumulate(np.maximum(lower, own)) + 1
    table = reach(np.minimum(upper, own), stop, before)

    def emit(shard: "ShardBuilder", inputs: list[str], rows: Rows) -> Rows:
        given = table.required(rows)
        if rows.height == after and given.height == before:
            shard.copy(site.node, inputs)
            return rows
        operator.write(shard, inputs[0], given.height, factor if native else 1)
        if native:
            return Rows(given.start * factor, given.stop * factor)
        wanted, widened = slice(*rows), shard.names[name]
        column = weight[wanted].reshape(-1, *[1] * (len(site.result.dims) - axis - 1))
        parts = []
        for picks, share in ((upper, 1 - column), (lower, column))[: 1 + linear]:
            part = shard.add(
                "Gather", [widened, shard.constant(picks[wanted] - given.start)], axis=axis
            )
            parts.append(
                shard.add("Mul", [part, shard.constant(share, site.result.dtype)])
                if linear
                else part
            )
        shard.names[name] = shard.add("Add", parts) if linear else parts[0]
        return rows

    return Rule(axis, {0: axis}, table, emit)
