"""Reading the JSON profile that ONNX Runtime writes, as a stream."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

import msgspec

from splitplan.profiling.json_entries import entries
from splitplan.profiling.records import Record, Shapes

_KERNEL_SUFFIX = "_kernel_time"
_Microseconds = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
_TypedShapes = list[dict[str, tuple[int, ...]]]


class _Arguments(msgspec.Struct):
    op_name: str = "N/A"
    input_type_shape: _TypedShapes = []
    output_type_shape: _TypedShapes = []


class Event(msgspec.Struct):
    """An entry of ONNX Runtime's profile. Times are in microseconds."""

    cat: str = ""
    name: str = ""
    ts: _Microseconds = 0
    dur: _Microseconds = 0
    args: _Arguments = msgspec.field(default_factory=_Arguments)

    def record(self, model: str, origin_ns: int = 0) -> Record | None:
        def shapes(typed: _TypedShapes) -> Shapes:
            return tuple(shape for entry in typed for shape in entry.values())

        if self.cat != "Node" or not self.name.endswith(_KERNEL_SUFFIX):
            return None
        return Record(
            model=model,
            name=self.name.removesuffix(_KERNEL_SUFFIX),
            type=self.args.op_name,
            start_ns=origin_ns + round(self.ts * 1e3),
            end_ns=origin_ns + round((self.ts + self.dur) * 1e3),
            duration_s=self.dur / 1e6,
            input_shapes=shapes(self.args.input_type_shape),
            output_shapes=shapes(self.args.output_type_shape),
        )


def events(file: IO[str], name: str) -> Iterator[Event]:
    return entries(file, name, Event, "an ONNX Runtime profile")


def read_profile(file: IO[str], name: str) -> Iterator[Record]:
    return filter(None, (event.record(Path(name).stem) for event in events(file, name)))
