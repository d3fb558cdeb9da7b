"""Traces in Chrome's JSON format, which Perfetto opens."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from splitplan.planning.steps import Span

FORMAT_VERSION = 1


class Slice(NamedTuple):
    process: str
    track: str
    name: str
    start_s: float
    duration_s: float


def trace_json(slices: Iterable[Slice]) -> bytes:
    events: list[dict[str, Any]] = []
    ids: dict[tuple[str, ...], int] = {}
    for process, track, name, start_s, duration_s in slices:
        for key, label in (((process,), "process_name"), ((process, track), "thread_name")):
            if key not in ids:
                ids[key] = len(ids) + 1
                place = {"pid": ids[process,], "tid": ids[key]}
                events.append({"ph": "M", "name": label, "args": {"name": key[-1]}, **place})
        # Whole nanoseconds, so that rounding cannot make neighbours overlap.
        start, end = round(start_s * 1e9), round((start_s + duration_s) * 1e9)
        times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
        events.append(
            {"ph": "X", "name": name, "pid": ids[process,], "tid": ids[process, track], **times}
        )
    return msgspec.json.encode({"traceEvents": events, "otherData": {"format": FORMAT_VERSION}})


def span_label(span: Span, names: Sequence[str]) -> str:
    if span.band is None or span.peer is None:
        return f"stage {span.stage}"
    peer = f"to {names[span.peer]}" if span.kind == "send" else f"awaited from {names[span.peer]}"
    return f"{span.band.tensor}, rows {span.band.start}-{span.band.stop - 1}, {peer}"


def timeline_trace(names: Sequence[str], timelines: Mapping[str, Sequence[Span]]) -> bytes:
    return trace_json(
        Slice(
            title,
            names[s.device] + " uplink" * (s.kind == "send"),
            span_label(s, names),
            s.start_s,
            s.end_s - s.start_s,
        )
        for title, spans in timelines.items()
        for s in sorted(spans, key=lambda span: (span.device, span.start_s))
    )
