"""VGG (Simonyan and Zisserman, 2015) and ResNet (He et al., 2016), with seeded weights."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

VERSION = 1
"""Stands in for a hash in plans, which also name these networks' nodes."""


class NetworkBuilder:
    """Adds nodes after "input". Weights are only declared: `seeded_weight` makes each on demand."""

    def __init__(self, channels: int = 3, side: int = 224, *, norm: bool = True) -> None:
        self._shape, self._norm = [1, channels, side, side], norm
        self._nodes: list[NodeProto] = []
        self._stored: list[TensorProto] = []
        self.channels = {"input": channels}

    def add(
        self,
        op: str,
        *inputs: str,
        weights: dict[str, list[int]] | None = None,
        values: list[list[int]] | None = None,
        channels: int = 0,
        **attributes: Any,
    ) -> str:
        """`values` are inputs of whole numbers. Give `channels` where the node changes them."""
        name = f"{op.lower()}{1 + sum(node.op_type == op for node in self._nodes)}"
        own = [
            TensorProto(
                name=f"{name}.{role}",
                dims=dims,
                data_type=TensorProto.FLOAT,
                data_location=TensorProto.EXTERNAL,
            )
            for role, dims in (weights or {}).items()
        ]
        own += [
            numpy_helper.from_array(np.array(v, np.int64), f"{name}.{i}")
            for i, v in enumerate(values or [])
        ]
        self._stored += own
        self._nodes.append(
            helper.make_node(op, [*inputs, *(w.name for w in own)], [name], name, **attributes)
        )
        joined = inputs if op == "Concat" else inputs[:1]
        self.channels[name] = channels or sum(self.channels[x] for x in joined)
        return name

    def conv(self, x: str, width: int, size: int, stride: int = 1, *, groups: int = 1) -> str:
        """With batch norm after it, or else with a bias."""
        weights = {"weight": [width, self.channels[x] // groups, size, size]}
        weights |= {} if self._norm else {"bias": [width]}
        x = self.add(
            "Conv",
            x,
            weights=weights,
            channels=width,
            strides=[stride] * 2,
            pads=[size // 2] * 4,
            group=groups,
        )
        statistics = {role: [width] for role in ("scale", "bias", "mean", "variance")}
        return self.add("BatchNormalization", x, weights=statistics) if self._norm else x

    def dense(self, x: str, before: int, after: int) -> str:
        return self.add("Gemm", x, weights={"weight": [after, before], "bias": [after]}, transB=1)

    def model(self, name: str) -> ModelProto:
        self._nodes[-1].output[0] = "output"
        source = helper.make_tensor_value_info("input", TensorProto.FLOAT, self._shape)
        result = helper.make_tensor_value_info("output", TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, name, [source], [result], self._stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _vgg(depths: tuple[int, ...], net: NetworkBuilder) -> str:
    x = "input"
    for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        for _ in range(depth):
            x = net.add("Relu", net.conv(x, width, 3))
        x = net.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.add("Relu", net.dense(net.add("Flatten", x), 512 * 7 * 7, 4096))
    return net.dense(net.add("Relu", net.dense(x, 4096, 4096)), 4096, 1000)


def _resnet(depths: tuple[int, ...], bottleneck: bool, net: NetworkBuilder) -> str:
    x = net.add("Relu", net.conv("input", 64, 7, 2))
    x = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, depth in zip((64, 128, 256, 512), depths, strict=True):
        for block in range(depth):
            stride = 2 if block == 0 and width > 64 else 1
            y = net.add("Relu", net.conv(x, width, 1)) if bottleneck else x
            y = net.add("Relu", net.conv(y, width, 3, stride))
            y = net.conv(y, 4 * width, 1) if bottleneck else net.conv(y, width, 3)
            if net.channels[x] != net.channels[y]:
                x = net.conv(x, net.channels[y], 1, stride)
            x = net.add("Relu", net.add("Add", y, x))
    return net.dense(net.add("Flatten", net.add("GlobalAveragePool", x)), net.channels[x], 1000)


NETWORKS: dict[str, Callable[[NetworkBuilder], str]] = {
    "vgg13": partial(_vgg, (2, 2, 2, 2, 2)),
    "vgg16": partial(_vgg, (2, 2, 3, 3, 3)),
    "resnet18": partial(_resnet, (2, 2, 2, 2), False),
    "resnet50": partial(_resnet, (3, 4, 6, 3), True),
}


def build(name: str) -> ModelProto:
    net = NetworkBuilder(norm=not name.startswith("vgg"))
    NETWORKS[name](net)
    return net.model(name)


def seeded_weight(tensor: TensorProto) -> TensorProto:
    if tensor.data_location != TensorProto.EXTERNAL:
        return tensor
    values = np.random.default_rng(zlib.crc32(tensor.name.encode())).random(tensor.dims, np.float32)
    values -= 0.5
    if tensor.name.endswith(("scale", "variance")):
        values += 1
    else:  # He's variance keeps activations from vanishing or overflowing
        values *= math.sqrt(24 / math.prod(tensor.dims[1:])) if len(tensor.dims) > 1 else 0.1
    return numpy_helper.from_array(values, tensor.name)
