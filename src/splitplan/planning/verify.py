"""Interpreting a schedule in one process, against the unsplit model."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from splitplan.compare.api import compare_arrays
from splitplan.compare.metrics import Array
from splitplan.engine import Session
from splitplan.errors import InputError
from splitplan.graph.network import Graph
from splitplan.graph.shard import cut_shard, whole_model
from splitplan.planning.frames import Frame
from splitplan.planning.lowering import LEADER, Shards
from splitplan.planning.steps import Band, Compute, Manifest, Receive, Send
from splitplan.planning.store import MissingRows, Store

_TOLERANCE, _COARSE_TOLERANCE = 1e-4, 2e-2
_ROUNDING_MARGIN = 10
"""A cut rounds differently in every layer, where a nudged input does so in the first alone."""


@dataclass(frozen=True)
class Difference:
    """`rows` are the first and the last that differ."""

    tensor: str
    rows: tuple[int, int]
    cause: str


@dataclass(frozen=True)
class Verification:
    """The outputs decide. The tensors between stages show where a failure begins.

    `tolerance` is the widest of the outputs' own.
    """

    passed: bool
    max_relative_error: float
    tolerance: float
    first_difference: Difference | None


def _interpret(
    graph: Graph, manifest: Manifest, shards: Shards, stores: list[Store]
) -> Iterator[tuple[Band, Array]]:
    """Run the steps, each device seeing only its own store, and yield what they compute."""
    queues = [deque(device.steps) for device in manifest.devices]
    in_flight: dict[int, Array] = {}
    while remaining := sum(map(len, queues)):
        for device, (queue, store) in enumerate(zip(queues, stores, strict=True)):
            while queue and not (
                isinstance(queue[0], Receive) and queue[0].message not in in_flight
            ):
                step = queue.popleft()
                if isinstance(step, Send):
                    in_flight[step.message] = store.take(step.band)
                elif isinstance(step, Compute):
                    shard = cut_shard(graph, shards[step.stage, device].regions).SerializeToString()
                    feeds = {band.tensor: store.take(band) for band in step.inputs}
                    for result in zip(
                        step.outputs, Session(shard, optimise=False).run(feeds), strict=True
                    ):
                        store.put(*result)
                        yield result
                else:
                    store.put(step.band, in_flight.pop(step.message))
        if sum(map(len, queues)) == remaining:
            raise MissingRows(next(q[0].band for q in queues if q and isinstance(q[0], Receive)))


def _relative_error(actual: Array, reference: Array) -> tuple[float, float]:
    """The largest error over the largest reference value, and that value."""
    largest = float(np.abs(reference[np.isfinite(reference)], dtype=float).max(initial=0)) or 1.0
    if actual.shape != reference.shape or not actual.size:
        return (0.0 if actual.shape == reference.shape else math.inf), largest
    if not np.isfinite(reference).any():
        raise InputError("The unsplit model gives only NaN or infinity here. Try another --input.")
    result = compare_arrays(actual, reference, min_cosine=-1, max_error=math.inf)
    return math.inf if result.nonfinite.unmatched else result.max_abs_error / largest, largest


def _nudged(values: Array) -> Array:
    """Each value moved by one rounding step, up or down."""
    if values.dtype.kind != "f":
        return values
    towards = np.random.default_rng(0).choice([-np.inf, np.inf], values.shape)
    return np.asarray(np.nextafter(values, towards.astype(values.dtype)))


def _reference(
    graph: Graph, names: list[str], frame: Frame, tolerance: float | None
) -> tuple[Frame, dict[str, float]]:
    """These tensors in the unsplit model, and the tolerance for each."""
    # Both sides run unoptimised: a fusion on one side alone would round quantised values otherwise.
    whole = Session(whole_model(graph, names).SerializeToString(), optimise=False)
    expected = dict(zip(names, whole.run(frame), strict=True))
    made = {graph.tensors[name].dtype.name for node in graph.nodes for name in node.outputs}
    if tolerance is None and made & {"float16", "int8", "uint8"}:
        tolerance = _COARSE_TOLERANCE  # a band may round a value the other way, by a whole step
    if tolerance is not None:
        return expected, dict.fromkeys(names, tolerance)
    # No cut can hold a tensor steadier than the model itself does. A saturated sigmoid's largest
    # value, for one, may be only a thousand times its rounding error.
    nudged = whole.run({name: _nudged(values) for name, values in frame.items()})
    drifts = (_relative_error(*pair)[0] for pair in zip(nudged, expected.values(), strict=True))
    return expected, {
        name: min(max(_TOLERANCE, _ROUNDING_MARGIN * drift), _COARSE_TOLERANCE)
        for name, drift in zip(names, drifts, strict=True)
    }


def verify_steps(
    graph: Graph, manifest: Manifest, shards: Shards, frame: Frame, tolerance: float | None
) -> Verification:
    names = [name for name in manifest.tensors if name not in frame or name in graph.outputs]
    expected, tolerances = _reference(graph, names, frame, tolerance)
    widest = max(tolerances[name] for name in graph.outputs)
    stores, everything = (
        [Store(manifest.tensors) for _ in manifest.devices],
        Store(manifest.tensors),
    )
    for name, values in frame.items():
        stores[LEADER].put(everything.whole(name), values)
    try:
        for result in _interpret(graph, manifest, shards, stores):
            everything.put(*result)
        outputs = {name: stores[LEADER].take(everything.whole(name)) for name in graph.outputs}
    except MissingRows as error:
        rows = error.band.start, error.band.stop - 1
        cause = "a device reads rows that it neither holds nor was sent"
        return Verification(False, math.inf, widest, Difference(error.band.tensor, rows, cause))

    passed, worst, first = True, 0.0, None
    for name, reference in expected.items():
        actual = outputs[name] if name in outputs else everything.take(everything.whole(name))
        relative, largest = _relative_error(actual, reference)
        limit = tolerances[name]
        if name in outputs:
            passed, worst = passed and relative <= limit, max(worst, relative)
        if relative > limit and not first:
            info = manifest.tensors[name]
            rows = 0, info.rows - 1
            if info.axis is not None and actual.shape == reference.shape:
                close = np.isclose(actual, reference, 0, limit * largest, equal_nan=True)
                wrong = np.nonzero(~close)[info.axis]
                rows = (int(wrong.min()), int(wrong.max())) if wrong.size else rows
            first = Difference(name, rows, f"the error is {relative:.3g} of the largest value")
    return Verification(passed, worst, widest, None if passed else first)
