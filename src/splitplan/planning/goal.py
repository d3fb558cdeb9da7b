"""What a plan is for."""

import math
from typing import Literal, cast, get_args

import msgspec

from splitplan.errors import InputError, choose
from splitplan.units import format_duration, parse_duration_s

Aim = Literal["latency", "throughput"]


class Goal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`max_latency_s` binds a frame at the full rate."""

    objective: Aim = "latency"
    max_latency_s: float | None = None
    min_fps: float | None = None

    @property
    def streams(self) -> bool:
        return self.objective == "throughput" or self.min_fps is not None

    def shortfall(self, latency_s: float, fps: float) -> float:
        """By what factors the constraints are missed, or zero."""
        late = latency_s / self.max_latency_s - 1 if self.max_latency_s else 0
        slow = self.min_fps / fps - 1 if self.min_fps else 0
        return max(0.0, late) + max(0.0, slow)

    def misses(self, kind: str, latency_s: float, fps: float) -> list[str]:
        """`kind` says whether the figures are predicted or measured."""
        misses = []
        if self.max_latency_s and latency_s > self.max_latency_s:
            most = format_duration(self.max_latency_s)
            misses.append(f"The {kind} {format_duration(latency_s)} is above --max-latency {most}.")
        if self.min_fps and fps < self.min_fps:
            misses.append(
                f"The {kind} {fps:.3g} frames a second are below --min-fps {self.min_fps:g}."
            )
        return misses


def parse_goal(objective: str, max_latency: str | float | None, min_fps: float | None) -> Goal:
    if min_fps is not None and not 0 < min_fps < math.inf:
        raise InputError(f"--min-fps: {min_fps} is not more than zero.")
    latency_s = None if max_latency is None else parse_duration_s(max_latency, "--max-latency")
    return Goal(cast(Aim, choose(objective, get_args(Aim), "--objective")), latency_s, min_fps)
