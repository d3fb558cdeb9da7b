"""Motifs that set one cheap operator apart, which would be lost beside a convolution."""

import random
from typing import Any

from splitplan.calibration.layers import activated, constant, reshaped
from splitplan.graph.builtin import NetworkBuilder

_SETTINGS: dict[str, dict[str, Any]] = {
    "Concat": {"axis": 1},
    "Transpose": {"perm": [0, 2, 3, 1]},
    "MaxPool": {"kernel_shape": [2, 2], "strides": [2, 2]},
    "LRN": {"size": 5},
    "Pad": {"values": [[0, 0, 1, 1, 0, 0, 1, 1]]},
    "Gather": {"values": [[2, 0, 1, 3]], "axis": 2},
    "Expand": {"values": [[2, 1, 1, 1]]},
}
_CURVES = ("Sigmoid", "Erf", "Tanh", "Exp", "SiLU", "GELU", "Softplus", "HardSwish")
_OTHERS = ("Relu", "Relu6", "LeakyRelu", "HardSigmoid", "Sqrt")


def lone(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    kind = rng.choice(list(_SETTINGS))
    operands = ["input", "input"] if kind == "Concat" else ["input"]
    return net.add(kind, *operands, **_SETTINGS[kind])


def curve(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """Several in a row, so that their cost stands apart from that of the edges."""
    x, kind = "input", rng.choice([*_CURVES, *_CURVES, "SiLU", "GELU", *_OTHERS])
    for _ in range(1 if kind == "Exp" else rng.randint(2, 5)):
        x = activated(net, x, kind)
    return x


def batch_norm(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """Where no convolution absorbs it, as after a join."""
    x = net.conv("input", channels // 2, 1)
    statistics = {role: [channels] for role in ("scale", "bias", "mean", "variance")}
    x = net.add("BatchNormalization", net.add("Concat", x, x, axis=1), weights=statistics)
    return net.conv(net.add("Relu", x), 32, 1)


def broadcast(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x = "input"
    shape = rng.choice([[channels, 1, 1], [side], [side, 1], [1]])
    for op in rng.sample(["Add", "Sub", "Mul", "Div"], 3):
        x = net.add(op, x, weights={"scale": shape})
    return x


def masked(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    mask = net.add("Greater", "input", constant(net, 0.01))
    return net.add("Where", mask, "input", constant(net, 0))


def reduced(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    op = rng.choice(["ReduceMean", "ReduceMean", "ReduceMax", "ReduceL2"])
    statistic = net.add(op, "input", axes=rng.choice([[1], [3], [2, 3]]))
    return net.add("Sub", "input", statistic) if rng.random() < 0.5 else statistic


def pooled(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x = net.conv("input", rng.choice([20, 24, 32, channels]), 1)
    if rng.random() < 0.3:
        return net.add("GlobalAveragePool", x)
    size, strides = rng.choice([2, 3, 3, 5]), [rng.choice([1, 2])] * 2
    op, pads = rng.choice(["MaxPool", "AveragePool"]), [(size - 1) // 2] * 4
    return net.add(op, x, kernel_shape=[size] * 2, strides=strides, pads=pads)


def group_norm(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    groups = rng.choice([1, 8, 16, channels])
    x = reshaped(net, net.conv("input", channels, 1), 1, groups, -1)
    x = net.add("InstanceNormalization", x, weights={"scale": [groups], "bias": [groups]})
    x = reshaped(net, x, 1, channels, side, side)
    x = net.add("Mul", x, weights={"scale": [channels, 1, 1]})
    return net.add("Relu", net.add("Add", x, weights={"bias": [channels, 1, 1]}))


def enlarged(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """By a whole factor or not, after a convolution or at a shard's edge."""
    x = net.conv("input", rng.choice([10, 16, 32, 64]), 1) if rng.random() < 0.7 else "input"
    grown = rng.choice([2 * side, 2 * side, 2 * side - 1, 4 * side if side < 64 else 2 * side])
    sizes = [[1, net.channels[x], grown, grown]]
    if rng.random() < 0.3:
        nearest: dict[str, Any] = {
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        }
        return net.add("Resize", x, "", "", values=sizes, mode="nearest", **nearest)
    return net.add("Resize", x, "", "", values=sizes, mode="linear")
