"""The small networks that calibration times: the motifs that CNNs are made of, at seeded sizes.

Each is a few operators long, so that the engine fuses and lays out tensors as in a network.
"""

import random
from collections.abc import Callable
from typing import Any

from splitplan.graph.builtin import NetworkBuilder

Motif = Callable[[NetworkBuilder, random.Random, int, int], str]
"""Given the input's channels and side, adds nodes after "input" and returns the last."""


def _activated(net: NetworkBuilder, x: str, kind: str) -> str:
    if kind == "SiLU":
        return net.add("Mul", x, net.add("Sigmoid", x))
    return net.add(kind, x)


def stack(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x, kind = "input", rng.choice(["Relu", "Relu", "SiLU"])
    for _ in range(rng.randint(1, 3)):
        width = rng.choice([channels // 2, channels, channels])
        x = _activated(
            net, net.conv(x, width, rng.choice([1, 3, 3, 3]), rng.choice([1, 1, 1, 2])), kind
        )
    return x


def dilated(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    rate, weights = rng.randint(2, side), {"weight": [channels // 2, channels, 3, 3]}
    return net.add("Conv", "input", weights=weights, dilations=[rate] * 2, pads=[rate] * 4)


def residual(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    narrow = rng.random() < 0.6
    x = net.add("Relu", net.conv("input", channels * (2 if narrow else 1), 1))
    for _ in range(1 + narrow):
        y = net.add("Relu", net.conv(x, channels // 2 if narrow else channels, 1 if narrow else 3))
        y = (
            net.conv(net.add("Relu", net.conv(y, channels // 2, 3)), 2 * channels, 1)
            if narrow
            else net.conv(y, channels, 3)
        )
        x = net.add("Relu", net.add("Add", y, x))
    return x


def inverted(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    thin, kind = max(8, channels // 32 * 8), rng.choice(["Relu", "Relu", "SiLU", "HardSwish"])
    x = net.conv("input", thin, 1)
    for _ in range(rng.randint(1, 3)):
        wide = thin * rng.choice([3, 4, 6])
        y = _activated(net, net.conv(x, wide, 1), kind)
        y = _activated(net, net.conv(y, wide, rng.choice([3, 3, 5]), groups=wide), kind)
        x = net.add("Add", net.conv(y, thin, 1), x)
    return x


def excited(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x = _activated(net, net.conv("input", channels, 3, rng.choice([1, 2]), groups=channels), "SiLU")
    pooled = (
        net.add("GlobalAveragePool", x)
        if rng.random() < 0.5
        else net.add("ReduceMean", x, axes=[2, 3])
    )
    gate = net.add("Sigmoid", net.conv(net.add("Relu", net.conv(pooled, 8, 1)), channels, 1))
    return net.conv(net.add("Mul", x, gate), 24, 1)


def branches(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x, part = net.conv("input", channels, 1), max(8, channels // 32 * 8)
    size = rng.choice([3, 3, 5])
    pooled = net.add(
        rng.choice(["MaxPool", "AveragePool"]), x, kernel_shape=[size] * 2, pads=[size // 2] * 4
    )
    return net.conv(
        net.add(
            "Concat",
            net.conv(x, part, 1),
            net.conv(net.conv(x, part, 1), part, size),
            pooled,
            axis=1,
        ),
        part,
        1,
    )


def halves(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x, half = net.conv("input", channels, 1), channels // 2
    first, second = (
        net.add("Slice", x, values=[[a], [a + half], [1]], channels=half) for a in (0, half)
    )
    x = net.add("Concat", first, net.conv(net.conv(second, half, 3, groups=half), half, 1), axis=1)
    x = net.add(
        "Transpose", net.add("Reshape", x, values=[[1, 2, half, side, side]]), perm=[0, 2, 1, 3, 4]
    )
    return net.add("Reshape", x, values=[[1, channels, side, side]])


def plumbing(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """Several cheap operators in a row, so that their cost stands apart from that of the edges."""
    x, half, copies = "input", channels // 2, rng.random() < 0.5
    for _ in range(rng.randint(2, 4)):
        if copies:
            ends = ([[a], [a + half], [1]] for a in (half, 0))
            x = net.add(
                "Concat", *(net.add("Slice", x, values=e, channels=half) for e in ends), axis=1
            )
        else:
            x = net.add("Relu", net.add("Sub", x, "input"))
    return x


def narrow(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """Too few filters to fill a vector, as in a mask's or a heat map's last layer."""
    return net.conv("input", rng.choice([1, 2, 3, 4, 8, 12, 19, 24]), rng.choice([1, 3, 3]))


def odd_convolution(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    if (kind := rng.randrange(3)) == 0:
        return net.add(
            "ConvTranspose",
            "input",
            weights={"weight": [channels, channels // 4, 2, 2]},
            strides=[2, 2],
        )
    width = channels // 2 + 2
    x = net.conv("input", width, 1)
    return net.conv(x, width, 3, groups=width if kind == 1 else 2)


def channels_last(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x = net.add("Transpose", "input", perm=[0, 2, 3, 1])
    if rng.random() < 0.5:
        x = net.add("LayerNormalization", x, weights={"scale": [channels]})
    wide = channels * rng.choice([1, 2, 4])
    x = net.add("MatMul", x, weights={"weight": [channels, wide]})
    x = net.add(rng.choice(["Erf", "Softmax", "Relu"]), net.add("Add", x, weights={"bias": [wide]}))
    return net.add("MatMul", x, weights={"weight": [wide, channels]}) if wide > channels else x


def projections(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x, wide = net.add("Reshape", "input", values=[[1, -1, channels]]), channels * rng.choice([1, 4])
    x = net.add("MatMul", x, weights={"weight": [channels, wide]})
    return net.add("MatMul", x, weights={"weight": [wide, channels]})


def lone(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    kind = rng.choice(
        ["Relu", "Sigmoid", "Erf", "Add", "Concat", "Transpose", "MaxPool", "LRN", "Softmax"]
    )
    settings: dict[str, dict[str, Any]] = {
        "Concat": {"axis": 1},
        "Softmax": {"axis": 1},
        "Transpose": {"perm": [0, 2, 3, 1]},
        "MaxPool": {"kernel_shape": [2, 2], "strides": [2, 2]},
        "LRN": {"size": 5},
    }
    return net.add(kind, *["input"] * (1 + (kind in ("Add", "Concat"))), **settings.get(kind, {}))


def enlarged(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    width, factor = rng.choice([10, 16, 32]), rng.choice([2, 2, 4])
    sizes = [1, width, side * factor, side * factor]
    return net.add(
        "Resize",
        net.conv("input", width, 1),
        "",
        "",
        values=[sizes],
        mode=rng.choice(["nearest", "linear", "linear"]),
    )


def classifier(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    hidden = rng.choice([256, 1024, 2048])
    x = net.dense(net.add("Flatten", net.add("GlobalAveragePool", "input")), channels, hidden)
    return net.dense(net.add("Relu", x), hidden, rng.choice([100, 1000, 2048]))


def stem(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    size = rng.choice([3, 3, 5, 7])
    x = net.add(
        "Relu",
        net.conv("input", rng.choice([16, 32, 64]), size, 2 if size > 3 else rng.choice([1, 2])),
    )
    return net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2]) if rng.random() < 0.5 else x


MOTIFS: dict[Motif, int] = {
    stack: 70,
    dilated: 12,
    residual: 48,
    inverted: 70,
    excited: 24,
    branches: 24,
    halves: 14,
    plumbing: 24,
    narrow: 16,
    odd_convolution: 20,
    channels_last: 20,
    lone: 54,
    enlarged: 16,
    classifier: 8,
    stem: 20,
}
"""Each motif, and how many sizes of it are timed."""

EIGHT_BIT_MOTIFS: dict[Motif, int] = {
    stack: 22,
    residual: 14,
    inverted: 22,
    excited: 6,
    branches: 10,
    halves: 6,
    enlarged: 4,
    classifier: 6,
    projections: 6,
    stem: 8,
}
"""The same, for those that are timed quantised."""


def input_size(motif: Motif, rng: random.Random) -> tuple[int, int]:
    """Channels and side. As in a network, a smaller map has more channels."""
    if motif is stem:
        return 3, rng.choice([128, 192, 256])
    side = rng.choice([6, 8, 12, 16, 24, 32, 48, 64, 96, 144])
    return min(512, max(16, round(rng.choice([1500, 2500, 4000]) / side / 16) * 16)), side
