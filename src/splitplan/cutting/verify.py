"""Proving that a plan's pieces equal the unsplit model, and measuring how far its outputs move."""

import math
from dataclasses import dataclass

import numpy as np

from splitplan.cutting import closeness
from splitplan.cutting.closeness import OutputDrift
from splitplan.cutting.export import Cutout
from splitplan.cutting.proof import Difference, Proof
from splitplan.cutting.reference import Reference
from splitplan.cutting.shard import cut_shard
from splitplan.engine import Feeds, Session
from splitplan.schedule.interpreter import Interpreter
from splitplan.schedule.store import MissingRows, WrongBand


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


def run_in_process(cutout: Cutout, frame: Feeds) -> Feeds:
    """The outputs as `run` computes them."""
    interpreter = Interpreter(cutout.manifest, frame)
    for call in interpreter.calls():
        shard = cut_shard(cutout.workload.graph, cutout.regions(call.device, call.turn))
        results = Session(shard.SerializeToString()).run(call.feeds)
        for band, values in zip(call.step.outputs, results, strict=True):
            call.store.put(band, values)
    return interpreter.outputs()


def _drifts(
    cutout: Cutout, frame: Feeds, tolerance: float | None
) -> tuple[list[OutputDrift], list[str]]:
    names = cutout.manifest.outputs
    expected = Reference(cutout.workload).tensors(names, frame, optimise=True)
    actual = run_in_process(cutout, frame)
    notes = [
        f"The unsplit model gives only NaN for {name}, which proves little. Try another --input."
        for name, values in expected.items()
        if values.dtype.kind == "f" and values.size and np.isnan(values).all()
    ]
    return [closeness.drift(n, actual[n], expected[n], tolerance) for n in names], notes


def verify_cutout(cutout: Cutout, frame: Feeds, tolerance: float | None) -> Verification:
    """A given `tolerance` also binds the float outputs end to end."""
    graph, manifest = cutout.workload.graph, cutout.manifest
    proof = Proof(cutout, frame, tolerance)
    difference = proof.first_difference()
    try:
        outputs, notes = _drifts(cutout, frame, tolerance)
    except (MissingRows, WrongBand):
        if not difference:
            raise
        outputs, notes = [], []
    if proof.near_ties:
        notes.append(
            f"{proof.near_ties[0]} differs after a whole stage, because rounding grows or tips "
            "near-ties there. That stage was judged node by node instead."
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
