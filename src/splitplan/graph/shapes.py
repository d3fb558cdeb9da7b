"""One pass that gives every tensor a shape and sets constant nodes aside."""

import graphlib
import math
from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from splitplan.errors import InputError, suggestion
from splitplan.graph import contrib
from splitplan.graph.constants import Constants, inputs_of
from splitplan.graph.network import Graph, Node, Tensor
from splitplan.graph.rules.windows import POOLS, pooled_shape, windows_of
from splitplan.graph.source import Shapes, Source
from splitplan.units import format_shape

MIN_OPSET = 7
MAX_NODES = 50_000
MAX_ELEMENTS = 2**34
_RUNTIME_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", contrib.DOMAIN)
_SHAPED_BY_FLOATS = ("Resize", "Upsample", "Range")
_SHAPE_DATA_SIZE = 32


def _dims(kind: TypeProto) -> list[int | str] | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
        for d in dims
    ]


def _static(kind: TypeProto | None) -> tuple[int, ...] | None:
    dims = None if kind is None else _dims(kind)
    return None if dims is None or str in map(type, dims) else tuple(map(int, dims))


def _input_shape(name: str, kind: TypeProto, given: tuple[int, ...] | None) -> tuple[int, ...]:
    dims = _dims(kind)
    if given and dims is not None and len(given) != len(dims):
        raise InputError(
            f"--input-shape: {name} is {format_shape(dims)}, not {format_shape(given)}."
        )
    if given:
        return given
    if dims is None or any(isinstance(dim, str) or not dim for dim in dims[1:]):
        raise InputError(
            f"Input {name} has an unresolved dimension: {dims or 'any shape'}. "
            f"Give --input-shape, as in {name}=1x3x224x224."
        )
    return tuple(dim or 1 if isinstance(dim, int) else 1 for dim in dims)  # an open batch is 1


def _needed_in_order(graph: GraphProto) -> list[NodeProto]:
    """The nodes that an output depends on, in the file's order where that is a valid one."""
    nodes = list(graph.node)
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    parents: dict[int, list[int]] = {}
    pending = [maker[output.name] for output in graph.output if output.name in maker]
    while pending:
        if (index := pending.pop()) not in parents:
            parents[index] = [maker[name] for name in inputs_of(nodes[index]) if name in maker]
            pending += parents[index]
    if all(parent < index for index, own in parents.items() for parent in own):
        return [nodes[index] for index in sorted(parents)]
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(parents).static_order()]
    except graphlib.CycleError:
        raise InputError("The model's graph has a cycle. Export it again.") from None


def _attributes(node: NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}


def _too_small(node: Node) -> InputError:
    return InputError(f"The input is too small: node {node.name} would give nothing.")


class _Resolver:
    def __init__(self, constants: Constants, declared: dict[str, TypeProto]) -> None:
        self.constants, self._declared = constants, declared
        self.types: dict[str, TypeProto] = {}
        self.tensors: dict[str, Tensor] = {}
        for weight in constants.stored.values():
            self.define(weight.name, helper.make_tensor_type_proto(weight.data_type, weight.dims))

    def define(self, name: str, kind: TypeProto) -> None:
        element = kind.tensor_type.elem_type or TensorProto.FLOAT
        self.types[name] = kind
        self.tensors[name] = Tensor(
            name, helper.tensor_dtype_to_np_dtype(element), _static(kind), kind
        )
        if self.tensors[name].size > MAX_ELEMENTS:
            raise InputError(f"{name} has more than the limit of {MAX_ELEMENTS:,} elements.")

    def _store(self, name: str, value: TensorProto) -> None:
        self.constants.stored[name] = stored = TensorProto()
        stored.CopyFrom(value)
        stored.name = name
        self.define(name, helper.make_tensor_type_proto(value.data_type, value.dims))

    def visit(self, node: Node) -> bool:
        """Define the node's outputs, and say whether they depend on the model's inputs."""
        names = [name for name in node.inputs if name]
        if missing := [name for name in names if name not in self.types]:
            raise InputError(f"Node {node.name} reads {missing[0]}, which nothing produces.")
        if node.op == "Constant" and "value" in node.attributes:
            self._store(node.outputs[0], node.attributes["value"])
            return False
        if node.op in ("Shape", "Size") and (shape := self.tensors[names[0]].shape) is not None:
            part = shape[node.attributes.get("start") : node.attributes.get("end")]
            value = np.array(part if node.op == "Shape" else math.prod(part), np.int64)
            self._store(node.outputs[0], numpy_helper.from_array(value))
            return False
        inferred = self._infer(node, names)
        if node.op in POOLS and (shape := self.tensors[names[0]].shape):
            for name, kind in inferred.items():
                inferred[name] = helper.make_tensor_type_proto(
                    kind.tensor_type.elem_type, pooled_shape(node, shape)
                )
        constant = all(name in self.constants for name in names) and "Random" not in node.op
        if constant:
            self.constants.derive(node.proto)
        for name in node.outputs:
            kind = inferred.get(name) or self._declared.get(name) or TypeProto()
            if _static(kind) is None and constant:
                self._store(name, numpy_helper.from_array(self.constants.value(name)))
                continue
            self.define(name, kind)
            dims = [d.dim_value for d in kind.tensor_type.shape.dim if d.HasField("dim_value")]
            if node.op in POOLS and min(dims, default=1) < 1:
                raise _too_small(node)
        return not constant

    def _infer(self, node: Node, names: list[str]) -> dict[str, TypeProto]:
        domain = node.proto.domain
        if domain not in _RUNTIME_DOMAINS:
            raise InputError(
                f"Node {node.name} ({node.proto.op_type}) is in the unknown operator domain "
                f"{domain!r}. Export the model with standard operators."
            )
        if (twin := contrib.twin_of(node.proto)) and all(
            self.tensors[n].shape is not None for n in names
        ):
            return self._infer_twin(node, node.inputs[twin.data])
        if domain not in ("", "ai.onnx") or not all(
            self.types[n].WhichOneof("value") for n in names
        ):
            return {}
        data = {
            name: numpy_helper.from_array(self.constants.value(name))
            for name in names
            if name in self.constants
            and self.tensors[name].size <= _SHAPE_DATA_SIZE
            and (
                self.tensors[name].dtype.name in ("int32", "int64") or node.op in _SHAPED_BY_FLOATS
            )
        }
        try:
            return onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op, self.constants.opset),
                node.proto,
                {name: self.types[name] for name in names},
                data,
                opset_imports=self.constants.opsets,
            )
        except (
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ) as error:
            shapes = ", ".join(format_shape(self.tensors[name].dims) for name in names)
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"Node {node.name} ({node.op}) cannot take {shapes}: {cause}"
            ) from None

    def _infer_twin(self, node: Node, names: list[str]) -> dict[str, TypeProto]:
        """The standard operator's shape, on floats, with the type of the first data input."""
        schema = onnx.defs.get_schema(node.op)
        settings = {
            key: value for key, value in node.attributes.items() if key in schema.attributes
        }
        twin = helper.make_node(node.op, names, node.outputs, **settings)
        floats = {
            n: helper.make_tensor_type_proto(TensorProto.FLOAT, self.tensors[n].dims) for n in names
        }
        inferred = onnx.shape_inference.infer_node_outputs(schema, twin, floats)
        inferred[node.outputs[0]].tensor_type.elem_type = self.types[names[0]].tensor_type.elem_type
        return inferred

    def check_sizes(self, node: Node) -> None:
        """Mismatches that ONNX's inference lets through, as a wrong --input-shape causes."""
        shapes = [self.tensors[name].shape for name in (*node.inputs[:2], node.outputs[0]) if name]
        if node.op not in ("Conv", "Reshape") or None in shapes:
            return
        source, second, result = (shape or () for shape in shapes)
        if node.op == "Conv" and source[1] != second[1] * node.attributes.get("group", 1):
            raise InputError(
                f"Node {node.name} cannot take {source[1]} channels. Check --input-shape."
            )
        if node.op == "Conv":
            windows = zip(windows_of(node, list(second[2:]), source[2:]), source[2:], strict=True)
            if any(w.pad_before + side + w.pad_after < w.size for w, side in windows):
                raise _too_small(node)
        if node.op == "Reshape" and math.prod(source) != math.prod(result):
            raise InputError(
                f"Node {node.name} cannot reshape {format_shape(source)} to "
                f"{format_shape(result)}. "
                "The model is fixed to another input size; export it again for this one."
            )


def resolve(source: Source, shapes: Shapes) -> Graph:
    model = source.proto
    if model.functions:
        from onnx.inliner import inline_local_functions

        model = inline_local_functions(model)
    if len(model.graph.node) > MAX_NODES:
        raise InputError(f"The model has more than the limit of {MAX_NODES:,} nodes.")
    constants = Constants(model, source.load_weight)
    if constants.opset < MIN_OPSET:
        raise InputError(f"The model has opset {constants.opset}. Convert it to opset 9 or later.")
    declared = {value.name: value.type for value in (*model.graph.value_info, *model.graph.output)}
    inputs = {value.name: value.type for value in model.graph.input if value.name not in constants}
    by_place = {f"#{place}": name for place, name in enumerate(inputs)}
    given = {by_place.get(key, key): shape for key, shape in shapes.items()}
    if len(given) < len(shapes):
        raise InputError("--input-shape: one input is given twice.")
    if unknown := [name for name in given if name not in inputs]:
        raise InputError(f"--input-shape: no input {unknown[0]}. {suggestion(unknown[0], inputs)}")
    resized = any(_static(inputs[name]) not in (None, shape) for name, shape in given.items())
    resolver = _Resolver(constants, {} if resized else declared)
    for name, kind in inputs.items():
        shape = _input_shape(name, kind, given.get(name))
        resolver.define(name, helper.make_tensor_type_proto(kind.tensor_type.elem_type, shape))

    protos = _needed_in_order(model.graph)
    outputs = list(dict.fromkeys(output.name for output in model.graph.output))
    used = {*outputs, *(name for proto in protos for name in inputs_of(proto))} - {""}
    repeats = Counter(proto.name for proto in protos)
    nodes = []
    for proto in protos:
        own = [name for name in proto.output if name in used]
        name = proto.name if proto.name and repeats[proto.name] == 1 else own[0]
        op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
        op = twin.op if (twin := contrib.twin_of(proto)) else op
        node = Node(name, op, proto, _attributes(proto), inputs_of(proto), own)
        if resolver.visit(node):
            resolver.check_sizes(node)
            nodes.append(node)
    if missing := [name for name in outputs if name not in resolver.types]:
        raise InputError(f"Nothing produces the output {missing[0]}. Export the model again.")
    for name in outputs:
        if (
            name in declared
            and resolver.tensors[name].shape is None
            and _dims(resolver.types[name]) is None
        ):
            resolver.tensors[name].declared = declared[name]
        if name in constants:  # a node stands for it, so that some device delivers it
            copy = helper.make_node("Identity", [name], [name])
            nodes.append(Node(name, "Identity", copy, {}, [name], [name]))
    if odd := [
        name
        for name in outputs
        if name in declared and declared[name].WhichOneof("value") not in (None, "tensor_type")
    ]:
        raise InputError(
            f"The output {odd[0]} is not a tensor. Export the model with tensors only."
        )
    if not nodes:
        raise InputError("The model computes nothing.")
    return Graph(nodes, resolver.tensors, list(inputs), outputs, constants)
