"""A graph without its weights' values, in a few bytes for each node."""

import zlib

from splitplan.graph.network import Graph, Node
from splitplan.units import format_shape

_DIGITS = 6


def _digest(graph: Graph, node: Node, makers: dict[str, int]) -> str:
    """Of its operator, its plain attributes, its operands' shapes and where they come from."""
    plain = [a for a in node.proto.attribute if not (a.HasField("t") or a.HasField("g"))]
    attributes = sorted((a.name, repr(node.attributes.get(a.name))) for a in plain)
    tensors = [
        (graph.tensors.get(name), makers.get(name)) for name in (*node.inputs, *node.outputs)
    ]
    ports = [(t and t.shape, t and t.dtype.name, maker) for t, maker in tensors]
    return f"{zlib.crc32(repr((node.op, attributes, ports)).encode()):08x}"[:_DIGITS]


def fingerprint(graph: Graph) -> str:
    makers = {name: index for index, node in enumerate(graph.nodes) for name in node.outputs}
    return "".join(_digest(graph, node, makers) for node in graph.nodes)


def first_difference(graph: Graph, earlier: str) -> str | None:
    """In words, from the graph whose fingerprint is `earlier`."""
    own = fingerprint(graph)
    for index, node in enumerate(graph.nodes):
        place = slice(index * _DIGITS, (index + 1) * _DIGITS)
        if own[place] != earlier[place]:
            shape = format_shape(graph.tensors[node.outputs[0]].dims)
            return f"the first node to differ is {node.name} ({node.op}, giving {shape})"
    if len(earlier) > len(own):
        return f"it ends after node {graph.nodes[-1].name}, where the other went on"
    return None
