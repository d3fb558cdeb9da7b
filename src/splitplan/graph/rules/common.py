"""What the rules share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.graph.network import Graph, Node, Reach, Tensor


class Barrier(Exception):
    """This use of an operator cannot be cut exactly. The message says why."""


def reach(first: NDArray[Any], stop: NDArray[Any], height: int) -> Reach:
    """Clipped to an input of `height` rows, and never empty."""
    first = np.clip(first, 0, height - 1)
    return Reach(first.tolist(), np.clip(stop, first + 1, height).tolist())


class Site:
    """A node in its graph, with the questions that rules ask of it."""

    def __init__(self, node: Node, graph: Graph) -> None:
        self.node, self.graph = node, graph
        self.opset = graph.constants.opset
        self.get: Callable[..., Any] = node.attributes.get
        self.operands = {i: graph.tensors[name] for i, name in enumerate(node.inputs) if name}
        self.result: Tensor = graph.tensors[node.outputs[0]]

    @property
    def source(self) -> Tensor:
        return self.operands[0]

    @property
    def axis(self) -> int:
        """The row axis of the first input."""
        if self.source.axis is None:
            raise Barrier("its first input has no rows")
        return self.source.axis

    def setting(self, name: str, position: int) -> list[Any] | None:
        """A list that is an attribute in early opsets and a constant input in later ones."""
        if name in self.node.attributes:
            return list(self.node.attributes[name])
        if position not in self.operands:
            return None
        if self.operands[position].name not in self.graph.constants:
            raise Barrier(f"its {name} depend on the data")
        return self.graph.constants.value(self.operands[position].name).ravel().tolist() or None

    def axes(self, position: int) -> list[int] | None:
        axes = self.setting("axes", position)
        return axes and [axis % len(self.source.dims) for axis in axes]
