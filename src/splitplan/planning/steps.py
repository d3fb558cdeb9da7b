"""What each device does, in order. A board reads this without onnx."""

import hashlib

import msgspec

MANIFEST_VERSION = 1


class Band(msgspec.Struct, frozen=True, gc=False):
    """Rows `start` up to `stop` of a tensor."""

    tensor: str
    start: int
    stop: int


class Send(msgspec.Struct, tag="send", tag_field="step", gc=False):
    """Never waits. `message` pairs it with one `Receive`."""

    band: Band
    to: int
    message: int


class Receive(msgspec.Struct, tag="receive", tag_field="step", gc=False):
    band: Band
    sender: int
    message: int


class Compute(msgspec.Struct, tag="compute", tag_field="step", gc=False):
    """The bands are in the order of the shard's own inputs and outputs."""

    stage: int
    inputs: tuple[Band, ...]
    outputs: tuple[Band, ...]
    shard: str = ""


Step = Send | Receive | Compute
Schedule = list[list[Step]]


class TensorInfo(msgspec.Struct, frozen=True):
    """With `combine`, a band is a partial result of the full shape: see `graph.network.Tensor`."""

    dtype: str
    shape: tuple[int, ...] | None
    axis: int | None
    rows: int
    combine: str | None

    def band_shape(self, band: Band) -> tuple[int, ...]:
        height = band.stop - band.start
        return tuple(height if axis == self.axis else n for axis, n in enumerate(self.shape or ()))


class DeviceSteps(msgspec.Struct):
    name: str
    steps: list[Step]


class Manifest(msgspec.Struct):
    format: int
    inputs: list[str]
    outputs: list[str]
    tensors: dict[str, TensorInfo]
    devices: list[DeviceSteps]


def shard_name(content: bytes) -> str:
    """Shards that travel are named by their hash."""
    return hashlib.sha256(content).hexdigest()


def bands_read(step: Step) -> tuple[Band, ...]:
    if isinstance(step, Compute):
        return step.inputs
    return (step.band,) if isinstance(step, Send) else ()


def last_reads(steps: list[Step]) -> dict[str, int]:
    """For each tensor, the index of the step after which a device can let go of it."""
    return {band.tensor: index for index, step in enumerate(steps) for band in bands_read(step)}


class Span(msgspec.Struct, frozen=True, omit_defaults=True):
    """A stretch of one device's time, predicted or measured: a compute, a send or a wait."""

    kind: str
    device: int
    start_s: float
    end_s: float
    stage: int | None = None
    peer: int | None = None
    band: Band | None = None
