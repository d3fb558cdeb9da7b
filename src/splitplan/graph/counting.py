"""FLOPs, MACs and parameters of a graph's nodes."""

import math

from splitplan.graph.inference import POOLS
from splitplan.graph.network import Graph, Node
from splitplan.graph.rules import reductions, rowwise
from splitplan.graph.rules.table import RULES
from splitplan.hardware.counts import (
    ACTIVATION_FLOPS,
    BATCH_NORM_FLOPS,
    Counts,
    LayerCount,
    dot_flops,
)

CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv", "ConvTranspose")
PRODUCTS = ("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul")
_FREE = ("Identity", "Cast")
_OPAQUE = ("Einsum", "LSTM", "GRU", "RNN", "Attention", "DeformConv", "Loop", "Scan")
_WEIGHTED = (*CONVOLUTIONS, *PRODUCTS, "PRelu")


def kernel_shape(node: Node, graph: Graph) -> tuple[int, ...]:
    return graph.tensors[node.inputs[3 if node.op == "QLinearConv" else 1]].dims


def flops_and_macs(node: Node, graph: Graph) -> tuple[int, int]:
    result = graph.tensors[node.outputs[0]]
    if not node.inputs or not node.inputs[0] or result.shape is None:
        return 0, 0
    source, rule = graph.tensors[node.inputs[0]], RULES.get(node.op)
    if node.op == "ConvTranspose":
        macs = source.size * math.prod(kernel_shape(node, graph)[1:])
        return 2 * macs, macs
    if node.op in CONVOLUTIONS or node.op in PRODUCTS:
        if node.op in CONVOLUTIONS:
            length = math.prod(kernel_shape(node, graph)[1:])
        else:
            length = (source.dims or (1,))[0 if node.attributes.get("transA") else -1]
        bias = node.op in ("Conv", "Gemm") and any(node.inputs[2:])
        return result.size * dot_flops(length, bias=bias), result.size * length
    if node.op.endswith("Normalization") or node.op == "LRN":
        return result.size * BATCH_NORM_FLOPS, 0
    if node.op in POOLS:
        return result.size * math.prod(node.attributes["kernel_shape"]), 0
    if rule in (reductions.global_pool, reductions.reduction):
        return source.size, 0
    arithmetic = rule in (rowwise.elementwise, rowwise.softmax, rowwise.quantisation)
    return result.size * ACTIVATION_FLOPS * (arithmetic and node.op not in _FREE), 0


def _parameters(node: Node, graph: Graph) -> dict[str, int]:
    """Sizes by name. Running statistics, scalars and shapes are not parameters."""
    names = node.inputs[:3] if node.op == "BatchNormalization" else node.inputs
    weighted = node.op in _WEIGHTED or node.op.endswith("Normalization")
    if not weighted and RULES.get(node.op) is not rowwise.elementwise:
        return {}
    sizes = {name: graph.tensors[name].size for name in names if name in graph.constants}
    return {name: size for name, size in sizes.items() if weighted or size > 1}


def uncounted(graph: Graph) -> list[Node]:
    """Nodes that may be heavy, but whose work is not known."""
    return [
        node
        for node in graph.nodes
        if node.op in _OPAQUE
        or "." in node.op
        or (node.op in _WEIGHTED and graph.tensors[node.outputs[0]].shape is None)
    ]


def count_graph(graph: Graph) -> Counts:
    layers, parameters = [], dict[str, int]()
    for node in graph.nodes:
        own = _parameters(node, graph)
        parameters |= own
        shape = graph.tensors[node.outputs[0]].dims
        layers.append(
            LayerCount(node.name, node.op, shape, *flops_and_macs(node, graph), sum(own.values()))
        )
    return Counts.total(layers, sum(parameters.values()))
