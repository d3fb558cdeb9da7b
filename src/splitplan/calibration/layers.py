"""The layers that motifs share, spelt as PyTorch's exporter spells them."""

import math

import numpy as np
from onnx import numpy_helper

from splitplan.graph.builtin import NetworkBuilder


def constant(net: NetworkBuilder, values: float | list[float]) -> str:
    return net.add("Constant", value=numpy_helper.from_array(np.array(values, np.float32)))


def activated(net: NetworkBuilder, x: str, kind: str) -> str:
    if kind == "SiLU":
        return net.add("Mul", x, net.add("Sigmoid", x))
    if kind == "Relu6":
        return net.add("Clip", x, constant(net, 0), constant(net, 6))
    if kind == "GELU":
        curve = net.add("Erf", net.add("Div", x, constant(net, math.sqrt(2))))
        doubled = net.add("Mul", x, net.add("Add", curve, constant(net, 1)))
        return net.add("Mul", doubled, constant(net, 0.5))
    return net.add(kind, x)


def linear(net: NetworkBuilder, x: str, before: int, after: int) -> str:
    product = net.add("MatMul", x, weights={"weight": [before, after]})
    return net.add("Add", product, weights={"bias": [after]})


def layer_norm(net: NetworkBuilder, x: str, width: int) -> str:
    return net.add("LayerNormalization", x, weights={"scale": [width], "bias": [width]})


def reshaped(net: NetworkBuilder, x: str, *shape: int) -> str:
    return net.add("Reshape", x, values=[list(shape)])


def transposed(net: NetworkBuilder, x: str, *order: int) -> str:
    return net.add("Transpose", x, perm=order)
