"""The work in a node or a shard, in the terms that a latency model prices."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from splitplan.graph.blocking import Blocking
from splitplan.graph.counting import CONVOLUTIONS, PRODUCTS, flops_and_macs, kernel_shape
from splitplan.graph.inference import POOLS
from splitplan.graph.network import Graph, Node
from splitplan.graph.regions import Regions
from splitplan.graph.rules import reductions, resize, rowwise
from splitplan.graph.rules.table import RULES
from splitplan.graph.rules.windows import windows_of
from splitplan.hardware.convolution import Amounts, convolution_work
from splitplan.hardware.latency import TERMS

COPY_TERMS = [TERMS.index("reordered_elements"), TERMS.index("trimmed_elements")]
_VIEWS = ("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_CURVES = (
    "Tanh",
    "Erf",
    "Exp",
    "Gelu",
    "Elu",
    "Selu",
    "Softplus",
    "Mish",
    "Swish",
    "Pow",
)
_EPILOGUES = ("BatchNormalization", "Add", "Sum", "Relu", "Clip", "LeakyRelu", "HardSigmoid")


def _tap_shares(node: Node, graph: Graph) -> tuple[float, float]:
    """The parts of a convolution's taps that fall on padding, and on the map beside padded columns.

    Engines skip the first, and take the second one output at a time.
    """
    if node.op != "Conv":
        return 0.0, 0.0
    sides, results = (graph.tensors[name].dims[2:] for name in (node.inputs[0], node.outputs[0]))
    kernel, inside, border = list(kernel_shape(node, graph)[2:]), 1.0, 0.0
    for window, taps, side, result in zip(
        windows_of(node, kernel, sides), kernel, sides, results, strict=False
    ):
        border = 0.0
        if window.pad_before or window.pad_after:
            places = window.first(np.arange(result))[:, None] + np.linspace(
                0, window.size - 1, taps
            )
            on_map = (places >= 0) & (places < side)
            border = inside * float(np.mean(on_map & ~on_map.all(1, keepdims=True)))
            inside *= float(np.mean(on_map))
    return 1 - inside, border


def _traffic(node: Node, graph: Graph, read: int, written: int) -> Amounts:
    rule = RULES.get(node.op)
    if node.op in POOLS:
        return {"pool_reads": written * math.prod(node.attributes["kernel_shape"])}
    if rule in (reductions.global_pool, reductions.reduction):
        return {"pool_reads" if rule is reductions.global_pool else "reduce_reads": read}
    if node.op == "LRN":
        return {"lrn_elements": written}
    if rule is rowwise.elementwise or node.op == "BatchNormalization":
        return {
            "elementwise_elements": read + written,
            "curve_elements": written * (node.op in _CURVES),
            "sigmoid_elements": written * (node.op == "Sigmoid"),
            "product_elements": written * (node.op == "Mul" and read == 2 * written),
        }
    if rule is rowwise.softmax:
        return {"softmax_elements": written}
    if node.op.endswith("Normalization"):
        return {"norm_elements": written}
    if rule is resize.resize and node.attributes.get("mode", "nearest") != "nearest":
        return {"resize_elements": written}
    moves_values = (
        node.op == "Transpose"
        and node.attributes.get("perm", [0])[-1] != len(graph.tensors[node.inputs[0]].dims) - 1
    )
    return {"transpose_elements" if moves_values else "copy_elements": written}


def node_work(node: Node, graph: Graph, *, fused: bool) -> tuple[Amounts, Amounts]:
    """The work that does not depend on the rows computed, and the work that scales with them."""
    flops = flops_and_macs(node, graph)[0]
    read = sum(tensor.size for tensor, _ in node.reads)
    written = sum(graph.tensors[name].size for name in node.outputs)
    weights = sum(graph.tensors[name].size for name in node.inputs if name in graph.constants)
    if node.op in CONVOLUTIONS:
        kernel, groups = kernel_shape(node, graph), node.attributes.get("group", 1)
        padding, border = _tap_shares(node, graph)
        return convolution_work(
            kernel,
            flops,
            read + written,
            node.rows,
            groups=groups,
            transposed=node.op == "ConvTranspose",
            padding=padding,
            border=border,
        )
    if node.op in PRODUCTS:
        return {"nodes": 1, "matmul_weights": weights}, {
            "matmul_flops": flops,
            "matmul_io_elements": read + written,
        }
    if fused or node.op in _VIEWS:
        return {}, {"other_flops": flops}
    return {"nodes": 1}, {"other_flops": flops} | _traffic(node, graph, read, written)


def _vector(amounts: Amounts) -> list[float]:
    return [amounts.get(term, 0) for term in TERMS]


class GraphWork:
    """Each node's work as a row over `TERMS`: a fixed part and a part for each output row."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        readers = Counter(tensor.name for node in graph.nodes for tensor, _ in node.reads)
        convolved: set[str] = set()
        fixed, per_row, folded = [], [], []
        for node in graph.nodes:
            # Engines fold these into the convolution before them, if nothing else reads it.
            fused = node.op in _EPILOGUES and any(name in convolved for name in node.inputs)
            if (fused or node.op in CONVOLUTIONS) and readers[node.outputs[0]] == 1:
                convolved.add(node.outputs[0])
            constant, scaling = node_work(node, graph, fused=fused)
            folded.append(fused)
            fixed.append(_vector(constant))
            per_row.append([amount / node.rows for amount in _vector(scaling)])
        self.fixed, self.per_row = np.array(fixed, float), np.array(per_row, float)
        self._blocking = Blocking(graph, folded)

    def edge_elements(self, regions: Regions) -> int:
        """What crosses a shard's edges, where it is copied."""
        bands = (*regions.required.items(), *regions.provided.items())
        return sum(self.graph.tensors[name].elements(rows.height) for name, rows in bands)

    def of_shard(self, regions: Regions, *, copies: bool = True) -> NDArray[np.float64]:
        """Without `copies`, the terms in `COPY_TERMS` are left at zero, which saves time."""
        nodes = list(regions.computed)
        heights = np.array([rows.stop - rows.start for rows in regions.computed.values()], float)
        work: NDArray[np.float64] = self.fixed[nodes].sum(0) + heights @ self.per_row[nodes]
        work[TERMS.index("calls")] = 1
        work[TERMS.index("edge_elements")] = self.edge_elements(regions)
        if copies:
            work[COPY_TERMS] = self._blocking.copies(regions)
        return work
