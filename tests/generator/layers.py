"""Branches, norms, reductions, rearrangements and shape arithmetic; and what a graph ends in."""

import math

import numpy as np
from onnx import TensorProto


def same_convolution(net, shape, width=None):
    rank, width = len(shape) - 2, width or shape[1]
    return net.add("Conv", net.weight(width, shape[1], *[3] * rank), pads=[1] * 2 * rank)


def with_axes(net, op, axes, **settings):
    """The axes moved from an attribute to an input, at an opset that depends on the operator."""
    moved_at = 18 if op.startswith("Reduce") and op != "ReduceSum" else 13
    if net.opset < moved_at:
        return net.add(op, axes=axes, **settings)
    return net.add(op, axes, **settings)


def sliced(net, start, stop, axis, step=1, first=None):
    if net.opset < 10:
        return net.add("Slice", starts=[start], ends=[stop], axes=[axis], first=first)
    return net.add("Slice", [start], [stop], [axis], [step], first=first)


def residual(net, rng, shape):
    start = net.last
    same_convolution(net, shape)
    net.add(rng.choice(["Relu", "Sigmoid", "Tanh", "Softplus", "Elu", "Erf", "HardSwish"]))
    net.add(rng.choice(["Add", "Mul", "Sub", "Max", "Mean"]), start)


def broadcast(net, rng, shape):
    dims = [rng.choice([1, n]) for n in shape][rng.randrange(len(shape)) :]
    net.add(rng.choice(["Add", "Mul", "PRelu"]), net.weight(*dims))


def second_input(net, rng, shape):
    name = f"x{len(net.feeds)}"
    net.feeds[name] = net.rng.standard_normal([rng.choice([1, n, n]) for n in shape], "f4")
    net.add("Add", name)


def excitation(net, rng, shape):
    start = net.last
    if rng.random() < 0.4:
        net.add(rng.choice(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]))
    else:
        op = "Reduce" + rng.choice(
            ["Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]
        )
        with_axes(net, op, rng.sample(range(-len(shape), 0), rng.randint(1, len(shape))))
    net.add("Tanh")
    net.add("Mul", start)


def normalisation(net, rng, shape):
    channels, kind = shape[1], rng.randrange(8)
    affine = net.weight(channels), net.weight(channels)
    if kind == 0:
        trains = rng.random() < 0.3
        outputs = 1 if not trains else 5 if net.opset < 14 else 3
        mode = {"training_mode": 1} if trains and net.opset >= 14 else {}
        statistics = net.weight(channels), np.ones(channels, "f4")
        net.add("BatchNormalization", *affine, *statistics, outputs=outputs, **mode)
    elif kind == 1:
        net.add("InstanceNormalization", *affine)
    elif kind == 2 and net.opset >= 18:
        size = channels if net.opset >= 21 else 2
        net.add("GroupNormalization", net.weight(size), net.weight(size), num_groups=2)
    elif kind == 2:  # as PyTorch exports it
        net.add("Reshape", [0, 2, -1])
        net.add("InstanceNormalization", np.ones(2, "f4"), np.zeros(2, "f4"))
        net.add("Reshape", shape)
    elif kind == 3:
        axis = rng.randrange(-len(shape), 0)
        net.add("LayerNormalization", net.weight(*shape[axis:]), axis=axis)
    elif kind == 4:
        net.add("LRN", size=3)
    elif kind == 5:
        net.add("MeanVarianceNormalization")
    else:
        op = rng.choice(["Softmax", "LogSoftmax", "LpNormalization"])
        net.add(op, axis=rng.randrange(-len(shape), len(shape)))


def rearrangement(net, rng, shape):
    kind, axis = rng.randrange(9), rng.randrange(1, len(shape))
    if kind == 0:
        net.add("Transpose", perm=rng.sample(range(len(shape)), len(shape)))
    elif kind == 1:
        net.add(rng.choice(["DepthToSpace", "SpaceToDepth"]), blocksize=2)
    elif kind == 2:
        left, dims = math.prod(shape), []
        for _ in range(rng.randint(2, 4)):
            dims.append(rng.choice([n for n in range(1, min(left, 32) + 1) if left % n == 0]))
            left //= dims[-1]
        net.add("Reshape", [*dims, -1])
    elif kind == 3:
        ends = [0, 1, 2, -1, -2, 2**63 - 1, -(2**63)]
        sliced(net, rng.choice(ends), rng.choice(ends), axis, rng.choice([1, 1, 2, 3, -1, -2]))
    elif kind == 4:
        picks = [rng.randrange(-shape[axis], shape[axis]) for _ in range(4)]
        net.add("Gather", rng.choice([picks, picks[0], [picks[:2], picks[2:]]]), axis=axis)
    elif kind == 5:
        with_axes(net, "Unsqueeze", [axis])
        net.add("Relu")
        with_axes(net, "Squeeze", [axis])
    elif kind == 6:
        net.add("Tile", [rng.choice([1, 1, 2]) for _ in shape])
    elif kind == 7:
        net.add("Expand", [3 if n == 1 else 1 for n in shape])
    else:
        net.add("CumSum", np.int64(axis))


def join_and_part(net, rng, shape):
    start, axis = net.last, rng.randrange(-len(shape), len(shape))
    other = net.add("Neg") if rng.random() < 0.5 else same_convolution(net, shape)
    net.add("Concat", start, axis=axis)
    if rng.random() < 0.6:
        half = net.add(
            "Split", axis=axis, outputs=2, **({"num_outputs": 2} if net.opset > 17 else {})
        )
        net.add("Tanh")
        net.add("Sub", rng.choice([half + "_", other]))


def shape_arithmetic(net, rng, shape):
    """As exporters write it for a dynamic batch. A tensor may be read by `Shape` alone."""
    start = net.last
    if rng.random() < 0.5:
        net.add("Relu")
    dims = net.add("Shape")
    if rng.random() < 0.5:
        net.add("Gather", [0])
        target = net.add("Concat", [-1], [shape[-1]], axis=0)
        net.add("Reshape", target, first=start)
        net.add("Sigmoid")
        net.add("Reshape", dims)
    else:
        net.add("ConstantOfShape")
        net.add("Cos")
        net.add("Add", start)


def half_precision(net, rng, shape):
    net.add("Cast", to=rng.choice([TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16]))
    if rng.random() < 0.7:
        net.add("Add", net.last)
    net.add("Cast", to=TensorProto.FLOAT)


def masking(net, rng, shape):
    start = net.last
    mask = net.add("Greater", np.float32(0))
    net.add("Where", start, np.float32(-0.5), first=mask)


def data_shaped(net, rng, shape):
    """A shape that depends on the data, which soon folds back into a fixed one."""
    start = net.last
    net.add("Relu")
    net.add("NonZero")
    net.add("Cast", to=1)
    net.add("ReduceMean", keepdims=0)
    net.add("Add", start)


def legacy(net, rng, shape):
    if rng.random() < 0.5:
        net.add("ImageScaler", scale=0.5, bias=[0.1] * shape[1])
    else:
        net.add(rng.choice(["Affine", "ScaledTanh", "ParametricSoftplus"]), alpha=0.5, beta=0.5)


def _classifier(net, rng, shape):
    if rng.random() < 0.5:
        net.add("GlobalAveragePool")
    net.add("Flatten")
    for _ in range(rng.randint(1, 3)):
        dims, flipped = (net.shape()[1], rng.choice([5, 12, 32])), rng.randint(0, 1)
        weight = net.weight(*(dims[::-1] if flipped else dims))
        net.add("Gemm", weight, net.weight(dims[1]), transB=flipped, alpha=0.5, beta=2.0)
        net.add("Tanh")


def _ending(op, *inputs, **settings):
    return lambda net, rng, shape: net.add(op, *inputs, **settings)


LAYERS = [residual, broadcast, excitation, normalisation, rearrangement, join_and_part] * 3
LAYERS += [second_input, shape_arithmetic, half_precision, masking, data_shaped, legacy]
ENDINGS = [_ending("Identity")] * 4 + [_classifier] * 3
ENDINGS += [_ending("ArgMax", axis=1), _ending("NonZero"), _ending("Shape")]
ENDINGS += [_ending("Greater", np.float32(0)), _ending("Cast", to=TensorProto.UINT8)]
ENDINGS += [_ending("TopK", [1], outputs=2), _ending("ReduceSum", keepdims=0)]
