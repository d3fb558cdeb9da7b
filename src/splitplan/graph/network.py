"""A network with resolved shapes, as the planner sees it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from splitplan.graph.protos import unused_prefix

if TYPE_CHECKING:
    from onnx import NodeProto, TypeProto

    from splitplan.graph.constants import Constants
    from splitplan.graph.shard import ShardBuilder


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_ARRAY_TYPES = (*_INTEGERS, "bool", "float16", "float32", "float64", "object")


class Rows(NamedTuple):
    """A half-open range of rows."""

    start: int
    stop: int

    @property
    def height(self) -> int:
        return self.stop - self.start


@dataclass
class Tensor:
    """`rows` is how many bands the tensor can be cut into, along `axis`.

    A tensor that `combine`s is the result of pooling over rows. Its `rows` are those of the pooled
    map, and a band of it is a partial result of the full shape.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None
    declared: "TypeProto"
    axis: int | None = None
    rows: int = 1
    combine: str | None = None

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape, for code that has ruled out one that depends on the data."""
        return self.shape or ()

    @cached_property
    def size(self) -> int:
        return math.prod(self.dims)

    @cached_property
    def holds_array(self) -> bool:
        """Whether the engine can take and give it as a NumPy array. Strings are objects there."""
        return bool(self.declared.tensor_type.elem_type) and self.dtype.name in _ARRAY_TYPES

    @property
    def can_travel(self) -> bool:
        """A message is bytes, of a length that its receiver knows beforehand."""
        return self.shape is not None and self.holds_array and self.dtype.kind != "O"

    def elements(self, rows: Any) -> Any:
        """Elements in a band of so many rows; `rows` may be an array."""
        return self.size * (rows > 0) if self.axis is None else self.size // self.rows * rows

    def bytes(self, rows: Any) -> Any:
        return self.elements(rows) * self.dtype.itemsize

    def cut_along(self, axis: int | None) -> None:
        if axis is not None and self.dims[axis] > 1:
            self.axis, self.rows = axis, self.dims[axis]


@dataclass(frozen=True)
class Reach:
    """For each output row, the first input row that it requires and the one after the last."""

    first: Sequence[int]
    stop: Sequence[int]

    def required(self, output: Rows) -> Rows:
        return Rows(self.first[output.start], self.stop[output.stop - 1])


Emit = Callable[["ShardBuilder", list[str], Rows], Rows]
"""Writes an operator, given its inputs' names and the rows wanted. Returns the rows produced."""


@dataclass(frozen=True)
class Rule:
    """How an operator is cut.

    `aligned` gives the row axis of each input that is read by rows, by position; the others are
    read whole. No `reach` means row for row, and no `emit` means the operator as it stands.
    """

    axis: int | None
    aligned: Mapping[int, int]
    reach: Reach | None = None
    emit: Emit | None = None
    combine: str | None = None


@dataclass
class Node:
    """A node with neither a rule nor a `barrier` reason works on vectors, and may be repeated."""

    name: str
    op: str
    proto: "NodeProto"
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    random: bool = False
    disputed: bool = False
    """The engine may compute another shape than its own inference expects."""
    rule: Rule | None = None
    barrier: str | None = None
    reads: list[tuple[Tensor, bool]] = field(default_factory=list)
    """The activations that it reads, and for each whether by rows."""
    rows: int = 1


@dataclass
class Graph:
    nodes: list[Node]
    tensors: dict[str, Tensor]
    inputs: list[str]
    outputs: list[str]
    constants: "Constants"
    _live: dict[tuple[int, int], list[Tensor]] = field(default_factory=dict, repr=False)

    @cached_property
    def unused_prefix(self) -> str:
        return unused_prefix({*self.tensors, *(node.name for node in self.nodes)})

    @cached_property
    def frame_bytes(self) -> int:
        """One frame's inputs and outputs."""
        ends = (self.tensors[name] for name in (*self.inputs, *self.outputs))
        return sum(tensor.bytes(tensor.rows) for tensor in ends)

    @cached_property
    def last_use(self) -> dict[str, int]:
        """The index of each activation's last reader; past the end for an output."""
        uses = {t.name: index for index, node in enumerate(self.nodes) for t, _ in node.reads}
        return uses | dict.fromkeys(self.outputs, len(self.nodes))

    @cached_property
    def last_start(self) -> int:
        """No stage starts after a tensor that cannot be sent."""
        if not all(self.tensors[name].can_travel for name in self.inputs):
            return 0
        stuck = (
            index
            for index, node in enumerate(self.nodes)
            if not all(self.tensors[name].can_travel for name in node.outputs)
        )
        return next(stuck, len(self.nodes))

    @cached_property
    def split_from(self) -> list[int]:
        """For each end of a stage, the earliest start that lets several devices share it."""
        earliest, pooled_at = [0], dict[str, int]()
        for index, node in enumerate(self.nodes):
            blocks = [pooled_at[t.name] + 1 for t, _ in node.reads if t.combine]
            whole = node.barrier or index >= self.last_start
            earliest.append(max([earliest[-1], index + 1 if whole else 0, *blocks]))
            pooled_at[node.outputs[0]] = index
        return earliest

    def live_outputs(self, start: int, stop: int) -> list[Tensor]:
        """What nodes `start` to `stop` produce for later nodes or for the user."""
        if (live := self._live.get((start, stop))) is None:
            names = (name for node in self.nodes[start:stop] for name in node.outputs)
            live = [self.tensors[name] for name in names if self.last_use.get(name, 0) >= stop]
            self._live[start, stop] = live
        return live
