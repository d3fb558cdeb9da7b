"""What the launcher asks of a rank, and what it hears back. Nothing is pickled."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from splitplan.planning.steps import Manifest, Span

GATEWAY = 0
"""The rank on the launching machine. Devices have the ranks after it."""
STATUS_MARK = "splitplan-status"
HEARTBEAT_S = 0.25


class Array(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    content: memoryview

    @classmethod
    def pack(cls, values: NDArray[Any]) -> "Array":
        return cls(values.dtype.name, values.shape, values.reshape(-1).view(np.uint8).data)

    def unpack(self) -> NDArray[Any]:
        return np.frombuffer(self.content, self.dtype).reshape(self.shape).copy()


class Offer(msgspec.Struct, tag=True):
    """Shards by hash. A rank on the launching machine reads them from `folder`."""

    shards: list[str]
    folder: str | None


class Chunk(msgspec.Struct, tag=True):
    shard: str
    content: bytes
    last: bool


class Load(msgspec.Struct, tag=True):
    manifest: Manifest
    device: int
    ranks: dict[int, int]
    threads: int


class Infer(msgspec.Struct, tag=True):
    """A rank that is cut off from the launcher ends itself after `patience_s`."""

    inputs: dict[str, Array]
    patience_s: float


class Time(msgspec.Struct, tag=True):
    shards: list[str]
    threads: int
    budget_s: float


class Echo(msgspec.Struct, tag=True):
    """Bounce a message to and fro with the device at place `peer`."""

    peer: int
    size_bytes: int
    trips: int
    starts: bool


class Stop(msgspec.Struct, tag=True):
    pass


class Reply(msgspec.Struct, omit_defaults=True):
    missing: list[str] = []
    outputs: dict[str, Array] = {}
    spans: list[Span] = []
    seconds: float = 0.0
    rounds: list[list[float]] = []
    memory_bytes: int | None = None
    idle_bytes: int | None = None


Request = Offer | Chunk | Load | Infer | Time | Echo | Stop


class Status(msgspec.Struct):
    """A rank's heartbeat, on its standard output so that it does not depend on MPI's progress."""

    rank: int
    busy: bool = False
    awaiting: int | None = None
    error: str | None = None
    give_up_at: float | None = None
