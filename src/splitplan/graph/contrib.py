"""ONNX Runtime's own operators, which its quantiser and optimiser write into models.

Each listed here has the geometry of a standard operator, and is planned as that one. A shard still
holds the original.
"""

from typing import NamedTuple

from onnx import NodeProto

DOMAIN = "com.microsoft"


class Twin(NamedTuple):
    """`data` picks the inputs that the standard operator has; the others are scales and so on."""

    op: str
    data: slice


_TWINS = {
    "FusedConv": Twin("Conv", slice(2)),
    "FusedGemm": Twin("Gemm", slice(2)),
    "QGemm": Twin("Gemm", slice(0, 4, 3)),
    "QLinearAdd": Twin("Add", slice(0, 4, 3)),
    "QLinearMul": Twin("Mul", slice(0, 4, 3)),
    "QLinearConcat": Twin("Concat", slice(2, None, 3)),
    "QLinearSigmoid": Twin("Sigmoid", slice(1)),
    "QLinearLeakyRelu": Twin("LeakyRelu", slice(1)),
    "QLinearGlobalAveragePool": Twin("GlobalAveragePool", slice(1)),
    "QuickGelu": Twin("Erf", slice(1)),
    "Gelu": Twin("Erf", slice(1)),
}


def twin_of(node: NodeProto) -> Twin | None:
    channels_last = any(a.name == "channels_last" and a.i for a in node.attribute)
    adds_a_map = node.op_type == "FusedConv" and len(node.input) > 3
    gives_floats = node.op_type == "QGemm" and len(node.input) < 9
    if node.domain != DOMAIN or channels_last or adds_a_map or gives_floats:
        return None
    return _TWINS.get(node.op_type)
