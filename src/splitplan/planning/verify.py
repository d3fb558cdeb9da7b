"""Proving that a plan's pieces equal the unsplit model.

Rounding grows along a network, so each stage is fed the unsplit model's own tensors, and judged on
what it provides. Within a stage a rounding can still tip a near-tie, as before an ArgMax or a
quantisation. A stage that differs is therefore judged again node by node, where that cannot happen.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto

from splitplan.engine import Feeds, Session
from splitplan.graph.counting import flops_and_macs
from splitplan.graph.excerpt import excerpt
from splitplan.graph.network import Graph, Node
from splitplan.graph.regions import Regions
from splitplan.graph.shard import cut_shard
from splitplan.planning import closeness
from splitplan.planning.closeness import OutputDrift
from splitplan.planning.interpreter import Call, Interpreter
from splitplan.planning.lowering import Shards
from splitplan.planning.steps import Band, Manifest, TensorInfo
from splitplan.planning.store import MissingRows, WrongBand, check_band, combined

_CANCELLATION = 0.1
"""A sum may be far smaller than its terms, so it is held to at least this part of the largest."""


@dataclass(frozen=True)
class Difference:
    """`rows` are the first and the last that differ."""

    tensor: str
    rows: tuple[int, int]
    cause: str


@dataclass(frozen=True)
class Verification:
    """The stages decide. `max_relative_error` and `outputs` say how far `run` moves the outputs."""

    passed: bool
    max_relative_error: float
    tolerance: float
    first_difference: Difference | None
    max_stage_error: float
    outputs: list[OutputDrift]
    notes: list[str]


def _band_of(values: NDArray[Any], info: TensorInfo, band: Band) -> NDArray[Any]:
    """The band of a whole tensor. Partial sums get shares that add up to it."""
    if info.axis is not None:
        return np.ascontiguousarray(values.take(range(band.start, band.stop), info.axis))
    if info.combine == "sum":
        return np.asarray(values * ((band.stop - band.start) / info.rows), values.dtype)
    return values


def _difference(band: Band, info: TensorInfo, wrong: NDArray[Any], cause: str) -> Difference:
    rows = band.start, band.stop - 1
    if info.axis is not None:
        places = band.start + np.nonzero(wrong)[info.axis]
        rows = int(places.min()), int(places.max())
    return Difference(band.tensor, rows, cause)


class _Differs(Exception):
    def __init__(self, difference: Difference) -> None:
        self.difference = difference


class _Proof:
    def __init__(
        self,
        graph: Graph,
        manifest: Manifest,
        shards: Shards,
        frame: Feeds,
        tolerance: float | None,
    ) -> None:
        self._graph, self._manifest, self._shards = graph, manifest, shards
        self._frame, self._tolerance = frame, tolerance
        self._original = graph.constants.original.graph
        between = [name for name in manifest.tensors if name not in frame]
        self._expected = frame | self._run(self._original, between, frame)
        self.worst = 0.0
        self.near_ties: list[str] = []

    def _run(self, source: GraphProto, wanted: list[str], given: Feeds) -> Feeds:
        """Unoptimised: a fusion on one side alone would round quantised values otherwise."""
        model = excerpt(source, self._graph.constants, wanted, given)
        feeds = {value.name: given[value.name] for value in model.graph.input}
        results = Session(model.SerializeToString(), optimise=False).run(feeds)
        return dict(zip(wanted, results, strict=True))

    def _info(self, name: str) -> TensorInfo:
        t = self._graph.tensors[name]
        return TensorInfo(t.dtype.name, t.shape, t.axis, t.rows, t.combine)

    def _check_arrival(self, band: Band, values: NDArray[Any]) -> None:
        """The devices hold only the unsplit model's values, so these must be exactly those."""
        info, expected = self._info(band.tensor), self._expected[band.tensor]
        if info.combine:
            wrong = closeness.channel_errors(values, expected) > closeness.tolerance_for(
                values, None
            )
        else:
            wrong = closeness.errors(values, _band_of(expected, info, band)) > 0
        if wrong.any():
            cause = "a device is given other values than were computed"
            raise _Differs(_difference(band, info, wrong, cause))

    def _judge(
        self, name: str, bands: dict[Band, NDArray[Any]], expected: NDArray[Any], least: float = 0.0
    ) -> Difference | None:
        info = self._info(name)
        for band, values in bands.items():
            check_band(band, values, info)
        if info.combine:
            bands = {Band(name, 0, info.rows): combined(info.combine, list(bands.values()))}
        tolerance, worst = closeness.tolerance_for(expected, self._tolerance), 0.0
        for band, values in bands.items():
            reference = expected if info.combine else _band_of(expected, info, band)
            found = closeness.channel_errors(values, reference, least)
            worst = max(worst, float(found.max(initial=0)))
            if worst > tolerance:
                cause = f"the error is {worst:.3g} of its channel's largest value"
                if expected.dtype.kind != "f":
                    cause = f"{np.count_nonzero(found):,} of {found.size:,} values differ"
                return _difference(band, info, found > tolerance, cause)
        self.worst = max(self.worst, worst)
        return None

    def _least_scale(self, node: Node, values: Feeds) -> float:
        sums = flops_and_macs(node, self._graph)[0] > self._graph.tensors[node.outputs[0]].size
        terms = [closeness.largest(values[name]) for name in node.inputs if name in values]
        return _CANCELLATION * max(terms, default=0) if sums else 0.0

    def _examine(self, cut: list[tuple[Regions, ModelProto, Feeds]]) -> None:
        """Judge each node of a stage's shards on the unsplit model's own inputs to that node."""
        graph = self._graph
        nodes = [graph.nodes[i] for i in sorted({i for r, _, _ in cut for i in r.computed})]
        inner = [name for node in nodes for name in node.outputs if graph.tensors[name].holds_array]
        earlier = {name: v for name, v in self._expected.items() if name not in inner}
        values = earlier | self._run(self._original, inner, earlier)
        # The engine keeps FP16 in float32 between nodes, so the reference is fed as the shards are.
        expected = self._run(self._original, inner, values)
        computed: dict[str, dict[Band, NDArray[Any]]] = {name: {} for name in inner}
        for regions, shard, feeds in cut:
            bands = [
                Band(name, *(rows if graph.nodes[index].rule else (0, graph.tensors[name].rows)))
                for index, rows in regions.computed.items()
                for name in graph.nodes[index].outputs
                if name in computed
            ]
            given = {b.tensor: _band_of(values[b.tensor], self._info(b.tensor), b) for b in bands}
            results = self._run(shard.graph, list(given), feeds | given)
            for band in bands:
                computed[band.tensor][band] = results[band.tensor]
        for node in nodes:
            least = self._least_scale(node, values)
            for name in filter(computed.__contains__, node.outputs):
                if difference := self._judge(name, computed[name], expected[name], least):
                    raise _Differs(difference)

    def _prove_stage(self, calls: list[Call]) -> None:
        cut, provided = [], dict[str, dict[Band, NDArray[Any]]]()
        for call in calls:
            regions = self._shards[call.step.stage, call.device].regions
            shard = cut_shard(self._graph, regions)
            cut.append((regions, shard, call.feeds))
            results = Session(shard.SerializeToString(), optimise=False).run(call.feeds)
            for band, values in zip(call.step.outputs, results, strict=True):
                check_band(band, values, self._info(band.tensor))
                provided.setdefault(band.tensor, {})[band] = values
        if any(self._graph.nodes[i].random for regions, _, _ in cut for i in regions.computed):
            return
        for name, bands in provided.items():
            if difference := self._judge(name, bands, self._expected[name]):
                self._examine(cut)
                self._check_edges(cut, difference)
                self.near_ties.append(name)
                return

    def _check_edges(self, cut: list[tuple[Regions, ModelProto, Feeds]], found: Difference) -> None:
        """Every node is right, so what remains is how the shards hand out their results."""
        graph = self._graph
        for regions, shard, feeds in cut:
            makers = {
                n: rows for i, rows in regions.computed.items() for n in graph.nodes[i].outputs
            }
            for (name, rows), output in zip(
                regions.provided.items(), shard.graph.output, strict=True
            ):
                if output.name == name or name in graph.constants:
                    continue
                info, expected = self._info(name), self._expected[name]
                held = _band_of(expected, info, Band(name, *makers[name]))
                handed = self._run(shard.graph, [output.name], feeds | {name: held})[output.name]
                if closeness.errors(handed, _band_of(expected, info, Band(name, *rows))).any():
                    raise _Differs(found)

    def prove(self) -> None:
        for name, info in self._manifest.tensors.items():
            check_band(Band(name, 0, info.rows), self._expected[name], info)
        interpreter, stage = Interpreter(self._manifest, self._frame), list[Call]()
        for call in interpreter.calls():
            if stage and stage[0].step.stage != call.step.stage:
                self._prove_stage(stage)
                stage = []
            stage.append(call)
            for band in call.step.inputs:
                self._check_arrival(band, call.feeds[band.tensor])
                if self._info(band.tensor).combine:  # its shares were rounded
                    call.feeds[band.tensor] = self._expected[band.tensor]
            for band in call.step.outputs:
                info = self._info(band.tensor)
                call.store.put(band, _band_of(self._expected[band.tensor], info, band))
        self._prove_stage(stage)
        for name, values in interpreter.outputs().items():
            self._check_arrival(Band(name, 0, self._info(name).rows), values)


def run_in_process(
    graph: Graph, manifest: Manifest, shards: Shards, frame: Feeds, *, optimise: bool = True
) -> Feeds:
    """The outputs as `run` computes them."""
    interpreter = Interpreter(manifest, frame)
    for device, step, feeds, store in interpreter.calls():
        shard = cut_shard(graph, shards[step.stage, device].regions).SerializeToString()
        results = Session(shard, optimise=optimise).run(feeds)
        for band, values in zip(step.outputs, results, strict=True):
            store.put(band, values)
    return interpreter.outputs()


def _drifts(
    graph: Graph, manifest: Manifest, shards: Shards, frame: Feeds, tolerance: float | None
) -> tuple[list[OutputDrift], list[str]]:
    whole = excerpt(graph.constants.original.graph, graph.constants, graph.outputs, frame)
    feeds = {value.name: frame[value.name] for value in whole.graph.input}
    expected = dict(zip(graph.outputs, Session(whole.SerializeToString()).run(feeds), strict=True))
    actual = run_in_process(graph, manifest, shards, frame)
    notes = [
        f"The unsplit model gives only NaN for {name}, which proves little. Try another --input."
        for name, values in expected.items()
        if values.dtype.kind == "f" and values.size and np.isnan(values).all()
    ]
    return [closeness.drift(n, actual[n], expected[n], tolerance) for n in graph.outputs], notes


def _first_difference(proof: _Proof) -> Difference | None:
    try:
        proof.prove()
    except _Differs as error:
        return error.difference
    except (MissingRows, WrongBand) as error:
        return Difference(error.band.tensor, (error.band.start, error.band.stop - 1), error.cause)
    return None


def verify_steps(
    graph: Graph, manifest: Manifest, shards: Shards, frame: Feeds, tolerance: float | None
) -> Verification:
    """A given `tolerance` also binds the float outputs end to end."""
    proof = _Proof(graph, manifest, shards, frame, tolerance)
    difference = _first_difference(proof)
    try:
        outputs, notes = _drifts(graph, manifest, shards, frame, tolerance)
    except (MissingRows, WrongBand):
        if not difference:
            raise
        outputs, notes = [], []
    if proof.near_ties:
        notes.append(
            f"Rounding tips near-ties, or is magnified, first in {proof.near_ties[0]}. Each node "
            "there is right when given the unsplit model's own inputs."
        )
    random = next((node.name for node in graph.nodes if node.random), None)
    if random:
        notes.append(f"Node {random} draws random numbers, so its stage is judged by shape alone.")
    moved = [o for o in outputs if o.changed and o.dtype.startswith("float")]
    if moved and tolerance is not None and not (difference or random):
        cause = f"end to end, the error is {moved[0].relative_error:.3g} of the largest value"
        difference = Difference(moved[0].name, (0, manifest.tensors[moved[0].name].rows - 1), cause)
    return Verification(
        passed=difference is None,
        max_relative_error=max((output.relative_error for output in outputs), default=math.inf),
        tolerance=closeness.DEFAULT_TOLERANCE if tolerance is None else tolerance,
        first_difference=difference,
        max_stage_error=math.inf if difference else proof.worst,
        outputs=outputs,
        notes=notes,
    )
