"""A motif in QDQ form, as a quantiser would write it. Only its timing matters, not its values."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

_SCALE, _WEIGHT_SCALE = 0.05, 0.002


class _Quantiser:
    def __init__(self, dtype: DTypeLike) -> None:
        self.nodes: list[NodeProto] = []
        self.stored: list[TensorProto] = []
        self._rng = np.random.default_rng(0)
        lowest = 0 if dtype is np.uint8 else -128  # so that the engine can fold a Relu away
        self._activation = [self._store(_SCALE, np.float32), self._store(lowest, dtype)]

    def _store(self, values: ArrayLike, dtype: DTypeLike) -> str:
        name = f"stored{len(self.stored)}"
        self.stored.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _dequantise(self, inputs: list[str], name: str) -> None:
        self.nodes.append(helper.make_node("DequantizeLinear", inputs, [name]))

    def weight(self, tensor: TensorProto) -> None:
        is_bias = len(tensor.dims) == 1
        dtype, scale = (np.int32, _SCALE * _WEIGHT_SCALE) if is_bias else (np.int8, _WEIGHT_SCALE)
        values = self._store(self._rng.integers(-60, 60, tensor.dims, np.int8), dtype)
        parameters = [self._store(scale, np.float32), self._store(0, dtype)]
        self._dequantise([values, *parameters], tensor.name)

    def round(self, source: str, name: str) -> None:
        whole = f"{name}:quantised"
        self.nodes.append(helper.make_node("QuantizeLinear", [source, *self._activation], [whole]))
        self._dequantise([whole, *self._activation], name)


def quantised(model: ModelProto, dtype: DTypeLike) -> ModelProto:
    """`dtype` is that of the activations. The first node quantises, and the last dequantises."""
    graph, quantiser = model.graph, _Quantiser(dtype)
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            quantiser.weight(tensor)
        else:
            quantiser.stored.append(tensor)
    source = helper.make_value_info("frame", graph.input[0].type)
    quantiser.round(source.name, graph.input[0].name)
    clamped = {node.input[0] for node in graph.node if node.op_type == "Relu"}
    for node in graph.node:
        name, own = node.output[0], NodeProto()
        own.CopyFrom(node)
        quantiser.nodes.append(own)
        if name not in clamped:
            own.output[0] = f"{name}:float"
            quantiser.round(own.output[0], name)
    result = helper.make_graph(
        quantiser.nodes, graph.name, [source], graph.output, quantiser.stored
    )
    return helper.make_model(result, opset_imports=model.opset_import, ir_version=model.ir_version)
