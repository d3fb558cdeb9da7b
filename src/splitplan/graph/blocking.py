"""The copies inside a shard that no node of the network asks for.

An engine may keep maps in blocks of channels for its convolutions, as ONNX Runtime does on x86. It
then reorders a map wherever that meets a shard's edge, a slice or an operator without a blocked
form. Where an engine does none of this, calibration finds no price for it.
"""

from enum import Enum, auto

from splitplan.graph.counting import kernel_shape
from splitplan.graph.network import Graph, Node
from splitplan.graph.regions import Regions
from splitplan.hardware.convolution import CHANNEL_BLOCK, flop_term

_POOLS = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
_PER_ELEMENT = ("Add", "Sum", "Mul", "Relu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish")


class _Habit(Enum):
    PLAIN = auto()
    BLOCKED = auto()
    STARTS_BLOCKS = auto()
    AS_ITS_INPUTS = auto()


def _habit(node: Node, graph: Graph, *, fused: bool) -> _Habit:
    shapes = [tensor.dims for tensor, _ in node.reads]
    if any(len(shape) != 4 for shape in shapes):
        return _Habit.PLAIN
    if node.op == "Conv":
        term = flop_term(kernel_shape(node, graph), node.attributes.get("group", 1))
        if term == "stem_flops":
            return _Habit.STARTS_BLOCKS
        return _Habit.PLAIN if term.startswith("ragged") else _Habit.BLOCKED
    whole_blocks = not any(shape[1] % CHANNEL_BLOCK for shape in shapes)
    if node.op in _POOLS and whole_blocks:
        return _Habit.BLOCKED
    keeps = (
        fused
        or node.op in ("BatchNormalization", "Resize", "Upsample")
        or (node.op in _PER_ELEMENT and len(set(shapes)) == 1 and len(shapes) == len(node.inputs))
        or (node.op == "Concat" and node.attributes["axis"] == 1 and whole_blocks)
    )
    return _Habit.AS_ITS_INPUTS if keeps else _Habit.PLAIN


class Blocking:
    def __init__(self, graph: Graph, fused: list[bool]) -> None:
        self._graph = graph
        self._habits = [_habit(n, graph, fused=f) for n, f in zip(graph.nodes, fused, strict=True)]

    def copies(self, regions: Regions) -> tuple[int, int]:
        """Elements reordered, and elements sliced, as on a skip connection that carried a halo."""
        held, blocked, reordered, trimmed = dict(regions.required), set[str](), set[str](), 0
        for index, rows in reversed(regions.computed.items()):
            node, habit = self._graph.nodes[index], self._habits[index]
            wanted = node.rule.reach.required(rows) if node.rule and node.rule.reach else rows
            all_blocked, whole = True, []
            for tensor, by_rows in node.reads:
                name = tensor.name
                if by_rows and held[name] != wanted:
                    trimmed += tensor.elements(wanted.height)
                    all_blocked = False
                    if name in blocked:
                        reordered.add(name)
                else:
                    all_blocked = all_blocked and name in blocked
                    whole.append(name)
            in_blocks = habit is _Habit.BLOCKED or (habit is _Habit.AS_ITS_INPUTS and all_blocked)
            for name in whole:
                if (name in blocked) != in_blocks:
                    reordered.add(name)
            for name in node.outputs:
                held[name] = rows
            if in_blocks or habit is _Habit.STARTS_BLOCKS:
                blocked.add(node.outputs[0])
        reordered |= blocked.intersection(regions.provided)
        tensors = self._graph.tensors
        return sum(tensors[name].elements(held[name].height) for name in reordered), trimmed
