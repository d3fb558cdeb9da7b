"""Tokens, attention and dense layers, in the forms that exporters write."""

import math

import numpy as np

from generator.layers import sliced


def to_tokens(net, rng, shape):
    net.add("Reshape", [shape[0], shape[1], -1])
    net.add("Transpose", perm=[0, 2, 1])
    if rng.random() < 0.7:
        parts = [net.last, net.weight(shape[0], rng.randint(1, 2), shape[1])]
        rng.shuffle(parts)
        net.add("Concat", parts[1], first=parts[0], axis=1)
    net.add("Add", net.weight(1, *net.shape()[1:]))


def dense(net, width, source=None):
    net.last = source or net.last
    net.add("MatMul", net.weight(net.shape()[-1], width))
    return net.add("Add", net.weight(width))


def mlp(net, rng, shape):
    start = net.last
    dense(net, rng.choice([5, 12, 32]))
    net.add("Tanh")
    dense(net, shape[-1])
    net.add("Add", start)


def in_heads(net, source, batch, heads, size):
    net.add("Reshape", [batch, -1, heads, size], first=source)
    return net.add("Transpose", perm=[0, 2, 1, 3])


def _projections(net, rng, batch, heads, size):
    """Queries, keys and values, each batch × heads × tokens × size."""
    start, width, kind = net.last, heads * size, rng.randrange(4)
    if kind == 0:
        return [in_heads(net, dense(net, width, start), batch, heads, size) for _ in range(3)]
    fused = dense(net, 3 * width)
    if kind == 1:
        net.add("Reshape", [batch, -1, 3, heads, size])
        stacked = net.add("Transpose", perm=[2, 0, 3, 1, 4])
        return [net.add("Gather", np.int64(part), first=stacked) for part in range(3)]
    if kind == 2:
        parts = [sliced(net, n * width, (n + 1) * width, -1, first=fused) for n in range(3)]
    else:
        first = net.add(
            "Split", axis=2, outputs=3, **({"num_outputs": 3} if net.opset > 17 else {})
        )
        parts = [first + "_" * part for part in range(3)]
    return [in_heads(net, part, batch, heads, size) for part in parts]


def attention(net, rng, shape):
    if len(shape) != 3:
        net.add("Reshape", [shape[0], -1, shape[-1]])
    batch, count, width = net.shape()
    assert count <= 80
    start, heads, size = net.last, rng.randint(1, 4), rng.choice([2, 4])
    mask = np.triu(np.full((count, count), -np.inf, "f4"), 1) if rng.random() < 0.3 else None
    if net.opset >= 23 and rng.random() < 0.3:
        shared = rng.choice([1, heads])
        widths = (heads * size, shared * size, shared * size)
        queries, keys, values = (dense(net, n, start) for n in widths)
        settings = {"q_num_heads": heads, "kv_num_heads": shared, "is_causal": rng.randint(0, 1)}
        net.add("Attention", keys, values, first=queries, **settings)
    else:
        queries, keys, values = _projections(net, rng, batch, heads, size)
        if net.opset >= 23 and rng.random() < 0.7:
            masks = [] if mask is None else [mask]
            net.add("Attention", keys, values, *masks, first=queries, is_causal=rng.randint(0, 1))
        else:
            net.add("MatMul", net.add("Transpose", first=keys, perm=[0, 1, 3, 2]), first=queries)
            net.add("Mul", np.float32(1 / math.sqrt(size)))
            if mask is not None:
                net.add("Add", mask)
            net.add("Softmax", axis=3)
            net.add("MatMul", values)
        net.add("Transpose", perm=[0, 2, 1, 3])
        net.add("Reshape", [batch, count, -1])
    dense(net, width)
    net.add("Add", start)


def rolled(net, shift, axis):
    start = net.last
    end = sliced(net, shift, 2**63 - 1, axis)
    net.add("Concat", sliced(net, 0, shift, axis, first=start), first=end, axis=axis)


def shifted_windows(net, rng, shape):
    batch, channels, height, width = shape
    down, across = (rng.choice([n for n in (1, 2, 3, 4) if side % n == 0]) for side in shape[2:])
    net.add("Transpose", perm=[0, 2, 3, 1])
    for axis in (1, 2):
        rolled(net, 1, axis)
    net.add("Reshape", [batch, height // down, down, width // across, across, channels])
    net.add("Transpose", perm=[0, 1, 3, 2, 4, 5])
    net.add("Reshape", [-1, down * across, channels])
    attention(net, rng, net.shape())
    net.add("Reshape", [batch, height // down, width // across, down, across, channels])
    net.add("Transpose", perm=[0, 1, 3, 2, 4, 5])
    net.add("Reshape", [batch, height, width, channels])
    for axis in (1, 2):
        rolled(net, -1, axis)
    net.add("Transpose", perm=[0, 3, 1, 2])


def product(net, rng, shape):
    start, kind = net.last, rng.randrange(3)
    if kind == 0:
        net.add("MatMul", start, first=net.weight(rng.randint(1, 6), shape[-2]))
    elif kind == 1:
        net.add("MatMul", net.weight(shape[-1]))
    else:
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        net.add("MatMul", net.add("Transpose", perm=order), first=start)


LAYERS = [to_tokens, mlp, attention, shifted_windows] * 2 + [product]
