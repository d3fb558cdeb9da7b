"""Verifying and exporting, as Python programs and the commands call them."""

from typing import TYPE_CHECKING

from splitplan.compare.verdict import MAX_RELATIVE_L2, MIN_COSINE
from splitplan.cutting.export import cut_out, export_blueprint
from splitplan.errors import InputError
from splitplan.files import PathLike
from splitplan.search.api import Plan, blueprint_of

if TYPE_CHECKING:
    from splitplan.cutting.frames import FrameLike
    from splitplan.cutting.verify import Verification


def verify(
    plan: Plan | PathLike,
    input: "FrameLike" = None,
    *,
    tolerance: float | None = None,
    min_cosine: float = MIN_COSINE,
    max_error: float = MAX_RELATIVE_L2,
) -> "Verification":
    """Interpret the plan's steps on `input`, or on a seeded frame, against the unsplit model.

    Of several lanes, the result is the worst one's.
    """
    from splitplan.cutting.frames import make_frame
    from splitplan.cutting.verify import Gates, verify_cutout

    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"--tolerance: {tolerance} is not zero or more.")
    if not (-1 <= min_cosine <= 1 and max_error >= 0):
        raise InputError("--min-cosine is from -1 to 1, and --max-error is zero or more.")
    blueprint, gates = blueprint_of(plan), Gates(tolerance, min_cosine, max_error)
    frame, lanes = make_frame(blueprint.graph, input), range(len(blueprint.lanes))
    results = (verify_cutout(cut_out(blueprint, lane), frame, gates) for lane in lanes)
    return max(results, key=lambda result: (not result.passed, result.max_relative_error))


def export(plan: Plan | PathLike, folder: PathLike) -> list[str]:
    """Write the plan's ONNX shards and manifest to `folder`, and return their paths."""
    return export_blueprint(blueprint_of(plan), folder)
