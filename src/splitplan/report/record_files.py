"""Operator records written one by one, as CSV or as a trace."""

import codecs
import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from splitplan.profiling.records import FORMAT_VERSION, Record, Shapes
from splitplan.report.trace import Slice, slice_writer

Sink = Callable[[Record], None]
_HEADER = "Model,Name,Type,Start Time(us),Duration(us),Count,Input Shapes,Output Shapes"


def _text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from taking a name for a formula."""
    return "'" * cell.startswith(("=", "+", "-", "@", "\t", "\r", "'")) + cell


def _shapes(shapes: Shapes) -> str:
    """In quotes of their own, as msprof has them, or a spreadsheet would read 1,512 as a number."""
    return '"' + ";".join(",".join(map(str, shape)) for shape in shapes) + '"'


@contextmanager
def csv_writer(file: BinaryIO) -> Iterator[Sink]:
    writer = csv.writer(codecs.getwriter("utf-8")(file, "replace"))
    writer.writerow([*_HEADER.split(","), "Splitplan Format"])

    def write(r: Record) -> None:
        start = "" if r.start_ns is None else "{}.{:03}".format(*divmod(r.start_ns, 1000))
        shapes = map(_shapes, (r.input_shapes, r.output_shapes))
        writer.writerow(
            [
                *map(_text, (r.model, r.name, r.type)),
                start,
                f"{r.duration_s * 1e6:.4f}",
                r.count,
                *shapes,
                FORMAT_VERSION,
            ]
        )

    yield write


@contextmanager
def trace_writer(file: BinaryIO) -> Iterator[Sink]:
    """Records without a start follow one another. One that overlaps takes another track."""
    origins_ns: list[int] = []
    track_ends_s = [0.0]
    with slice_writer(file) as add:

        def write(record: Record) -> None:
            start_s = track_ends_s[0]
            if record.start_ns is not None:
                origins_ns[:] = origins_ns or [record.start_ns]
                start_s = max(0, record.start_ns - origins_ns[0]) / 1e9
            track = next(
                (i for i, end in enumerate(track_ends_s) if end <= start_s + 1e-10),
                len(track_ends_s),
            )
            track_ends_s[track : track + 1] = [start_s + record.duration_s]
            add(
                Slice(
                    record.model or "Measured",
                    f"operators {track}",
                    f"{record.name} ({record.type})",
                    start_s,
                    record.duration_s,
                )
            )

        yield write
