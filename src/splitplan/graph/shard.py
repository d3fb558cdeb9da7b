"""Writing the ONNX model that computes one device's rows of one stage."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from splitplan.graph.network import Graph, Node, Rows, Tensor
from splitplan.graph.regions import Regions


def describe(name: str, tensor: Tensor, rows: Rows | None = None) -> ValueInfoProto:
    if tensor.shape is None:
        known = tensor.declared.WhichOneof("value")
        return ValueInfoProto(name=name, type=tensor.declared if known else None)
    shape = list(tensor.shape)
    if rows and tensor.axis is not None:
        shape[tensor.axis] = rows.height
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)


class ShardBuilder:
    """`names` says what each tensor of the network is called here, and `_held` which rows."""

    def __init__(self, graph: Graph, given: dict[str, Rows]) -> None:
        self._graph = graph
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.names = {name: name for name in given}
        self._held = dict(given)
        self._slices: dict[tuple[str, int, Rows], str] = {}

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        name = f"splitplan:constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def add(self, op: str, inputs: list[str], **attributes: Any) -> str:
        name = f"splitplan:{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def copy(self, node: Node, inputs: list[str], **changes: Any) -> None:
        """The node itself on other inputs. An attribute that is changed to None is left out."""
        domain = node.proto.domain.removesuffix("ai.onnx")  # the checker knows it only as ""
        proto = NodeProto(name=node.name, op_type=node.proto.op_type, domain=domain)
        proto.input.extend(inputs[: len(node.proto.input)] if node.barrier else inputs)
        proto.output.extend(
            f"{name}:copy" if name in self._graph.constants else name for name in node.proto.output
        )
        proto.attribute.extend(a for a in node.proto.attribute if a.name not in changes)
        proto.attribute.extend(
            helper.make_attribute(k, v) for k, v in changes.items() if v is not None
        )
        self.nodes.append(proto)
        self.names |= dict(zip(node.proto.output, proto.output, strict=True))

    def band(self, name: str, axis: int | None, rows: Rows) -> str:
        tensor, local = self._graph.tensors[name], self.names.get(name, name)
        if axis is None:
            return local
        held = self._held[name] if axis == tensor.axis else Rows(0, tensor.dims[axis])
        if held != rows and (name, axis, rows) not in self._slices:
            bounds = {
                "starts": [rows.start - held.start],
                "ends": [rows.stop - held.start],
                "axes": [axis],
            }
            if self._graph.constants.opset < 10:
                cut = self.add("Slice", [local], **bounds)
            else:
                cut = self.add("Slice", [local, *map(self.constant, bounds.values())])
            self._slices[name, axis, rows] = cut
        return self._slices.get((name, axis, rows), local)

    def compute(self, node: Node, rows: Rows) -> None:
        rule = node.rule
        required = rule.reach.required(rows) if rule and rule.reach else rows
        inputs = [
            name and self.band(name, rule.aligned.get(place) if rule else None, required)
            for place, name in enumerate(node.inputs)
        ]
        if rule and rule.emit:
            rows = rule.emit(self, inputs, rows)
        else:
            self.copy(node, inputs)
        for name in node.outputs:
            self._held[name] = rows if rule else Rows(0, self._graph.tensors[name].rows)


def cut_shard(graph: Graph, regions: Regions) -> ModelProto:
    """Its inputs are `regions.required` and its outputs `regions.provided`, in their order."""
    shard = ShardBuilder(graph, regions.required)
    for index, rows in reversed(regions.computed.items()):
        shard.compute(graph.nodes[index], rows)
    inputs = [describe(name, graph.tensors[name], rows) for name, rows in regions.required.items()]
    outputs = [
        describe(shard.band(name, graph.tensors[name].axis, rows), graph.tensors[name], rows)
        for name, rows in regions.provided.items()
    ]
    return graph.constants.model(shard.nodes, inputs, outputs, shard.constants)


def whole_model(graph: Graph, outputs: list[str]) -> ModelProto:
    """The network's own nodes, untouched by any rule: the reference for a cut."""
    return graph.constants.model(
        (node.proto for node in graph.nodes if node.outputs[0] not in graph.constants),
        [describe(name, graph.tensors[name]) for name in graph.inputs],
        [ValueInfoProto(name=name) for name in outputs],
    )
