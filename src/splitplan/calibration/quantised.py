"""A motif in QDQ form, as a quantiser would write it. Only its timing matters, not its values."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

_SCALE, _WEIGHT_SCALE = 0.02, 0.002
_MOVES = ("Reshape", "Transpose")


class _Quantiser:
    def __init__(self, dtype: DTypeLike) -> None:
        self.nodes: list[NodeProto] = []
        self.stored: list[TensorProto] = []
        self._rng = np.random.default_rng(0)
        lowest = 0 if dtype is np.uint8 else -128  # so that the engine can fold a Relu away
        self._zero = self._store(lowest, dtype)
        self._scales = [self._store(scale, np.float32) for scale in (_SCALE, 1.001 * _SCALE)]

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

    def round(self, source: str, name: str, *, rescaled: bool = False) -> None:
        whole = f"{name}:quantised"
        parameters = [self._scales[1] if rescaled else self._scales[0], self._zero]
        self.nodes.append(helper.make_node("QuantizeLinear", [source, *parameters], [whole]))
        self._dequantise([whole, *parameters], name)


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
    clamps = [node for node in graph.node if node.op_type in ("Relu", "Clip")]
    clamped = {name for node in clamps for name in node.input}
    rescaled = set[str]()
    for node in graph.node:
        name, own = node.output[0], NodeProto()
        own.CopyFrom(node)
        quantiser.nodes.append(own)
        if name not in clamped:
            own.output[0] = f"{name}:float"
            # As in a real model, a join's parts have other scales than its result.
            if node.op_type == "Concat" or (node.op_type in _MOVES and node.input[0] in rescaled):
                rescaled.add(name)
            quantiser.round(own.output[0], name, rescaled=name in rescaled)
    result = helper.make_graph(
        quantiser.nodes, graph.name, [source], graph.output, quantiser.stored
    )
    return helper.make_model(result, opset_imports=model.opset_import, ir_version=model.ir_version)
