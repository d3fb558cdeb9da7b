"""The small networks that calibration times: the motifs that CNNs are made of, at seeded sizes.

Each is a few operators long, so that the engine fuses and lays out tensors as in a network.
"""

import random
from collections.abc import Callable

from splitplan.calibration import operator_motifs, token_motifs
from splitplan.calibration.layers import activated
from splitplan.graph.builtin import NetworkBuilder

Motif = Callable[[NetworkBuilder, random.Random, int, int], str]
"""Given the input's channels and side, adds nodes after "input" and returns the last."""


def stack(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x, kind = "input", rng.choice(["Relu", "Relu", "Relu", "SiLU", "SiLU", "GELU"])
    for _ in range(rng.randint(1, 3)):
        width = rng.choice([channels // 2, channels, channels])
        x = activated(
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
    thin, kind = max(8, channels // 32 * 8), rng.choice(["Relu", "Relu6", "SiLU", "HardSwish"])
    x = net.conv("input", thin, 1)
    for _ in range(rng.randint(1, 3)):
        wide = thin * rng.choice([3, 4, 6])
        y = activated(net, net.conv(x, wide, 1), kind)
        y = activated(net, net.conv(y, wide, rng.choice([3, 3, 5]), groups=wide), kind)
        x = net.add("Add", net.conv(y, thin, 1), x)
    return x


def separable(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x = "input"
    for _ in range(rng.randint(1, 3)):
        size, stride = rng.choice([3, 3, 3, 5, 7]), rng.choice([1, 1, 2])
        x = net.add("Relu", net.conv(x, channels, size, stride, groups=channels))
        if rng.random() < 0.6:
            x = net.add("Relu", net.conv(x, channels, 1))
    return x


def grouped(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    each = rng.choice([4, 8, 8, 16, 16, 24, 32])
    groups = max(2, channels // each)
    x = net.add("Relu", net.conv("input", groups * each, 1))
    size, stride = rng.choice([1, 3, 3, 3, 3]), rng.choice([1, 1, 1, 2])
    x = net.add("Relu", net.conv(x, groups * each, size, stride, groups=groups))
    return net.conv(x, channels, 1) if rng.random() < 0.5 else x


def excited(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x = activated(net, net.conv("input", channels, 3, rng.choice([1, 2]), groups=channels), "SiLU")
    pooled = (
        net.add("GlobalAveragePool", x)
        if rng.random() < 0.5
        else net.add("ReduceMean", x, axes=[2, 3])
    )
    squeezed = net.add("Relu", net.conv(pooled, rng.choice([6, 8, channels // 4]), 1))
    gate = net.add(rng.choice(["Sigmoid", "HardSigmoid"]), net.conv(squeezed, channels, 1))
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


def patches(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    size = rng.choice([4, 8, 16])
    width = rng.choice([8, 12, 24]) * size
    weights = {"weight": [width, channels, size, size], "bias": [width]}
    return net.add("Conv", "input", weights=weights, strides=[size] * 2)


MOTIFS: dict[Motif, int] = {
    stack: 80,
    dilated: 12,
    residual: 48,
    inverted: 80,
    separable: 30,
    grouped: 50,
    excited: 30,
    branches: 24,
    halves: 14,
    plumbing: 16,
    narrow: 16,
    odd_convolution: 24,
    classifier: 10,
    stem: 20,
    patches: 6,
    token_motifs.feed_forward: 30,
    token_motifs.attention: 40,
    token_motifs.channels_last: 16,
    token_motifs.normalised: 8,
    token_motifs.softmax: 10,
    token_motifs.strided_softmax: 8,
    token_motifs.permuted: 20,
    token_motifs.parted: 8,
    token_motifs.sequence: 5,
    operator_motifs.lone: 30,
    operator_motifs.curve: 50,
    operator_motifs.batch_norm: 8,
    operator_motifs.broadcast: 14,
    operator_motifs.masked: 4,
    operator_motifs.reduced: 20,
    operator_motifs.pooled: 20,
    operator_motifs.group_norm: 12,
    operator_motifs.enlarged: 44,
}
"""Each motif, and how many sizes of it are timed."""

EIGHT_BIT_MOTIFS: dict[Motif, int] = {
    stack: 36,
    residual: 18,
    inverted: 26,
    separable: 12,
    excited: 8,
    branches: 18,
    halves: 3,
    classifier: 6,
    stem: 14,
    patches: 3,
    token_motifs.projections: 8,
    token_motifs.feed_forward: 8,
    token_motifs.attention: 12,
    token_motifs.normalised: 4,
    token_motifs.softmax: 4,
    token_motifs.strided_softmax: 3,
    token_motifs.permuted: 6,
    operator_motifs.enlarged: 8,
}
"""The same, for those that are timed quantised."""

_SIDES = (7, 7, 8, 10, 12, 14, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 112, 144)
_CHEAP = (
    plumbing,
    halves,
    separable,
    token_motifs.normalised,
    token_motifs.permuted,
    token_motifs.parted,
    operator_motifs.lone,
    operator_motifs.curve,
    operator_motifs.broadcast,
)
"""These can afford maps that outgrow the caches, as a detector's do."""


def input_size(motif: Motif, rng: random.Random) -> tuple[int, int]:
    """Channels and side. As in a network, a smaller map has more channels."""
    if motif in (stem, patches):
        return 3, rng.choice([128, 192, 256])
    side = rng.choice(_SIDES)
    row = rng.choice([2500, 5000, 10000] if motif in _CHEAP else [1500, 2500, 4000])
    return min(640, max(16, round(row / side / 16) * 16)), side
