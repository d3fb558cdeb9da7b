"""Reading the JSON profile that ONNX Runtime writes, as a stream."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

import msgspec

from splitplan.errors import InputError
from splitplan.profiling.records import Record, Shapes
from splitplan.profiling.sheet import MAX_LINE

_BETWEEN_EVENTS = re.compile(r"[\s,\[]*")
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
    """One entry of the array at a time, however the file is broken into lines."""
    decoder, text, at = json.JSONDecoder(), "", 0
    while True:
        at += len(next(_BETWEEN_EVENTS.finditer(text, at))[0])
        if text.startswith("]", at):
            return
        try:
            value, at = decoder.raw_decode(text, at)
            event = msgspec.convert(value, Event)
        except json.JSONDecodeError:
            if len(text) - at > MAX_LINE or not (more := file.read(2**16)):
                raise InputError(f"{name} is truncated, or is not valid JSON.") from None
            text, at = text[at:] + more, 0
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(f"{name} is not an ONNX Runtime profile: {error}.") from None
        else:
            yield event


def read_profile(file: IO[str], name: str) -> Iterator[Record]:
    return filter(None, (event.record(Path(name).stem) for event in events(file, name)))
