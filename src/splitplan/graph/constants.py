"""Weights, and whatever follows from them or from shapes alone."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4


def inputs_of(node: NodeProto) -> list[str]:
    """A node's inputs, then the outer tensors that its subgraphs read."""
    names = list(node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        local = {value.name for values in (body.input, body.initializer) for value in values}
        local |= {name for inner in body.node for name in inner.output}
        names += [name for inner in body.node for name in inputs_of(inner) if name not in local]
    return names


class Constants:
    """Constant nodes stay as they are until a value is needed; ONNX Runtime then computes it.

    Nothing is fused or renamed, so a plan's node names do not depend on an optimiser's release,
    and a quantised weight stays quantised in a shard.
    """

    def __init__(
        self, model: ModelProto, load_weight: Callable[[TensorProto], TensorProto]
    ) -> None:
        self.opsets = list(model.opset_import)
        self.opset = max(o.version for o in self.opsets if o.domain in ("", "ai.onnx"))
        self.ir_version = max(model.ir_version, _FIRST_IR_WITH_PLAIN_INITIALIZERS)
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.locations = {
            e.value for t in self.stored.values() for e in t.external_data if e.key == "location"
        }
        self._load_weight = load_weight
        self._makers: dict[str, tuple[int, NodeProto]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.stored or name in self._makers

    def derive(self, node: NodeProto) -> None:
        self._makers |= dict.fromkeys(node.output, (len(self._makers), node))
        self._makers.pop("", None)

    def maker(self, name: str) -> NodeProto | None:
        return None if name in self.stored else self._makers[name][1]

    def value(self, name: str) -> NDArray[Any]:
        if name not in self.stored:
            from splitplan.engine import Session

            model = self.model([], [], [onnx.ValueInfoProto(name=name)]).SerializeToString()
            (value,) = Session(model, threads=1, optimise=False).run({})
            self.stored[name] = numpy_helper.from_array(value, name)
        return numpy_helper.to_array(self._load_weight(self.stored[name]))

    def model(
        self,
        nodes: Iterable[NodeProto],
        inputs: list[ValueInfoProto],
        outputs: list[ValueInfoProto],
        extra: Iterable[TensorProto] = (),
    ) -> ModelProto:
        """A model of `nodes`, with the constants that they need and no others."""
        nodes = list(nodes)
        pending = [name for node in nodes for name in inputs_of(node)] + [o.name for o in outputs]
        weights, makers = dict[str, TensorProto](), dict[int, NodeProto]()
        while pending:
            name = pending.pop()
            if name in self.stored:
                weights[name] = self.stored[name]
            elif name in self._makers and (entry := self._makers[name])[0] not in makers:
                makers[entry[0]] = entry[1]
                pending += inputs_of(entry[1])
        for maker in makers.values():
            for name in maker.output:
                weights.pop(name, None)
        ordered = [makers[index] for index in sorted(makers)] + nodes
        model = helper.make_model(
            helper.make_graph(ordered, "splitplan", inputs, outputs, list(extra)),
            opset_imports=self.opsets,
            ir_version=self.ir_version,
            producer_name="splitplan",
        )
        for weight in weights.values():
            model.graph.initializer.add().CopyFrom(self._load_weight(weight))
        return model
