"""Other kinds of attention, in the forms that exporters write. Each takes and gives tokens."""

import math

import numpy as np

from generator.layers import sliced, with_axes
from generator.tokens import dense, in_heads


def _swapped(net, source):
    return net.add("Transpose", first=source, perm=[0, 1, 3, 2])


def _joined(net, start, shape):
    net.add("Transpose", perm=[0, 2, 1, 3])
    net.add("Reshape", shape)
    dense(net, shape[-1])
    net.add("Add", start)


def _attend(net, queries, keys, values):
    net.add("MatMul", _swapped(net, keys), first=queries)
    net.add("Softmax", axis=3)
    net.add("MatMul", values)


def _projected(net, source, shape, heads):
    batch, _, width = shape
    return in_heads(net, dense(net, width, source), batch, heads, width // heads)


def _head_count(rng, shape):
    return rng.choice([n for n in (2, 4) if shape[-1] % n == 0] or [1])


def linear_attention(net, rng, shape):
    """Keys meet values first, in a sum over the tokens."""
    start, heads = net.last, _head_count(rng, shape)
    queries, keys, values = (_projected(net, start, shape, heads) for _ in range(3))
    net.add("MatMul", values, first=_swapped(net, net.add("Sigmoid", first=keys)))
    net.add("Mul", np.float32(1 / shape[1]))
    net.add("MatMul", net.last, first=queries)
    _joined(net, start, shape)


def _unit_length(net, source):
    net.last = source
    with_axes(net, "ReduceL2", [3])
    net.add("Max", np.float32(1e-6))
    net.add("Expand", net.add("Shape", first=source), first=net.nodes[-2].output[0])
    return net.add("Div", net.last, first=source)


def channel_attention(net, rng, shape):
    """Channels attend to one another, after a norm over the tokens."""
    start, heads = net.last, _head_count(rng, shape)
    queries, keys, values = (_swapped(net, _projected(net, start, shape, heads)) for _ in range(3))
    _attend(net, _unit_length(net, queries), _unit_length(net, keys), values)
    _swapped(net, net.last)
    _joined(net, start, shape)


def pooled_keys(net, rng, shape):
    """Keys and values come from the tokens as a map, made smaller by a convolution."""
    start, heads, (batch, count, width) = net.last, _head_count(rng, shape), shape
    height = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    queries = _projected(net, start, shape, heads)
    net.add("Transpose", first=start, perm=[0, 2, 1])
    net.add("Reshape", [batch, width, height, -1])
    net.conv(width, 2, strides=[2, 2])
    net.add("Reshape", [batch, width, -1])
    pooled = net.add("Transpose", perm=[0, 2, 1])
    _attend(net, queries, *(_projected(net, pooled, shape, heads) for _ in range(2)))
    _joined(net, start, shape)


def _rotated(net, source, count, size):
    """The first token, as a class token would, stays as it is."""
    first, rest = sliced(net, 0, 1, 2, first=source), sliced(net, 1, count, 2, first=source)
    odd = net.add("Neg", first=sliced(net, size // 2, size, 3, first=rest))
    net.add("Concat", sliced(net, 0, size // 2, 3, first=rest), first=odd, axis=3)
    turned = net.add("Mul", net.weight(count - 1, size))
    net.add("Mul", net.weight(count - 1, size), first=rest)
    return net.add("Concat", net.add("Add", turned), first=first, axis=2)


def rotary_attention(net, rng, shape):
    start, heads = net.last, _head_count(rng, shape)
    queries, keys, values = (_projected(net, start, shape, heads) for _ in range(3))
    turned = (_rotated(net, part, shape[1], shape[2] // heads) for part in (queries, keys))
    _attend(net, *turned, values)
    _joined(net, start, shape)


def grid_attention(net, rng, shape):
    """Tokens attend to those a fixed stride apart."""
    batch, count, width = shape
    stride, heads = rng.choice([n for n in (2, 3, 4) if count % n == 0]), _head_count(rng, shape)
    net.add("Reshape", [batch, -1, stride, width])
    net.add("Transpose", perm=[0, 2, 1, 3])
    inner = (batch * stride, count // stride, width)
    start = net.add("Reshape", inner)
    _attend(net, *(_projected(net, start, inner, heads) for _ in range(3)))
    _joined(net, start, inner)
    net.add("Reshape", [batch, stride, -1, width])
    net.add("Transpose", perm=[0, 2, 1, 3])
    net.add("Reshape", shape)


def token_mixing(net, rng, shape):
    start = net.last
    net.add("Transpose", perm=[0, 2, 1])
    dense(net, shape[1])
    net.add("Transpose", perm=[0, 2, 1])
    net.add("Add", start)


def one_token(net, rng, shape):
    """A class token is picked out, and every token then reads it."""
    start = net.last
    net.add("Gather", np.int64(rng.randrange(-shape[1], shape[1])), axis=1)
    with_axes(net, "Unsqueeze", [1])
    dense(net, shape[-1])
    net.add("Add", start)


def _on_tokens(layer):
    def flattened_first(net, rng, shape):
        if len(shape) != 3:
            net.add("Reshape", [shape[0], -1, shape[-1]])
        assert net.shape()[1] <= 80
        layer(net, rng, net.shape())

    return flattened_first


BLOCKS = [linear_attention, channel_attention, pooled_keys, rotary_attention, grid_attention]
BLOCKS += [token_mixing, one_token]
LAYERS = [_on_tokens(block) for block in BLOCKS]
