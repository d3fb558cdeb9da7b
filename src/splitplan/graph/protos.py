"""Questions about ONNX's own records, whose subgraphs may nest."""

import graphlib
from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto, TensorProto

from splitplan.errors import InputError

STANDARD_DOMAINS = ("", "ai.onnx")
_DRAWS = ("Bernoulli", "Multinomial")


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for body in subgraphs(node):
            yield from nested_nodes(body.node)


def weight_names(graph: GraphProto) -> set[str]:
    sparse = {tensor.values.name for tensor in graph.sparse_initializer}
    return sparse | {tensor.name for tensor in graph.initializer}


def inputs_of(node: NodeProto) -> list[str]:
    """A node's inputs, then the outer tensors that its subgraphs read."""
    names = list(node.input)
    for body in subgraphs(node):
        local = weight_names(body) | {value.name for value in body.input}
        local |= {name for inner in body.node for name in inner.output}
        read = [name for inner in body.node for name in inputs_of(inner)]
        read += [output.name for output in body.output]
        names += [name for name in read if name not in local]
    return names


def _weights(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def tensors_inside(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    """Those in the nodes' attributes and subgraphs."""
    for node in nested_nodes(nodes):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("g"):
                yield from _weights(attribute.g)


def stored_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from _weights(graph)
    yield from tensors_inside(graph.node)


def draws_at_random(node: NodeProto) -> bool:
    return any("Random" in n.op_type or n.op_type in _DRAWS for n in nested_nodes([node]))


def needed_in_order(
    nodes: Sequence[NodeProto], wanted: Iterable[str], given: Collection[str] = ()
) -> list[NodeProto]:
    """The nodes that make `wanted` from `given`, in their own order where that is a valid one."""
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    parents: dict[int, list[int]] = {}
    pending = [maker[name] for name in wanted if name in maker]
    while pending:
        index = pending.pop()
        if index not in parents:
            read = inputs_of(nodes[index])
            parents[index] = [maker[name] for name in read if name in maker and name not in given]
            pending += parents[index]
    if all(parent < index for index, own in parents.items() for parent in own):
        return [nodes[index] for index in sorted(parents)]
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(parents).static_order()]
    except graphlib.CycleError:
        raise InputError("The model's graph has a cycle. Export it again.") from None


def unused_prefix(names: Collection[str]) -> str:
    """A prefix for new names, which also serves when a shard is itself cut."""
    prefix = "splitplan:"
    while any(name.startswith(prefix) for name in names):
        prefix += ":"
    return prefix
