"""A chain of unpadded convolutions, each followed by ReLU and batch norm."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from splitplan.errors import InputError
from splitplan.units import parse_integers

MAX_SIDE = 2**16
MAX_CHANNELS = 2**14
MAX_KERNEL = 63
MAX_STRIDE = 64
MAX_DEPTH = 256
MAX_LAYER_WEIGHTS = 2**28
DEFAULT_CHANNELS = (256, 512, 512)

Integers = str | Iterable[int]


@dataclass(frozen=True)
class Block:
    channels: tuple[int, ...]
    strides: tuple[int, ...]
    kernel: int

    @property
    def stride(self) -> int:
        return math.prod(self.strides)

    @property
    def receptive_field(self) -> int:
        return self.required(1)

    def required(self, cells: int) -> int:
        """Input cells along one side that give `cells` output cells."""
        for stride in reversed(self.strides):
            cells = (cells - 1) * stride + self.kernel
        return cells

    def sides(self, side: int) -> list[int]:
        """Cells along one side of the input and of each layer's output."""
        sides = [side]
        for stride in self.strides:
            sides.append((sides[-1] - self.kernel) // stride + 1)
        return sides


def parse_block(channels: Integers, strides: Integers | None, kernel: int) -> Block:
    widths = parse_integers(channels, "--channels", "256,512,512", MAX_CHANNELS)
    depth = len(widths) - 1
    if not 1 <= depth <= MAX_DEPTH:
        raise InputError(
            f"--channels: give the input's channels and then those of 1 to {MAX_DEPTH} layers."
        )
    steps = (1,) * depth
    if strides is not None:
        steps = parse_integers(strides, "--strides", "1,2", MAX_STRIDE)
    if len(steps) != depth:
        raise InputError(
            f"--strides: {len(steps)} given, but --channels describes {depth} layers. "
            "Give one stride for each layer."
        )
    size, *others = parse_integers(kernel, "--kernel", "3", MAX_KERNEL)
    if others:
        raise InputError("--kernel: give one size, which serves every layer.")
    weights = max(widths[i] * widths[i + 1] for i in range(depth)) * size**2
    if weights > MAX_LAYER_WEIGHTS:
        raise InputError(
            f"--channels: a layer has {weights:,} weights; the limit is {MAX_LAYER_WEIGHTS:,}."
        )
    block = Block(widths, steps, size)
    if max(block.receptive_field, block.stride) > MAX_SIDE:
        raise InputError(f"--strides: one output cell spans more than {MAX_SIDE:,} input rows.")
    return block


def parse_map(size: Integers) -> tuple[int, int]:
    sides = parse_integers(size, "--fm", "12x12", MAX_SIDE)
    if len(sides) != 2:
        raise InputError(f"--fm: {size!r} must be a height and a width, as in 12x12.")
    return sides[0], sides[1]
