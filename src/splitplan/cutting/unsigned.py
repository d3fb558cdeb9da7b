"""A shard of a QDQ model keeps its int8 activations as uint8, 128 higher, between its edges.

On x86 ONNX Runtime has fast kernels only for uint8 activations. It shifts int8 ones itself, but
only between a QuantizeLinear and its sole reader. At an edge, a slice or a fork it falls back on
float arithmetic. The shift changes no value, and the shard's inputs and outputs stay int8.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, helper

from splitplan.graph.network import Graph

_QUANTISE, _DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
_MOVES = ("Slice", "Reshape")
"""What a shard itself may put between two units."""

Store = Callable[[ArrayLike, DTypeLike], str]
"""Adds a constant to the shard, and returns its name."""


def _rewired(node: NodeProto, inputs: Sequence[str], output: str) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:], copy.output[:] = inputs, [output]
    return copy


def _plain_node(like: NodeProto, op: str, inputs: Sequence[str], output: str) -> NodeProto:
    return helper.make_node(op, inputs, [output], domain=like.domain)


class _Shifter:
    """Each int8 tensor keeps its name and value, though most are then read by nothing."""

    def __init__(self, graph: Graph, store: Store) -> None:
        self._graph, self._store = graph, store
        self.nodes: list[NodeProto] = []
        self._quantisers: dict[str, NodeProto] = {}
        """For each tensor that has an unsigned twin, a node that gives its scale and zero point."""

    def _twin(self, name: str) -> str:
        return f"{self._graph.unused_prefix}unsigned:{name}"

    def _is_signed(self, node: NodeProto, op: str) -> bool:
        """Whether the node is such an operator on int8 activations with one zero point."""
        constants = self._graph.constants
        if node.op_type != op or len(node.input) < 3 or node.input[2] not in constants:
            return False
        zero = self._graph.tensors[node.input[2]]
        is_weight = node.output[0] not in self._graph.tensors  # its band has a name of its own
        own_type = any(a.name == "output_dtype" and a.i for a in node.attribute)
        return zero.dtype == np.int8 and zero.size == 1 and not is_weight and not own_type

    def _unsigned_parameters(self, node: NodeProto) -> list[str]:
        zero = self._graph.constants.value(node.input[2])
        return [node.input[1], self._store(zero.astype(np.int16) + 128, np.uint8)]

    def _convert(self, like: NodeProto, source: list[str], target: list[str]) -> None:
        """Each is a tensor's name, scale and zero point."""
        real = f"{self._graph.unused_prefix}real:{target[0]}"
        self.nodes.append(_plain_node(like, _DEQUANTISE, source, real))
        self.nodes.append(_plain_node(like, _QUANTISE, [real, *target[1:]], target[0]))

    def _make_twin(self, node: NodeProto, inputs: Sequence[str], quantiser: NodeProto) -> None:
        """The node makes the twin, and the int8 tensor follows from that."""
        name = node.output[0]
        self.nodes.append(_rewired(node, inputs, self._twin(name)))
        unsigned = [self._twin(name), *self._unsigned_parameters(quantiser)]
        self._convert(quantiser, unsigned, [name, *quantiser.input[1:]])
        self._quantisers[name] = quantiser

    def _read_twin(self, node: NodeProto) -> None:
        name = node.input[0]
        unsigned = [self._twin(name), *self._unsigned_parameters(node)]
        if name not in self._quantisers:
            self._convert(node, list(node.input), unsigned)
            self._quantisers[name] = node
        self.nodes.append(_rewired(node, unsigned, node.output[0]))

    def add(self, node: NodeProto) -> None:
        if self._is_signed(node, _QUANTISE):
            self._make_twin(node, [node.input[0], *self._unsigned_parameters(node)], node)
        elif self._is_signed(node, _DEQUANTISE):
            self._read_twin(node)
        elif node.op_type in _MOVES and node.input[0] in self._quantisers:
            source, *settings = node.input
            self._make_twin(node, [self._twin(source), *settings], self._quantisers[source])
        else:
            self.nodes.append(node)


def with_unsigned_activations(
    graph: Graph, nodes: list[NodeProto], store: Store
) -> list[NodeProto]:
    """Some of the nodes that it returns are not needed. Without 8-bit weights, nothing changes."""
    if not any(node.proto.op_type == _DEQUANTISE for node in graph.constant_makers.values()):
        return nodes
    shifter = _Shifter(graph, store)
    for node in nodes:
        shifter.add(node)
    return shifter.nodes
