"""Giving each tensor its type and shape, node by node. In doubt, the engine decides."""

import math

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper

from splitplan.errors import InputError
from splitplan.graph import inference
from splitplan.graph.constants import Constants
from splitplan.graph.data_shapes import shaped_by_data
from splitplan.graph.network import Node, Tensor
from splitplan.graph.protos import STANDARD_DOMAINS, draws_at_random, subgraphs
from splitplan.graph.trial import Inconclusive, Trials, type_of
from splitplan.units import format_shape

MAX_ELEMENTS = 2**34
_ENGINE_DOMAINS = (*STANDARD_DOMAINS, "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")

_RESIZES = ("Resize", "Upsample")

Types = dict[str, TypeProto]


def declared_dims(kind: TypeProto) -> list[int | str] | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
        for d in kind.tensor_type.shape.dim
    ]


def _static(kind: TypeProto | None) -> tuple[int, ...] | None:
    dims = None if kind is None else declared_dims(kind)
    return None if dims is None or str in map(type, dims) else tuple(map(int, dims))


def _shapeless(types: Types) -> Types:
    """Only the elements' types."""
    return {
        name: helper.make_tensor_type_proto(kind.tensor_type.elem_type, None)
        for name, kind in types.items()
        if kind.tensor_type.elem_type
    }


class Resolver:
    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self.tensors: dict[str, Tensor] = {}
        self._makers: dict[str, NodeProto] = {}
        self._trials = Trials(self.tensors, self._makers, constants)
        self._unsettled: set[str] = set()
        """Values whose shape may change from frame to frame."""
        for weight in constants.stored.values():
            self.define(weight.name, helper.make_tensor_type_proto(weight.data_type, weight.dims))

    def define(self, name: str, kind: TypeProto) -> None:
        element = kind.tensor_type.elem_type or TensorProto.FLOAT
        if element not in helper.get_all_tensor_dtypes():
            raise InputError(f"{name} has the unknown element type {element}. Upgrade onnx.")
        tensor = Tensor(name, helper.tensor_dtype_to_np_dtype(element), _static(kind), kind)
        if tensor.size > MAX_ELEMENTS:
            raise InputError(f"{name} has more than the limit of {MAX_ELEMENTS:,} elements.")
        self.tensors[name] = tensor

    def _store(self, name: str, value: TensorProto) -> None:
        self.constants.stored[name] = stored = TensorProto()
        stored.CopyFrom(value)
        stored.name = name
        self.define(name, helper.make_tensor_type_proto(value.data_type, value.dims))

    def _literal(self, node: Node) -> TensorProto | None:
        """The value of a node that holds it, or that reads only a known shape."""
        get = node.attributes.get
        if node.op == "Constant":
            sparse = get("sparse_value")
            return self.constants.dense(sparse) if sparse else get("value")
        if node.op not in ("Shape", "Size") or self.tensors[node.inputs[0]].shape is None:
            return None
        part = self.tensors[node.inputs[0]].dims[get("start") : get("end")]
        value = part if node.op == "Shape" else math.prod(part)
        return numpy_helper.from_array(np.array(value, np.int64))

    def _is_random(self, node: Node) -> bool:
        if node.op == "Dropout" and (training := "".join(node.inputs[2:])):
            return training not in self.constants or bool(self.constants.value(training))
        return draws_at_random(node.proto)

    def visit(self, node: Node) -> bool:
        """Define the node's outputs, and say whether they change from frame to frame."""
        names = [name for name in node.inputs if name]
        if missing := [name for name in names if name not in self.tensors]:
            raise InputError(f"Node {node.name} reads {missing[0]}, which nothing produces.")
        if (literal := self._literal(node)) is not None:
            self._store(node.outputs[0], literal)
            return False
        node.random = self._is_random(node)
        constant = not node.random and all(name in self.constants for name in names)
        if constant:
            self.constants.derive(node.proto)
        types, settled = self._types(node, names)
        for name in node.outputs:
            self._makers[name] = node.proto
            if constant and not settled:
                types[name] = type_of(self.constants.evaluate(name))
            self.define(name, types.get(name) or TypeProto())
            if not (settled or constant or self.tensors[name].shape is not None):
                self._unsettled.add(name)
        inference.check_sizes(node, self.tensors)
        return not constant

    def _types(self, node: Node, names: list[str]) -> tuple[Types, bool]:
        """The outputs' types, and whether every frame gives them the same shapes."""
        objection = None
        try:
            inferred = inference.infer(node, self.tensors, self.constants)
        except inference.Refusal as refusal:
            inferred, objection = {}, str(refusal)
        static = all(_static(inferred.get(name)) is not None for name in node.outputs)
        if not objection and inference.in_doubt(node, self.tensors, self.constants):
            node.disputed, fallback = True, _shapeless(inferred)
        elif static:
            return inferred, True
        else:
            fallback = inferred
        if self._unsettled.intersection(names):
            return fallback, False
        if not static and shaped_by_data(node.proto, lambda name: name not in self.constants):
            return fallback, False
        try:
            measured = self._trials.types(node)
        except Inconclusive:
            if objection and not subgraphs(node.proto):
                raise self._refused(node, objection) from None
            return inferred, static
        except InputError as error:
            raise self._refused(node, objection or str(error)) from None
        agreed = all(_static(kind) == _static(inferred.get(n)) for n, kind in measured.items())
        if agreed and node.op not in _RESIZES:  # releases of onnx round their sizes differently
            node.disputed = False
        if node.op == "If" and None in map(_static, measured.values()):
            return _shapeless(inferred) | {n: t for n, t in measured.items() if _static(t)}, False
        return inferred | measured, True

    def _refused(self, node: Node, cause: str) -> InputError:
        domain = node.proto.domain
        if domain not in _ENGINE_DOMAINS:
            return InputError(
                f"Node {node.name} ({node.proto.op_type}) is in the unknown operator domain "
                f"{domain!r}. Export the model with standard operators."
            )
        if inference.window_overhangs(node, self.tensors):
            return InputError(f"The input is too small: node {node.name} would give nothing.")
        shapes = ", ".join(format_shape(self.tensors[n].dims) for n in node.inputs if n)
        return InputError(f"Node {node.name} ({node.op}) cannot take {shapes}: {cause}")
