"""Seeded random graphs that range well beyond what the planner can cut.

A layer is tried on the graph so far, and kept only if ONNX Runtime runs the result.
"""

import random

import numpy as np
import onnx
from graphs import Net

from generator import control, hybrids, layers, quantised, tokens, windows

LAYERS = [*windows.LAYERS, *layers.LAYERS, *control.LAYERS, *quantised.LAYERS, *tokens.LAYERS]
LAYERS += hybrids.LAYERS
_MAX_ELEMENTS = 40_000
_OPSETS = (7, 9, 10, 11, 12, 13, 14, 17, 17, 18, 18, 19, 20, 21, 22, 23)


def _keeps(net):
    try:
        values = net.value()
    except Exception:  # the engine's errors share no base of their own
        return False
    sound = values.dtype == np.float32 and 0 < values.size <= _MAX_ELEMENTS and values.ndim >= 3
    return sound and np.isfinite(values).all() and np.abs(values).max() < 1e4


def _grow(net, rng, layer):
    before = net.mark()
    try:
        layer(net, rng, net.shape())
    except Exception:  # the layer does not suit this shape or opset
        net.undo(before)
    if not _keeps(net):
        net.undo(before)
    return net.mark() != before


def _input_shape(rng):
    sides = [rng.choice([1, 2, 3, *range(4, 26)]), rng.choice([1, *range(2, 11)])]
    sides = rng.choice([sides] * 8 + [sides[:1], [*sides, rng.randint(1, 4)]])
    return (rng.choice([1, 1, 1, 2]), rng.choice([1, 2, 3, 4, 4, 6, 8]), *sides)


def random_graph(seed, choices=LAYERS):
    """A `Net` whose `outputs` are set. Some of its input's axes may be declared open."""
    rng = random.Random(seed)
    shape, opset = _input_shape(rng), min(rng.choice(_OPSETS), onnx.defs.onnx_opset_version())
    net = Net(shape, opset, seed)
    net.open_axes = rng.choice([(), (), (0,), (0, 2)])
    wanted, taps = rng.randint(1, 6), []
    while len(taps) < wanted:
        if _grow(net, rng, rng.choice(choices)):
            taps.append(net.last)
    before = net.mark()
    try:
        rng.choice(layers.ENDINGS)(net, rng, net.shape())
        net.value()
    except Exception:
        net.undo(before)
    net.outputs = list(dict.fromkeys([net.last, *(tap for tap in taps if rng.random() < 0.2)]))
    return net
