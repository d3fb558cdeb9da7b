"""Quantised layers in both forms, and ONNX Runtime's own operators."""

import numpy as np

CONTRIB = {"domain": "com.microsoft"}


def _scale(net, rng):
    return net.constant(np.float32(rng.choice([0.03, 0.1]))), net.constant(np.uint8(128))


def _integers(net, *shape):
    return net.constant(net.rng.integers(-20, 20, shape), np.int8)


def qdq_convolution(net, rng, shape):
    domain, rank = rng.choice([{}, {}, CONTRIB]), len(shape) - 2

    def rounded():
        scale = _scale(net, rng)
        net.add("QuantizeLinear", *scale, **domain)
        return net.add("DequantizeLinear", *scale, **domain)

    source, weight = rounded(), _integers(net, 4, shape[1], *[3] * rank)
    if net.opset >= 13 and rng.random() < 0.5:
        scales = np.float32([0.01, 0.02, 0.005, 0.01])
        net.add("DequantizeLinear", scales, np.zeros(4, np.int8), first=weight, axis=0)
    else:
        net.add("DequantizeLinear", np.float32(0.01), np.int8(0), first=weight)
    net.add("Conv", net.last, first=source, pads=[1] * 2 * rank, strides=[rng.randint(1, 2)] * rank)
    rounded()


def per_axis(net, rng, shape):
    axis = rng.randrange(len(shape))
    scales = net.constant(net.rng.uniform(0.02, 0.1, shape[axis]), "f4")
    zeros = net.constant(np.zeros(shape[axis], np.int8))
    net.add("QuantizeLinear", scales, zeros, axis=axis)
    net.add("DequantizeLinear", scales, zeros, axis=axis)


def operator(net, rng, shape):
    scale, rank = _scale(net, rng), len(shape) - 2
    source, kind = net.add("QuantizeLinear", *scale), rng.randrange(8)
    weight_scale = np.float32(0.02), np.int8(0)
    if kind == 0:
        weight = _integers(net, 4, shape[1], *[3] * rank)
        net.add("QLinearConv", *scale, weight, *weight_scale, *scale, pads=[1] * 2 * rank)
    elif kind == 1:
        net.add("QLinearMatMul", *scale, _integers(net, shape[-1], 5), *weight_scale, *scale)
    elif kind == 2:
        window = {"kernel_shape": [rng.randint(1, 3)] * rank, "strides": [rng.randint(1, 2)] * rank}
        window |= {"pads": [rng.randint(0, 1)] * 2 * rank, "ceil_mode": rng.randint(0, 1)}
        window["channels_last"] = rng.choice([0, 0, 1])
        assert min(shape[1:]) >= 3 or not window["channels_last"]  # the engine would divide by 0
        net.add("QLinearAveragePool", *scale, *scale, **window, **CONTRIB)
    elif kind == 3:
        axis = rng.randrange(1, len(shape))
        net.add("QLinearSoftmax", *scale, *scale, axis=axis, opset=rng.choice([11, 13]), **CONTRIB)
    elif kind == 4:
        net.add(rng.choice(["QLinearAdd", "QLinearMul"]), *scale, source, *scale, *scale, **CONTRIB)
    elif kind == 5:
        op = rng.choice(["QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"])
        net.add(op, *scale, *scale, **CONTRIB)
    elif kind == 6:
        operands = [scale[1], source, *scale, source, *scale]
        net.add("QLinearConcat", *operands, first=scale[0], axis=rng.randint(1, 2), **CONTRIB)
    else:
        net.add("MaxPool", kernel_shape=[2] * rank)
    net.add("DequantizeLinear", *scale)


def dynamic(net, rng, shape):
    source = net.add("DynamicQuantizeLinear", outputs=3)
    net.add("MatMulInteger", _integers(net, shape[-1], 4), source + "__", np.int8(0))
    net.add("Cast", to=1)
    net.add("Mul", source + "_")


def fused(net, rng, shape):
    op = rng.choice(["FastGelu", "Gelu", "QuickGelu", "BiasGelu", "FusedMatMul"])
    if op == "FusedMatMul":
        net.add(op, net.weight(4, shape[-1]), transB=1, alpha=0.5, **CONTRIB)
    elif op == "BiasGelu" or (op == "FastGelu" and rng.random() < 0.5):
        net.add(op, net.weight(shape[-1]), **CONTRIB)
    else:
        net.add(op, **CONTRIB)


LAYERS = [qdq_convolution, qdq_convolution, operator, operator, operator, per_axis, dynamic, fused]
