"""In a QDQ model, DequantizeLinear → operator → QuantizeLinear is one 8-bit kernel to the engine.

A cut or a slice inside such a unit would turn it into float arithmetic.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from onnx import NodeProto

from splitplan.graph.network import Graph, Node
from splitplan.graph.protos import subgraphs

_CLAMPS = ("Relu", "Clip")
"""The engine folds these into the quantisation after them."""


class Unit(NamedTuple):
    """`heads` dequantise its activations. `tail` is empty where its results stay floats."""

    heads: list[Node]
    operator: Node
    tail: list[Node]


def _is(node: Node, op: str) -> bool:
    return node.proto.op_type == op


def _quantisation_of(graph: Graph, result: str) -> list[Node]:
    """The nodes that quantise a result, if nothing else reads it."""
    tail = []
    while result not in graph.outputs:
        readers = graph.readers[result]
        if len(readers) != 1:
            break
        node = graph.nodes[readers[0]]
        if any(name and name not in graph.constants for name in node.inputs[1:]):
            break
        tail.append(node)
        if _is(node, "QuantizeLinear"):
            return tail
        if node.op not in _CLAMPS:
            break
        result = node.outputs[0]
    return []


def _tail(graph: Graph, node: Node) -> list[Node]:
    """The nodes that end a unit after its operator, if it is one."""
    ends = [_quantisation_of(graph, result) for result in node.outputs]
    return [each for end in ends for each in end] if all(ends) else []


def _copy(node: Node, name: str, number: int) -> Node:
    proto = NodeProto()
    proto.CopyFrom(node.proto)
    proto.name, proto.output[0] = f"{node.name} ({number})", name
    return replace(node, name=proto.name, proto=proto, outputs=[name])


def in_units(graph: Graph) -> Graph:
    """The same graph with each unit's nodes side by side. Each reader dequantises for itself."""
    movable = {
        node.outputs[0]: node
        for node in graph.nodes
        if _is(node, "DequantizeLinear")
        and node.outputs[0] not in graph.outputs
        and not any(subgraphs(graph.nodes[i].proto) for i in graph.readers[node.outputs[0]])
    }
    if not movable:
        return graph
    nodes, placed, tensors = list[Node](), set(movable.values()), dict(graph.tensors)
    uses = dict.fromkeys(movable, 0)

    def dequantised(name: str) -> str:
        uses[name] += 1
        if uses[name] == 1:
            nodes.append(movable[name])
            return name
        own = f"{graph.unused_prefix}{uses[name]}:{name}"
        tensors[own] = replace(tensors[name], name=own)
        nodes.append(_copy(movable[name], own, uses[name]))
        return own

    for node in graph.nodes:
        if node in placed:
            continue
        own = {name: dequantised(name) for name in dict.fromkeys(node.inputs) if name in movable}
        tail = _tail(graph, node) if own else []
        nodes += [replace(node, inputs=[own.get(name, name) for name in node.inputs]), *tail]
        placed.update(tail)
    return replace(graph, nodes=nodes, tensors=tensors)


def units_of(graph: Graph) -> Iterator[Unit]:
    """Of a graph that is `in_units`."""
    before: list[Node] = []
    for index, node in enumerate(graph.nodes):
        if _is(node, "DequantizeLinear"):
            before.append(node)
            continue
        heads = [
            head
            for head in before
            if set(graph.readers[head.outputs[0]]) == {index}
            and head.outputs[0] not in graph.outputs
        ]
        if heads:
            yield Unit(heads, node, _tail(graph, node))
        before = []


def inside_units(graph: Graph) -> set[str]:
    """The float tensors within the units of a graph that is `in_units`."""
    inside = set[str]()
    for unit in units_of(graph):
        inside.update(head.outputs[0] for head in unit.heads)
        inside.update(tail.inputs[0] for tail in unit.tail)
    return inside
