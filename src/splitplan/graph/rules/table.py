"""The table of row rules. To cut another operator, name it here beside the rule that fits it."""

from collections.abc import Callable

from splitplan.graph.network import Graph, Node, Rule
from splitplan.graph.rules import rearrange, reductions, resize, rowwise, windows
from splitplan.graph.rules.common import Barrier, Site

_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not
    Or PRelu Pow Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub
    Sum Swish Tan Tanh ThresholdedRelu Where Xor
"""
_REDUCTIONS = """
    ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare
"""
_OPERATORS: dict[Callable[[Site], Rule], str] = {
    windows.sliding: "Conv ConvInteger QLinearConv MaxPool AveragePool LpPool",
    windows.transposed: "ConvTranspose",
    windows.pad: "Pad",
    resize.resize: "Resize Upsample",
    reductions.global_pool: "GlobalAveragePool GlobalMaxPool",
    reductions.reduction: _REDUCTIONS,
    rearrange.reshape: "Reshape Flatten Squeeze Unsqueeze",
    rearrange.pixel_shuffle: "DepthToSpace SpaceToDepth",
    rearrange.slice_: "Slice",
    rowwise.elementwise: _ELEMENTWISE,
    rowwise.per_channel: "BatchNormalization LRN",
    rowwise.dropout: "Dropout",
    rowwise.quantisation: "QuantizeLinear DequantizeLinear",
    rowwise.layer_norm: "LayerNormalization RMSNormalization",
    rowwise.softmax: "Softmax LogSoftmax Hardmax",
    rowwise.lp_norm: "LpNormalization",
    rowwise.concat: "Concat",
    rowwise.split: "Split",
    rowwise.gather: "Gather",
    rowwise.transpose: "Transpose",
    rowwise.matmul: "MatMul",
    rowwise.gemm: "Gemm",
}
RULES = {op: rule for rule, operators in _OPERATORS.items() for op in operators.split()}


def _preferred_axes(graph: Graph) -> dict[str, int]:
    """Where the next window will want the rows, for tensors whose axis is free to choose."""
    axes: dict[str, int] = {}
    for node in reversed(graph.nodes):
        rank, wanted = len(graph.tensors[node.outputs[0]].dims), axes.get(node.outputs[0])
        if RULES.get(node.op) in (windows.sliding, windows.transposed):
            sides = graph.tensors[node.inputs[0]].dims[2:]
            axes[node.inputs[0]] = 2 + next((i for i, side in enumerate(sides) if side > 1), 0)
        elif wanted is not None and node.op == "Transpose":
            axes[node.inputs[0]] = node.attributes.get("perm", range(rank)[::-1])[wanted]
        elif wanted is not None:
            for name in filter(None, node.inputs):
                if len(graph.tensors[name].dims) == rank:
                    axes.setdefault(name, wanted)
    return axes


def _find_rule(node: Node, graph: Graph) -> Rule | None:
    site = Site(node, graph)
    tensors = [*site.operands.values(), *(graph.tensors[name] for name in node.outputs)]
    if any(tensor.shape is None for tensor in tensors):
        raise Barrier("a shape is not known before it runs")
    if not all(tensor.size for tensor in tensors if tensor.name not in graph.constants):
        raise Barrier("one of its tensors is empty")
    if node.random:
        raise Barrier("it draws random numbers")
    if node.op not in RULES:
        raise Barrier("the operator has no row rule")
    if any(tensor.axis is not None for tensor in site.operands.values()):
        return RULES[node.op](site)
    if len(site.result.dims) > 3 and site.result.dims[2] > 1 and site.result.dims[1] > 1:
        raise Barrier("its inputs have no rows")
    return None


def assign_rules(graph: Graph) -> None:
    """Follow the row axis from the inputs. After a barrier it is chosen afresh."""
    preferred = _preferred_axes(graph)

    def choose_axis(name: str) -> None:
        tensor = graph.tensors[name]
        if tensor.shape is not None:
            tensor.cut_along(preferred.get(name, 2 if len(tensor.dims) > 3 else None))

    for name in graph.inputs:
        choose_axis(name)
    for node in graph.nodes:
        try:
            node.rule = rule = _find_rule(node, graph)
        except Barrier as reason:
            node.barrier, rule = str(reason), None
        for name in node.outputs:
            tensor = graph.tensors[name]
            if node.barrier:
                choose_axis(name)
            elif rule:
                tensor.cut_along(rule.axis)
                if rule.combine:
                    tensor.combine, tensor.rows = rule.combine, graph.tensors[node.inputs[0]].rows
                node.rows = tensor.rows
        aligned = rule.aligned if rule else {}
        node.reads = [
            (graph.tensors[name], place in aligned and aligned[place] == graph.tensors[name].axis)
            for place, name in enumerate(node.inputs)
            if name and name not in graph.constants
        ]
