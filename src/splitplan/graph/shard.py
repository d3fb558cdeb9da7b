"""Writing the ONNX model that computes one device's rows of one stage."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from splitplan.graph.network import Graph, Node, Rows, Tensor
from splitplan.graph.protos import subgraphs
from splitplan.graph.regions import Regions


def _band_shape(tensor: Tensor, rows: Rows | None) -> list[int]:
    shape = list(tensor.dims)
    if rows and tensor.axis is not None:
        shape[tensor.axis] = rows.height
    return shape


def describe(name: str, tensor: Tensor, rows: Rows | None = None) -> ValueInfoProto:
    if tensor.shape is None:
        known = tensor.declared.WhichOneof("value")
        return ValueInfoProto(name=name, type=tensor.declared if known else None)
    element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(name, element, _band_shape(tensor, rows))


class ShardBuilder:
    """A tensor of the network keeps its name here, and `_held` says which rows that stands for."""

    def __init__(self, graph: Graph, given: dict[str, Rows]) -> None:
        self._graph, self._prefix = graph, graph.unused_prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.names: dict[str, str] = {}
        """Where a rule has put its node's results."""
        self._held = dict(given)
        self._slices: dict[tuple[str, int, Rows], str] = {}

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def add(self, op: str, inputs: list[str], **attributes: Any) -> str:
        name = f"{self._prefix}{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def copy(self, node: Node, inputs: list[str], **changes: Any) -> None:
        """The node itself on other inputs. An attribute that is changed to None is left out."""
        domain = node.proto.domain.removesuffix("ai.onnx")  # the checker knows it only as ""
        proto = NodeProto(name=node.name, op_type=node.proto.op_type, domain=domain)
        proto.input.extend(inputs[: len(node.proto.input)] if node.barrier else inputs)
        proto.output.extend(
            name and f"{self._prefix}{len(self.nodes)}:{name}" for name in node.proto.output
        )
        proto.attribute.extend(a for a in node.proto.attribute if a.name not in changes)
        proto.attribute.extend(
            helper.make_attribute(k, v) for k, v in changes.items() if v is not None
        )
        self.nodes.append(proto)
        self.names |= dict(zip(node.proto.output, proto.output, strict=True))

    def _slice(self, name: str, axis: int, held: Rows, rows: Rows) -> str:
        bounds = {
            "starts": [rows.start - held.start],
            "ends": [rows.stop - held.start],
            "axes": [axis],
        }
        if self._graph.constants.opset < 10:
            return self.add("Slice", [name], **bounds)
        return self.add("Slice", [name, *map(self.constant, bounds.values())])

    def band(self, name: str, axis: int | None, rows: Rows) -> str:
        tensor = self._graph.tensors[name]
        if axis is None:
            return name
        held = self._held[name] if axis == tensor.axis else Rows(0, tensor.dims[axis])
        if held != rows and (name, axis, rows) not in self._slices:
            self._slices[name, axis, rows] = self._slice(name, axis, held, rows)
        return self._slices.get((name, axis, rows), name)

    def compute(self, node: Node, rows: Rows) -> None:
        rule, first = node.rule, len(self.nodes)
        required = rule.reach.required(rows) if rule and rule.reach else rows
        inputs = [
            name and self.band(name, rule.aligned.get(place) if rule else None, required)
            for place, name in enumerate(node.inputs)
        ]
        produced = rows
        if rule and rule.emit:
            produced = rule.emit(self, inputs, rows)
        else:
            self.copy(node, inputs)
        for name in node.outputs:
            if rule and rule.axis is not None and produced != rows:
                self.names[name] = self._slice(self.names[name], rule.axis, produced, rows)
            tensor = self._graph.tensors[name]
            sized = tensor.shape and tensor.size and not tensor.combine
            if node.disputed and sized and not subgraphs(node.proto):
                # The engine's optimiser would otherwise build on the shape that it infers.
                shape = self.constant(_band_shape(tensor, rows if rule else None))
                self.names[name] = self.add("Reshape", [self.names[name], shape])
            self._held[name] = rows if rule else Rows(0, self._graph.tensors[name].rows)
        # Subgraphs read tensors by name, so each result takes that of the network's tensor.
        own = {self.names[n]: n for n in node.outputs if n not in self._graph.constants}
        for proto in self.nodes[first:]:
            proto.output[:] = [own.get(name, name) for name in proto.output]

    def result(self, name: str, rows: Rows) -> str:
        if name in self._graph.constants:
            return self.names[name]
        return self.band(name, self._graph.tensors[name].axis, rows)


def cut_shard(graph: Graph, regions: Regions) -> ModelProto:
    """Its inputs are `regions.required` and its outputs `regions.provided`, in their order."""
    shard = ShardBuilder(graph, regions.required)
    for index, rows in reversed(regions.computed.items()):
        shard.compute(graph.nodes[index], rows)
    inputs = [describe(name, graph.tensors[name], rows) for name, rows in regions.required.items()]
    outputs = [
        describe(shard.result(name, rows), graph.tensors[name], rows)
        for name, rows in regions.provided.items()
    ]
    nodes = [graph.nodes[index] for index in regions.computed]
    if any(node.disputed or subgraphs(node.proto) for node in nodes):
        for port in inputs + outputs:  # from known sizes, inference may deduce a false conflict
            if port.type.HasField("tensor_type"):
                port.type.tensor_type.ClearField("shape")
    return graph.constants.model(shard.nodes, inputs, outputs, shard.constants)


def whole_model(graph: Graph, outputs: list[str]) -> ModelProto:
    """The network's own nodes, untouched by any rule: the reference for a cut."""
    return graph.constants.model(
        (node.proto for node in graph.nodes if node.outputs[0] not in graph.constants),
        [describe(name, graph.tensors[name]) for name in graph.inputs],
        [ValueInfoProto(name=name) for name in outputs],
    )
