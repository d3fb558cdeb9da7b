"""The motifs of transformers. Each place of the input map is a token, as wide as its channels."""

import random

from splitplan.calibration.layers import (
    activated,
    constant,
    layer_norm,
    linear,
    reshaped,
    transposed,
)
from splitplan.graph.builtin import NetworkBuilder

_MOST_TOKENS = 600
"""Above this, attention keeps to windows."""


def _tokens(net: NetworkBuilder, channels: int) -> str:
    return reshaped(net, "input", 1, -1, channels)


def projections(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    wide = channels * rng.choice([1, 4])
    x = net.add("MatMul", _tokens(net, channels), weights={"weight": [channels, wide]})
    return net.add("MatMul", x, weights={"weight": [wide, channels]})


def feed_forward(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x, wide = _tokens(net, channels), channels * rng.choice([2, 4, 4])
    y = linear(net, layer_norm(net, x, channels), channels, wide)
    y = linear(net, activated(net, y, rng.choice(["GELU", "GELU", "Relu", "SiLU"])), wide, channels)
    if rng.random() < 0.3:
        y = net.add("Mul", y, weights={"scale": [channels]})
    return net.add("Add", y, x)


def attention(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    windows = 1
    if side * side > _MOST_TOKENS or rng.random() < 0.2:
        across = min((n for n in range(4, 13) if side % n == 0), key=lambda n: abs(n - 8))
        windows = (side // across) ** 2
    size = rng.choice([n for n in (16, 32, 64) if channels % n == 0][-2:])
    heads, tokens = channels // size, side * side // windows
    x = reshaped(net, "input", windows, tokens, channels)
    normal = layer_norm(net, x, channels)
    queries, keys, values = (
        transposed(
            net,
            reshaped(net, linear(net, normal, channels, channels), windows, tokens, heads, size),
            *order,
        )
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    scores = net.add("MatMul", net.add("Mul", queries, constant(net, size**-0.5)), keys)
    if rng.random() < 0.4:
        scores = net.add("Add", scores, weights={"bias": [heads, tokens, tokens]})
    y = net.add("MatMul", net.add("Softmax", scores, axis=-1), values)
    y = reshaped(net, transposed(net, y, 0, 2, 1, 3), windows, tokens, channels)
    return net.add("Add", linear(net, y, channels, channels), x)


def channels_last(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """A convolution between matrix products, as in ConvNeXt and the hybrids."""
    x = net.conv("input", channels, rng.choice([3, 5, 7]), groups=channels)
    x, wide = layer_norm(net, transposed(net, x, 0, 2, 3, 1), channels), channels * 2
    if rng.random() < 0.6:
        x = linear(net, activated(net, linear(net, x, channels, wide), "GELU"), wide, channels)
    return net.add("Add", transposed(net, x, 0, 3, 1, 2), "input")


def normalised(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x = _tokens(net, channels)
    for _ in range(rng.randint(1, 3)):
        x = layer_norm(net, x, channels)
    return x


def softmax(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    length = rng.choice([16, channels, side, side * side])
    return net.add("Softmax", reshaped(net, "input", 1, -1, length), axis=-1)


def strided_softmax(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """Along a middle axis, as in a detector's head."""
    return net.add("Softmax", reshaped(net, "input", 1, 16, channels // 16, -1), axis=1)


def permuted(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    x = reshaped(net, "input", side, side, channels // 16, 16)
    orders = [(0, 2, 1, 3), (2, 0, 1, 3), (2, 3, 0, 1), (0, 2, 3, 1), (0, 1, 3, 2), (2, 1, 3, 0)]
    return transposed(net, x, *rng.choice(orders))


def parted(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """Copies in short runs, as where the features are taken apart."""
    half = rng.choice([2, 8, channels // 2])
    x = reshaped(net, "input", 1, -1, 2 * half)
    parts = (net.add("Slice", x, values=[[start], [start + half], [2]]) for start in (half, 0))
    return net.add("Concat", *parts, axis=2)


def sequence(net: NetworkBuilder, rng: random.Random, channels: int, side: int) -> str:
    """A convolution along one axis, as over sound."""
    x, size = reshaped(net, "input", 1, channels, -1), rng.choice([3, 5])
    weights = {"weight": [channels, channels, size]}
    return net.add("Conv", x, weights=weights, pads=[size // 2] * 2, strides=[rng.choice([1, 2])])
